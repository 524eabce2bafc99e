#!/bin/sh
# Installs system packages through apt or Homebrew, saying so first.
# Usage: install_packages.sh "APT PACKAGES" "HOMEBREW FORMULAS"
set -eu

if command -v apt-get >/dev/null; then
    sudo=""
    [ "$(id -u)" -eq 0 ] || sudo="sudo"
    echo "Installing with ${sudo:+sudo }apt-get: $1" >&2
    $sudo apt-get update -qq || echo "Carrying on with the package lists that apt has." >&2
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $1 >&2
elif command -v brew >/dev/null; then
    echo "Installing with Homebrew: $2" >&2
    brew install $2 >&2
else
    echo "Found neither apt nor Homebrew. Install your system's equivalent of: $1" >&2
    exit 1
fi
