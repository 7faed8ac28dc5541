//! Starts the profiler's own threads, so that the program cannot tell that they are there.
//!
//! GPU time, kernel time, device sampling, direct export, the listener, the flight recorder,
//! `on_slow_call` and a report interval each have a thread.

#![allow(unsafe_code)]

use std::cell::Cell;
use std::io;
use std::thread::{Builder, JoinHandle};

thread_local! {
    static IS_UNPROFILED: Cell<bool> = const { Cell::new(false) };
}

/// Keeps the calling thread's spans out of the totals. It is for the profiler's own threads, on
/// which a library such as an HTTP client may open spans. A scoped dispatcher would hide them too,
/// but `tracing` could then cache a callsite as disabled for the whole process.
#[cfg(any(feature = "otlp", feature = "timeline"))]
pub(crate) fn leave_unprofiled() {
    IS_UNPROFILED.set(true);
}

#[inline]
pub(crate) fn is_unprofiled() -> bool {
    IS_UNPROFILED.get()
}

/// Starts a named thread that receives none of the process's signals. If we are in a shared
/// library, it also keeps that library loaded.
pub(crate) fn spawn<T: Send + 'static>(
    name: &str,
    run: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    keep_our_code_loaded();
    with_signals_blocked(|| Builder::new().name(name.to_owned()).spawn(run))
}

/// Runs `start` with signals blocked, so that any thread that it starts has them blocked too.
///
/// A signal goes to any thread that does not block it. So a program that blocks SIGTERM, in order
/// to `sigwait` for it, would be killed through one of our threads. A new thread inherits the mask
/// of the thread that starts it, which leaves no moment at which it could receive a signal.
#[cfg(unix)]
pub(crate) fn with_signals_blocked<T>(start: impl FnOnce() -> T) -> T {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGSYS, SIGTRAP};
    // SAFETY: the sets are plain data that these calls fill in, and the mask is put back.
    unsafe {
        let (mut blocked, mut before) = (std::mem::zeroed(), std::mem::zeroed());
        libc::sigfillset(&mut blocked);
        // These signals report a thread's own faults, and the program's crash handler has to see
        // them.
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
        let mut our_library: libc::Dl_info = std::mem::zeroed();
        let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD | libc::RTLD_NODELETE;
        if libc::dladdr(keep_our_code_loaded as *const _, &mut our_library) != 0
            && libc::dlopen(our_library.dli_fname, flags).is_null()
        {
            // `dlopen` failed, so we are part of the executable and not of a library. Clear the
            // error, or the program would find it at its next call of `dlerror`.
            libc::dlerror();
        }
    }
}

#[cfg(not(unix))]
fn keep_our_code_loaded() {}
