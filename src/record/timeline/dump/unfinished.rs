//! Finds the entries that are still open and the calls in flight, which have no record in the ring.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use super::key_of;
use super::legend::TrackKey;
use crate::record::timeline::entry::ThreadName;
use crate::record::timeline::{Details, Entry, SpanKey};
use crate::record::{Recorder, SeriesId};

/// The most that the details of calls in flight may take. A dump holds them until its reader is ready.
const MAX_DETAIL_BYTES: usize = 2 << 20;

/// Gives the details of an open entry's span, or `None` if the entry can no longer exit. It is given
/// the span's id and the entry's start.
pub(super) type OpenDetails<'a> = &'a dyn Fn(u64, u64) -> Option<Details>;

/// The calls in flight that are not just an open entry.
pub(crate) struct CallsInFlight {
    /// They are in the order of their starts.
    pub(crate) oldest: Vec<UnfinishedCall>,
    /// How many more there are.
    pub(crate) left_out: u64,
}

pub(crate) struct UnfinishedCall {
    pub(crate) span: u64,
    pub(crate) series: SeriesId,
    pub(crate) start_ns: u64,
    pub(crate) is_wait: bool,
    pub(crate) details: Vec<u64>,
}

/// What was unfinished as a dump began, less what has turned up in the ring since.
pub(super) struct Unfinished {
    /// The span of each open entry, by its thread, series and start.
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
        let (all, mut bytes) = (calls.len(), 0);
        calls.retain(|call| {
            bytes += size_of_val(&call.details[..]);
            bytes <= MAX_DETAIL_BYTES
        });
        Self {
            entries,
            in_flight: calls.iter().map(|call| (SpanKey::of(call.span), call.start_ns)).collect(),
            calls_left_out: left_out + (all - calls.len()) as u64,
            calls,
        }
    }

    // A record of no length could be an earlier one that only shares its start, so the next two pass it over.
    pub(super) fn note_exit(&mut self, thread: ThreadName, entry: &Entry) {
        if entry.ns > 0 && !self.entries.is_empty() {
            self.entries.remove(&(thread, entry.series, entry.start_ns()));
        }
    }

    pub(super) fn note_end_of_call(&mut self, call: &Entry) {
        if call.ns > 0 {
            self.in_flight.remove(&(call.span, call.start_ns()));
        }
    }

    /// The slices, with the earliest start last.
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
            // A plain call that was met between its exit and its close leaves no record of a call.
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

fn open_entries(recorder: &Recorder) -> HashMap<(ThreadName, SeriesId, u64), u64> {
    let mut open = HashMap::default();
    for (_, shard) in recorder.shards.iter() {
        let thread = ThreadName::of(shard);
        for entry in recorder.open_entries_of(shard) {
            open.insert((thread, entry.series, entry.start_ns), entry.span);
        }
        // An entry that the tree has no room for shows only in its series.
        for (series, cells) in shard.used_series() {
            open.extend(
                cells
                    .open
                    .outermost()
                    .map(|(span, start)| ((thread, SeriesId(series), start), span)),
            );
        }
    }
    open
}
