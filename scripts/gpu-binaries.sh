#!/bin/sh
# Builds the hardware suite into target/gpu, a folder that can be copied to a machine with no Cargo.
# That machine needs NVIDIA's driver, and a C library no older than this machine's.
set -eu
cd "$(dirname "$0")/.."
folder=target/gpu
limit=$((50 * 1024 * 1024))

# Only cargo's messages give the names of tests and benchmarks, which end in a hash.
messages=$(cargo build --locked --release --no-default-features --features cuda,devices,html,kernels,timeline \
    --test gpu --example cuda --bench cuda --message-format json-render-diagnostics)

rm -rf "$folder"
mkdir -p "$folder"
for kind in test example bench; do
    built=$(printf '%s\n' "$messages" | sed -n "/\"kind\":\[\"$kind\"\]/s/.*\"executable\":\"\([^\"]*\)\".*/\1/p")
    cp "$built" "$folder/cuda-$kind"
done
cp tests/gpu/run.sh "$folder"
git describe --always --dirty >"$folder/commit.txt" 2>/dev/null || echo "an unknown commit" >"$folder/commit.txt"

bytes=$(cat "$folder"/* | wc -c)
if [ "$bytes" -ge "$limit" ]; then
    echo "error: $folder has $((bytes / 1024)) KiB, and must stay under 50 MiB; build it without debug information" >&2
    exit 1
fi
echo "Built $folder, of $((bytes / 1024)) KiB. On a machine with a GPU, run: sh $folder/run.sh FOLDER"
