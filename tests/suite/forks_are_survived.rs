//! A child has none of its parent's other threads, so a lock that one of them held stays held.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::channel;

use tracing::info_span;
use tracing_gpu::{MemoryKind, Profiler, Unit};

use crate::support::*;

const FORKS: usize = 100;

/// Meets a new callsite and new labels, uses each kind of instrument, and reads it all back.
fn work_as_a_child(profiler: &Profiler) -> bool {
    profiler.clear();
    info_span!("child", id = "new", bytes = 8).in_scope(|| {
        let _scope = profiler.metric("child").start();
        let _memory = profiler.memory().hold(MemoryKind::Host, 64);
        profiler.timers().start("child").unwrap();
        info_span!("inner", gpu.name = "kernel").in_scope(|| advance(2));
        profiler.timers().stop("child").unwrap();
    });
    let child = row(profiler, "child", &[("id", "new")]);
    (child.host_time(), child.quantity("bytes")) == (ms(2), Some(8.0))
        && row(profiler, "kernel", &[("id", "new")]).entries() == 1
        && profiler.finish().is_ok()
}

/// Forks again and again, while two threads repeat `chore`.
fn fork_during(chore: fn(&Profiler, u64)) {
    let profiler = install(mocked().label("id").quantity("bytes", Unit::Bytes));
    let (is_done, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    // A thread's first span takes locks of the registry's own, which are not ours to free.
    let start = std::sync::Barrier::new(3);
    let begin = || (info_span!("first").in_scope(|| {}), start.wait());
    let survived = std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                begin();
                while !is_done.load(SeqCst) {
                    chore(&profiler, rounds.fetch_add(1, SeqCst));
                }
            });
        }
        begin();
        let fork = |_: &usize| {
            let before = rounds.load(SeqCst);
            while rounds.load(SeqCst) == before {
                std::thread::sleep(ms(1));
            }
            in_forked_child(|| work_as_a_child(&profiler))
        };
        let survived = (0..FORKS).take_while(fork).count();
        is_done.store(true, SeqCst);
        survived
    });
    assert_eq!(survived, FORKS);
}

#[test]
fn a_child_goes_on_inside_the_spans_of_its_parent() {
    isolated(|| {
        let profiler = install(mocked().label("phase"));
        let outer = info_span!("outer", phase = "decode");
        enter(&outer);
        advance(1);
        assert!(in_forked_child(|| {
            elsewhere(|| info_span!(parent: &outer, "job").in_scope(|| advance(2)));
            exit(&outer);
            tree(&profiler.snapshot()) == ["outer:decode 1 3 3", "outer:decode/job:decode 1 2 2"]
        }));
        exit(&outer);
        assert_eq!(tree(&profiler.snapshot()), ["outer:decode 1 1 1"]);
    });
}

#[test]
fn while_other_threads_meet_new_labels() {
    isolated(|| {
        fork_during(|_, round| {
            let (outer, inner) = (round % 900, round / 900 % 900);
            info_span!("outer", id = outer).in_scope(|| info_span!("s", id = inner).in_scope(|| {}))
        })
    });
}

#[test]
fn while_other_threads_take_snapshots_and_clear() {
    isolated(|| {
        fork_during(|profiler, round| match round % 2 {
            0 => drop(profiler.snapshot()),
            _ => profiler.clear(),
        })
    });
}

#[test]
fn while_other_threads_use_instruments() {
    isolated(|| {
        fork_during(|profiler, round| {
            drop(profiler.metric("parent").start());
            let _ = profiler.timers().stop("parent");
            profiler.memory().freed(MemoryKind::Host, round);
        })
    });
}

#[test]
fn while_an_allocator_reports_to_the_profiler() {
    isolated(|| {
        fork_during(|profiler, round| {
            allocator::REPORT_TO.get_or_init(|| profiler.memory());
            drop(std::hint::black_box(Box::new(round)));
        })
    });
}

/// Installs a profiler, and leaves another thread stuck where `act` first reads the clock.
fn with_a_thread_stuck_in(act: fn(&Profiler)) -> Profiler {
    static IS_STUCK: AtomicBool = AtomicBool::new(false);
    let (to_test, stuck) = channel();
    let profiler = install(tracing_gpu::builder().clock(move || {
        if IS_STUCK.swap(false, SeqCst) {
            to_test.send(()).unwrap();
            loop {
                std::thread::park();
            }
        }
        now()
    }));
    IS_STUCK.store(true, SeqCst);
    let for_thread = profiler.clone();
    std::thread::spawn(move || act(&for_thread));
    stuck.recv().unwrap();
    watchdog();
    profiler
}

#[test]
fn a_thread_that_is_stuck_with_one_of_our_locks_does_not_stop_a_fork() {
    isolated(|| {
        let _profiler = with_a_thread_stuck_in(|profiler| drop(profiler.timers().start("stuck")));
        assert!(in_forked_child(|| true));
        info_span!("after").in_scope(|| advance(1));
    });
}

/// If each of these forks waited for the snapshot until it gave up, the watchdog would end the test.
#[test]
fn a_fork_does_not_wait_for_a_snapshot_and_nor_does_the_childs_clear() {
    isolated(|| {
        let profiler = with_a_thread_stuck_in(|profiler| drop(profiler.snapshot()));
        let work = || {
            profiler.clear();
            info_span!("child").in_scope(|| advance(2));
            times(&profiler, "child") == (1, 2, 2)
        };
        for _ in 0..FORKS {
            assert!(in_forked_child(|| work() && in_forked_child(work)));
        }
        info_span!("after").in_scope(|| advance(1));
        assert_eq!(times(&profiler, "after"), (1, 1, 1));
    });
}

#[test]
fn a_fork_handler_may_wait_for_a_thread_that_needs_the_profiler() {
    static IS_FORKING: AtomicBool = AtomicBool::new(false);
    extern "C" fn prepare() {
        IS_FORKING.store(true, SeqCst);
        while IS_FORKING.load(SeqCst) {
            std::thread::sleep(ms(1));
        }
        info_span!("handler").in_scope(|| advance(1));
    }
    isolated(|| {
        // SAFETY: the handler does not unwind. Being the first, it runs after the profiler's.
        unsafe { libc::pthread_atfork(Some(prepare), None, None) };
        let profiler = install(mocked());
        std::thread::spawn(|| {
            while !IS_FORKING.load(SeqCst) {
                std::thread::sleep(ms(1));
            }
            info_span!("other").in_scope(|| advance(2));
            IS_FORKING.store(false, SeqCst);
        });
        watchdog();
        assert!(in_forked_child(|| times(&profiler, "handler") == (1, 1, 1)));
        assert_eq!(times(&profiler, "other"), (1, 2, 2));
    });
}
