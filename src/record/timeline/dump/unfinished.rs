//! Finds the entries that are still open and the calls in flight, which have no record in the ring.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::key_of;
use super::legend::TrackKey;
use crate::record::timeline::entry::ThreadName;
use crate::record::timeline::{Details, Entry, SpanKey};
use crate::record::{Recorder, SeriesId};

/// The most memory that the details of all calls in flight may take. A dump holds them until its
/// consumer is ready for them.
const MAX_TOTAL_DETAIL_BYTES: usize = 2 << 20;

/// A function from a span's id and the start of its open entry to the span's details. It gives
/// `None` if the entry can no longer exit.
pub(super) type OpenDetails<'a> = &'a dyn Fn(u64, u64) -> Option<Details>;

/// The calls in flight that need a slice of their own. A call that is still in its first entry is
/// not among them, since that open entry is drawn already.
pub(crate) struct CallsInFlight {
    /// The oldest calls, in the order of their starts.
    pub(crate) oldest: Vec<UnfinishedCall>,
    /// How many younger calls did not fit in `oldest`.
    pub(crate) left_out: u64,
}

pub(crate) struct UnfinishedCall {
    pub(crate) span: u64,
    pub(crate) series: SeriesId,
    pub(crate) start_ns: u64,
    pub(crate) is_wait: bool,
    pub(crate) details: Vec<u64>,
}

/// The entries and calls that were unfinished when a dump began. Any that have ended by the time
/// the ring is read are removed, so that they are not drawn twice.
pub(super) struct Unfinished {
    /// The span's id for each open entry, by the entry's thread, series and start.
    entries: HashMap<(ThreadName, SeriesId, u64), u64>,
    calls: Vec<UnfinishedCall>,
    /// The span and the start of each of `calls` that has not ended.
    in_flight: HashSet<(SpanKey, u64)>,
    pub(super) calls_left_out: u64,
}

/// A slice that has no end.
pub(super) struct UnfinishedSlice {
    pub(super) track: TrackKey,
    pub(super) series: SeriesId,
    pub(super) start_ns: u64,
    pub(super) key: Option<u64>,
    pub(super) details: Vec<u64>,
}

impl Unfinished {
    pub(super) fn new(recorder: &Recorder, in_flight: impl FnOnce() -> CallsInFlight) -> Self {
        let (entries, CallsInFlight { oldest: mut calls, left_out }) =
            (open_entries(recorder), in_flight());
        // Keep the oldest calls, as far as their details fit.
        let (all, mut bytes) = (calls.len(), 0);
        calls.retain(|call| {
            bytes += size_of_val(&call.details[..]);
            bytes <= MAX_TOTAL_DETAIL_BYTES
        });
        Self {
            entries,
            in_flight: calls.iter().map(|call| (SpanKey::of(call.span), call.start_ns)).collect(),
            calls_left_out: left_out + (all - calls.len()) as u64,
            calls,
        }
    }

    /// Removes an open entry whose record has been found in the ring. A record of no length is
    /// ignored, since it could be of an earlier entry that only has the same start.
    pub(super) fn note_exit(&mut self, thread: ThreadName, entry: &Entry) {
        if entry.ns > 0 && !self.entries.is_empty() {
            self.entries.remove(&(thread, entry.series, entry.start_ns()));
        }
    }

    /// The same as `note_exit`, for a call in flight.
    pub(super) fn note_end_of_call(&mut self, call: &Entry) {
        if call.ns > 0 {
            self.in_flight.remove(&(call.span, call.start_ns()));
        }
    }

    /// The slices for all that is still unfinished, with the earliest start last.
    pub(super) fn into_slices(
        self,
        open_details: OpenDetails<'_>,
        cleared_at: u64,
    ) -> Vec<UnfinishedSlice> {
        let mut slices = Vec::with_capacity(self.entries.len() + self.calls.len());
        for ((thread, series, start_ns), span) in self.entries {
            if let Some(details) = open_details(span, start_ns) {
                let (track, start_ns) = (TrackKey::Thread(thread), start_ns.max(cleared_at));
                let (key, details) = (Some(key_of(SpanKey::of(span), start_ns)), details.to_vec());
                slices.push(UnfinishedSlice { track, series, start_ns, key, details });
            }
        }
        for UnfinishedCall { span, series, start_ns, is_wait, details } in self.calls {
            // A call that is entered only once gets no record as a whole call. If it was listed
            // between its exit and its close, only its span can tell that it has ended since.
            let is_live = || open_details(span, start_ns).is_some();
            if self.in_flight.contains(&(SpanKey::of(span), start_ns)) && is_live() {
                let track = if is_wait { TrackKey::Waits } else { TrackKey::Calls };
                slices.push(UnfinishedSlice { track, series, start_ns, key: None, details });
            }
        }
        slices.sort_unstable_by_key(|slice| Reverse(slice.start_ns));
        slices
    }
}

/// The open entries of all threads, in the form of `Unfinished::entries`.
fn open_entries(recorder: &Recorder) -> HashMap<(ThreadName, SeriesId, u64), u64> {
    let mut open = HashMap::default();
    for (_, shard) in recorder.shards.iter() {
        let thread = ThreadName::of(shard);
        for entry in recorder.open_entries_of(shard) {
            open.insert((thread, entry.series, entry.start_ns), entry.span);
        }
        // An entry that found the call tree full has no node, and shows as open only in its series.
        for (series, cells) in shard.used_series() {
            if let Some((span, start)) = cells.open.outermost() {
                open.insert((thread, SeriesId(series), start), span);
            }
        }
    }
    open
}
