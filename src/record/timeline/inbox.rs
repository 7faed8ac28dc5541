//! Where hooks leave long calls for our thread, with no lock and no allocation.
//!
//! Each series has a *gate*, with three boxes of its own for its longest calls. So those are never
//! lost, however far our thread falls behind. A call that may be a stall goes to a queue that all
//! series share.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::long_call::{CallBox, LengthKind, LongCall, Peers};
use crate::base::paged::Chunked;
use crate::base::sync::OnceLock;
use crate::record::SeriesId;

/// A shorter call is never kept, so that the hook of most entries has one comparison to make.
pub(crate) const SHORTEST_KEPT_NS: u64 = 100_000;
/// How many of a series' longest calls are kept.
pub(crate) const LONGEST: usize = 3;
/// A stall takes at least this much longer than usual. The scheduler can hold up any call for one
/// of its ticks, which are 4 ms on most systems.
pub(crate) const LEAST_STALL_NS: u64 = 5_000_000;
/// A stall takes at least this many times as long as the calls before it.
pub(crate) const LEAST_STALL_FACTOR: u64 = 3;

const QUEUE_LEN: usize = 2048;
/// How many boxes of the queue a hook tries. The first is nearly always empty.
const TRIES: usize = 4;

pub(crate) struct Inbox {
    detail_fields: usize,
    gates: Chunked<[OnceLock<Box<Gate>>; 2]>,
    /// Whether a gate's box may have been filled since the last `take`.
    has_longest: AtomicBool,
    queue: Box<[CallBox]>,
    next: AtomicUsize,
    queued: AtomicUsize,
}

pub(crate) struct Gate {
    /// No shorter call can be a stall. Our thread sets it, and until then it is zero.
    threshold_ns: AtomicU64,
    first_end_ns: AtomicU64,
    /// The lengths of the longest calls. Each is in its box until our thread has taken it.
    longest_ns: [AtomicU64; LONGEST],
    longest: [CallBox; LONGEST],
    /// How many of the queue's calls are this gate's.
    queued: AtomicUsize,
}

impl Gate {
    pub(crate) fn set_threshold(&self, ns: u64) {
        self.threshold_ns.store(ns, Relaxed);
    }

    /// Notes that a thread has ended its first call of the series.
    pub(crate) fn note_first_end(&self, end_ns: u64) {
        self.first_end_ns.fetch_min(end_ns, Relaxed);
    }

    /// The position of the longest call whose place a call of this length would take.
    pub(crate) fn beaten_by(&self, ns: u64) -> Option<usize> {
        let lengths = self.longest_ns.iter().map(|length| length.load(Relaxed));
        let (shortest_ns, at) = lengths.zip(0..).min()?;
        (shortest_ns < ns).then_some(at)
    }

    fn put_among_the_longest(&self, at: usize, call: &LongCall, details: &[u64]) -> bool {
        let ns = call.entry.ns;
        self.longest[at]
            .replace_if(call, details, || self.longest_ns[at].fetch_max(ns, Relaxed) < ns)
    }
}

impl Inbox {
    pub(super) fn new(detail_fields: usize) -> Self {
        Self {
            detail_fields,
            gates: Chunked::default(),
            has_longest: false.into(),
            queue: (0..QUEUE_LEN).map(|_| CallBox::new(detail_fields)).collect(),
            next: 0.into(),
            queued: 0.into(),
        }
    }

    /// The gate of a series, which is made when the first of its calls ends.
    pub(crate) fn gate(&self, (series, measure): Peers) -> &Gate {
        let cell = &self.gates.at(series.0)[measure as usize];
        cell.get().unwrap_or_else(|| {
            // It is allocated outside the cell, since an allocator that opens spans may come back here.
            let new = Box::new(Gate {
                threshold_ns: 0.into(),
                first_end_ns: u64::MAX.into(),
                longest_ns: Default::default(),
                longest: std::array::from_fn(|_| CallBox::new(self.detail_fields)),
                queued: 0.into(),
            });
            cell.get_or_init(|| new)
        })
    }

