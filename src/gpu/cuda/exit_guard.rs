//! Keeps us out of the driver while the process exits, and in a forked child.
//!
//! The driver tears itself down in an exit handler, and a call that races that can crash. So every
//! call of ours is made during a [`Visit`], and our own exit handler waits for those to end.

#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

/// The longest that an exit waits for a thread of ours to come out of the driver.
const EXIT_PATIENCE: Duration = Duration::from_millis(100);

static IS_EXITING_OR_FORKED: AtomicBool = AtomicBool::new(false);
static VISITS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn before_exit() {
    IS_EXITING_OR_FORKED.store(true, SeqCst);
    let start = Instant::now();
    while VISITS.load(SeqCst) > 0 && start.elapsed() < EXIT_PATIENCE {
        std::thread::yield_now();
    }
}

#[cfg(unix)]
extern "C" fn in_child() {
    IS_EXITING_OR_FORKED.store(true, SeqCst);
    VISITS.store(0, SeqCst);
}

/// Installs the handlers. It must come after the driver has started: exit handlers run from last
/// to first, so ours then runs before the driver's own.
pub(super) fn install() {
    static INSTALL: Once = Once::new();
    // SAFETY: the handlers only touch atomics, and never unwind.
    INSTALL.call_once(|| unsafe {
        libc::atexit(before_exit);
        #[cfg(unix)]
        libc::pthread_atfork(None, None, Some(in_child));
    });
}

/// Has our handler run before those of a library that has started since, such as CUPTI.
#[cfg(feature = "kernels")]
pub(in crate::gpu) fn guard_exit_again() {
    // SAFETY: as in `install`.
    unsafe { libc::atexit(before_exit) };
}

/// Whether the driver must be left alone. A long visit asks this as it goes.
#[inline]
pub(in crate::gpu) fn is_exiting_or_forked() -> bool {
    IS_EXITING_OR_FORKED.load(SeqCst)
}

/// Holds up an exit until it is dropped.
pub(in crate::gpu) struct Visit(());

impl Visit {
    /// Begins a visit, unless it is too late for one.
    #[inline]
    pub(in crate::gpu) fn begin() -> Option<Self> {
        VISITS.fetch_add(1, SeqCst);
        Some(Self(())).filter(|_| !is_exiting_or_forked())
    }
}

impl Drop for Visit {
    #[inline]
    fn drop(&mut self) {
        VISITS.fetch_sub(1, SeqCst);
    }
}
