//! Entries with their times, as a timeline shows them. It is no part of the stored format.

#![cfg_attr(not(feature = "timeline"), allow(dead_code))]

use super::{Identity, Process};

#[derive(Default)]
pub(crate) struct Trace {
    pub(crate) process: Process,
    /// How long a time, up to its end, it has every entry of.
    pub(crate) covered_ns: u64,
    /// The Unix time up to which entries have made way for later ones, if any have.
    pub(crate) lost_until_ns: Option<u64>,
    /// How many calls in flight have no slice, because there were too many.
    pub(crate) calls_left_out: u64,
    pub(crate) tracks: Vec<Track>,
    pub(crate) series: Vec<Identity>,
    /// Of two slices with the same times, the later one is the outer.
    pub(crate) slices: Vec<TraceSlice>,
}

pub(crate) struct Track {
    pub(crate) name: String,
    pub(crate) kind: TrackKind,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TrackKind {
    /// The entries of the thread that has this id.
    Thread(u64),
    /// Whole calls. One that lies within another's time need have nothing to do with it.
    Calls,
    Other,
}

pub(crate) struct TraceSlice {
    pub(crate) track: u32,
    pub(crate) series: u32,
    /// A Unix time.
    pub(crate) start_ns: u64,
    /// It is `None` for an entry that is still open, and for a call in flight.
    pub(crate) ns: Option<u64>,
    /// For work on the GPU, the position of the entry that launched it.
    pub(crate) from: Option<u32>,
    pub(crate) details: Box<[(String, String)]>,
}

/// Why there is no trace.
pub(crate) const TIMELINE_IS_OFF: &str =
    "the timeline is off; turn it on with TRACING_GPU_TIMELINE=on or `Builder::timeline`";
