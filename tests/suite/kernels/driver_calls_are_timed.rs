use super::idle::pass;
use super::*;
use crate::support::span_text;

fn block(function: &CStr, us: u64) {
    call_with(function, 0, || pass(us));
}

/// A sorted line for each row: its span, its function, its count and its microseconds.
fn lines(rows: &[tracing_gpu::DriverCalls]) -> Vec<String> {
    let mut lines = Vec::from_iter(rows.iter().map(|row| {
        format!(
            "{} {} {} {}",
            span_text(row.span()),
            row.name(),
            row.count(),
            row.time().as_micros()
        )
    }));
    lines.sort();
    lines
}

#[test]
fn calls_that_can_block_go_to_the_innermost_span_and_others_nowhere() {
    strictly(
        |builder| builder.label("phase"),
        |profiler| {
            block(c"cuModuleLoadData", 900);
            let _open = info_span!("step", phase = "decode").entered();
            info_span!("sample").in_scope(|| {
                block(c"cuStreamSynchronize", 10);
                block(c"cuStreamSynchronize_ptsz", 20);
                block(c"cuMemcpyDtoH_v2", 3);
                block(c"cuStreamQuery", 500);
                block(c"cuLaunchKernel", 500);
            });
            call_with(c"cuMemAlloc_v2", 2, || pass(40));
            elsewhere(|| block(c"cuMemFree_v2", 5));
            let expected = [
                "- cuMemFree 1 5",
                "- cuModuleLoadData 1 900",
                "sample:decode cuMemcpyDtoH 1 3",
                "sample:decode cuStreamSynchronize 2 30",
                "step:decode cuMemAlloc 1 40",
            ];
            assert_eq!(lines(profiler.snapshot().driver_calls()), expected);
        },
    );
}

#[test]
fn an_asynchronous_copy_counts_when_it_has_held_the_host() {
    plainly(|profiler| {
        [4, 99, 100, 18_000].into_iter().for_each(|us| block(c"cuMemcpyDtoHAsync_v2", us));
        assert_eq!(lines(profiler.snapshot().driver_calls()), ["- cuMemcpyDtoHAsync 2 18100"]);
    });
}

#[test]
fn a_call_counts_only_for_the_time_that_was_watched() {
    plainly(|profiler| {
        block(c"cuCtxSynchronize", 1000);
        call_with(c"cuEventSynchronize", 0, || (pass(30), profiler.clear(), pass(7)).2);
        profiler.disable();
        block(c"cuCtxSynchronize", 1000);
        profiler.enable();
        // The first call's end is missed, and the second's start.
        call_with(c"cuStreamSynchronize", 0, || profiler.set_kernels(false).unwrap());
        pass(1000);
        call_with(c"cuStreamSynchronize", 0, || profiler.set_kernels(true).unwrap());
        assert_eq!(lines(profiler.snapshot().driver_calls()), ["- cuEventSynchronize 1 7"]);
    });
}

#[cfg(feature = "timeline")]
#[test]
fn a_slow_call_says_that_its_stall_was_in_the_driver() {
    strictly(
        |builder| builder.timeline("on"),
        |profiler| {
            let batch = |function: &CStr, us: u64| {
                info_span!("batch").in_scope(|| {
                    info_span!("kv_alloc").in_scope(|| block(function, us));
                    block(c"cuStreamSynchronize", 2000);
                });
                block(c"cuMemFree_v2", 10);
            };
            for (function, us) in [(c"cuMemAlloc_v2", 400_000), (c"cuModuleLoadData", 300_000)] {
                (0..300).for_each(|_| batch(c"cuMemAlloc_v2", 10));
                batch(function, us);
            }
            let snapshot = profiler.snapshot();
            let stalls =
                Vec::from_iter(snapshot.slow_calls().iter().filter(|call| call.is_stall()));
            let expected = ["batch cuStreamSynchronize 1 2000", "kv_alloc cuMemAlloc 1 400000"];
            assert_eq!(lines(stalls[0].driver_calls()), expected);
            let words = stalls.iter().map(|call| call.to_string());
            let clauses = Vec::from_iter(
                words.map(|all| all.split("; it spent ").skip(1).collect::<String>()),
            );
            assert_eq!(
                clauses,
                [
                    "400 ms allocating or freeing memory, in cuMemAlloc under kv_alloc",
                    "300 ms loading modules, in cuModuleLoadData under kv_alloc",
                ]
            );
        },
    );
}
