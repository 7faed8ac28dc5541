//! What a program can choose about the timing of spans on a stream.

use std::num::NonZeroU32;

use tracing_subscriber::filter::Targets;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// The GPU filter, which says which spans may be timed. With `None`, all spans may.
    pub(crate) targets: Option<Targets>,
    /// One in this many outermost entries is timed.
    pub(crate) sample_every: NonZeroU32,
    /// The share of a thread's time that timing may cost.
    pub(crate) budget: Option<f64>,
    /// The most entries of one stream that may have started and not been collected yet.
    pub(crate) max_pending: usize,
}

impl Default for Settings {
    fn default() -> Self {
        Self { targets: None, sample_every: NonZeroU32::MIN, budget: None, max_pending: 16_384 }
    }
}
