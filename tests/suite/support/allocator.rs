//! Counts the process's allocations.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tracing_gpu::{Memory, MemoryKind};

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static CALLS: AtomicUsize = AtomicUsize::new(0);
static BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
pub static REPORT_TO: OnceLock<Memory> = OnceLock::new();
static IGNORES_HARNESS: AtomicBool = AtomicBool::new(false);
static OPENS_SPANS: AtomicBool = AtomicBool::new(false);

thread_local! {
    static OWN_CALLS: Cell<usize> = const { Cell::new(0) };
    static IS_IN_SPAN: Cell<bool> = const { Cell::new(false) };
    static AT_EACH: Cell<Option<fn()>> = const { Cell::new(None) };
}

/// From now on this thread runs `act` before each allocation, except those that `act` makes.
pub fn at_each_allocation(act: Option<fn()>) {
    AT_EACH.set(act);
}

/// From now on each allocation opens a span, unless it is for such a span.
pub fn open_spans() {
    OPENS_SPANS.store(true, Relaxed);
}

/// The harness's thread goes on allocating just after it has started a test, and would race with it.
pub fn ignore_the_harness() {
    IGNORES_HARNESS.store(true, Relaxed);
}

/// That is the first thread to allocate.
fn is_harness() -> bool {
    static HAS_ALLOCATED: AtomicBool = AtomicBool::new(false);
    thread_local!(static IS_HARNESS: Cell<bool> = const { Cell::new(false) });
    if !HAS_ALLOCATED.load(Relaxed) {
        HAS_ALLOCATED.store(true, Relaxed);
        IS_HARNESS.set(true);
    }
    IS_HARNESS.get() && IGNORES_HARNESS.load(Relaxed)
}

// SAFETY: every call is passed to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_harness() {
            // SAFETY: the caller's promises carry over.
            return unsafe { System.alloc(layout) };
        }
        CALLS.fetch_add(1, Relaxed);
        OWN_CALLS.set(OWN_CALLS.get() + 1);
        let held = BYTES.fetch_add(layout.size(), Relaxed).wrapping_add(layout.size());
        PEAK.fetch_max(held, Relaxed);
        if let Some(act) = AT_EACH.take() {
            act();
            AT_EACH.set(Some(act));
        }
        if OPENS_SPANS.load(Relaxed) && !IS_IN_SPAN.replace(true) {
            tracing::info_span!("allocate").in_scope(|| {});
            IS_IN_SPAN.set(false);
        }
        // SAFETY: the caller's promises carry over.
        let pointer = unsafe { System.alloc(layout) };
        if let Some(memory) = REPORT_TO.get() {
            memory.allocated(MemoryKind::Host, pointer as u64, layout.size() as u64);
        }
        pointer
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        if !is_harness() {
            BYTES.fetch_sub(layout.size(), Relaxed);
        }
        if let Some(memory) = REPORT_TO.get() {
            memory.freed(MemoryKind::Host, pointer as u64);
        }
        // SAFETY: the caller's promises carry over.
        unsafe { System.dealloc(pointer, layout) }
    }
}

pub fn allocations() -> usize {
    CALLS.load(Relaxed)
}

pub fn allocations_in(work: impl FnOnce()) -> usize {
    let before = allocations();
    work();
    allocations() - before
}

/// The same for the calling thread alone.
#[cfg(feature = "timeline")]
pub fn own_allocations_in(work: impl FnOnce()) -> usize {
    let before = OWN_CALLS.get();
    work();
    OWN_CALLS.get() - before
}

pub fn bytes_held() -> usize {
    BYTES.load(Relaxed)
}

/// How many more bytes are held after `work`.
pub fn growth_in(work: impl FnOnce()) -> usize {
    let before = bytes_held();
    work();
    bytes_held().saturating_sub(before)
}

/// The most that the process holds at once during `work`, beyond what it held before.
pub fn peak_in(work: impl FnOnce()) -> usize {
    let before = bytes_held();
    PEAK.store(before, Relaxed);
    work();
    PEAK.load(Relaxed) - before
}
