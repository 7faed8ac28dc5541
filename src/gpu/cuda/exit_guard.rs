//! Keeps us out of the driver while the process exits, and in a forked child.
//!
//! The driver tears itself down in an exit handler, and a call that races that can crash. So we
//! hold an [`ExitGuard`] during every call. Our own exit handler runs before the driver's, refuses
//! new guards from then on, and waits for those that are held.

#![allow(unsafe_code)]

use std::sync::Once;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

/// The longest that an exit waits for a thread of ours to come out of the driver.
const MAX_EXIT_DELAY: Duration = Duration::from_millis(100);

static IS_EXITING_OR_FORKED: AtomicBool = AtomicBool::new(false);
/// How many exit guards exist.
static GUARDS: AtomicUsize = AtomicUsize::new(0);

extern "C" fn before_exit() {
    IS_EXITING_OR_FORKED.store(true, SeqCst);
    let start = Instant::now();
    while GUARDS.load(SeqCst) > 0 && start.elapsed() < MAX_EXIT_DELAY {
        std::thread::yield_now();
    }
}

#[cfg(unix)]
extern "C" fn in_forked_child() {
    IS_EXITING_OR_FORKED.store(true, SeqCst);
    GUARDS.store(0, SeqCst);
}

/// Installs our handlers for exit and for `fork`. Call it after the driver has started. Exit
/// handlers run from last to first, so ours then runs before the driver's own.
pub(super) fn install_handlers() {
    static INSTALL: Once = Once::new();
    // SAFETY: the handlers only touch atomics, and never unwind.
    INSTALL.call_once(|| unsafe {
        libc::atexit(before_exit);
        #[cfg(unix)]
        libc::pthread_atfork(None, None, Some(in_forked_child));
    });
}

/// Installs our exit handler once more, so that it also runs before the handlers of a library that
/// has started since the driver did, such as CUPTI.
#[cfg(feature = "kernels")]
pub(in crate::gpu) fn reinstall_exit_handler() {
    // SAFETY: as in `install_handlers`.
    unsafe { libc::atexit(before_exit) };
}

/// Whether the driver must be left alone. A thread that makes many calls under one guard asks this
/// between them.
#[inline]
pub(in crate::gpu) fn is_exiting_or_forked() -> bool {
    IS_EXITING_OR_FORKED.load(SeqCst)
}

/// Makes the process's exit wait until it is dropped, for at most [`MAX_EXIT_DELAY`].
pub(in crate::gpu) struct ExitGuard(());

impl ExitGuard {
    /// Gives a guard, or `None` if the process is exiting already or is a forked child.
    #[inline]
    pub(in crate::gpu) fn take() -> Option<Self> {
        // The guard is counted first, so that either the exit handler sees it or we see the flag.
        GUARDS.fetch_add(1, SeqCst);
        let guard = Self(());
        if is_exiting_or_forked() { None } else { Some(guard) }
    }
}

impl Drop for ExitGuard {
    #[inline]
    fn drop(&mut self) {
        GUARDS.fetch_sub(1, SeqCst);
    }
}
