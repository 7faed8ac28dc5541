//! GPU time for spans.
//!
//! A *source* puts a mark on a stream when an entry begins and another when it ends, and later
//! learns how far apart the GPU reached them. The files here belong to no source:
//!
//! - `route` says which stream a span is on,
//! - `sampling` says which entries are timed, and `budget` how many a thread can afford,
//! - `timer` is one thread's stack of timed entries,
//! - `nesting` turns the times between marks into totals and self times.
//!
//! `cuda/` is the source whose marks are CUDA events. Nothing here waits for the GPU.
//!
//! Kernel time needs no marks. `cupti/` tells of launches and of what has run, and `kernels/` joins the two.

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
mod route;
mod sampling;
mod timer;

use std::num::NonZeroU32;
use std::sync::Arc;

use tracing_subscriber::filter::Targets;

#[cfg(feature = "cuda-raw")]
pub(crate) use self::route::MAX_STREAM_NAMES;
use self::route::Routes;
pub(crate) use self::route::{Field, Route, SpanRoute};
use self::sampling::Sampling;
pub(crate) use self::timer::{TimedSpan, Timer};
use crate::record::Recorder;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// The spans that may be timed. With `None`, all may.
    pub(crate) targets: Option<Targets>,
    pub(crate) sample_every: NonZeroU32,
    /// The share of a thread's time that timing may cost.
    pub(crate) budget: Option<f64>,
    pub(crate) max_pending: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { targets: None, sample_every: NonZeroU32::MIN, budget: None, max_pending: 16_384 }
    }
}

/// One profiler's GPU timing.
pub(crate) struct Gpu {
    pub(crate) routes: Routes,
    pub(crate) sampling: Sampling,
    pub(crate) streams: cuda::Streams,
}

impl Gpu {
    pub(crate) fn new(settings: Settings, recorder: &Arc<Recorder>) -> Self {
        recorder.gpu.set_budget(settings.budget);
        Self {
            routes: Routes::default(),
            sampling: Sampling::new(settings.targets, settings.sample_every, settings.budget),
            streams: cuda::Streams::new(settings.max_pending, recorder.clone()),
        }
    }
}
