use super::*;
use crate::timeline::pftrace;

const MS: u64 = 1_000_000;

fn recording(body: impl FnOnce(&Profiler)) {
    strictly(|builder| builder.timeline("on"), body);
}

#[test]
fn each_stream_is_a_track_on_the_hosts_clock_with_a_flow_from_the_launch() {
    recording(|profiler| {
        let in_span =
            |span: tracing::Span, work: Work| span.in_scope(|| (work.launch(), test_advance(MS)).0);
        let launched = [
            in_span(info_span!("first"), Work::kernel(c"_Z4gemmv", 50 * MS).after(MS / 2)),
            in_span(info_span!("second"), Work::kernel(c"add", 10 * MS).after(50 * MS)),
            in_span(
                info_span!("upload"),
                Work::copy(Memory::Pinned, Memory::Device, 1, 5 * MS).on(1, 9),
            ),
        ];
        test_advance(100 * MS);
        launched.into_iter().rev().for_each(Work::record);
        profiler.flush().unwrap();

        let trace = pftrace::read(&profiler.to_pftrace().unwrap());
        let origin = trace.named("first")[0].start;
        for (span, name, words, start, ns) in [
            ("first", "gemm()", ["GPU 0", "7"], MS / 2, 50 * MS),
            ("second", "add", ["GPU 0", "7"], 51 * MS, 10 * MS),
            ("upload", "copy to the device", ["GPU 1", "9"], 2 * MS, 5 * MS),
        ] {
            let ([host], [gpu]) = (&trace.named(span)[..], &trace.named(name)[..]) else {
                panic!("{trace:?}")
            };
            assert!(words.iter().all(|word| gpu.track.contains(word)), "{}", gpu.track);
            assert_eq!((gpu.start - origin, gpu.ns), (start, Some(ns)));
            assert!(host.flow_out.is_some() && host.flow_out == gpu.flow_in);
        }
    });
}

#[test]
fn kernels_that_overlap_on_one_stream_keep_their_lengths() {
    recording(|profiler| {
        let launched =
            [Work::kernel(c"a", 100), Work::kernel(c"b", 100).after(50)].map(Work::launch);
        test_advance(MS);
        launched.into_iter().for_each(Work::record);
        profiler.flush().unwrap();
        let trace = pftrace::read(&profiler.to_pftrace().unwrap());
        let [a, b] = ["a", "b"].map(|name| trace.named(name)[0]);
        assert_eq!((a.ns, b.ns, b.start - a.start, a.flow_in), (Some(100), Some(100), 50, None));
    });
}

#[test]
fn a_step_in_the_time_of_day_does_not_move_later_kernels() {
    recording(|profiler| {
        for (name, step) in [(c"before", 0), (c"after", -3_600_000_000_000)] {
            test_step_clock(step);
            let work = Work::kernel(name, 10).launch();
            test_advance(MS);
            work.record();
            profiler.flush().unwrap();
        }
        let trace = pftrace::read(&profiler.to_pftrace().unwrap());
        assert_eq!(trace.named("after")[0].start - trace.named("before")[0].start, MS);
    });
}

#[test]
fn kernels_join_a_slow_call_whether_they_come_before_its_end_or_after() {
    recording(|profiler| {
        let launch = |name, ms| (Work::kernel(name, ms * MS).launch(), test_advance(ms * MS)).0;
        let graph = Graph::capture(|graph| {
            info_span!("layer").in_scope(|| graph.add(Work::kernel(c"node", MS)))
        });
        let batch = info_span!("batch").entered();
        info_span!("early").in_scope(|| launch(c"first", 7)).record();
        profiler.flush().unwrap();
        let mut late = info_span!("late").in_scope(|| graph.launch());
        late.push(launch(c"second", 30));
        late.push(elsewhere(|| info_span!("other_thread").in_scope(|| launch(c"stranger", 1))));
        drop(batch);
        late.push(info_span!("next").in_scope(|| launch(c"stranger", 2)));

        let of_batch = |snapshot: Snapshot| {
            let call =
                snapshot.slow_calls().iter().find(|call| call.name() == "batch").unwrap().clone();
            let kernels = call
                .kernels()
                .iter()
                .map(|row| format!("{} {}", row.span().unwrap().0, row.name()));
            (ns(call.kernel_time()) / MS, Vec::from_iter(kernels).join(", "))
        };
        assert_eq!(of_batch(profiler.snapshot()), (7, "early first".to_owned()));
        late.into_iter().for_each(Work::record);
        assert_eq!(
            of_batch(flushed(profiler)),
            (38, "batch second, early first, layer node".to_owned())
        );
    });
}
