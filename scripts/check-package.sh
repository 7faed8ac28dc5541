#!/bin/sh
# Uses the package, and the last commit by its git URL, from new projects outside the checkout,
# and installs the program from the package.
set -eu
cd "$(dirname "$0")/.."
checkout=$PWD
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$checkout/target}"
desk=$(mktemp -d)
trap 'rm -rf "$desk"' EXIT

cargo package --locked --no-verify --allow-dirty
package="$CARGO_TARGET_DIR/package/tracing-gpu-$(cargo pkgid | sed 's/.*[#@]//').crate"
# The source and the manual take about 780 kB, so a large picture or test file that slips in shows.
if [ "$(wc -c <"$package")" -gt 880000 ]; then
    echo "The package is over 880 kB." >&2
    exit 1
fi
mkdir "$desk/package"
# With new times, so that cargo builds these files and does not trust an earlier build.
tar -xzmf "$package" -C "$desk/package" --strip-components 1

# The program is the README's first Rust example.
try() {
    cargo new --quiet --vcs none --name app "$desk/$1"
    sed -n '/^```rust$/,/^```$/{/^```rust$/d;/^```$/q;p;}' README.md >"$desk/$1/src/main.rs"
    (
        cd "$desk/$1"
        cargo add --quiet tracing
        cargo add --quiet tracing-gpu "$2" "$3"
        TRACING_GPU_REPORT="$desk/$1.json" cargo run --quiet
    )
}
try from-package --path "$desk/package"
try from-git --git "file://$checkout"

cargo install --quiet --debug --path "$desk/package" --features cli --root "$desk"
"$desk/bin/tracing-gpu" report "$desk/from-package.json" "$desk/from-git.json" >"$desk/report.txt"
cat "$desk/report.txt"
grep -q '^forward phase=prefill  *2 ' "$desk/report.txt"
