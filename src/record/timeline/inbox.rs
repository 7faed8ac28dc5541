//! Where hooks leave long calls for the thread of `slow/`, with no lock and no allocation.
//!
//! Two kinds of call are left here, each in a [`CallBox`]. A call that is among the three longest
//! of its series goes in a box of that series' own [`SeriesInbox`]. So the longest calls are never
//! lost, however far the thread of `slow/` falls behind. A call that may be a *stall*, which is a
//! call far slower than is usual for its series, goes in a queue that all series share.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::long_call::{CallBox, LengthKind, LongCall, Peers};
use crate::base::paged::Chunked;
use crate::base::sync::OnceLock;
use crate::record::SeriesId;

/// A shorter call is never kept. For most entries the hook then has only this one comparison to
/// make.
pub(crate) const SHORTEST_KEPT_NS: u64 = 100_000;
/// How many of a series' longest calls are kept.
pub(crate) const LONGEST_CALLS_KEPT: usize = 3;
/// A stall takes at least this much longer than a usual call. Any less could be the scheduler's
/// doing, since it can hold up any call for one of its ticks, which are 4 ms on most systems.
pub(crate) const LEAST_STALL_NS: u64 = 5_000_000;
/// A stall takes at least this many times as long as the calls before it.
pub(crate) const LEAST_STALL_FACTOR: u64 = 3;

const QUEUE_LEN: usize = 2048;
/// How many of the queue's boxes a hook tries before it gives up. The first is nearly always empty.
const TRIES: usize = 4;

pub(crate) struct Inbox {
    detail_fields: usize,
    /// For each series, an inbox for each [`LengthKind`].
    by_series: Chunked<[OnceLock<Box<SeriesInbox>>; 2]>,
    /// Whether any series may have a new longest call since the last `take`.
    has_longest: AtomicBool,
    queue: Box<[CallBox]>,
    /// Counts the tries at the queue's boxes, and so says which box to try next.
    next_in_queue: AtomicUsize,
    /// How many calls are in the queue.
    queued: AtomicUsize,
}

/// The part of the inbox for one series and one [`LengthKind`]. It holds the longest calls, and the
/// limits by which a hook decides whether a call may be a stall.
pub(crate) struct SeriesInbox {
    /// No shorter call can be a stall. It is zero until the thread of `slow/` has set it.
    threshold_ns: AtomicU64,
    /// When the series' first call ended, on any thread. It is `u64::MAX` until then.
    first_end_ns: AtomicU64,
    /// The lengths of the longest calls. They stay here after the calls have been taken from
    /// `longest`.
    longest_ns: [AtomicU64; LONGEST_CALLS_KEPT],
    longest: [CallBox; LONGEST_CALLS_KEPT],
    /// How many of the calls in the shared queue are from this series.
    queued: AtomicUsize,
}

impl SeriesInbox {
    pub(crate) fn set_threshold(&self, ns: u64) {
        self.threshold_ns.store(ns, Relaxed);
    }

    /// Notes that a thread has ended its first call of the series.
    pub(crate) fn note_first_end(&self, end_ns: u64) {
        self.first_end_ns.fetch_min(end_ns, Relaxed);
    }

    /// If a call of this length would be among the longest, the position of the call that it would
    /// replace.
    pub(crate) fn beaten_by(&self, ns: u64) -> Option<usize> {
        let lengths = self.longest_ns.iter().map(|length| length.load(Relaxed));
        let (shortest_ns, position) = lengths.zip(0..).min()?;
        (shortest_ns < ns).then_some(position)
    }

    /// Replaces the call at `position`, and returns whether it did. It does not if another thread
    /// is using that box, or has put a longer call there.
    fn put_among_the_longest(&self, position: usize, call: &LongCall, details: &[u64]) -> bool {
        let ns = call.entry.ns;
        self.longest[position]
            .replace_if(call, details, || self.longest_ns[position].fetch_max(ns, Relaxed) < ns)
    }
}

impl Inbox {
    pub(super) fn new(detail_fields: usize) -> Self {
        Self {
            detail_fields,
            by_series: Chunked::default(),
            has_longest: false.into(),
            queue: (0..QUEUE_LEN).map(|_| CallBox::new(detail_fields)).collect(),
            next_in_queue: 0.into(),
            queued: 0.into(),
        }
    }

    /// The inbox of a series, which is made when the first of its calls ends.
    pub(crate) fn of_series(&self, (series, length_kind): Peers) -> &SeriesInbox {
        let cell = &self.by_series.at(series.0)[length_kind as usize];
        cell.get().unwrap_or_else(|| {
            // It is allocated before `get_or_init`, and not inside it. The program's allocator may
            // open a span, whose hook could come back here and would then deadlock.
            let new = Box::new(SeriesInbox {
                threshold_ns: 0.into(),
                first_end_ns: u64::MAX.into(),
                longest_ns: Default::default(),
                longest: std::array::from_fn(|_| CallBox::new(self.detail_fields)),
                queued: 0.into(),
            });
            cell.get_or_init(|| new)
        })
    }

