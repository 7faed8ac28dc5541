//! Entries with their times, as a timeline shows them. It is no part of the stored format.

#![cfg_attr(not(feature = "timeline"), allow(dead_code))]

use super::{Identity, Process};

/// One part of a timeline. A whole timeline would take too much memory, so it comes as a row of
/// these, from its latest slices back to its earliest.
///
/// Two rules hold across the parts. The entries of a thread come in the reverse order of their ends.
/// A kernel comes before every entry that ended before its launch.
#[derive(Default)]
pub(crate) struct Trace {
    pub(crate) process: Process,
    /// The Unix time at which the timeline ends.
    pub(crate) end_ns: u64,

    // The next four may change from part to part. The last part has the values for the whole.
    /// How long a time, up to its end, the timeline has every entry of.
    pub(crate) covered_ns: u64,
    /// The Unix time up to which entries have made way for later ones, if any have.
    pub(crate) lost_until_ns: Option<u64>,
    /// How many calls in flight have no slice, because there were too many.
    pub(crate) calls_left_out: u64,
    /// How many slices on the GPU do not name their entry, because there were too many at once.
    pub(crate) arrows_left_out: u64,

    /// The tracks and the series that no earlier part had. Their numbers count on from those parts'.
    pub(crate) tracks: Vec<Track>,
    pub(crate) series: Vec<Identity>,
    /// Of two slices with the same times, the later one is the outer.
    pub(crate) slices: Vec<TraceSlice>,
}

impl Trace {
    /// Takes the details that have these names off every slice.
    pub(crate) fn without_details(mut self, names: &[String]) -> Self {
        for slice in self.slices.iter_mut().filter(|_| !names.is_empty()) {
            let details = std::mem::take(&mut slice.details).into_iter();
            slice.details = details.filter(|(name, _)| !names.contains(name)).collect();
        }
        self
    }
}

pub(crate) struct Track {
    pub(crate) name: String,
    pub(crate) kind: TrackKind,
    /// How much later than the GPU stamped them its slices are drawn.
    pub(crate) moved_ns: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TrackKind {
    /// The entries of the thread that has this id.
    Thread(u64),
    /// Whole calls. One that lies within another's time need have nothing to do with it.
    Calls,
    Other,
}

#[derive(Default)]
pub(crate) struct TraceSlice {
    pub(crate) track: u32,
    pub(crate) series: u32,
    /// A Unix time.
    pub(crate) start_ns: u64,
    /// It is `None` for an entry that is still open, and for a call in flight.
    pub(crate) ns: Option<u64>,
    /// For an entry of a thread, a random number that tells it from the others.
    pub(crate) key: Option<u64>,
    /// For work on the GPU, the `key` of the entry that launched it.
    pub(crate) from: Option<u64>,
    /// Whether it is an entry that was timed on a stream, or that entry's time on the stream.
    pub(crate) is_timed: bool,
    pub(crate) details: Box<[(String, String)]>,
}

/// Why there is no trace.
pub(crate) const TIMELINE_IS_OFF: &str =
    "the timeline is off; turn it on with TRACING_GPU_TIMELINE=on or `Builder::timeline`";
