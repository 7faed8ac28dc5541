use std::cell::RefCell;
use std::fmt;

use tracing::span::EnteredSpan;
use tracing::{info, info_span, instrument};
use tracing_subscriber::prelude::*;

use crate::support::*;

#[test]
fn a_guard_dropped_on_another_thread_is_counted_and_spoils_nothing() {
    isolated(|| {
        let profiler = install(mocked());
        let held = info_span!("held");
        enter(&held);
        advance(100);
        elsewhere(|| {
            info_span!("bystander").in_scope(|| {
                exit(&held);
                advance(2);
            });
        });
        assert_eq!(row(&profiler, "held", &[]).open_time(), ms(0), "it is no longer open");
        held.in_scope(|| advance(5));
        let snapshot = profiler.snapshot();
        assert_eq!(tree(&snapshot), ["bystander 1 2 2", "held 1 5 5"]);
        assert_eq!(times(&profiler, "held"), (1, 5, 5));
        assert_eq!(
            (snapshot.health().unmatched_exits, snapshot.health().entries_abandoned),
            (1, 1)
        );
    });
}

#[test]
fn a_guard_dropped_elsewhere_with_its_span_leaves_later_calls_whole() {
    isolated(|| {
        let profiler = install(mocked());
        let call = || info_span!("call");
        call().in_scope(|| advance(5));
        let held = call();
        enter(&held);
        elsewhere(move || exit(&held));
        call().in_scope(|| advance(5));
        assert_eq!(tree(&profiler.snapshot()), ["call 2 10 10"]);
    });
}

#[test]
fn a_forgotten_guard_is_dropped_with_its_span() {
    isolated(|| {
        let profiler = install(mocked());
        info_span!("outer").in_scope(|| {
            for _ in 0..100 {
                std::mem::forget(info_span!(parent: None, "leaky").enter());
                advance(1);
            }
        });
        assert_eq!(tree(&profiler.snapshot()), ["outer 1 100 100"]);
        assert_eq!(profiler.snapshot().health().entries_abandoned, 100);
    });
}

#[test]
fn recursion_past_the_stack_limit_keeps_its_totals() {
    isolated(|| {
        let profiler = install(mocked());
        let level = |_| (info_span!(parent: None, "deep").entered(), advance(1)).0;
        let guards: Vec<EnteredSpan> = (0..5000).map(level).collect();
        guards.into_iter().rev().for_each(drop);
        assert_eq!(times(&profiler, "deep"), (5000, 5000, 5000));
        let health = profiler.snapshot().health().clone();
        assert_eq!((health.entries_cut_short, health.unmatched_exits), (4096 - 128, 0));
    });
}

#[test]
fn a_clock_that_runs_backwards_gives_an_entry_with_no_time() {
    isolated(|| {
        let profiler = install(mocked());
        (0..2).for_each(|_| info_span!("s").in_scope(|| advance(4)));
        info_span!("s").in_scope(|| advance_ns(-4_000_000));
        assert_eq!(times(&profiler, "s"), (3, 8, 8));
        assert_eq!(row(&profiler, "s", &[]).lifetime(), Some(ms(8)));
        assert_eq!(profiler.snapshot().health().clock_backwards, 1);
    });
}

#[test]
fn a_panic_unwinds_through_spans_and_they_count() {
    #[instrument]
    fn fail() {
        advance(3);
        panic!("on purpose");
    }
    isolated(|| {
        let profiler = install(mocked());
        assert!(std::panic::catch_unwind(|| info_span!("outer").in_scope(fail)).is_err());
        assert_eq!(tree(&profiler.snapshot()), ["outer 1 3 0", "outer/fail 1 3 3"]);
    });
}

