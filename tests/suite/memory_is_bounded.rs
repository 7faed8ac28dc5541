use std::sync::Barrier;

use tracing::info_span;
use tracing_gpu::Unit;

use crate::support::allocator::{allocations_in, growth_in};
use crate::support::*;

#[test]
fn a_steady_state_allocates_nothing() {
    isolated(|| {
        let profiler = install(mocked().label("phase").quantity("bytes", Unit::Bytes));
        let calls = || {
            for _ in 0..10_000 {
                info_span!("labeled", phase = "decode").in_scope(|| {
                    info_span!("plain").in_scope(|| advance(1));
                    info_span!("formatted", phase = ?[1; 20], bytes = 1).in_scope(|| advance(1));
                });
            }
        };
        calls();
        assert_eq!(allocations_in(calls), 0);
        assert_eq!(row(&profiler, "plain", &[("phase", "decode")]).entries(), 20_000);
    });
}

#[test]
fn short_threads_keep_their_totals_and_leave_no_memory() {
    isolated(|| {
        let profiler = install(mocked());
        let threads = |count: usize| {
            for _ in 0..count / 4 {
                let few =
                    [(); 4].map(|()| std::thread::spawn(|| info_span!("short").in_scope(|| {})));
                few.into_iter().for_each(|thread| thread.join().unwrap());
            }
        };
        threads(1000);
        let growth = growth_in(|| threads(99_000));
        assert!(growth < 100_000, "grew by {growth} bytes");
        assert_eq!(row(&profiler, "short", &[]).entries(), 100_000);
    });
}

#[test]
fn a_unique_label_on_a_million_spans_is_capped_and_nothing_is_lost() {
    isolated(|| {
        let profiler = install(mocked().label("id"));
        let flood = |ids: std::ops::Range<u64>| {
            ids.for_each(|id| info_span!("request", id).in_scope(|| advance(1)))
        };
        flood(0..10_000);
        assert_eq!(growth_in(|| flood(10_000..1_000_000)), 0);
        (0..20).for_each(|id| info_span!("other", id).in_scope(|| {}));

        let snapshot = profiler.snapshot();
        let named = |name| snapshot.spans().iter().filter(move |series| series.name() == name);
        assert_eq!(named("request").count(), 1001);
        assert_eq!(named("request").map(|series| series.entries()).sum::<u64>(), 1_000_000);
        assert_eq!(
            named("request").map(|series| series.host_time().as_millis()).sum::<u128>(),
            1_000_000
        );
        assert_eq!(named("other").filter(|series| !series.is_overflow()).count(), 16);
        assert_eq!(snapshot.health().series_overflowed, 999_000 + 4);
    });
}

#[test]
fn guards_forgotten_again_and_again_take_bounded_memory() {
    isolated(|| {
        let profiler = install(mocked());
        let span = info_span!("leaky");
        let forget = || (0..40_000).for_each(|_| std::mem::forget(span.enter()));
        forget();
        // The registry's own stack doubles to 131,072 ids of 16 bytes.
        let growth = growth_in(forget);
        assert!(growth <= 65_536 * 16, "grew by {growth} bytes");
        info_span!("later").in_scope(|| advance(3));
        assert_eq!(times(&profiler, "later"), (1, 3, 3));
        assert!(profiler.snapshot().health().entries_cut_short > 75_000);
    });
}

#[test]
fn a_thousand_series_on_sixteen_threads_fit_in_32_mib() {
    isolated(|| {
        let (go, done) = (Barrier::new(17), Barrier::new(17));
        let work = || {
            (0..3000).for_each(|i| {
                info_span!("s", id = i % 1000).in_scope(|| advance_ns(1000 << (i / 1000)))
            });
            (done.wait(), go.wait())
        };
        std::thread::scope(|scope| {
            let growth = growth_in(|| {
                install(mocked().label("id"));
                (0..16).for_each(|_| drop(scope.spawn(work)));
                done.wait();
            });
            go.wait();
            assert!(growth < 32 << 20, "{growth} bytes");
        });
    });
}

#[test]
fn a_dropped_profiler_gives_its_memory_back() {
    use tracing_subscriber::prelude::*;
    isolated(|| {
        let use_one = |_| {
            let subscriber = tracing_subscriber::registry().with(mocked().build().unwrap().0);
            tracing::subscriber::with_default(subscriber, || info_span!("s").in_scope(|| {}));
        };
        (0..10).for_each(use_one);
        assert!(growth_in(|| (0..100).for_each(use_one)) < 1000);
    });
}

/// The figures that docs/reference/limits.md gives.
#[test]
fn a_live_span_and_a_thread_take_the_documented_bytes_however_many_quantities_are_set_up() {
    isolated(|| {
        const SPANS: usize = 250_000;
        let builder =
            (0..64).fold(mocked(), |builder, i| builder.quantity(format!("q{i}"), Unit::Count));
        let _profiler = builder.init().unwrap();
        let mut live = Vec::with_capacity(SPANS);
        let mut open_all = || {
            live.clear();
            live.extend((0..SPANS).map(|_| info_span!("task", q63 = 1)));
        };
        let for_a_span = growth_in(&mut open_all) / SPANS;
        assert!(for_a_span <= 210, "{for_a_span} bytes for a span");
        assert!(growth_in(open_all) < 100_000, "the memory of closed spans is used again");

        let worker = Worker::new(&tracing::Span::none());
        let for_a_thread = growth_in(|| worker.run(|_| info_span!("call").in_scope(|| advance(1))));
        assert!(for_a_thread <= 56_000, "{for_a_thread} bytes for a thread");
    });
}
