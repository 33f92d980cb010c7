# shellcheck shell=bash
# Real etcd and its clients, for the tests. Source common.sh first.

ETCD_MODULE=$ROOT/tests/peers/etcd

# The toolchain that go.mod names. Toolchains are published as modules, so a Go far too old to
# read that go.mod, such as Debian 12's, can still fetch and verify one.
fill_go() (
    local version module
    command -v go >/dev/null || install_packages golang-go ca-certificates
    cd "$1" || exit
    version=$(sed -n 's/^go //p' "$ETCD_MODULE/go.mod")
    module=golang.org/toolchain@v0.0.1-go$version.$(go env GOHOSTOS)-$(go env GOHOSTARCH)
    go mod download "$module"
    cp -R --no-preserve=mode "$(go env GOMODCACHE)/$module/." .

    # A module can hold neither file modes nor another go.mod.
    chmod -R +x bin pkg/tool
    find . -name _go.mod -execdir mv {} go.mod \;
)

# go_build DIRECTORY PACKAGE: leaves out debug information, which only costs time here.
go_build() (
    cached go fill_go "$ETCD_MODULE/go.mod"
    GOROOT=$CACHED GOTOOLCHAIN=local GOWORK=off CGO_ENABLED=0 "$CACHED/bin/go" build \
        -C "$ETCD_MODULE" -trimpath -buildvcs=false -gcflags=all=-dwarf=false -ldflags='-s -w' \
        -o "$1/" "$2"
)

fill_etcd() {
    go_build "$1" tool
    mv "$1/server" "$1/etcd"
}

# Leaves etcd, etcdctl and etcdutl in $CACHED.
install_etcd() {
    cached etcd fill_etcd "$ETCD_MODULE/go.mod" "$ETCD_MODULE/go.sum"
}