#[test]
fn a_debug_may_log_open_spans_and_use_the_profiler() {
    struct Chatty(tracing_gpu::Profiler);
    impl fmt::Debug for Chatty {
        fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("cha")?;
            info!("formatting");
            info_span!("inside", v = ?"inner").in_scope(|| advance(1));
            self.0.snapshot();
            f.write_str("tty")
        }
    }
    isolated(|| {
        let (layer, profiler) = mocked().label("v").build().unwrap();
        tracing_subscriber::registry().with(layer).init();
        for _ in 0..2 {
            let span = info_span!("s", v = ?Chatty(profiler.clone()));
            span.in_scope(|| span.record("v", tracing::field::debug(Chatty(profiler.clone()))));
        }
        assert_eq!(row(&profiler, "s", &[("v", "chatty")]).entries(), 2);
        assert_eq!(row(&profiler, "inside", &[("v", "\"inner\"")]).entries(), 4);
    });
}

#[test]
fn a_debug_that_fails_or_panics_costs_only_its_label() {
    struct Broken(bool);
    impl fmt::Debug for Broken {
        fn fmt(&self, _: &mut fmt::Formatter<'_>) -> fmt::Result {
            assert!(self.0, "on purpose");
            Err(fmt::Error)
        }
    }
    isolated(|| {
        let profiler = install(mocked().label("v"));
        for kind in [true, false] {
            info_span!("s", v = ?Broken(kind)).in_scope(|| advance(1));
        }
        assert_eq!(times(&profiler, "s"), (2, 2, 2));
        assert_eq!(profiler.snapshot().health().values_refused, 2);
    });
}

#[test]
fn spans_in_a_thread_locals_destructor_are_counted_or_reported() {
    struct UsesSpans(tracing_gpu::Profiler);
    impl Drop for UsesSpans {
        fn drop(&mut self) {
            info_span!("in_drop", v = "label").in_scope(|| advance(1));
            self.0.snapshot();
        }
    }
    thread_local! {
        static BEFORE_OURS: RefCell<Option<UsesSpans>> = const { RefCell::new(None) };
        static AFTER_OURS: RefCell<Option<UsesSpans>> = const { RefCell::new(None) };
    }
    isolated(|| {
        let profiler = mocked().label("v").init().unwrap();
        elsewhere(|| {
            BEFORE_OURS.set(Some(UsesSpans(profiler.clone())));
            info_span!("work").in_scope(|| advance(1));
            AFTER_OURS.set(Some(UsesSpans(profiler.clone())));
        });
        assert_eq!(row(&profiler, "in_drop", &[("v", "label")]).entries(), 1);
        assert_eq!(profiler.snapshot().health().entries_missed, 1);
    });
}

#[test]
fn the_late_exit_of_an_entry_that_was_cut_short_is_no_second_entry() {
    isolated(|| {
        let profiler = install(mocked());
        let spans: Vec<_> = (0..5000).map(|_| info_span!(parent: None, "deep")).collect();
        spans.iter().for_each(enter);
        advance(1);
        spans.iter().rev().for_each(exit);
        advance(1000);
        drop(spans);
        assert_eq!(row(&profiler, "deep", &[]).lifetime_distribution().max(), Some(ms(1)));
    });
}

#[test]
fn one_stray_exit_does_not_spoil_a_span_that_workers_share() {
    isolated(|| {
        let profiler = install(mocked());
        let shared = info_span!("shared");
        let [owner, a, b] = [(); 3].map(|()| Worker::new(&shared));
        owner.run(enter);
        a.run(enter);
        advance(1);
        exit(&shared);
        for _ in 0..50 {
            for (first, second) in [(&a, &b), (&b, &a)] {
                advance(1);
                second.run(enter);
                first.run(exit);
            }
        }
        owner.run(|span| span.in_scope(|| {}));
        let health = profiler.snapshot().health().clone();
        assert_eq!((health.unmatched_exits, health.entries_abandoned), (1, 2));
        assert_eq!(row(&profiler, "shared", &[]).entries(), 100);
    });
}

#[test]
fn a_stray_exit_is_matched_across_a_clear_and_after_forgotten_guards() {
    isolated(|| {
        let profiler = install(mocked());
        let (held, leaky) = (info_span!("held"), info_span!("leaky"));
        enter(&held);
        elsewhere(|| {
            (0..5000).for_each(|_| enter(&leaky));
            exit(&held);
        });
        advance(1);
        profiler.clear();
        held.in_scope(|| advance(5));
        assert_eq!(times(&profiler, "held"), (1, 5, 5));
    });
}
