use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tracing::Instrument;
use tracing_subscriber::prelude::*;

use super::*;
use crate::support::allocator::{at_each_allocation, bytes_held};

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
        assert!(in_dump.len() > spans.len(), "{in_dump:?}");
        assert!(
            trace.processes[0].contains(": all ") && trace.instants.is_empty(),
            "{:?}",
            trace.processes
        );
    });
}

#[test]
fn in_nesting_even_if_entries_share_their_starts_and_ends_across_blocks() {
    /// Notes the depth, start and length of each entry, in the order of the enters.
    fn call(depth: usize, random: &mut fastrand::Rng, made: &mut Vec<(usize, u64, u64)>) {
        let (_entered, at, start) = (info_span!("call").entered(), made.len(), now());
        made.push((depth, start, 0));
        for _ in 0..random.usize(..6 - depth) {
            advance_ns(random.i64(0..2));
            call(depth + 1, random, made);
        }
        advance_ns(random.i64(0..2).max((now() == start).into()));
        made[at].2 = now() - start;
    }
    isolated(|| {
        let profiler = install(recording());
        let (mut random, mut made, origin) = (fastrand::Rng::with_seed(3), Vec::new(), now());
        (0..200).for_each(|_| call(0, &mut random, &mut made));
        let slices = dump(&profiler).slices;
        let drawn = slices
            .iter()
            .map(|slice| (slice.depth, slice.start - slices[0].start + origin, slice.ns.unwrap()));
        assert!(made.len() > 2000 && drawn.eq(made));
    });
}

#[test]
fn in_the_lengths_of_waits_that_overlap_touch_and_end_on_several_threads() {
    isolated(|| {
        let profiler = install(recording());
        let (mut random, mut waiting) = (fastrand::Rng::with_seed(5), Vec::new());
        let mut lengths = BTreeMap::new();
        for request_id in 0..4000 {
            waiting.push((request_id, now(), info_span!("queue", gpu.wait = true, request_id)));
            advance_ns(random.i64(0..2));
            while waiting.len() > random.usize(300..600) * usize::from(request_id < 3999) {
                let (request_id, start, wait) = waiting.swap_remove(random.usize(..waiting.len()));
                lengths.insert(request_id.to_string(), Some(now() - start));
                if request_id % 50 == 0 { elsewhere(|| drop(wait)) } else { drop(wait) }
            }
        }
        let slices = dump(&profiler).slices;
        let drawn = slices.iter().map(|slice| (slice.fields["request_id"].clone(), slice.ns));
        assert!(slices.len() == 4000 && BTreeMap::from_iter(drawn) == lengths);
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
fn those_of_two_ranks_join_end_to_end_though_their_pids_and_tids_are_the_same() {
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
        let ([first], [second]) = (&trace.named("of 0")[..], &trace.named("of 1")[..]) else {
            panic!("{trace:?}")
        };
        assert_ne!(first.thread.unwrap(), second.thread.unwrap());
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
                slice.fields["text"] == n.repeat(20 * n.parse::<usize>().unwrap())
            };
            let mut all_are_whole = true;
            while seen < 10_000 {
                let mut slices = dump(&profiler).slices;
                slices.retain(|slice| slice.ns.is_some());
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

#[test]
fn a_report_file_is_written_in_little_memory_and_has_each_label_once() {
    static PEAK: AtomicUsize = AtomicUsize::new(0);
    isolated(|| {
        let folder = tempfile::tempdir().unwrap();
        let (path, model) = (folder.path().join("run.pftrace"), "m".repeat(256));
        let profiler = install(mocked().timeline("1MiB").label("model").report_file(&path));
        (0..40_000).for_each(|_| info_span!("step", model).in_scope(|| advance_ns(1)));
        let before = bytes_held();
        at_each_allocation(Some(|| _ = PEAK.fetch_max(bytes_held(), Relaxed)));
        profiler.finish().unwrap();
        at_each_allocation(None);
        assert!(PEAK.load(Relaxed) < before + (1 << 18), "{}", PEAK.load(Relaxed) - before);

        let file = std::fs::read(path).unwrap();
        assert_eq!(file.windows(256).filter(|text| *text == model.as_bytes()).count(), 1);
        let slices = pftrace::read(&file).slices;
        assert!(slices.len() > 30_000 && slices.iter().all(|slice| slice.fields["model"] == model));
    });
}

#[test]
fn calls_in_flight_whose_details_take_too_much_memory_are_counted() {
    isolated(|| {
        let profiler = install(recording());
        let long = "x".repeat(128);
        let wait = |_| info_span!("queue", gpu.wait = true, batch_id = long, request_id = long);
        let _waits = Vec::from_iter((0..8000).map(wait));
        let trace = dump(&profiler);
        let note = format!(", without {} of the calls in flight", 8000 - trace.slices.len());
        assert!(trace.processes[0].ends_with(&note), "{:?}", trace.processes);
    });
}

#[cfg(all(feature = "cuda", target_os = "linux"))]
#[test]
fn each_of_many_gpu_times_has_an_arrow_from_its_own_entry() {
    use crate::cuda::{launch, pass, settle, strictly};
    strictly(
        |builder| builder.timeline("on").label("n"),
        |rig| {
            for n in 0..600 {
                let _outer = info_span!("outer", n).entered();
                pass(1);
                info_span!("inner").in_scope(|| (launch(&rig.stream, 1), pass(2)));
            }
            settle(&rig.profiler);
            let slices = dump(&rig.profiler).slices;
            let on_gpu = Vec::from_iter(slices.iter().filter(|slice| slice.thread.is_none()));
            assert_eq!(on_gpu.len(), 1200);
            for slice in on_gpu {
                let entry = &slices[slice.launcher.unwrap()];
                assert_eq!((&slice.name, &slice.fields), (&entry.name, &entry.fields));
            }
        },
    );
}
