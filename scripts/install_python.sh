#!/bin/sh
# Makes .venv, and installs the hashed lock and this checkout into it. Quicker if uv is there.
set -eu
cd "$(dirname "$0")/.."

have_uv() {
    command -v uv >/dev/null
}

find_python() {
    check='import sys; assert sys.version_info >= (3, 11)'
    have_uv || check="$check; import ensurepip"  # Debian packages it apart
    for python in python3 python3.13 python3.12 python3.11; do
        "$python" -c "$check" 2>/dev/null && return
    done
    return 1
}

install() {
    if have_uv; then
        uv pip install --quiet --python .venv "$@"
    else
        .venv/bin/python -m pip --version >/dev/null 2>&1 || .venv/bin/python -m ensurepip >/dev/null
        .venv/bin/python -m pip install --quiet --no-compile --disable-pip-version-check "$@"
    fi
}

if ! .venv/bin/python -c "" 2>/dev/null; then
    find_python || sh scripts/install_packages.sh "python3 python3-venv" python
    if ! find_python; then
        echo "Onceward needs Python 3.11 or later. Put one on the PATH, then try again." >&2
        exit 1
    fi
    "$python" -m venv --clear --without-pip .venv
fi

echo "Installing Python packages from requirements.lock into .venv" >&2
install --require-hashes --requirement requirements.lock
install --no-deps --no-build-isolation --editable .
