//! Counts the links of a live span. A link is made by `follows_from`, as when a batch follows from
//! the requests in it. Each link is itself a record in the ring, and the counts here say which of
//! those records belong to a call.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::entry::SpanKey;

/// Identifies the links of one call: those of `span` that are numbered from `first`, and are
/// `count` in all. A span's links are numbered from zero.
#[derive(Clone, Copy, Default)]
pub(crate) struct LinkRange {
    pub(crate) span: SpanKey,
    /// When the first of these links was made.
    pub(crate) since_ns: u64,
    pub(crate) first: u64,
    pub(crate) count: u64,
}

/// The counts of one span's links.
///
/// A whole call has all the links of its span. But a span that the program stores and enters again
/// may follow from different requests each time. So an entry has only the *fresh* links, which are
/// those made since the span's previous exit.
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

    /// Notes that the span has exited, after which its links so far are no longer fresh.
    pub(crate) fn note_exit(&self) {
        self.first_fresh.store(self.count.load(Relaxed), Relaxed);
    }

    pub(crate) fn reset(&self) {
        self.count.store(0, Relaxed);
        self.first_fresh.store(0, Relaxed);
    }
}
