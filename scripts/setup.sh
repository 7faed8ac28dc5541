#!/bin/sh
# Installs a system library that the build needs, if it is missing.
#
#     setup.sh libclang COMMAND...   runs a build, and installs libclang if it fails for want of it
#     setup.sh openssl               installs OpenSSL's headers
set -eu
cd "$(dirname "$0")/.."

run() {
    [ "$(id -u)" = 0 ] || set -- sudo "$@"
    echo "+ $*"
    "$@"
}

# Installs a library. The arguments are its name, the variable that can name its folder instead,
# and its packages for apt-get, dnf, pacman and zypper.
provide() {
    echo "The build needs $1. Installing that with the system's package manager:"
    if command -v apt-get >/dev/null; then
        run apt-get update -qq
        run env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $3
    elif command -v dnf >/dev/null; then
        run dnf install -y $4
    elif command -v pacman >/dev/null; then
        run pacman -S --needed --noconfirm $5
    elif command -v zypper >/dev/null; then
        run zypper install -y $6
    else
        echo "No known package manager was found. Install $1, or set $2 to its folder." >&2
        exit 1
    fi
}

library=$1
shift
case $library in
libclang)
    # NVIDIA's `nvtx` crate runs bindgen, which loads libclang. Asking the build itself finds a
    # libclang wherever bindgen would.
    desk=$(mktemp -d)
    trap 'rm -rf "$desk"' EXIT
    { "$@" 2>&1 || touch "$desk/failed"; } | tee "$desk/log" >&2
    if [ -e "$desk/failed" ]; then
        grep -q -i -e libclang -e "'std.*\.h' file not found" "$desk/log" || exit 1
        provide libclang LIBCLANG_PATH libclang-dev clang-devel clang clang-devel
        "$@"
    fi
    ;;
openssl)
    # The `otlp` feature uses the platform's TLS, which on Linux is OpenSSL.
    if [ "$(uname)" = Linux ] && [ -z "${OPENSSL_DIR:-}" ] && ! pkg-config --exists openssl 2>/dev/null; then
        provide OpenSSL OPENSSL_DIR "libssl-dev pkg-config" "openssl-devel pkgconf-pkg-config" \
            "openssl pkgconf" "libopenssl-devel pkg-config"
    fi
    ;;
*)
    echo "setup.sh knows libclang and openssl, but not $library." >&2
    exit 1
    ;;
esac
