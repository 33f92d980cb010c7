# shellcheck shell=bash
# The tests' Python environment. Source common.sh first.

REQUIREMENTS=$ROOT/tests/integration/requirements.txt

fill_venv() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$REQUIREMENTS"
}

# Puts pytest, ruff and mypy on PATH.
install_python() {
    install_packages python3-venv
    cached venv fill_venv "$REQUIREMENTS"
    PATH=$CACHED/bin:$PATH
}
