#!/bin/sh
# Installs NVIDIA's CUPTI under target/interop, and checks kernel time against it. Linux on x86-64.
set -eu
cd "$(dirname "$0")/.."
tools="$PWD/target/interop"
mkdir -p "$tools"
[ -d "$tools/python" ] || python3 -m venv "$tools/python"

# Only cargo's messages give the name of a test, which ends in a hash.
messages=$(cargo build --locked --all-features --test replay --example query_engine --message-format json-render-diagnostics)
built() {
    printf '%s\n' "$messages" | sed -n "/\"kind\":\[\"$1\"\]/s/.*\"executable\":\"\([^\"]*\)\".*/\1/p"
}
"$tools/python/bin/python" tests/interop/cupti.py "$tools/cupti" "$(built test)" "$(built example)" "$PWD/target/libcuda"
