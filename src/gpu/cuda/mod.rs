//! Times spans on CUDA streams, by recording a CUDA event at each enter and exit.
//!
//! On the program's own threads, `timer` decides whether to time an entry, and `marks` records the
//! event and leaves it in the stream's inbox (`queue`). One thread of ours, the `collector`, polls
//! for the events that have completed and adds their times to the totals.
//!
//! `streams` holds a profiler's streams, each of which is a `timed_stream`. It starts the
//! `session`, which has the driver and the collector. Every call into the driver is in `driver`,
//! and none of them waits for the GPU.

mod collector;
mod context;
#[cfg(feature = "cuda")]
mod cudarc;
mod driver;
mod exit_guard;
mod marks;
mod memory_pools;
mod names;
mod queue;
mod session;
mod stream;
mod streams;
mod timed_stream;
mod timer;

#[cfg(feature = "kernels")]
pub(super) use self::exit_guard::{ExitGuard, is_exiting_or_forked, reinstall_exit_handler};
#[cfg(feature = "kernels")]
pub(super) use self::session::start_driver_for_cupti;
pub use self::stream::Stream;
pub(crate) use self::timed_stream::TimedStream;
pub(crate) use self::timer::{StreamTiming, Timer};
