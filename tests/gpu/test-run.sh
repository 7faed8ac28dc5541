#!/bin/sh
# Tests the logic of run.sh with fake checks and fake wheels. It builds nothing and needs no GPU.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# The spaces in these paths test the script's quoting.
suite="$scratch/the suite"
results="$scratch/the results"
packages="$scratch/site packages"
wheels=$packages/nvidia

write_program() {
    printf '#!/bin/sh\n%s\n' "$2" >"$1"
    chmod +x "$1"
}

add_library() {
    mkdir -p "${1%/*}"
    echo "$2" >"$1"
}

mkdir "$suite" "$scratch/bin"
cp "$here/run.sh" "$suite"
cp "$here/fake-checks.sh" "$suite/cuda-test"
echo abc1234 >"$suite/commit.txt"
write_program "$suite/cuda-example" true
write_program "$scratch/bin/python3" "echo '$packages'"
write_program "$scratch/bin/python" false
write_program "$scratch/bin/nvidia-smi" "echo Fake GPU, 580.1"
add_library "$wheels/cu13/lib/libcupti.so.13" starts
add_library "$wheels/cu13/lib/libcublas.so.13" ""
add_library "$wheels/cuda_cupti/lib/libcupti.so.12" starts
add_library "$wheels/cublas/lib/libcublas.so.12" ""

unset LD_LIBRARY_PATH TRACING_GPU_CUPTI VIRTUAL_ENV CONDA_PREFIX SUITE_SECONDS CHECK_SECONDS
export PATH="$scratch/bin:$PATH" FAKE_PIDS="$scratch/pids" FAKE_DRIVER=13.0

fail() {
    cat "$scratch/output"
    echo "error: in the test that $test_name: $1" >&2
    exit 1
}

# Its arguments are the status to expect, the fake checks, the word that chooses among them, and
# any further variables.
run() {
    expected=$1 checks=$2 word=$3
    shift 3
    status=0
    env FAKE_CHECKS="$checks" "$@" sh "$suite/run.sh" "$results" $word >"$scratch/output" 2>&1 || status=$?
    [ "$status" -eq "$expected" ] || fail "the exit status is $status, and not $expected"
}

expect_line() {
    grep -qxF "$1" "$results/suite.log" || fail "the log has no line '$1'"
}

# The summary must have exactly these verdicts, in this order.
expect_verdicts() {
    actual=$(awk '/^== Summary/ { is_summary = 1 } is_summary && $3 == "s" { print $4 "=" $1 }' "$results/suite.log")
    [ "$actual" = "$(printf '%s\n' "$@")" ] || fail "the verdicts should be: $*"
}

# A killed process stays in /proc, in the state Z, until its parent has collected it.
is_running() {
    grep -qs '^State:[[:space:]]*[^Z[:space:]]' "/proc/$1/status"
}

wait_until() {
    for _ in $(seq 100); do
        if eval "$1"; then return; fi
        sleep 0.1
    done
    fail "this never came true: $1"
}

expect_no_process_left() {
    [ -s "$FAKE_PIDS" ] || fail "no check has started a process"
    for pid in $(cat "$FAKE_PIDS"); do
        wait_until "! is_running $pid"
    done
    rm "$FAKE_PIDS"
}

settings=a::shows_its_settings/cupti

test_name="checks run in order, and the log has all the output"
mkdir "$results"
touch "$results/report.txt"
run 0 "b::passes/cupti a::passes/driver" ""
expect_verdicts b::passes=passed a::passes=passed example::its_sums_are_right=passed
expect_line "  card: Fake GPU"
expect_line "Fake GPU, 580.1"
cmp -s "$scratch/output" "$results/suite.log" || fail "the log and the output differ"
[ ! -e "$results/report.txt" ] || fail "an earlier run's report is still there"

test_name="the newest wheels are used, after the caller's path"
run 0 $settings a:: LD_LIBRARY_PATH=/mine TRACING_GPU_FILTER=off
expect_verdicts a::shows_its_settings=passed
expect_line "cupti=$wheels/cu13/lib/libcupti.so.13"
expect_line "path=/mine:$wheels/cu13/lib:$wheels/cuda_cupti/lib:$wheels/cublas/lib"
expect_line "filter="
expect_line "folder=$results"

test_name="an older driver gets older wheels"
run 0 $settings a:: FAKE_DRIVER=12.8
expect_line "cupti=$wheels/cuda_cupti/lib/libcupti.so.12"
expect_line "path=$wheels/cuda_cupti/lib:$wheels/cublas/lib"

test_name="a CUPTI that the caller names is kept, even if it does not start"
run 0 $settings a:: TRACING_GPU_CUPTI=/no/libcupti.so
expect_line "cupti=/no/libcupti.so"

test_name="a hang, a crash and a failure stop nothing else"
run 1 "a::hangs/driver a::crashes/driver a::fails/driver a::leaves_a_child/driver" a:: CHECK_SECONDS=3
expect_verdicts a::hangs=hung a::crashes=crashed a::fails=failed a::leaves_a_child=passed
expect_line "  a::hangs began"
expect_no_process_left

test_name="after two hangs, the checks that need CUPTI go last"
run 1 "a::1_hangs/cupti a::2_hangs/cupti a::3_passes/cupti a::4_passes/driver" a:: CHECK_SECONDS=2
expect_verdicts a::1_hangs=hung a::2_hangs=hung a::4_passes=passed a::3_passes=passed
expect_no_process_left

test_name="the deadline ends the run"
began=$(date +%s)
run 1 "a::hangs/driver a::passes/driver" a:: SUITE_SECONDS=4
[ $(($(date +%s) - began)) -lt 15 ] || fail "it went on long after its deadline"
expect_verdicts a::hangs=cut-short a::passes=not-run
expect_no_process_left

test_name="a signal ends the run, with a summary"
FAKE_CHECKS="a::hangs/driver a::passes/driver" sh "$suite/run.sh" "$results" a:: >"$scratch/output" 2>&1 &
runner=$!
wait_until '[ -s "$FAKE_PIDS" ]'
kill "$runner"
if wait "$runner"; then fail "the exit status is 0"; fi
expect_verdicts a::hangs=cut-short a::passes=not-run
expect_no_process_left

test_name="a CUPTI that does not start is passed over"
add_library "$wheels/cu13/lib/libcupti.so.13" fails
run 0 $settings a::
expect_line "cupti=$wheels/cuda_cupti/lib/libcupti.so.12"

test_name="with no CUPTI, the checks that need it go last"
rm -r "$wheels"
run 1 "a::fails/cupti a::passes/driver" a::
expect_line "There are none."
expect_verdicts a::passes=passed a::fails=failed

test_name="an active environment is searched too"
library="$scratch/venv/lib/python3.12/site-packages/nvidia/cu13/lib/libcupti.so.13"
add_library "$library" starts
run 0 $settings a:: VIRTUAL_ENV="$scratch/venv"
expect_line "cupti=$library"

test_name="with no GPU, no check is run"
run 2 a::passes/driver a:: FAKE_DRIVER=none
expect_verdicts a::passes=not-run

test_name="bad arguments are refused"
run 2 a::passes/driver no_such_check
run 2 a::passes/driver a:: CHECK_SECONDS=soon

echo "The hardware suite's script passed its tests."
