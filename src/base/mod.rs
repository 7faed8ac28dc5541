//! The helpers that every other folder builds on: the clock, locks that are safe across a `fork`,
//! the start of the profiler's threads, text of bounded length, and tables that are read with no
//! lock.

pub(crate) mod clock;
pub(crate) mod fork;
#[cfg(feature = "devices")]
pub(crate) mod input;
pub(crate) mod interner;
pub(crate) mod once_map;
pub(crate) mod paged;
#[cfg(feature = "live")]
pub(crate) mod sockets;
pub(crate) mod sync;
pub(crate) mod text;
pub(crate) mod threads;
pub(crate) mod value;

use std::io::Write;

/// Prints a warning on standard error. It does not use `eprintln!`, which panics if standard error
/// is closed.
pub(crate) fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "tracing-gpu: {message}");
}
