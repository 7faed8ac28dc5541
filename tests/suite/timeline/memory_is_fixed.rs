use std::sync::Barrier;

use super::*;
use crate::support::allocator::{growth_in, own_allocations_in};

#[test]
fn no_call_allocates_on_its_thread_with_details_and_links_not_even_a_stall() {
    isolated(|| {
        let profiler = recording().timeline("64KiB").init().unwrap();
        let stored = info_span!("stored");
        let serve = |id: u64| {
            let request = info_span!("request", request_id = %format_args!("r-{id:06}"));
            let step = info_span!(parent: &request, "step");
            step.follows_from(&request);
            step.in_scope(|| stored.in_scope(|| batch(id, if id % 100 == 50 { 300 } else { 0 })));
        };
        (0..100).for_each(serve);
        assert_eq!(own_allocations_in(|| (100..5000).for_each(serve)), 0);
        assert_eq!(stalls(&profiler.snapshot()).len(), 50);
    });
}

#[test]
fn however_many_threads_come_and_go() {
    isolated(|| {
        let mut profiler = None;
        let at_start = growth_in(|| profiler = Some(install(recording())));
        assert!((16 << 20..18 << 20).contains(&at_start), "{at_start}");
        let churn = |threads: u64| (0..threads).for_each(|id| elsewhere(|| batch(id, 0)));
        let profiler = profiler.unwrap();
        churn(500);
        profiler.snapshot();
        assert!(growth_in(|| (churn(5000), drop(profiler.snapshot())).0) < 10_000);
        assert!(profiler.snapshot().health().is_clean());
        assert_eq!(pftrace::read(&profiler.to_pftrace().unwrap()).named("batch").len(), 4096);
    });
}

#[test]
fn threads_that_find_no_block_are_counted_and_idle_ones_keep_theirs() {
    isolated(|| {
        let profiler = install(recording().timeline("64KiB"));
        let all = Barrier::new(20);
        std::thread::scope(|scope| {
            for _ in 0..20 {
                scope.spawn(|| (info_span!("once").in_scope(|| advance_ns(1)), all.wait()));
            }
        });
        assert_eq!(profiler.snapshot().health().timeline_dropped, 4);

        let quiet = Worker::new(&info_span!("quiet"));
        quiet.run(|span| span.in_scope(|| advance(1)));
        ordinary(0..5000);
        let trace = pftrace::read(&profiler.to_pftrace().unwrap());
        assert_eq!(trace.named("quiet").iter().filter(|slice| slice.track != "calls").count(), 1);
    });
}

#[test]
fn it_is_off_unless_it_is_asked_for() {
    isolated(|| {
        let mut profiler = None;
        assert!(growth_in(|| profiler = Some(install(mocked().detail("batch_id")))) < 1 << 20);
        ordinary(0..10);
        batch(10, 400);
        let profiler = profiler.unwrap();
        assert!(!profiler.snapshot().to_json().contains("\"slow_calls\""));
        assert!(profiler.to_pftrace().unwrap_err().to_string().contains("TRACING_GPU_TIMELINE=on"));
    });
}
