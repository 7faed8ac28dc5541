//! The contents of a timeline, on their way from the flight recorder to a file for Perfetto. They
//! are no part of a snapshot or of its JSON.
//!
//! A *track* is one row of the timeline, such as a thread or a stream. A *slice* is one bar on a
//! track, such as an entry of a span or a run of a kernel.

#![cfg_attr(not(feature = "timeline"), allow(dead_code))]

use super::{Identity, Process};

/// One part of a timeline. A whole timeline would take too much memory, so it is produced as a
/// sequence of parts, which run backwards from its latest slices to its earliest.
///
/// Two rules hold across the whole sequence:
///
/// - Of two entries of one thread, the one that ended later comes first.
/// - A kernel comes before every entry that ended before the kernel was launched.
#[derive(Default)]
pub(crate) struct Trace {
    pub(crate) process: Process,
    /// The Unix time at which the timeline ends.
    pub(crate) end_ns: u64,

    // The next four fields may change from part to part. The last part has the values for the whole
    // timeline.
    /// The length of the timeline's last stretch, from which no entry has been overwritten.
    pub(crate) covered_ns: u64,
    /// The Unix time up to which entries have been overwritten by later ones, if any have.
    pub(crate) lost_until_ns: Option<u64>,
    /// How many calls in flight have no slice, because there were too many.
    pub(crate) calls_left_out: u64,
    /// How many slices on the GPU have no arrow from the entry that launched them, because there
    /// were too many at once.
    pub(crate) arrows_left_out: u64,

    /// The tracks that no earlier part had, and in `series` the same for the slices' names. A
    /// slice's indices count through these lists of all parts so far, taken together.
    pub(crate) tracks: Vec<Track>,
    pub(crate) series: Vec<Identity>,
    /// If two slices have the same start and length, the one that is later in this list is the
    /// outer one.
    pub(crate) slices: Vec<TraceSlice>,
}

impl Trace {
    /// Removes the details that have these names from every slice.
    pub(crate) fn without_details(mut self, names: &[String]) -> Self {
        if names.is_empty() {
            return self;
        }
        for slice in &mut self.slices {
            let details = std::mem::take(&mut slice.details).into_iter();
            slice.details = details.filter(|(name, _)| !names.contains(name)).collect();
        }
        self
    }
}

/// One row of a timeline.
pub(crate) struct Track {
    pub(crate) name: String,
    pub(crate) kind: TrackKind,
    /// How much later than their timestamps from the GPU the slices are drawn. A stream's kernels
    /// are all moved by the same amount, so that none is drawn before its launch.
    pub(crate) moved_ns: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TrackKind {
    /// The entries of the thread that has this id.
    Thread(u64),
    /// Whole async calls, or waits. They do not nest: a call that lies within the time of another
    /// may have nothing to do with it.
    Calls,
    Other,
}

/// One bar on a track.
#[derive(Default)]
pub(crate) struct TraceSlice {
    /// An index into the tracks of all parts.
    pub(crate) track: u32,
    /// An index into the series of all parts, which gives the slice its name.
    pub(crate) series: u32,
    /// A Unix time.
    pub(crate) start_ns: u64,
    /// The length. It is `None` for an entry that is still open, and for a call in flight.
    pub(crate) ns: Option<u64>,
    /// For an entry of a thread, a random number that tells it from the others.
    pub(crate) key: Option<u64>,
    /// For work on the GPU, the `key` of the entry that launched it.
    pub(crate) from: Option<u64>,
    /// It is true for an entry that was timed on a stream, and for the slice that shows that
    /// entry's time on the stream.
    pub(crate) is_timed: bool,
    pub(crate) details: Box<[(String, String)]>,
}

/// The error message for a request for the timeline while the flight recorder is off.
pub(crate) const TIMELINE_IS_OFF: &str =
    "the timeline is off; turn it on with TRACING_GPU_TIMELINE=on or `Builder::timeline`";
