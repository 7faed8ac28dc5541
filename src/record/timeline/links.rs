//! Counts the spans that a live span follows from. Each link itself is a record in the ring.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::entry::SpanKey;

/// Says which of the ring's links belong to a call. A span's links are numbered from zero.
#[derive(Clone, Copy, Default)]
pub(crate) struct LinkRange {
    pub(crate) span: SpanKey,
    /// When the first of them was made.
    pub(crate) since_ns: u64,
    pub(crate) first: u64,
    pub(crate) count: u64,
}

/// A whole call has all of its span's links. A stored span may follow from other requests in each
/// of its entries, so an entry has only the *fresh* ones, which were made since the exit before.
#[derive(Default)]
pub(crate) struct SpanLinks {
    count: AtomicU64,
    since_ns: AtomicU64,
    first_fresh: AtomicU64,
    fresh_since_ns: AtomicU64,
}

impl SpanLinks {
    /// Counts a link, and returns its number.
    pub(crate) fn add(&self, now_ns: u64) -> u64 {
        let number = self.count.fetch_add(1, Relaxed);
        if number == 0 {
            self.since_ns.store(now_ns, Relaxed);
        }
        if number == self.first_fresh.load(Relaxed) {
            self.fresh_since_ns.store(now_ns, Relaxed);
        }
        number
    }

    pub(crate) fn all(&self, span: SpanKey) -> LinkRange {
        let (since_ns, count) = (self.since_ns.load(Relaxed), self.count.load(Relaxed));
        LinkRange { span, since_ns, first: 0, count }
    }

    pub(crate) fn fresh(&self, span: SpanKey) -> LinkRange {
        let (since_ns, first) = (self.fresh_since_ns.load(Relaxed), self.first_fresh.load(Relaxed));
        LinkRange { span, since_ns, first, count: self.count.load(Relaxed).saturating_sub(first) }
    }

    pub(crate) fn note_exit(&self) {
        self.first_fresh.store(self.count.load(Relaxed), Relaxed);
    }

    pub(crate) fn reset(&self) {
        self.count.store(0, Relaxed);
        self.first_fresh.store(0, Relaxed);
    }
}
