#!/bin/sh
# Installs a part of the system that a build or a test needs, if it is missing.
#
#     setup.sh libclang COMMAND...   runs a build, and installs libclang if it fails for want of it
#     setup.sh openssl               installs OpenSSL's headers
#     setup.sh vulkan                installs lavapipe, if Linux has no Vulkan driver
#     setup.sh lavapipe              installs lavapipe and Vulkan's validation layers
#     setup.sh arm                   installs qemu and a C compiler for Arm
set -eu
cd "$(dirname "$0")/.."

run() {
    [ "$(id -u)" = 0 ] || set -- sudo "$@"
    echo "+ $*"
    "$@"
}

# Installs something. The arguments are its name, the variable that can name its place instead or "",
# and its packages for apt-get, dnf, pacman and zypper.
provide() {
    echo "This needs $1. Installing that with the system's package manager:"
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
        echo "No known package manager was found. Install $1${2:+, or set $2 to its folder}." >&2
        exit 1
    fi
}

# Whether the system has Vulkan's loader. Without ldconfig we cannot tell, and assume that it does.
has_loader() {
    [ ! -x /sbin/ldconfig ] || /sbin/ldconfig -p | grep -q 'libvulkan\.so\.1'
}

# Whether Vulkan's loader is there, and would find a manifest that matches, such as 'icd.d/*.json'.
has_vulkan() {
    has_loader || return 1
    for folder in /etc /usr/share /usr/local/share $(echo "${XDG_DATA_DIRS:-}" | tr : ' '); do
        ls "$folder"/vulkan/$1 >/dev/null 2>&1 && return 0
    done
    return 1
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
vulkan)
    # macOS and Windows have Metal and Direct3D. lavapipe is a Vulkan driver that runs on the CPU.
    if [ "$(uname)" = Linux ] && [ -z "${VK_DRIVER_FILES:-}${VK_ICD_FILENAMES:-}" ] && ! has_vulkan 'icd.d/*.json'; then
        provide "a Vulkan driver" "" "mesa-vulkan-drivers libvulkan1" "mesa-vulkan-drivers vulkan-loader" \
            "vulkan-swrast vulkan-icd-loader" "libvulkan_lvp libvulkan1"
    fi
    ;;
lavapipe)
    if ! has_vulkan 'icd.d/lvp_*.json' || ! has_vulkan 'explicit_layer.d/VkLayer_khronos_validation.json'; then
        provide "lavapipe and Vulkan's validation layers" "" "mesa-vulkan-drivers libvulkan1 vulkan-validationlayers" \
            "mesa-vulkan-drivers vulkan-loader vulkan-validation-layers" \
            "vulkan-swrast vulkan-icd-loader vulkan-validation-layers" "libvulkan_lvp libvulkan1 vulkan-validationlayers"
    fi
    ;;
arm)
    # Only Debian's packages have been tried.
    if ! command -v qemu-aarch64 >/dev/null || ! echo '#include <stdio.h>' | aarch64-linux-gnu-gcc -E - >/dev/null 2>&1; then
        provide "qemu and a C compiler for Arm" "" "qemu-user gcc-aarch64-linux-gnu libc6-dev-arm64-cross" \
            "qemu-user gcc-aarch64-linux-gnu" "qemu-user aarch64-linux-gnu-gcc" "qemu-linux-user cross-aarch64-gcc"
    fi
    ;;
*)
    echo "setup.sh knows libclang, openssl, vulkan, lavapipe and arm, but not $library." >&2
    exit 1
    ;;
esac
