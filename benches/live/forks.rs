//! The time of a `fork` while the listener takes a long snapshot, beside that of the snapshot.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Fallible, Row, SERIES, TEXT, get, median};

const THREADS: usize = 64;
const ROUNDS: usize = 15;

fn fork_ms() -> f64 {
    let start = Instant::now();
    // SAFETY: the child leaves at once, without running exit handlers.
    let child = unsafe {
        match libc::fork() {
            0 => libc::_exit(0),
            child => child,
        }
    };
    let ms = start.elapsed().as_secs_f64() * 1e3;
    // SAFETY: it only waits for that child.
    assert!(child > 0 && unsafe { libc::waitpid(child, std::ptr::null_mut(), 0) } == child);
    ms
}

pub fn row() -> Fallible<Row> {
    static HAS_READ_THE_CLOCK: AtomicBool = AtomicBool::new(false);
    let start = Instant::now();
    // With no spans and no timeline, only the start of a snapshot reads the clock.
    let clock = move || {
        HAS_READ_THE_CLOCK.store(true, Relaxed);
        start.elapsed().as_nanos() as u64
    };
    let profiler =
        tracing_gpu::builder().label("id").listen("0").timeline("off").clock(clock).init()?;
    let address = profiler.listen_address().ok_or("no listener")?;
    // The threads are alive together, so that each has totals of its own.
    let all_done = Barrier::new(THREADS);
    std::thread::scope(|scope| {
        for _ in 0..THREADS {
            scope.spawn(|| {
                (0..SERIES).for_each(|id| tracing::info_span!("work", id).in_scope(|| {}));
                all_done.wait();
            });
        }
    });

    let round = |_| {
        let start = Instant::now();
        profiler.snapshot();
        let snapshot_ms = start.elapsed().as_secs_f64() * 1e3;
        HAS_READ_THE_CLOCK.store(false, Relaxed);
        let scrape = std::thread::spawn(move || get(address, "/metrics", TEXT).is_ok());
        while !HAS_READ_THE_CLOCK.load(Relaxed) {
            std::thread::sleep(Duration::from_micros(100));
        }
        let fork_ms = fork_ms();
        assert!(scrape.join().is_ok_and(|is_ok| is_ok));
        [fork_ms, snapshot_ms]
    };
    let rounds = Vec::from_iter((0..ROUNDS).map(round));
    let [fork, snapshot] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at])));
    Ok(Row {
        title: "A `fork` during a snapshot of 64 threads and 1,000 series, to that snapshot"
            .to_owned(),
        times: format!("{fork:.1} ms, {snapshot:.1} ms"),
        ratio: fork / snapshot,
        limit: None,
    })
}
