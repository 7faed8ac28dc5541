//! What every other part builds on: the clock, locks, our threads, text and lock-free tables.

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

/// Says something on standard error. `eprintln!` would panic if that is closed.
pub(crate) fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "tracing-gpu: {message}");
}