    /// The inbox of every series that has one.
    pub(crate) fn all_series(&self) -> impl Iterator<Item = (Peers, &SeriesInbox)> {
        self.by_series.iter().flat_map(|(series, inboxes)| {
            let both = [LengthKind::Entry, LengthKind::Lifetime].into_iter().zip(inboxes);
            both.filter_map(move |(length_kind, inbox)| {
                Some(((SeriesId(series), length_kind), &**inbox.get()?))
            })
        })
    }

    /// Whether a call may be a stall. `recent_average_ns` is the recent average of its series on
    /// its thread. A call that began before any call of its series had ended belongs to the
    /// warm-up, and is no stall.
    pub(crate) fn may_be_stall(
        &self,
        series: &SeriesInbox,
        start_ns: u64,
        ns: u64,
        recent_average_ns: u64,
    ) -> bool {
        let threshold_ns = series.threshold_ns.load(Relaxed);
        if ns < threshold_ns.max(LEAST_STALL_NS) || start_ns < series.first_end_ns.load(Relaxed) {
            return false;
        }
        // Until a series has its threshold, many of its ordinary calls look like stalls. So once
        // half of its room in the queue is taken, the factor by which a call must exceed the
        // average rises with each call in the queue. That leaves room for real stalls.
        let taken = series.queued.load(Relaxed) + self.queued.load(Relaxed);
        let crowding = if threshold_ns == 0 { taken.saturating_sub(QUEUE_LEN / 2) / 32 } else { 0 };
        ns / (LEAST_STALL_FACTOR + crowding as u64) >= recent_average_ns
    }

    /// Leaves a call for the thread of `slow/`. It returns false if a slow call may be lost for
    /// lack of room.
    pub(crate) fn put(&self, series: &SeriesInbox, call: &LongCall, details: &[u64]) -> bool {
        let (ns, beaten) = (call.entry.ns, series.beaten_by(call.entry.ns));
        // A possible stall goes to the queue if there is room. In a box for the longest calls, a
        // still longer call could replace it before it was taken.
        if call.may_be_stall && self.enqueue(series, call, details) {
            if let Some(position) = beaten {
                series.longest_ns[position].fetch_max(ns, Relaxed);
            }
            return true;
        }
        let is_boxed =
            beaten.is_some_and(|position| series.put_among_the_longest(position, call, details));
        if is_boxed {
            self.has_longest.store(true, Release);
        }
        if call.may_be_stall {
            return false;
        }
        // If the call is still among the longest, another thread was using its box, so try the
        // queue.
        is_boxed || series.beaten_by(ns).is_none() || self.enqueue(series, call, details)
    }

    /// Puts a call in the shared queue, and returns whether there was room.
    ///
    /// So that no series can crowd out the others, a series may hold no more boxes than are still
    /// empty. That is why the series' own calls count twice in `held`.
    fn enqueue(&self, series: &SeriesInbox, call: &LongCall, details: &[u64]) -> bool {
        let held = series.queued.fetch_add(1, Relaxed) + self.queued.fetch_add(1, Relaxed);
        let next_box = || &self.queue[self.next_in_queue.fetch_add(1, Relaxed) % QUEUE_LEN];
        let is_queued = held < QUEUE_LEN && (0..TRIES).any(|_| next_box().put(call, details));
        if !is_queued {
            self.uncount_queued_call(series);
        }
        is_queued
    }

    fn uncount_queued_call(&self, series: &SeriesInbox) {
        series.queued.fetch_sub(1, Relaxed);
        self.queued.fetch_sub(1, Relaxed);
    }

    /// Whether any call may be waiting to be taken.
    pub(crate) fn has_any(&self) -> bool {
        self.has_longest.load(Relaxed) || self.queued.load(Relaxed) > 0
    }

    /// Whether the queue has so many calls that they should be taken before the usual time.
    pub(crate) fn is_filling(&self) -> bool {
        self.queued.load(Relaxed) > QUEUE_LEN / 16
    }

    /// Takes every call with its details, the earliest end first.
    pub(crate) fn take(&self) -> Vec<(LongCall, Vec<u64>)> {
        let mut calls = Vec::new();
        if self.has_longest.swap(false, Acquire) {
            calls.extend(
                self.all_series().flat_map(|(_, series)| &series.longest).filter_map(CallBox::take),
            );
        }
        if self.queued.load(Relaxed) > 0 {
            for (call, details) in self.queue.iter().filter_map(CallBox::take) {
                self.uncount_queued_call(self.of_series(call.peers()));
                calls.push((call, details));
            }
        }
        calls.sort_by_key(|(call, _)| (call.entry.end_ns, call.entry.ns));
        calls
    }

    /// Forgets every series' threshold, first call and longest lengths, for a `clear`.
    pub(in crate::record) fn reset(&self) {
        for (_, series) in self.all_series() {
            series.set_threshold(0);
            series.first_end_ns.store(u64::MAX, Relaxed);
            for length in &series.longest_ns {
                length.store(0, Relaxed);
            }
        }
    }
}
