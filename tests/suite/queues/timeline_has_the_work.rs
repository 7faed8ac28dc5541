use super::*;
use crate::timeline::{pftrace, recording};

/// What the queue's clock reads when the host's reads zero.
const EPOCH_NS: u64 = 77_000_000 * MS;

/// A frame launches three passes at once, which run for 10 ms each with 5 ms between them. The first
/// starts after 4 ms. This returns their starts in the timeline, and whether those are marked as not known.
fn three_passes(profiler: &Profiler, queue: &GpuQueue) -> Vec<(u64, bool)> {
    let begun = now();
    let passes = info_span!("frame")
        .in_scope(|| (["a", "b", "c"].map(|name| queue.work(name)), advance(1)).0);
    advance(100);
    for (work, start_ms) in passes.into_iter().zip([4, 19, 34]) {
        let start_ns = EPOCH_NS + begun + start_ms * MS;
        work.done(start_ns, start_ns + 10 * MS);
    }
    let trace = pftrace::read(&profiler.to_pftrace().unwrap());
    let frame = trace.named("frame")[0];
    let start = |name| {
        let slice = trace.named(name)[0];
        assert_eq!((&*slice.track, slice.ns), ("GPU queue vulkan:0", Some(10 * MS)));
        assert!(slice.flow_in.is_some());
        ((slice.start - frame.start) / MS, slice.fields.contains_key("start"))
    };
    ["a", "b", "c"].map(start).into()
}

fn recorded(body: impl FnOnce(&Profiler, &GpuQueue)) {
    isolated(|| {
        let profiler = install(recording());
        body(&profiler, &profiler.gpu_queue("vulkan:0"));
    });
}

#[test]
fn a_calibrated_queue_is_drawn_where_its_work_ran() {
    recorded(|profiler, queue| {
        queue.calibrate(EPOCH_NS + now());
        advance(1000);
        assert_eq!(three_passes(profiler, queue), [(4, false), (19, false), (34, false)]);
    });
}

#[test]
fn any_other_queue_keeps_its_spacing_and_is_marked() {
    recorded(|profiler, queue| {
        assert_eq!(three_passes(profiler, queue), [(0, true), (15, true), (30, true)]);
    });
}

#[test]
fn a_calibration_from_before_the_clock_restarted_is_not_believed() {
    recorded(|profiler, queue| {
        queue.calibrate(EPOCH_NS + now() + 68_000 * MS);
        assert_eq!(three_passes(profiler, queue), [(0, true), (15, true), (30, true)]);
    });
}

#[test]
fn a_slow_call_has_its_work_though_the_times_come_after_it_was_explained() {
    recorded(|profiler, queue| {
        let batch = |batch_id: u64, host_ms| {
            info_span!("batch", batch_id).in_scope(|| (queue.work("gemm"), advance(host_ms)).0)
        };
        (0..200).for_each(|id| batch(id, 2).done_in(ms(1)));
        let late = batch(200, 400);
        assert_eq!(profiler.snapshot().slow_calls()[0].kernel_time(), None);
        batch(201, 2).done_in(ms(1));
        late.done_in(ms(390));

        let snapshot = profiler.snapshot();
        assert_eq!(snapshot.slow_calls()[0].kernel_time(), Some(ms(390)));
        assert!(snapshot.to_string().contains("the GPU spent 390 ms in gemm"), "{snapshot}");
    });
}

#[test]
fn work_allocates_nothing_with_the_timeline_on() {
    recorded(|_, queue| {
        let _step = info_span!("step").entered();
        let run = |n: u64| queue.work("blur").done(10 * n + 1, 10 * n + 5);
        run(0);
        assert_eq!(allocator::own_allocations_in(|| (1..200_000).for_each(run)), 0);
    });
}
