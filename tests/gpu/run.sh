#!/bin/sh
# Runs the hardware suite. `make gpu-binaries` puts this script beside the programs that it runs.
#
#     sh run.sh FOLDER [WORD...]
#
# The log, a report and CUPTI's raw records go to FOLDER. Words choose the checks whose names
# contain any of them. The checks run one at a time, since processes that share a GPU take turns.
#
# SUITE_SECONDS limits the whole run, and CHECK_SECONDS each check. The exit status is 0 if every
# chosen check passed, 1 if any did not or was not run, and 2 if the suite could not start.
set -u

started=$(date +%s)
suite_seconds=${SUITE_SECONDS:-470}
check_seconds=${CHECK_SECONDS:-60}
here=$(dirname "$0")

refuse() {
    echo "error: $1" >&2
    exit 2
}

say() {
    printf '%s\n' "$1" >>"$log"
    printf '%s\n' "$1"
}

seconds_left() {
    echo $((started + suite_seconds - $(date +%s)))
}

# `timeout` leads a process group of its own, so this also ends what the command has started.
end_command() {
    if [ -n "$command_pid" ]; then
        kill -s KILL -- "-$command_pid" "$command_pid" 2>/dev/null
        command_pid=
    fi
}

# Runs a command for no longer than a check may take, and shows what it wrote. It sets `seconds`,
# sets `verdict` to one word, and returns whether the command succeeded.
#
# The command writes straight to the log, so its words are kept even if this script is killed.
# `timeout` kills itself along with the command, so a process that is stuck inside the driver, and
# cannot die, does not hold up the suite.
limited() {
    limit=$(seconds_left)
    [ "$limit" -le "$check_seconds" ] || limit=$check_seconds
    seconds=0
    output_start=$(($(wc -c <"$log") + 1))
    if [ "$limit" -le 0 ] || [ -n "$is_interrupted" ]; then
        verdict=not-run
        return 1
    fi
    began=$(date +%s)
    timeout -s KILL "$limit" "$@" </dev/null >>"$log" 2>&1 &
    command_pid=$!
    wait "$command_pid" 2>/dev/null
    status=$?
    end_command
    seconds=$(($(date +%s) - began))
    last_output

    # At the limit, `timeout` gives the status 124, or that of a process which a signal has ended.
    if [ "$status" -eq 0 ]; then
        verdict=passed
    elif [ -n "$is_interrupted" ]; then
        verdict=cut-short
    elif [ "$status" -le 128 ] && [ "$status" -ne 124 ]; then
        verdict=failed
    elif [ "$seconds" -lt "$limit" ]; then
        say "  it died of signal $((status - 128))"
        verdict=crashed
    elif [ "$limit" -lt "$check_seconds" ]; then
        verdict=cut-short
    else
        verdict=hung
    fi
    [ "$verdict" = passed ]
}

last_output() {
    tail -c "+$output_start" "$log"
}

# Prints the folders in which Python's packages may be, one on each line.
package_folders() {
    for python in python3 python; do
        timeout -s KILL 5 "$python" -c 'import sys; print(*sys.path, sep="\n")' </dev/null 2>/dev/null
    done
    for environment in "${VIRTUAL_ENV:-}" "${CONDA_PREFIX:-}"; do
        [ -z "$environment" ] || printf '%s\n' "$environment"/lib/python*/site-packages
    done
}

# Prints each CUPTI and cuBLAS in NVIDIA's wheels that is not of a later CUDA than the driver.
# Those of the newer CUDA come first.
wheel_libraries() {
    folders=$(package_folders | awk 'NF && !seen[$0]++')
    for major in 13 12; do
        [ "$major" -le "$driver_major" ] || continue
        printf '%s\n' "$folders" | while IFS= read -r packages; do
            for wheel in "cu$major" cuda_cupti cublas; do
                for name in libcupti libcublas; do
                    library=$packages/nvidia/$wheel/lib/$name.so.$major
                    [ ! -f "$library" ] || printf '%s\n' "$library"
                done
            done
        done
    done
}

# Adds the wheels' folders to the end of the loader's path, and lists their copies of CUPTI in `cuptis`.
use_wheels() {
    say ""
    say "== Libraries in Python's wheels, for a driver of CUDA $driver_major"
    libraries=$(wheel_libraries)
    say "${libraries:-There are none.}"
    while IFS= read -r library; do
        [ -n "$library" ] || continue
        case ":${LD_LIBRARY_PATH:-}:" in
            *":${library%/*}:"*) ;;
            *) export LD_LIBRARY_PATH="${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}${library%/*}" ;;
        esac
    done <<END
$libraries
END
    say "LD_LIBRARY_PATH=${LD_LIBRARY_PATH:-}"
    cuptis=$(printf '%s\n' "$libraries" | grep '/libcupti\.so\.[0-9]*$')
}

