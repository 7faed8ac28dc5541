#!/bin/sh
# Type-checks both crates for macOS, Windows and Linux on Arm, and runs the suite's core for Arm under qemu.
#
# It needs the standard libraries of those targets. With micromamba on PATH, it puts conda-forge's Rust
# into the build folder, and otherwise it asks rustup for them.
set -eu
cd "$(dirname "$0")/.."
mkdir -p "${CARGO_TARGET_DIR:-target}/cross"
CARGO_TARGET_DIR=$(cd "${CARGO_TARGET_DIR:-target}/cross" && pwd)
export CARGO_TARGET_DIR

arm=aarch64-unknown-linux-gnu
targets="aarch64-apple-darwin x86_64-pc-windows-msvc $arm"
if command -v micromamba >/dev/null; then
    toolchain="$CARGO_TARGET_DIR/toolchain"
    if [ ! -x "$toolchain/bin/cargo" ]; then
        micromamba create -y -q -p "$toolchain" -c conda-forge $(printf '%s=1.94.0 ' rust $(printf 'rust-std-%s ' $targets))
    fi
    # Only these two, since the folder also has a C compiler of its own.
    export RUSTC="$toolchain/bin/rustc"
    cargo="$toolchain/bin/cargo"
else
    rustup target add $targets
    cargo=cargo
fi

# The features that are left out, `nvtx` and `otlp`, need each system's own C headers.
for target in $targets; do
    echo "Checking $target"
    RUSTFLAGS="-D warnings" "$cargo" check --locked --target "$target" --no-default-features --features cli,cuda,kernels,live,otel
    RUSTFLAGS="-D warnings" "$cargo" check --locked --target "$target" --package tracing-gpu-wgpu --package tracing-gpu-demo-gpu
done

sh scripts/setup.sh arm
# Each test starts a process of its own, which needs the emulator too.
emulator="$CARGO_TARGET_DIR/emulator"
libraries=$(dirname "$(aarch64-linux-gnu-gcc -print-file-name=ld-linux-aarch64.so.1)")
printf '#!/bin/sh\nexec "%s" -L "%s/.." "$@"\n' "$(command -v qemu-aarch64)" "$libraries" >"$emulator"
chmod +x "$emulator"
# qemu keeps memory for each thread that has ended, and the test that is skipped made it take over 9 GB.
TEST_CHILD_WRAPPER="$emulator" CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER="$emulator" \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
    "$cargo" test --locked --release --target "$arm" --no-default-features --features timeline --test suite -- \
    --skip short_threads_keep_their_totals_and_leave_no_memory "$@"
