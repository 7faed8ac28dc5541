#!/bin/sh
# Fuzzes each reader for FUZZ_SECONDS, under caps on memory and on the time for one input.
set -eu
cd "$(dirname "$0")/.."
work="${CARGO_TARGET_DIR:-$PWD/target}/fuzz"
PATH="$PATH:$work/bin"
if ! command -v cargo-fuzz >/dev/null; then
    echo "Installing cargo-fuzz in $work"
    cargo install cargo-fuzz --locked --root "$work"
fi

fuzz() {
    target=$1
    shift
    mkdir -p "$work/corpus/$target"
    cp "$@" "$work/corpus/$target"
    # The readers have no `unsafe`, so they need no sanitizer, and stable Rust will do.
    cargo fuzz run --sanitizer none --debug-assertions --target-dir "$work" "$target" "$work/corpus/$target" -- \
        -max_total_time="${FUZZ_SECONDS:-60}" -timeout=5 -rss_limit_mb=512 -malloc_limit_mb=64 -close_fd_mask=2
}

fuzz snapshot tests/suite/snapshots/*.json fuzz/seeds/snapshot/*
fuzz xml tests/suite/devices/*.xml
fuzz settings fuzz/seeds/settings/*
