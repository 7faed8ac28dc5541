use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::Instrument;
use tracing_subscriber::prelude::*;

use super::*;

fn dump(profiler: &Profiler) -> pftrace::Trace {
    pftrace::read(&profiler.to_pftrace().unwrap())
}

#[test]
fn in_counts_and_durations_even_if_spans_exit_out_of_order() {
    isolated(|| {
        let profiler = install(recording().label("phase"));
        let mut random = fastrand::Rng::with_seed(7);
        let spans =
            [info_span!("a"), info_span!("b"), info_span!("c"), info_span!("d", phase = "x")];
        let mut is_entered = [false; 4];
        for _ in 0..3000 {
            let at = random.usize(..4);
            is_entered[at] = !is_entered[at];
            if is_entered[at] {
                enter(&spans[at])
            } else {
                exit(&spans[at])
            }
            advance_ns(random.i64(0..3) * 1001);
        }
        spans.iter().zip(is_entered).filter(|(_, is)| *is).for_each(|(span, _)| exit(span));
        poll_on_changing_threads(three_polls().instrument(info_span!("task")));

        let (mut in_dump, mut in_totals) = (BTreeMap::new(), BTreeMap::new());
        let trace = dump(&profiler);
        for slice in trace.slices.iter().filter(|slice| slice.track != "calls") {
            let (entries, ns) =
                in_dump.entry((slice.name.clone(), slice.fields.clone())).or_insert((0, 0));
            (*entries, *ns) = (*entries + 1, *ns + u128::from(slice.ns.unwrap()));
        }
        for series in profiler.snapshot().spans() {
            let key = (series.name().to_owned(), series.labels().clone());
            in_totals.insert(key, (series.entries(), series.host_time().as_nanos()));
        }
        assert_eq!(in_dump, in_totals);
        assert!(
            trace.processes[0].contains(": all ") && trace.instants.is_empty(),
            "{:?}",
            trace.processes
        );
    });
}

#[test]
fn with_named_threads_details_open_entries_and_waits() {
    isolated(|| {
        let profiler = install(recording().rank(2));
        let _main = info_span!("main", request_id = "r-1").entered();
        let _inner = info_span!("main").entered();
        let waits = [0, 1].map(|_| (info_span!("queue", gpu.wait = true), advance(1)));
        waits.into_iter().for_each(|(wait, ())| (drop(wait), advance(1)).0);
        let worker = std::thread::Builder::new().name("a-worker-with-a-long-name".into());
        worker.spawn(|| batch(7, 0)).unwrap().join().unwrap();

        let trace = dump(&profiler);
        assert_eq!(trace.processes, ["rank 2: all 6.00 ms"]);
        let main = trace
            .named("main")
            .into_iter()
            .map(|slice| (slice.ns, slice.fields.get("request_id").cloned()));
        assert!(Vec::from_iter(main).contains(&(None, Some("r-1".into()))));
        let (batch, child) = (trace.named("batch")[0], trace.named("kv_alloc")[0]);
        assert_eq!((&*batch.track, &*batch.fields["batch_id"]), ("a-worker-with-a-long-name", "7"));
        assert_eq!((batch.depth, child.depth, child.start), (0, 1, batch.start));
        let waits = trace.named("queue");
        assert!(waits.iter().all(|wait| wait.track == "waits" && wait.ns == Some(2_000_000)));
        assert_ne!(waits[0].lane, waits[1].lane);
    });
}

#[test]
fn one_that_has_wrapped_is_whole_as_far_back_as_it_says() {
    isolated(|| {
        let profiler = install(recording().timeline("64KiB"));
        elsewhere(|| ordinary(0..5000));
        ordinary(5000..10_000);
        let trace = dump(&profiler);
        let (batches, reach) = (trace.named("batch"), trace.instants[0].1);
        let ids = batches
            .iter()
            .filter(|batch| batch.start >= reach)
            .map(|batch| batch.fields["batch_id"].parse());
        let ids: Vec<u64> = ids.map(Result::unwrap).collect();
        assert!(ids.len() > 400 && ids.iter().copied().eq(ids[0]..10_000), "{ids:?}");
        assert!(batches.len() <= ids.len() + 1 && trace.processes[0].contains(": the last "));
    });
}

#[test]
fn a_clear_empties_it_and_nothing_is_written_while_disabled() {
    isolated(|| {
        let profiler = install(recording());
        let open = info_span!("open").entered();
        ordinary(0..3);
        profiler.clear();
        advance(1);
        drop(open);
        profiler.disable();
        ordinary(3..6);
        let slices = dump(&profiler).slices.into_iter().map(|slice| (slice.name, slice.ns));
        assert_eq!(Vec::from_iter(slices), [("open".to_owned(), Some(1_000_000))]);
    });
}

#[test]
fn those_of_two_ranks_join_end_to_end() {
    isolated(|| {
        let run = |rank: u32| {
            let (layer, profiler) = recording().rank(rank).build().unwrap();
            let step =
                || info_span!("step", gpu.name = format!("of {rank}")).in_scope(|| advance(1));
            tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), step);
            profiler.to_pftrace().unwrap()
        };
        let trace = pftrace::read(&[0, 1].map(run).concat());
        assert_eq!(trace.processes, ["rank 0: all 1.00 ms", "rank 1: all 1.00 ms"]);
        assert_eq!((trace.named("of 0").len(), trace.named("of 1").len()), (1, 1));
    });
}

#[test]
fn one_that_races_writers_has_only_whole_entries() {
    isolated(|| {
        let profiler =
            tracing_gpu::builder().timeline("64KiB").label("n").detail("text").init().unwrap();
        let (is_done, mut seen) = (AtomicBool::new(false), 0);
        std::thread::scope(|scope| {
            for n in 1..4 {
                let (text, is_done) = (n.to_string().repeat(20 * n), &is_done);
                scope.spawn(move || {
                    while !is_done.load(Relaxed) {
                        info_span!("work", n, text).in_scope(|| {});
                    }
                });
            }
            let is_whole = |slice: &pftrace::Slice| {
                let n = &slice.fields["n"];
                slice.ns.is_none()
                    || slice.fields["text"] == n.repeat(20 * n.parse::<usize>().unwrap())
            };
            let mut all_are_whole = true;
            while seen < 10_000 {
                let slices = dump(&profiler).slices;
                (seen, all_are_whole) =
                    (seen + slices.len(), all_are_whole && slices.iter().all(is_whole));
            }
            is_done.store(true, Relaxed);
            assert!(all_are_whole);
        });
    });
}

#[test]
fn a_report_file_turns_the_recorder_on_and_cannot_go_with_off() {
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("run.pftrace");
        let refusal = mocked().timeline("off").report_file(&path).build().unwrap_err();
        assert!(
            refusal.to_string().starts_with("timeline: it is off, but the report"),
            "{refusal}"
        );
        let profiler = install(mocked().report_file(&path));
        ordinary(0..3);
        profiler.finish().unwrap();
        assert_eq!(pftrace::read(&std::fs::read(path).unwrap()).slices.len(), 9);
    });
}
