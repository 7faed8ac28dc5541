//! Whether a stalled thread ran, waited for a core or was blocked. These need real threads and a
//! real clock, so they compare shares, and wait for the program's state and never for a time.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Barrier, Mutex};
use std::time::{Duration, Instant};

use super::*;

const STALL: Duration = Duration::from_millis(1000);

fn spin(time: Duration) {
    let start = Instant::now();
    while start.elapsed() < time {}
}

/// The stall of `alloc` that `work` makes, after many quick calls.
fn stall_in(work: impl FnOnce()) -> SlowCall {
    let profiler = tracing_gpu::builder().timeline("on").init().unwrap();
    (0..1000).for_each(|_| info_span!("alloc").in_scope(|| {}));
    profiler.snapshot();
    info_span!("alloc").in_scope(work);
    let snapshot = profiler.snapshot();
    snapshot.slow_calls().iter().find(|call| call.name() == "alloc").unwrap().clone()
}

/// The shares of running, runnable and blocked.
fn shares(call: &SlowCall) -> [f64; 3] {
    let times = [call.running(), call.runnable(), call.blocked()].map(Option::unwrap);
    let watched: Duration = times.iter().sum();
    assert!(watched <= call.duration(), "{call:?}");
    times.map(|time| time.div_duration_f64(watched))
}

fn own_cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only fills in `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

#[test]
fn a_busy_loop_is_running_for_as_long_as_it_has_a_core() {
    isolated(|| {
        let before = own_cpu_time();
        let call = stall_in(|| spin(STALL));
        // Other tests may take the core from it, so its own clock says how much it had.
        let expected = (own_cpu_time() - before).div_duration_f64(call.duration());
        let [running, _, blocked] = shares(&call);
        assert!((running - expected).abs() < 0.25 && blocked < 0.25, "{expected}: {call}");
        assert!(expected < 0.9 || call.to_string().ends_with("its thread was running"), "{call}");
    });
}

/// Keeps the calling thread, and those that it starts, on the core that it is on.
fn stay_on_this_core() {
    // SAFETY: the set is plain data, which these calls fill in and read.
    unsafe {
        let mut cores = std::mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        assert_eq!(libc::sched_setaffinity(0, size_of_val(&cores), &cores), 0);
    }
}

#[test]
fn a_busy_loop_on_a_contended_core_is_runnable() {
    isolated(|| {
        let is_over = AtomicBool::new(false);
        let call = stall_in(|| {
            stay_on_this_core();
            std::thread::scope(|scope| {
                for _ in 0..9 {
                    scope.spawn(|| {
                        while !is_over.load(Relaxed) {
                            std::hint::spin_loop()
                        }
                    });
                }
                spin(STALL);
                is_over.store(true, Relaxed);
            });
        });
        assert!(
            shares(&call)[1] > 0.6 && call.to_string().contains("its thread waited for a core"),
            "{call}"
        );
    });
}

#[test]
fn a_thread_that_waits_for_a_lock_is_blocked_while_its_holder_runs() {
    isolated(|| {
        let (cache, is_held) = (Mutex::new(()), Barrier::new(2));
        let compact = || {
            let _compact = info_span!("compact").entered();
            let _cache = cache.lock().unwrap();
            is_held.wait();
            std::thread::sleep(STALL);
        };
        let call = std::thread::scope(|scope| {
            stall_in(|| {
                std::thread::Builder::new()
                    .name("janitor".into())
                    .spawn_scoped(scope, compact)
                    .unwrap();
                is_held.wait();
                drop(cache.lock());
            })
        });
        let text = call.to_string();
        assert!(
            shares(&call)[2] > 0.8
                && text.contains("its thread was blocked; meanwhile compact ran for"),
            "{text}"
        );
        assert!(text.ends_with(" on janitor"), "{text}");
    });
}

#[test]
fn a_poll_that_blocks_tokio_counts_the_tasks_whose_timers_ran_out() {
    use tracing::Instrument;
    isolated(|| {
        let profiler = tracing_gpu::builder().timeline("on").init().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async {
            for round in 0..200 {
                let request = || {
                    tokio::spawn(
                        async { tokio::time::sleep(ms(1)).await }.instrument(info_span!("request")),
                    )
                };
                let requests = Vec::from_iter((0..5).map(|_| request()));
                let block =
                    async move { std::thread::sleep(if round == 199 { STALL } else { ms(0) }) };
                tokio::spawn(block.instrument(info_span!("thumbnail"))).await.unwrap();
                for request in requests {
                    request.await.unwrap();
                }
            }
        });
        let snapshot = profiler.snapshot();
        let long =
            snapshot.slow_calls().iter().filter(|call| call.is_stall() && call.duration() >= STALL);
        let [call] = Vec::from_iter(long)[..] else { panic!("{snapshot:#}") };
        assert!(
            call.to_string()
                .ends_with("it blocked its executor's thread, and delayed 5 tasks of request"),
            "{call}"
        );
    });
}
