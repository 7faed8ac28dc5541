//! Keeps our locks free at a `fork`.
//!
//! A child has only the thread that forked, so a lock that another thread held would stay held.
//! Whoever holds one therefore holds a [`Pass`], and a fork waits until none is out, as it does for
//! `malloc`. A span in a steady state takes none, unless it has a stream, an NVTX field or
//! tracked memory. A lock that is held for long takes no pass, and is replaced in the child instead.

use std::cell::Cell;
use std::marker::PhantomData;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::time::{Duration, Instant};

/// The longest wait of a pass for a fork, and of each of a fork's two for passes. The other side may
/// be waiting for a lock of the application's, and then only giving up ends the deadlock.
const PATIENCE: Duration = Duration::from_secs(1);
const STRIPES: usize = 64;

#[repr(align(64))]
struct Stripe(AtomicUsize);

/// How many threads hold a pass, spread out so that threads seldom share a cache line.
static HOLDERS: [Stripe; STRIPES] = [const { Stripe(AtomicUsize::new(0)) }; STRIPES];
/// How many forks are under way, and how many threads wait for them.
static FORKS: AtomicUsize = AtomicUsize::new(0);
static WAITERS: AtomicUsize = AtomicUsize::new(0);
/// How many forks lie between the first process and this one.
static GENERATION: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many passes the thread holds. Only the first can wait.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
}

/// A number that is higher in a forked child than in its parent.
pub(crate) fn generation() -> usize {
    GENERATION.load(SeqCst)
}

/// Holds off a fork.
pub(crate) struct Pass(PhantomData<*const ()>);

impl Pass {
    #[inline(never)]
    pub(crate) fn take() -> Self {
        if DEPTH.replace(DEPTH.get() + 1) == 0 && !try_join() {
            join_after_fork();
        }
        Self(PhantomData)
    }
}

impl Drop for Pass {
    #[inline(never)]
    fn drop(&mut self) {
        if DEPTH.replace(DEPTH.get() - 1) == 1 {
            own_stripe().fetch_sub(1, Release);
        }
    }
}

fn own_stripe() -> &'static AtomicUsize {
    let address = DEPTH.with(|depth| std::ptr::from_ref(depth).addr()) as u64;
    &HOLDERS[(address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - STRIPES.ilog2())) as usize].0
}

/// Each side writes its own count and then reads the other's, so they cannot both go ahead.
fn try_join() -> bool {
    own_stripe().fetch_add(1, SeqCst);
    let is_open = FORKS.load(SeqCst) == 0;
    if !is_open {
        own_stripe().fetch_sub(1, Release);
    }
    is_open
}

#[cold]
fn join_after_fork() {
    WAITERS.fetch_add(1, SeqCst);
    if !wait_until(try_join) {
        // Or every later lock would wait as long again.
        FORKS.store(0, SeqCst);
        own_stripe().fetch_add(1, SeqCst);
    }
    WAITERS.fetch_sub(1, SeqCst);
}

/// Polls, because a condition variable would be one more lock to keep free.
fn wait_until(is_done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !is_done() {
        if start.elapsed() > PATIENCE {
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

    pub(crate) fn watch() {
        static IS_WATCHING: AtomicBool = AtomicBool::new(false);
        if !IS_WATCHING.swap(true, SeqCst) {
            // SAFETY: the handlers only touch atomics, sleep and close sockets, and never unwind.
            unsafe { libc::pthread_atfork(Some(prepare), Some(in_parent), Some(in_child)) };
        }
    }

    /// It raises the depth, so that other handlers on this thread may use the profiler.
    extern "C" fn prepare() {
        // A signal handler can fork while its thread holds a lock that the others wait for.
        let may_wait = DEPTH.replace(DEPTH.get() + 1) == 0;
        // Those that the last fork held up go first, so that a run of forks starves no one.
        wait_until(|| !may_wait || WAITERS.load(SeqCst) == 0);
        FORKS.fetch_add(1, SeqCst);
        wait_until(|| !may_wait || HOLDERS.iter().all(|stripe| stripe.0.load(SeqCst) == 0));
    }

    extern "C" fn in_parent() {
        let _ = FORKS.fetch_update(SeqCst, SeqCst, |forks| forks.checked_sub(1));
        DEPTH.set(DEPTH.get().saturating_sub(1));
    }

    extern "C" fn in_child() {
        GENERATION.fetch_add(1, SeqCst);
        let counts = HOLDERS.iter().map(|stripe| &stripe.0).chain([&FORKS, &WAITERS]);
        counts.for_each(|count| count.store(0, SeqCst));
        DEPTH.set(DEPTH.get().saturating_sub(1));
        own_stripe().store(usize::from(DEPTH.get() > 0), SeqCst);
        #[cfg(feature = "live")]
        crate::base::sockets::close_in_child();
    }
}
