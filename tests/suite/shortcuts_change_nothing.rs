use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracing::field::{Empty, display};
use tracing::{Span, info_span};
use tracing_gpu::{Builder, Profiler, Snapshot, Unit};
use tracing_subscriber::prelude::*;

use crate::support::*;

fn builder() -> Builder {
    mocked().label("phase").quantity("n", Unit::Count).filter("trace,ignored=off")
}

/// A value as it is, or as a `%` value, which has to be formatted and so is never remembered.
fn given<T: tracing::Value + std::fmt::Display + 'static>(
    value: T,
    as_text: bool,
) -> Box<dyn tracing::Value> {
    if as_text { Box::new(display(value)) } else { Box::new(value) }
}

/// Runs the program that `seed` gives, and returns the snapshots that it took.
fn run(seed: u64, profiler: &Profiler, as_text: bool) -> Vec<Snapshot> {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut spans, mut stack) = (Vec::<Span>::new(), Vec::<Span>::new());
    let mut snapshots = Vec::new();
    for _ in 0..20_000 {
        let phases = ["a", "decode", "too long to be remembered"];
        let phase = given(phases[random.usize(..phases.len())], as_text);
        let n = given(random.i64(-1..20), as_text);
        // At a tie, the repair of a late label cannot tell an inner entry from an earlier one.
        advance_ns(1);
        let some_span = spans.get(random.usize(..spans.len().max(1))).cloned();
        match (random.u8(..100), some_span) {
            (0..22, parent) if spans.len() < 6 && stack.len() < 5 => {
                let span = match random.u8(..7) {
                    0 => info_span!("labeled", phase),
                    1 => info_span!("counts", n),
                    2 => info_span!("both", n, phase),
                    3 => info_span!("late", n = Empty, phase = Empty),
                    4 => info_span!(parent: parent.and_then(|span| span.id()), "stolen", n),
                    5 => info_span!(target: "ignored", "ignored"),
                    _ => info_span!("plain"),
                };
                if random.u8(..4) > 0 {
                    enter(&span);
                    stack.push(span.clone());
                }
                if random.bool() {
                    spans.push(span);
                }
            }
            (22..32, Some(span)) if stack.len() < 5 => {
                enter(&span);
                stack.push(span);
            }
            (32..62, _) if !stack.is_empty() => exit(&stack.pop().unwrap()),
            (62, _) if !stack.is_empty() => exit(&stack.remove(random.usize(..stack.len()))),
            (63..72, Some(_)) => drop(spans.swap_remove(random.usize(..spans.len()))),
            (72, Some(span)) => _ = span.record("n", n),
            (73, Some(span)) => _ = span.record("phase", phase),
            (74, _) => profiler.enable(),
            (75, _) if random.bool() => profiler.disable(),
            (76, _) if random.u8(..10) == 0 => profiler.clear(),
            (77, _) => snapshots.push(profiler.snapshot()),
            _ => advance_ns(random.i64(0..3000)),
        }
    }
    snapshots
}

/// Shows only the first row that differs.
#[track_caller]
fn assert_same<T: PartialEq + std::fmt::Debug>(left: &[T], right: &[T], at: &str) {
    (0..left.len().max(right.len()))
        .for_each(|row| assert_eq!(left.get(row), right.get(row), "{at}"));
}

/// A thread keeps its latest profiler at hand, so two layers that take turns are looked up each time.
#[test]
fn random_programs_give_the_same_snapshots_without_them() {
    isolated(|| {
        for seed in 0..6 {
            let (layer, profiler) = builder().build().unwrap();
            let alone = tracing_subscriber::registry().with(layer);
            let with = tracing::subscriber::with_default(alone, || run(seed, &profiler, false));

            let ((layer, profiler), (rival, _)) =
                (builder().build().unwrap(), builder().build().unwrap());
            let pair = tracing_subscriber::registry().with(layer).with(rival);
            let without = tracing::subscriber::with_default(pair, || run(seed, &profiler, true));

            assert!(with.iter().filter(|snapshot| snapshot.spans().len() > 10).count() > 50);
            for (at, (with, without)) in with.iter().zip(&without).enumerate() {
                let at = format!("seed {seed}, snapshot {at}");
                assert_same(with.spans(), without.spans(), &at);
                assert_same(with.tree(), without.tree(), &at);
                assert_eq!(with.health(), without.health(), "{at}");
            }
        }
    });
}

#[test]
fn any_depth_entered_while_disabled_gives_its_labels_and_exits_cleanly() {
    isolated(|| {
        let profiler = builder().init().unwrap();
        for depth in [1, 2, 63, 64, 65, 200] {
            profiler.disable();
            let mut guards = vec![info_span!("pass", phase = "decode").entered()];
            guards.extend((1..depth).map(|_| info_span!("level").entered()));
            profiler.enable();
            info_span!("leaf").in_scope(|| advance(1));
            guards.into_iter().rev().for_each(drop);
        }
        let snapshot = profiler.snapshot();
        assert_eq!(row(&profiler, "leaf", &[("phase", "decode")]).entries(), 6);
        assert_eq!((snapshot.spans().len(), snapshot.health().unmatched_exits), (1, 0));
    });
}

#[test]
fn guards_that_go_astray_while_disabled_leave_no_trace() {
    isolated(|| {
        let profiler = builder().enabled(false).init().unwrap();
        let held = info_span!("held", phase = "stale");
        held.in_scope(|| {});
        for _ in 0..1000 {
            std::mem::forget(info_span!(parent: None, "leaky").enter());
        }
        enter(&held);
        elsewhere(|| exit(&held));
        profiler.enable();
        info_span!(parent: None, "first").in_scope(|| info_span!("second").in_scope(|| advance(2)));
        held.in_scope(|| advance(3));
        let snapshot = profiler.snapshot();
        assert_eq!(tree(&snapshot), ["first 1 2 0", "first/second 1 2 2", "held:stale 1 3 3"]);
        assert!(snapshot.health().is_clean());
    });
}

#[test]
fn series_that_outnumber_the_small_cache_stay_apart() {
    isolated(|| {
        let profiler = builder().init().unwrap();
        for _ in 0..4 {
            (1..=900u64)
                .for_each(|id| info_span!("s", phase = id, n = id).in_scope(|| advance(id)));
        }
        let snapshot = profiler.snapshot();
        assert_eq!(snapshot.spans().len(), 900);
        for series in snapshot.spans() {
            let id: u64 = series.labels()["phase"].parse().unwrap();
            assert_eq!(
                (series.host_time(), series.quantity("n")),
                (ms(4 * id), Some(4.0 * id as f64))
            );
        }
    });
}

/// An allocator that opens spans would interrupt a hook in the same way, at a new bucket.
#[test]
fn a_handle_that_interrupts_a_hook_is_turned_away() {
    static STAT: OnceLock<tracing_gpu::Stat> = OnceLock::new();
    static INTERRUPTS: AtomicBool = AtomicBool::new(false);
    isolated(|| {
        let clock = || {
            if INTERRUPTS.swap(false, Relaxed) {
                STAT.get().unwrap().add(1.0);
            }
            now()
        };
        let profiler = tracing_gpu::builder().clock(clock).init().unwrap();
        STAT.get_or_init(|| profiler.stat("interruptions", Unit::Count).unwrap());
        for interrupts in [false, false, false, true, false] {
            info_span!("s").in_scope(|| (advance(1), INTERRUPTS.store(interrupts, Relaxed)));
        }
        assert_eq!(times(&profiler, "s"), (5, 5, 5));
        assert_eq!(profiler.snapshot().health().entries_missed, 1);
    });
}
