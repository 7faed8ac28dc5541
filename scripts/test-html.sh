#!/bin/sh
# Tests the HTML report and the live page in Chromium, and installs what that needs. Arguments go to `node --test`.
set -eu
cd "$(dirname "$0")/.."

run() {
    [ "$(id -u)" = 0 ] || set -- sudo "$@"
    echo "+ $*"
    "$@"
}

has() {
    command -v "$1" >/dev/null
}

missing=
has node || missing="$missing nodejs"
has npm || missing="$missing npm"
[ -n "${CHROMIUM:-}" ] || has chromium || has chromium-browser || has google-chrome || missing="$missing chromium"
if [ -n "$missing" ]; then
    echo "The browser test needs$missing. Installing with the system's package manager:"
    if has apt-get; then
        run apt-get update -qq
        run env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $missing
    elif has dnf; then
        run dnf install -y $missing
    elif has pacman; then
        run pacman -S --needed --noconfirm $missing
    elif has zypper; then
        run zypper install -y $missing
    else
        echo "No known package manager was found. Install them, or set CHROMIUM to the browser's path." >&2
        exit 1
    fi
fi
if ! node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; then
    echo "The browser test needs Node.js 20 or later, and this is $(node --version)." >&2
    exit 1
fi

make target/libcuda/libcuda.so
target="${CARGO_TARGET_DIR:-target}"
cargo build --locked --package tracing-gpu-puppet
TEST_PROGRAMS="$(cd "$target" && pwd)/debug"
TEST_DRIVER="$PWD/target/libcuda"
export TEST_PROGRAMS TEST_DRIVER

cd tests/html
if ! npm ls >/dev/null 2>&1; then
    echo "Installing playwright-core into tests/html/node_modules:"
    npm ci --no-audit --no-fund
fi
node --test --test-reporter=spec "$@" ./*.test.js
