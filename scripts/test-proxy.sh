#!/bin/sh
# Checks who may read what of examples/server through a real nginx on loopback.
# It unpacks Debian's package into the build folder, unless NGINX names the program.
# `make test-proxy` builds the server first.
set -eu
cd "$(dirname "$0")/.."
. scripts/debian.sh

need python3 ""
if [ -z "${NGINX:-}" ] && [ ! -x "$target/nginx/nginx" ]; then
    need apt-get ", or the path of nginx in NGINX"
    unpack nginx usr/sbin
fi
python3 tests/proxy/check.py "${NGINX:-$target/nginx/nginx}" "$target/release/server"
