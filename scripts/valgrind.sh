#!/bin/sh
# Runs the tests of NVTX, CUDA, CUPTI, NVML, ids, forks and exits under memcheck, and fails on any error.
# Arguments, such as `suite cuda::times`, choose other tests.
set -eu
cd "$(dirname "$0")/.."

valgrind=$(command -v valgrind) || {
    echo "valgrind is missing. Install it with the system's package manager." >&2
    exit 1
}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
status=0

# Takes the kinds of leak that are errors, and what follows `cargo test --test`.
watch() {
    # Each test runs its body in a child with no environment, so the wrapper holds the paths.
    cat >"$work/wrapper" <<EOF
#!/bin/sh
exec "$valgrind" --log-file="$work/%p.log" --fair-sched=yes --num-callers=30 \\
    --leak-check=full --show-leak-kinds=$1 --errors-for-leak-kinds=$1 \\
    --suppressions="$PWD/tests/valgrind.supp" "\$@"
EOF
    chmod +x "$work/wrapper"
    shift
    TEST_CHILD_WRAPPER="$work/wrapper" cargo test --locked --all-features --test "$@" || status=1

    # The logs decide, since a test that expects its child to fail would hide an exit status.
    watched=0
    for log in "$work"/*.log; do
        [ -e "$log" ] || { echo "Nothing ran under valgrind for: $*" >&2; exit 1; }
        grep -q "ERROR SUMMARY: 0 errors" "$log" || { cat "$log" >&2; status=1; }
        rm "$log"
        watched=$((watched + 1))
    done
    echo "memcheck watched $watched processes for: $*"
}

if [ $# -gt 0 ]; then
    watch definite "$@"
else
    watch definite suite ranges_reach_the_tool::
    watch definite suite -- the_current_span a_stale_or_made_up_id
    watch definite suite devices::nvml_is_read:: -- --skip a_missing_symbol
    watch definite suite cuda:: -- --skip fork --skip shutting_down --skip exit_handlers --skip is_exiting \
        --skip on_a_leak --skip budget_is_kept
    watch definite suite -- kernels::work_finds_its_span kernels::graphs_keep kernels::records_may_be_bad
    # A child has lost its parent's threads, and streams are left to a driver that is going away.
    # An NVML with no `nvmlShutdown` cannot be dropped.
    watch none suite -- forked_child forks_are_survived::a_ shutting_down exit_handlers is_exiting a_missing_symbol
    watch none endings
fi
[ "$status" = 0 ] && echo "memcheck found no error"