# Only starting a CUPTI shows that the driver can run it. So this tries each copy in turn, and
# leaves the first that starts in TRACING_GPU_CUPTI. It returns whether there was one.
choose_cupti() {
    if [ -n "${TRACING_GPU_CUPTI:-}" ]; then
        start_cupti "$TRACING_GPU_CUPTI, which TRACING_GPU_CUPTI names"
        return
    fi
    while IFS= read -r library; do
        [ -n "$library" ] || continue
        export TRACING_GPU_CUPTI="$library"
        if start_cupti "$library"; then
            return 0
        fi
    done <<END
$cuptis
END
    unset TRACING_GPU_CUPTI
    start_cupti "any that the profiler finds by itself"
}

start_cupti() {
    say ""
    say "== Starting CUPTI: $1"
    limited "$here/cuda-test" --start-cupti
    say "  $verdict"
    [ "$verdict" = passed ]
}

# Prints the name of each chosen check and what it needs, in the order in which they are to run.
chosen_checks() {
    printf '%s\n' "$all_checks" "example::its_sums_are_right driver" |
        while read -r name needs; do
            for word in "${@:-::}"; do
                case $name in *"$word"*)
                    echo "$name $needs"
                    break
                    ;;
                esac
            done
        done
}

run_check() {
    say ""
    say "== $1"
    case $1 in
        example::*) limited "$here/cuda-example" ;;
        *) limited "$here/cuda-test" --check "$1" "$folder" ;;
    esac
    say "  $verdict, after $seconds s"
    results="$results$(printf '%-9s %3d s  %s' "$verdict" "$seconds" "$1")$newline"
}

# If CUPTI does not start or keeps hanging, its checks could use up all the time. They then go last.
run_checks() {
    postponed=
    cupti_hangs=0
    while read -r name needs; do
        if [ "$needs" = cupti ] && [ -n "$is_cupti_in_doubt" ]; then
            postponed="$postponed $name"
            continue
        fi
        run_check "$name"
        if [ "$needs" = cupti ] && [ "$verdict" = hung ]; then
            cupti_hangs=$((cupti_hangs + 1))
            [ "$cupti_hangs" -lt 2 ] || is_cupti_in_doubt=yes
        fi
    done <<END
$checks
END
    for name in $postponed; do
        run_check "$name"
    done
}

# Prints the verdicts, and returns whether all the checks passed.
summarise() {
    total=$(printf '%s' "$results" | grep -c .)
    passed=$(printf '%s' "$results" | grep -c '^passed')
    say ""
    say "== Summary"
    say "$results$passed of $total checks passed, in $(($(date +%s) - started)) s. The log is $log."
    [ "$passed" -eq "$total" ]
}

[ -n "${1:-}" ] || refuse "name a folder for the results, as in: sh run.sh FOLDER [WORD...]"
folder=$1
shift
case $folder in -*) refuse "there is no option $folder; run: sh run.sh FOLDER [WORD...]" ;; esac
for number in "$suite_seconds" "$check_seconds"; do
    case $number in
        0* | *[!0-9]*) refuse "SUITE_SECONDS and CHECK_SECONDS must be whole numbers above 0" ;;
    esac
done
command -v timeout >/dev/null || refuse "the program timeout, of coreutils, is missing"

# Some ways of copying a folder lose the permission to run its programs.
chmod +x "$here"/cuda-* 2>/dev/null
all_checks=$("$here/cuda-test" --list) || refuse "$here/cuda-test does not run on this machine"
checks=$(chosen_checks "$@")
[ -n "$checks" ] || refuse "no check's name contains any of: $*"

log=$folder/suite.log
mkdir -p "$folder" && true >"$log" || refuse "cannot write to $folder"
# The files of an earlier run must not pass for this one's.
rm -f "$folder/report.txt" "$folder/report.json" "$folder/report.html" "$folder/report.pftrace" \
    "$folder"/cupti-*.records

# Of the profiler's settings, only the path of CUPTI may change a check.
for variable in $(env | sed -n 's/^\(TRACING_GPU[A-Z_]*\)=.*/\1/p'); do
    [ "$variable" = TRACING_GPU_CUPTI ] || unset "$variable"
done
# A core dump of a process that uses CUDA can take minutes to write.
ulimit -c 0

newline='
'
results=
command_pid=
is_interrupted=
is_cupti_in_doubt=
trap 'is_interrupted=yes; end_command' HUP INT TERM
# If the reader of our output goes away, the log must still be finished.
trap : PIPE

say "== The machine, at $(date -u '+%Y-%m-%d %H:%M:%S UTC')"
say "  system: $(uname -srm), $(getconf GNU_LIBC_VERSION 2>/dev/null)"
say "  suite: $(cat "$here/commit.txt")"
if ! limited "$here/cuda-test" --describe; then
    say "error: the suite needs a working NVIDIA GPU, and opening one gave the verdict: $verdict"
    results=$(printf '%s\n' "$checks" | sed 's/^\([^ ]*\).*/not-run     0 s  \1/')$newline
    summarise
    exit 2
fi
driver_major=$(last_output | sed -n 's/^ *driver: CUDA \([0-9]*\)\..*/\1/p')
limited nvidia-smi --query-gpu=name,driver_version,memory.total,persistence_mode --format=csv

use_wheels
choose_cupti || is_cupti_in_doubt=yes
run_checks
summarise
