//! What happens once the call tree and the series are full.

use std::sync::{Mutex, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tracing::{Span, info_span};
use tracing_gpu::Snapshot;

use crate::support::*;

const SITES: [fn() -> Span; 8] = [
    || info_span!("a"),
    || info_span!("b"),
    || info_span!("c"),
    || info_span!("d"),
    || info_span!("e"),
    || info_span!("f"),
    || info_span!("g"),
    || info_span!("h"),
];

fn descend(random: &mut fastrand::Rng, depth: usize) {
    if depth > 0 {
        let _entered = SITES[random.usize(..SITES.len())]().entered();
        advance_ns(1000);
        descend(random, depth - 1);
    }
}

fn random_paths(seed: u64, count: usize) {
    let mut random = fastrand::Rng::with_seed(seed);
    (0..count).for_each(|_| descend(&mut random, 10));
}

#[track_caller]
fn assert_self_times_add_up(snapshot: &Snapshot) {
    let of_tree: Duration = snapshot.tree().iter().map(|node| node.host_self_time()).sum();
    assert_eq!(
        of_tree,
        snapshot.spans().iter().map(|series| series.host_self_time()).sum::<Duration>()
    );
}

#[test]
fn a_full_tree_keeps_all_time_and_shows_a_new_root() {
    isolated(|| {
        let profiler = install(mocked());
        random_paths(1, 10_000);
        assert!(profiler.snapshot().health().tree_folded > 0);
        info_span!("train").in_scope(|| (advance(200), random_paths(2, 10_000)));

        let snapshot = profiler.snapshot();
        assert!(tree(&snapshot).contains(&"train 1 300 300".to_owned()));
        assert_eq!(times(&profiler, "train"), (1, 300, 200));
        assert_self_times_add_up(&snapshot);
    });
}

#[test]
fn roots_past_every_cap_keep_their_time() {
    isolated(|| {
        let profiler = install(mocked().label("id").max_tree_nodes(1).max_series(20));
        for id in 0..1000 {
            info_span!("request", id).in_scope(|| random_paths(id, 1));
        }
        let snapshot = profiler.snapshot();
        // A callsite always gets its first 16 series, and the rest share its overflow row.
        assert_eq!(snapshot.tree().len(), 17);
        assert_self_times_add_up(&snapshot);
    });
}

/// Each of the profiler's locks is held while its table grows. So one thread adds to the tables and
/// stops in each allocation, and another has to get through new paths and new labels meanwhile.
#[test]
#[cfg(target_os = "linux")]
fn past_the_caps_a_call_waits_for_no_other_thread() {
    static STEADY: OnceLock<Worker> = OnceLock::new();
    fn new_paths_and_labels(_: &Span) {
        info_span!("request", id = now()).in_scope(|| random_paths(now(), 3));
    }
    isolated(|| {
        watchdog();
        let profiler = install(mocked().label("id").max_series(20).max_tree_nodes(50));
        let steady = STEADY.get_or_init(|| Worker::new(&Span::none()));
        (0..3000).for_each(|_| steady.run(new_paths_and_labels));
        let overflowed = || profiler.snapshot().health().series_overflowed;
        let (before, late) = (overflowed(), |id: u64| info_span!("late", id).in_scope(|| {}));

        // The first call also takes the locks of `tracing` and of the Registry.
        late(0);
        allocator::at_each_allocation(Some(|| STEADY.get().unwrap().run(new_paths_and_labels)));
        (1..10).for_each(late);
        allocator::at_each_allocation(None);
        assert!(overflowed() > before);
        assert_eq!(row(&profiler, "late", &[("id", "9")]).entries(), 1);
    });
}

/// One thread adds the series that fills the table, and stops in each allocation while another thread
/// enters the same span. That one may have to wait, so the pause does not wait for it to finish.
#[test]
fn the_last_series_that_fits_overflows_on_no_thread() {
    static LAST: OnceLock<Span> = OnceLock::new();
    static RIVALS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());
    fn enter_last() {
        LAST.get().unwrap().in_scope(|| {});
    }
    isolated(|| {
        let profiler = install(mocked().label("id").max_series(20));
        let request = |id: u64| info_span!("request", id);
        (1..20).for_each(|id| request(id).in_scope(|| {}));
        LAST.set(request(20)).unwrap();
        allocator::at_each_allocation(Some(|| {
            RIVALS.lock().unwrap().push(thread::spawn(enter_last));
            thread::sleep(Duration::from_millis(20));
        }));
        enter_last();
        allocator::at_each_allocation(None);

        let rivals: Vec<()> =
            RIVALS.lock().unwrap().drain(..).map(|rival| rival.join().unwrap()).collect();
        assert!(!rivals.is_empty());
        assert_eq!(profiler.snapshot().health().series_overflowed, 0);
        assert_eq!(row(&profiler, "request", &[("id", "20")]).entries(), 1 + rivals.len() as u64);
    });
}
