#!/bin/sh
# Builds the hardware suite, the CUDA example and the CUDA benchmark, and copies them to target/gpu.
# They need NVIDIA's driver, and a C library no older than this machine's. The checks of kernel time
# need CUPTI and cuBLAS too.
set -eu
cd "$(dirname "$0")/.."
mkdir -p target/gpu

# Only cargo's messages give the names of tests and benchmarks, which end in a hash.
messages=$(cargo build --locked --release --features cuda,devices,kernels --test gpu --example cuda --bench cuda \
    --message-format json-render-diagnostics)
for kind in test example bench; do
    built=$(printf '%s\n' "$messages" | sed -n "/\"kind\":\[\"$kind\"\]/s/.*\"executable\":\"\([^\"]*\)\".*/\1/p")
    cp -f "$built" "target/gpu/cuda-$kind"
    echo "Built target/gpu/cuda-$kind"
done
