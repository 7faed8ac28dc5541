use tracing::info_span;

use super::*;
use crate::timeline::pftrace;

#[test]
fn each_stream_is_a_track_on_the_hosts_clock_with_a_flow_from_the_launch() {
    strictly(
        |builder| builder.timeline("on"),
        |Rig { profiler, stream, other, .. }| {
            profiler.name_stream("copy", other).unwrap();
            info_span!("first").in_scope(|| (launch(stream, 50), pass(1)));
            info_span!("second").in_scope(|| (launch(stream, 10), pass(1)));
            info_span!("upload", gpu.stream = "copy").in_scope(|| (launch(other, 5), pass(1)));
            settle(profiler);
            profiler.unname_stream("copy");

            let trace = pftrace::read(&profiler.to_pftrace().unwrap());
            let origin = trace.named("first")[0].start;
            let expected =
                [("first", "#0", 0, 50), ("second", "#0", 50, 10), ("upload", "copy", 2, 5)];
            for (name, stream, start, length) in expected {
                let [host, gpu] = trace.named(name)[..] else { panic!("{trace:?}") };
                let as_ms = |ns: u64| round(Some(std::time::Duration::from_nanos(ns)));
                assert_eq!(gpu.track, format!("GPU 0, stream {stream}"));
                assert_eq!((as_ms(gpu.start - origin), as_ms(gpu.ns.unwrap())), (start, length));
                assert!(host.flow_out.is_some() && host.flow_out == gpu.flow_in);
            }
        },
    );
}

#[test]
fn gpu_times_join_a_slow_call_whether_they_come_before_its_end_or_after() {
    strictly(
        |builder| builder.timeline("on"),
        |Rig { profiler, stream, .. }| {
            let batch = info_span!("batch").entered();
            info_span!("early").in_scope(|| launch(stream, 7));
            settle(profiler);
            info_span!("late").in_scope(|| launch(stream, 30));
            drop(batch);
            info_span!("stranger").in_scope(|| launch(stream, 5));
            let on_gpu = |snapshot: Snapshot| {
                let parts = snapshot.slow_calls()[0]
                    .parts()
                    .iter()
                    .filter(|part| part.gpu_self_time().is_some());
                let mut parts = Vec::from_iter(
                    parts.map(|part| format!("{} {}", part.name(), round(part.gpu_self_time()))),
                );
                parts.sort();
                parts
            };
            assert_eq!(on_gpu(profiler.snapshot()), ["early 7"]);
            assert_eq!(on_gpu(settle(profiler)), ["batch 993", "early 7", "late 30"]);
            let call = profiler.snapshot().slow_calls()[0].clone();
            assert_eq!(round(call.gpu_time()), 1030);
            let trace = pftrace::read(&call.to_pftrace());
            assert!(trace.named("late").iter().any(|slice| slice.track == "GPU 0, stream #0"));
        },
    );
}
