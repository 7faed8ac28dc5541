//! Measures the time that the GPU spends on each span. There are two ways, which work apart.
//!
//! **Time on a stream.** When a span is entered, its thread puts a *mark* on a GPU stream, and it
//! puts another there at the exit. The GPU notes the time at which it reaches each mark, and we
//! read the difference later, so nothing waits for the GPU. `cuda/` does this, with CUDA events as
//! its marks. It builds on the files of this folder, none of which knows of CUDA:
//!
//! - `settings` has what the builder lets a program choose.
//! - `stream_choice` says which stream a span is timed on.
//! - `sampling` says which entries are timed. `budget` works out how many a thread can afford, and
//!   keeps its accounts in `debts`.
//! - `nesting` turns the times between marks into totals and self times.
//!
//! **Kernel time.** This needs no marks. `cupti/` learns from NVIDIA's CUPTI library of each launch
//! and of each kernel that has run, and `kernels/` credits the kernel to the span of its launch.

#![cfg_attr(not(feature = "cuda-raw"), allow(dead_code))]

mod budget;
#[cfg_attr(not(feature = "cuda-raw"), path = "cuda/off.rs")]
pub(crate) mod cuda;
#[cfg(feature = "kernels")]
pub(crate) mod cupti;
mod debts;
#[cfg(feature = "kernels")]
pub(crate) mod kernels;
mod nesting;
mod sampling;
mod settings;
mod stream_choice;

pub(crate) use self::cuda::{StreamTiming, Timer};
pub(crate) use self::sampling::TimedSpan;
pub(crate) use self::settings::Settings;
#[cfg(feature = "cuda-raw")]
pub(crate) use self::stream_choice::MAX_STREAM_NAMES;
pub(crate) use self::stream_choice::{SpanStreamChoice, StreamChoice, StreamField};
