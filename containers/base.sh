#!/bin/sh
# Makes a Debian root filesystem with Python, for an engine that can reach no image registry.
# Usage: base.sh SUITE TARBALL
set -eu
suite=$1 tarball=$2

if ! command -v mmdebstrap > /dev/null; then
    if ! command -v apt-get > /dev/null; then
        echo "mmdebstrap is not installed." >&2
        exit 1
    fi
    # Unpack a private copy, so that nothing is installed on the host.
    borrowed=$(mktemp -d)
    trap 'rm -rf "$borrowed"' EXIT
    chmod 755 "$borrowed"
    mkdir -p "$borrowed/lists/partial"
    apt="apt-get -qq -o Dir::State::Lists=$borrowed/lists -o Dir::Cache=$borrowed"
    $apt update || true  # One dead source among the host's is no reason to stop.
    (cd "$borrowed" && $apt download mmdebstrap && dpkg-deb -x mmdebstrap_*.deb .)
    PATH=$borrowed/usr/bin:$PATH
fi

# mmdebstrap copies these two files from the host, which has no place in an image.
mmdebstrap --quiet --variant=essential --include=python3,libstdc++6,ca-certificates \
    --customize-hook='rm -f "$1/etc/hostname" "$1/etc/resolv.conf"' \
    "$suite" "$tarball"