    pub(crate) fn gates(&self) -> impl Iterator<Item = (Peers, &Gate)> {
        self.gates.iter().flat_map(|(series, gates)| {
            let both = [LengthKind::Entry, LengthKind::Lifetime].into_iter().zip(gates);
            both.filter_map(move |(measure, gate)| {
                Some(((SeriesId(series), measure), &**gate.get()?))
            })
        })
    }

    /// Whether a call may be a stall. One that began before any had ended is a part of the warm-up.
    pub(crate) fn suspects(&self, gate: &Gate, start_ns: u64, ns: u64, pace_ns: u64) -> bool {
        let threshold_ns = gate.threshold_ns.load(Relaxed);
        if ns < threshold_ns.max(LEAST_STALL_NS) || start_ns < gate.first_end_ns.load(Relaxed) {
            return false;
        }
        // Until a series has its threshold, many of its ordinary calls are suspects. So once half of
        // its room is taken, a call must stand out more and more, which leaves room for real stalls.
        let taken = gate.queued.load(Relaxed) + self.queued.load(Relaxed);
        let crowding = if threshold_ns == 0 { taken.saturating_sub(QUEUE_LEN / 2) / 32 } else { 0 };
        ns / (LEAST_STALL_FACTOR + crowding as u64) >= pace_ns
    }

    /// Leaves a call for our thread. It returns false if a slow call may be lost for lack of room.
    pub(crate) fn put(&self, gate: &Gate, call: &LongCall, details: &[u64]) -> bool {
        let (ns, beaten) = (call.entry.ns, gate.beaten_by(call.entry.ns));
        // A suspect goes to the queue if it can, since a longer call may take its box.
        if call.is_suspect && self.enqueue(gate, call, details) {
            if let Some(at) = beaten {
                gate.longest_ns[at].fetch_max(ns, Relaxed);
            }
            return true;
        }
        let is_boxed = beaten.is_some_and(|at| gate.put_among_the_longest(at, call, details));
        if is_boxed {
            self.has_longest.store(true, Release);
        }
        if call.is_suspect {
            return false;
        }
        // Another thread may have had the box at that moment.
        is_boxed || gate.beaten_by(ns).is_none() || self.enqueue(gate, call, details)
    }

    /// A series may hold no more boxes than are left for the others, so none can crowd them out.
    /// That is why its own calls count twice here.
    fn enqueue(&self, gate: &Gate, call: &LongCall, details: &[u64]) -> bool {
        let held = gate.queued.fetch_add(1, Relaxed) + self.queued.fetch_add(1, Relaxed);
        let next_box = || &self.queue[self.next.fetch_add(1, Relaxed) % QUEUE_LEN];
        let is_queued = held < QUEUE_LEN && (0..TRIES).any(|_| next_box().put(call, details));
        if !is_queued {
            self.free_a_box(gate);
        }
        is_queued
    }

    fn free_a_box(&self, gate: &Gate) {
        gate.queued.fetch_sub(1, Relaxed);
        self.queued.fetch_sub(1, Relaxed);
    }

    pub(crate) fn has_any(&self) -> bool {
        self.has_longest.load(Relaxed) || self.queued.load(Relaxed) > 0
    }

    pub(crate) fn is_filling(&self) -> bool {
        self.queued.load(Relaxed) > QUEUE_LEN / 16
    }

    /// Takes every call with its details, the earliest end first.
    pub(crate) fn take(&self) -> Vec<(LongCall, Vec<u64>)> {
        let mut calls = Vec::new();
        if self.has_longest.swap(false, Acquire) {
            calls
                .extend(self.gates().flat_map(|(_, gate)| &gate.longest).filter_map(CallBox::take));
        }
        if self.queued.load(Relaxed) > 0 {
            for (call, details) in self.queue.iter().filter_map(CallBox::take) {
                self.free_a_box(self.gate(call.peers()));
                calls.push((call, details));
            }
        }
        calls.sort_by_key(|(call, _)| (call.entry.end_ns, call.entry.ns));
        calls
    }

    /// Has every series start afresh, as after `clear`.
    pub(in crate::record) fn reset(&self) {
        for (_, gate) in self.gates() {
            gate.set_threshold(0);
            gate.first_end_ns.store(u64::MAX, Relaxed);
            gate.longest_ns.iter().for_each(|length| length.store(0, Relaxed));
        }
    }
}
