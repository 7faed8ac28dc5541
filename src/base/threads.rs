//! Starts the profiler's own threads, so that the program cannot tell that they are there.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::thread::{Builder, JoinHandle};

thread_local! {
    static IS_UNPROFILED: Cell<bool> = const { Cell::new(false) };
}

/// Keeps the spans of one of our own threads, such as an HTTP client's, out of the totals. A scoped
/// dispatcher would do that too, but could cache a callsite as off for the whole process.
#[cfg(any(feature = "otlp", feature = "timeline"))]
pub(crate) fn leave_unprofiled() {
    IS_UNPROFILED.set(true);
}

#[inline]
pub(crate) fn is_unprofiled() -> bool {
    IS_UNPROFILED.get()
}

/// Starts a named thread that takes none of the process's signals, and whose code stays loaded.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    keep_our_code_loaded();
    with_signals_blocked(|| Builder::new().name(name.to_owned()).spawn(run))
}

/// A signal goes to any thread that does not block it. A program that blocks SIGTERM in order to
/// `sigwait` for it would be killed through a thread of ours. A new thread inherits its maker's
/// mask, so blocking around the start leaves no moment at which it is open.
#[cfg(unix)]
pub(crate) fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    // SAFETY: the sets are plain data that these calls fill in, and the mask is put back.
    unsafe {
        let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut blocked);
        // A thread raises these itself, and the program's crash handler has to see them.
        for fault in [SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP] {
            libc::sigdelset(&mut blocked, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &blocked, &mut before);
        let started = start();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        started
    }
}

#[cfg(not(unix))]
pub(crate) fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    start()
}

/// If we are part of a shared library, `dlclose` would unmap the code that our threads are running.
/// This has the loader keep that library to the end of the process.
#[cfg(unix)]
fn keep_our_code_loaded() {
    // SAFETY: `dladdr` fills in plain data, and `RTLD_NOLOAD` loads nothing and runs no code.
    unsafe {
        let mut ours: libc::Dl_info = std::mem::zeroed();
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        if libc::dladdr(keep_our_code_loaded as *const _, &mut ours) != 0
            && libc::dlopen(ours.dli_fname, flags).is_null()
        {
            // We are part of the program itself. The message must not be left for it to find.
            libc::dlerror();
        }
    }
}

#[cfg(not(unix))]
fn keep_our_code_loaded() {}
