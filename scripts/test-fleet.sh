#!/bin/sh
# Checks examples/server, monitoring/ and the manual's queries against a real Prometheus on loopback.
# It unpacks Debian's package into the build folder, unless PROMETHEUS_BIN names a folder that has
# `prometheus` and `promtool`.
set -eu
cd "$(dirname "$0")/.."
mkdir -p "${CARGO_TARGET_DIR:-target}"
target=$(cd "${CARGO_TARGET_DIR:-target}" && pwd)

need() {
    command -v "$1" >/dev/null || { echo "make test-fleet needs $1 on PATH$2." >&2; exit 1; }
}

# It keeps lists of packages of its own, so it needs no root and changes nothing in the system.
apt() {
    apt-get -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD/cache" -o APT::Sandbox::User="$(id -un)" "$@"
}

unpack_prometheus() (
    need apt-get ", or Prometheus 2.42 or later in the folder that PROMETHEUS_BIN names"
    echo "Unpacking Debian's Prometheus into $target/prometheus"
    rm -rf "$target/prometheus" "$target/prometheus.new"
    mkdir -p "$target/prometheus.new/lists/partial" "$target/prometheus.new/cache"
    cd "$target/prometheus.new"
    apt update
    apt download prometheus
    dpkg-deb -x prometheus_*.deb files
    # Later releases of Debian have it in a package of its own.
    if [ ! -x files/usr/bin/promtool ]; then
        apt download promtool
        dpkg-deb -x promtool_*.deb files
    fi
    cd "$target"
    mv prometheus.new/files/usr/bin prometheus
    rm -rf prometheus.new
)

need python3 ""
[ -n "${PROMETHEUS_BIN:-}" ] || [ -x "$target/prometheus/promtool" ] || unpack_prometheus
# Clients and servers share two cores in CI, and a debug build would fall behind its load.
cargo build --release --bins --examples --manifest-path examples/server/Cargo.toml --target-dir "$target"
tools="${PROMETHEUS_BIN:-$target/prometheus}"
python3 tests/fleet/check.py "$tools" "$target/release/server" "$target/release/examples/expose"
python3 tests/fleet/drills.py "$tools" "$target/release/server"
