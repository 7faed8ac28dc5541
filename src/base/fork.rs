//! Makes `fork` wait until no thread holds one of the profiler's locks.
//!
//! A forked child has only the thread that forked. If another thread held a lock at that moment,
//! the lock would stay held in the child for ever. So a thread that holds a lock also holds a
//! [`ForkBlocker`], and `fork` waits until no thread has one, just as it waits for the locks of
//! `malloc`.
//!
//! In a steady state a span takes no lock, and so no blocker, unless it has a stream, an NVTX field
//! or tracked memory. A lock that is held for long does not block forks. The child replaces such a
//! lock instead; see `sync::LongLock`.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::time::{Duration, Instant};

/// The longest that a thread waits for a fork to end, and the longest that a fork waits for other
/// threads in each of the two steps of `prepare`. The other side may itself be waiting for a lock
/// of the application's, and then only giving up ends the deadlock.
const MAX_WAIT: Duration = Duration::from_secs(1);
const COUNTS: usize = 64;

/// A count that has a cache line to itself.
#[repr(align(64))]
struct PaddedCount(AtomicUsize);

/// How many threads hold a [`ForkBlocker`]. The number is spread over many counts, so that threads
/// seldom share a cache line.
static BLOCKING_THREADS: [PaddedCount; COUNTS] =
    [const { PaddedCount(AtomicUsize::new(0)) }; COUNTS];
static FORKS_UNDER_WAY: AtomicUsize = AtomicUsize::new(0);
/// How many threads are waiting for a fork to end, so that they can take a lock.
static WAITING_THREADS: AtomicUsize = AtomicUsize::new(0);
/// How many forks lie between the first process and this one.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many blockers this thread holds. Only the first one is counted in `BLOCKING_THREADS`,
    /// and only that one can have to wait for a fork.
    static BLOCKERS_HELD: Cell<usize> = const { Cell::new(0) };
}

/// A number that is higher in a forked child than in its parent.
pub(crate) fn generation() -> usize {
    GENERATION.load(SeqCst)
}

/// While this value lives, a `fork` on another thread waits. It must be dropped on the thread that
/// made it, so it is not `Send`.
pub(crate) struct ForkBlocker(PhantomData<*const ()>);

impl ForkBlocker {
    /// If a fork is under way, this first waits for that fork to end.
    #[inline(never)]
    pub(crate) fn new() -> Self {
        if BLOCKERS_HELD.replace(BLOCKERS_HELD.get() + 1) == 0 && !try_to_block_forks() {
            wait_to_block_forks();
        }
        Self(PhantomData)
    }
}

impl Drop for ForkBlocker {
    #[inline(never)]
    fn drop(&mut self) {
        if BLOCKERS_HELD.replace(BLOCKERS_HELD.get() - 1) == 1 {
            count_for_this_thread().fetch_sub(1, Release);
        }
    }
}

/// The calling thread's count in `BLOCKING_THREADS`, chosen by a hash of a thread-local's address.
fn count_for_this_thread() -> &'static AtomicUsize {
    let address = BLOCKERS_HELD.with(|held| std::ptr::from_ref(held).addr()) as u64;
    let index = address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - COUNTS.ilog2());
    &BLOCKING_THREADS[index as usize].0
}

/// Counts this thread as blocking forks, unless a fork is under way. It returns whether it did.
///
/// A thread raises its count and then looks for forks, and a fork raises its count and then looks
/// for threads. So at least one sees the other, and they cannot both go ahead.
fn try_to_block_forks() -> bool {
    count_for_this_thread().fetch_add(1, SeqCst);
    let is_blocking = FORKS_UNDER_WAY.load(SeqCst) == 0;
    if !is_blocking {
        count_for_this_thread().fetch_sub(1, Release);
    }
    is_blocking
}

#[cold]
fn wait_to_block_forks() {
    WAITING_THREADS.fetch_add(1, SeqCst);
    if !wait_until(try_to_block_forks) {
        // The fork seems to be stuck. Forget it, or every later lock would wait just as long.
        FORKS_UNDER_WAY.store(0, SeqCst);
        count_for_this_thread().fetch_add(1, SeqCst);
    }
    WAITING_THREADS.fetch_sub(1, SeqCst);
}

/// Waits until `is_done` returns true, and returns false if that takes over `MAX_WAIT`. It polls,
/// because a condition variable would be one more lock to keep free at a fork.
fn wait_until(is_done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > MAX_WAIT {
            return false;
        }
        std::thread::sleep(Duration::from_micros(50));
    }
    true
}

#[cfg(not(unix))]
pub(crate) fn watch() {}

#[cfg(unix)]
pub(crate) use handlers::watch;

#[cfg(unix)]
#[allow(unsafe_code)]
mod handlers {
    use std::sync::atomic::AtomicBool;

    use super::*;

    /// Registers the handlers that run around each `fork`. Only the first call does anything.
    pub(crate) fn watch() {
        static IS_WATCHING: AtomicBool = AtomicBool::new(false);
        if !IS_WATCHING.swap(true, SeqCst) {
            // SAFETY: the handlers only touch atomics, sleep and close sockets, and never unwind.
            unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
        }
    }

    /// Runs before a fork, and waits until no other thread holds a lock. The forking thread counts
    /// as holding a blocker meanwhile, so that the program's other fork handlers can use the
    /// profiler without waiting for this very fork.
    extern "C" fn prepare() {
        // A signal handler can fork while its own thread holds a lock. Other threads may be waiting
        // for that lock, so the fork must not wait for them.
        let may_wait = BLOCKERS_HELD.replace(BLOCKERS_HELD.get() + 1) == 0;
        // The threads that the last fork held up go first, so that a run of forks cannot starve
        // them.
        wait_until(|| !may_wait || WAITING_THREADS.load(SeqCst) == 0);
        FORKS_UNDER_WAY.fetch_add(1, SeqCst);
        wait_until(|| !may_wait || BLOCKING_THREADS.iter().all(|count| count.0.load(SeqCst) == 0));
    }

    extern "C" fn in_parent() {
        let _ = FORKS_UNDER_WAY.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
        BLOCKERS_HELD.set(BLOCKERS_HELD.get().saturating_sub(1));
    }

    extern "C" fn in_child() {
        GENERATION.fetch_add(1, SeqCst);
        // The other threads do not exist in the child.
        for count in &BLOCKING_THREADS {
            count.0.store(0, SeqCst);
        }
        FORKS_UNDER_WAY.store(0, SeqCst);
        WAITING_THREADS.store(0, SeqCst);
        BLOCKERS_HELD.set(BLOCKERS_HELD.get().saturating_sub(1));
        count_for_this_thread().store(usize::from(BLOCKERS_HELD.get() > 0), SeqCst);
        #[cfg(feature = "live")]
        crate::base::sockets::close_in_child();
    }
}
