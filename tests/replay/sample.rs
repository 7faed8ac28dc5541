//! A small trace in PyTorch's format, and its figures, which are worked out here by arithmetic.

use crate::figures::Figures;

const STEPS: u64 = 400;

/// Times are in microseconds. Each step takes 100 on the host and 150 on the GPU, which falls behind.
pub fn trace() -> String {
    let mut events = Vec::new();
    for step in 0..STEPS {
        let (host, gpu, id) = (step * 100, 50 + step * 150, step * 10);
        let mut event = |cat: &str, name: &str, tid: u32, ts: u64, dur: &str, args: String| {
            let ts = 1_700_000_000_000_000 + ts;
            events.push(format!(
                r#"{{"cat": "{cat}", "name": "{name}", "tid": {tid}, "ts": {ts}.001, "dur": {dur}, "args": {{{args}}}}}"#
            ));
        };
        let external = |n| format!(r#""External id": {}"#, id + n);
        event("user_annotation", "step", 1, host, "90", external(1));
        event("user_annotation", "linear", 1, host, "20", external(2));
        event("user_annotation", "all_reduce", 2, host + 5, "50", external(3));
        event("gpu_user_annotation", "linear", 7, gpu, "40.5", external(2));
        event("cpu_op", "a\ttab", 1, host, "1", String::new());

        let link = |n| format!(r#""correlation": {}"#, id + n);
        event("cuda_runtime", "cudaLaunchKernel", 1, host + 10, "2", link(1));
        event("cuda_runtime", "cudaGraphLaunch", 1, host + 20, "2", link(2));
        event("cuda_runtime", "cudaMemcpyAsync", 1, host + 30, "2", link(3));
        event("cuda_driver", "cuLaunchKernelEx", 2, host + 15, "2", link(4));
        event("cuda_runtime", "cudaMemcpyPeerAsync", 2, host + 16, "2", link(5));
        event("cuda_runtime", "cudaMemsetAsync", 1, host + 95, "2", link(6));
        event("cuda_runtime", "cudaStreamSynchronize", 1, host + 40, "30", link(8));

        let on =
            |n, device, stream| format!(r#"{}, "device": {device}, "stream": {stream}"#, link(n));
        let moving = |n, device, bytes| format!(r#"{}, "bytes": {bytes}"#, on(n, device, 7));
        event("kernel", "void gemm<half, 128>(half*)", 7, gpu, "40.5", on(1, 0, 7));
        event("kernel", "softmax", 7, gpu + 50, "10", on(2, 0, 7));
        event("kernel", "softmax", 7, gpu + 60, "10.007", on(2, 0, 7));
        event(
            "gpu_memcpy",
            "Memcpy HtoD (Pageable -> Device)",
            7,
            gpu + 80,
            "5",
            moving(3, 0, 4096),
        );
        event("kernel", "nccl", 9, gpu + 30, "15", on(4, 0, 9));
        event("gpu_memcpy", "Memcpy PtoP (Device -> Device)", 7, gpu, "3", moving(5, 1, 512));
        event("gpu_memset", "Memset (Device)", 7, gpu + 90, "1", moving(6, 0, 64));
        event("kernel", "stranger", 7, gpu + 100, "2", on(7, 0, 7));
    }
    format!(r#"{{"traceEvents": [{}]}}"#, events.join(",\n"))
}

pub fn check(figures: &Figures, ranges: usize) {
    let times_steps = |figures: [u64; 5]| figures.map(|figure| figure * STEPS);
    assert_eq!(figures.spans["step"], times_steps([60_507, 20_007, 3, 5_000, 4096]));
    assert_eq!(figures.spans["linear"], times_steps([40_500, 40_500, 1, 0, 0]));
    assert_eq!(figures.spans["all_reduce"], times_steps([15_000, 15_000, 1, 3_000, 512]));
    assert_eq!(
        figures.rows[&(None, "set".into(), String::new())],
        [1, 1000, 64].map(|n| n * STEPS)
    );
    assert_eq!(Vec::from_iter(figures.busy_ns.values()), [&(73_007 * STEPS), &(3_000 * STEPS)]);
    let idle = |device: u64, cause: &str| figures.idle[&(device, cause.into(), None)];
    assert_eq!(idle(0, "unknown"), 9_000 * STEPS);
    // Device 1 waits for a launch only in the first two gaps, before the host is ahead of it.
    assert_eq!(idle(1, "launched"), 147_000 * (STEPS - 1) - 63_000 - 13_000);
    let synchronising = ("cuStreamSynchronize".into(), Some("step".into()));
    assert_eq!(figures.driver_calls[&synchronising], [STEPS, 30_000 * STEPS]);
    assert_eq!((figures.losses["kernels_launch_unseen"], ranges as u64), (STEPS, STEPS));
}
