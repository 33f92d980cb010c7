# shellcheck shell=bash
# promtool and a browser, for the tests of the metrics and the status page. Source common.sh first.

# Unpacked and not installed, which would start Prometheus as a service. Debian 13 has split it off.
fill_promtool() (
    local package=prometheus
    cd "$1" || exit
    ! apt-cache show promtool 2>/dev/null | grep '^Filename:' >/dev/null || package=promtool
    apt-get -qq -o APT::Sandbox::User="$(id -un)" download "$package"
    dpkg-deb --fsys-tarfile "$package"_*.deb | tar --extract --strip-components=3 ./usr/bin/promtool
    rm "$package"_*.deb
)

install_monitoring() {
    if ! command -v chromium >/dev/null && ! command -v chromium-headless-shell >/dev/null; then
        if apt-cache show chromium-headless-shell >/dev/null 2>&1; then
            install_packages chromium-headless-shell
        else
            say "CHROMIUM IS MISSING, so the tests of the status page will be skipped"
        fi
    fi
    cached promtool fill_promtool /etc/os-release
}
