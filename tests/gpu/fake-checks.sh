#!/bin/sh
# Takes the place of `cuda-test` in the tests of run.sh. FAKE_CHECKS lists its checks, each as
# `name/needs`, and the end of a check's name says what that check does.
set -u

# Starts a process that would outlive this one, and notes its id for the test.
start_child() {
    sleep 60 &
    echo $! >>"$FAKE_PIDS"
}

case $1 in
    --list) printf '%s\n' $FAKE_CHECKS | tr / ' ' ;;
    --describe)
        [ "$FAKE_DRIVER" != none ] || exit 1
        echo "  card: Fake GPU"
        echo "  driver: CUDA $FAKE_DRIVER, /lib/libcuda.so.1"
        ;;
    # A fake library says in its text whether it starts.
    --start-cupti) grep -q starts "${TRACING_GPU_CUPTI:-/dev/null}" ;;
    --check)
        echo "  $2 began"
        case $2 in
            *passes) ;;
            *fails) exit 1 ;;
            *crashes) kill -s SEGV $$ ;;
            *leaves_a_child) start_child ;;
            *hangs)
                trap '' HUP INT TERM
                echo $$ >>"$FAKE_PIDS"
                start_child
                wait
                ;;
            *shows_its_settings)
                echo "cupti=${TRACING_GPU_CUPTI:-}"
                echo "path=${LD_LIBRARY_PATH:-}"
                echo "filter=${TRACING_GPU_FILTER:-}"
                echo "folder=$3"
                ;;
            *) exit 1 ;;
        esac
        ;;
    *) exit 1 ;;
esac
