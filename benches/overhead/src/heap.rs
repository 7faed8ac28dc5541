//! Counts allocations and memory, in processes that are not timed.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};

use tracing::info_span;

use crate::work::{self, SERIES};
use crate::{Fallible, subscribers};

pub const THREADS: usize = 16;
/// Histograms grow an octave at a time, so each series gets times in this many, on each thread.
pub const OCTAVES: u32 = 3;

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
/// Off while timing, where shared counters would slow the subscribers that allocate.
static IS_ON: AtomicBool = AtomicBool::new(false);
static BYTES: AtomicIsize = AtomicIsize::new(0);

fn count(calls: usize, bytes: isize) {
    if IS_ON.load(Relaxed) {
        CALLS.set(CALLS.get() + calls);
        BYTES.fetch_add(bytes, Relaxed);
    }
}

// SAFETY: every call is passed to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(1, layout.size() as isize);
        // SAFETY: the caller's promises carry over.
        unsafe { System.alloc(layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(1, size as isize - layout.size() as isize);
        // SAFETY: the caller's promises carry over.
        unsafe { System.realloc(pointer, layout, size) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(0, -(layout.size() as isize));
        // SAFETY: the caller's promises carry over.
        unsafe { System.dealloc(pointer, layout) }
    }
}

thread_local! {
    /// Each thread counts its own, since the thread that explains slow calls may allocate.
    static CALLS: Cell<usize> = const { Cell::new(0) };
    static NOW: Cell<u64> = const { Cell::new(0) };
    static STEP: Cell<u64> = const { Cell::new(1000) };
}

/// On a real clock, each chance delay would add an octave to a histogram.
fn install_on_a_steady_clock(ours: &str) -> Fallible<tracing_gpu::ProfilerGuard> {
    subscribers::install_ours(
        ours,
        subscribers::builder().clock(|| NOW.replace(NOW.get() + STEP.get())),
    )
}

/// The calling thread's allocations for each call after the warm-up, the subscriber's included.
pub fn allocations(kind: &str, ours: &str) -> Fallible<f64> {
    const SPANS: usize = 100_000;
    let _profiler = install_on_a_steady_clock(ours)?;
    work::time(kind, SPANS, &|| IS_ON.store(true, Relaxed));
    Ok(CALLS.get() as f64 / SPANS as f64)
}

/// The bytes that the profiler and its subscriber hold while all the threads are alive.
pub fn memory(ours: &str) -> Fallible<f64> {
    let (names, all) = (work::series_names(), Barrier::new(THREADS));
    IS_ON.store(true, Relaxed);
    let profiler = install_on_a_steady_clock(ours)?;
    let use_every_series = || {
        for octave in 0..OCTAVES {
            STEP.set(1000 << octave);
            names.iter().for_each(|name| info_span!("call", phase = name).in_scope(|| ()));
        }
        all.wait();
        IS_ON.store(false, Relaxed);
        all.wait();
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|_| drop(scope.spawn(use_every_series))));
    match profiler.snapshot().spans().len() {
        SERIES => Ok(BYTES.load(Relaxed) as f64),
        other => Err(format!("{other} series were recorded, not {SERIES}").into()),
    }
}
