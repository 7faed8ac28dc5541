#!/bin/sh
# Checks examples/server, monitoring/ and the manual's queries against a real Prometheus on loopback.
# It unpacks Debian's package into the build folder, unless PROMETHEUS_BIN names a folder that has
# `prometheus` and `promtool`. `make test-fleet` builds the server first.
set -eu
cd "$(dirname "$0")/.."
. scripts/debian.sh

need python3 ""
if [ -z "${PROMETHEUS_BIN:-}" ] && [ ! -x "$target/prometheus/promtool" ]; then
    need apt-get ", or Prometheus 2.42 or later in the folder that PROMETHEUS_BIN names"
    unpack prometheus usr/bin promtool
fi
tools="${PROMETHEUS_BIN:-$target/prometheus}"
python3 tests/fleet/check.py "$tools" "$target/release/server" "$target/release/examples/expose"
python3 tests/fleet/drills.py "$tools" "$target/release/server"
