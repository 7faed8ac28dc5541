use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;
use crate::support::{allocator, in_forked_child, watchdog};

#[test]
fn a_forked_child_never_calls_cupti_and_the_parent_goes_on() {
    plainly(|profiler| {
        for _ in 0..5 {
            info_span!("step").in_scope(|| run(c"k", 1));
            assert!(in_forked_child(|| {
                info_span!("child").in_scope(|| {});
                let is_refused = profiler.set_kernels(true).is_err();
                let _ = (
                    profiler.snapshot(),
                    profiler.set_kernels(false),
                    profiler.flush(),
                    profiler.finish(),
                );
                is_refused && first_breach().is_none()
            }));
        }
        assert_eq!(rows(&flushed(profiler)), ["step k 5 5"]);
    });
}

#[test]
fn a_child_that_is_forked_before_the_first_look_can_take_its_own() {
    with_doubles(|| {
        assert!(in_forked_child(|| {
            let profiler = install(timing_kernels());
            run(c"k", 1);
            rows(&flushed(&profiler)) == ["- k 1 1"] && first_breach().is_none()
        }));
    });
}

/// The double lingers in its destructor, and aborts if it is called meanwhile.
#[test]
fn an_exit_with_work_in_flight_stops_our_calls_first() {
    let stderr = with_doubles(|| {
        let profiler = install(timing_kernels());
        test_linger_at_exit();
        let _open = std::mem::ManuallyDrop::new(info_span!("step").entered());
        Work::kernel(c"endless", 1).start_running();
        std::thread::spawn(|| {
            loop {
                call(c"cuLaunchKernel");
                std::thread::yield_now();
            }
        });
        std::mem::forget(profiler);
    });
    assert_eq!(stderr, "");
}

/// Real CUPTI has a lock that its callbacks run under, so any call may wait for one of them.
#[test]
fn no_call_into_cupti_holds_a_lock_that_a_callback_or_a_snapshot_needs() {
    static PROFILER: OnceLock<Profiler> = OnceLock::new();
    extern "C" fn wait_for_callbacks() {
        elsewhere(|| {
            Graph::capture(|graph| info_span!("node").in_scope(|| graph.add(Work::set(1, 1))))
                .run();
            PROFILER.get().unwrap().snapshot();
        });
    }
    plainly(|profiler| {
        watchdog();
        PROFILER.get_or_init(|| profiler.clone());
        test_at_each_call(Some(wait_for_callbacks));
        [false, true].into_iter().for_each(|on| profiler.set_kernels(on).unwrap());
        assert_eq!(flushed(profiler).kernels()[0].span().unwrap().0, "node");
    });
}

#[test]
fn a_flush_that_hangs_holds_up_neither_launches_nor_finish() {
    static IS_HUNG: AtomicBool = AtomicBool::new(false);
    extern "C" fn hang() {
        IS_HUNG.store(true, SeqCst);
        loop {
            std::thread::park();
        }
    }
    with_doubles(|| {
        watchdog();
        let profiler = install(timing_kernels().finish_timeout(Duration::from_millis(200)));
        test_at_each_call(Some(hang));
        eventually(|| IS_HUNG.load(SeqCst));
        info_span!("step").in_scope(|| run(c"k", 1));
        profiler.flush().unwrap();
        let snapshot = profiler.finish().unwrap();
        assert_eq!(snapshot.find("step", &[]).unwrap().entries(), 1);
        assert!(snapshot.health().kernel_error.as_ref().unwrap().contains("in time"));
    });
}

#[test]
fn a_switch_that_hangs_holds_up_neither_flush_nor_finish_and_takes_no_signal() {
    static IS_HUNG: AtomicBool = AtomicBool::new(false);
    extern "C" fn hang_the_switch() {
        while std::thread::current().name() == Some("switch") {
            // SAFETY: the set is plain data, which the first call fills in.
            let is_blocked = unsafe {
                let mut mask = std::mem::zeroed();
                libc::pthread_sigmask(libc::SIG_BLOCK, std::ptr::null(), &mut mask);
                libc::sigismember(&mask, libc::SIGTERM) == 1
            };
            assert!(is_blocked, "a thread that CUPTI starts now would take SIGTERM");
            IS_HUNG.store(true, SeqCst);
            std::thread::park();
        }
    }
    with_doubles(|| {
        watchdog();
        let profiler = install(timing_kernels().finish_timeout(Duration::from_millis(200)));
        test_at_each_call(Some(hang_the_switch));
        let (switcher, thread) = (profiler.clone(), std::thread::Builder::new());
        thread.name("switch".to_owned()).spawn(move || switcher.set_kernels(false)).unwrap();
        eventually(|| IS_HUNG.load(SeqCst));
        profiler.flush().unwrap();
        assert_eq!(profiler.finish().unwrap().health().kernel_flushes_failed, 1);
    });
}

/// An allocator may clear the memory that it hands out with the GPU.
#[test]
fn a_launch_from_inside_one_of_our_hooks_is_survived() {
    thread_local!(static LAUNCHED: std::cell::Cell<Option<Work>> = const { std::cell::Cell::new(None) });
    plainly(|profiler| {
        let span = info_span!("first_entry");
        allocator::at_each_allocation(Some(|| LAUNCHED.set(Some(Work::set(1, 5).launch()))));
        let entered = span.enter();
        allocator::at_each_allocation(None);
        LAUNCHED.get().expect("a first entry allocates").record();
        run(c"k", 1);
        drop(entered);
        let snapshot = flushed(profiler);
        assert_eq!(rows(&snapshot), ["- set 1 5", "first_entry k 1 1"]);
        assert_eq!(losses(&snapshot), [0, 0, 1, 0]);
    });
}

#[test]
fn events_and_kernels_are_timed_side_by_side() {
    plainly(|profiler| {
        let stream = cudarc::driver::CudaContext::new(0).unwrap().new_stream().unwrap();
        profiler.attach(&stream).unwrap();
        info_span!("step").in_scope(|| (crate::cuda::launch(&stream, 5), run(c"k", 4_000_000)));
        crate::cuda::settle(profiler);
        assert_eq!(crate::cuda::gpu(profiler, "step"), (1, 5, 5));
        assert_eq!(times(&flushed(profiler), "step", &[]), (4_000_000, 4_000_000, 1));
    });
}
