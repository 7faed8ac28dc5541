//! A call that may be slow, as a hook describes it to the thread of `slow/`, and the box in which
//! the hook leaves it.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use arrayvec::ArrayVec;

use super::details::{self, MAX_DETAILS};
use super::entry::{Entry, MAX_ANCESTORS, SpanKey, ThreadName, records};
use super::links::LinkRange;
use crate::record::SeriesId;
use crate::record::cell::Cell;

/// The spans around a call: first the entries that enclose it on its thread, the nearest first, and
/// then its span's ancestors.
pub(crate) type Around = ArrayVec<SpanKey, { 2 * MAX_ANCESTORS }>;

/// How many words an encoded call takes, without the spans around it and without its details.
const FIXED_WORDS: usize = 20;
const WORDS_WITHOUT_DETAILS: usize = FIXED_WORDS + 2 * MAX_ANCESTORS;

type Words = ArrayVec<u64, { WORDS_WITHOUT_DETAILS + MAX_DETAILS * details::WORDS_PER_VALUE }>;

/// Which of a series' two histograms a call's length belongs in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum LengthKind {
    /// The host time of an entry.
    Entry,
    /// The length of a wait, or of a call that was entered more than once.
    Lifetime,
}

/// Identifies the calls whose lengths are compared with each other: those of one series and one
/// kind of length.
pub(crate) type Peers = (SeriesId, LengthKind);

/// A call that may be a stall, or that is among the longest of its series.
pub(crate) struct LongCall {
    /// The call's span and times. The kind is `Entry`, `Call` or `Wait`. For a `Call`, `self_ns` is
    /// the time for which its span was entered, and for the others it equals `ns`.
    pub(crate) entry: Entry,
    /// The recent average length of the series' calls on this thread, before this call. It is zero
    /// if there were none.
    pub(crate) recent_average_ns: u64,
    /// How many times the totals had been cleared when it ended.
    pub(crate) clears: u64,
    /// The thread on which it ended, and the number of that thread's shard.
    pub(crate) thread: ThreadName,
    pub(crate) shard: u32,
    /// How many entries were around it on that thread.
    pub(crate) depth: usize,
    /// Whether entries of its span on other threads are a part of this call. They are not if the
    /// program stores the span and enters it again for unrelated work.
    pub(crate) owns_its_span: bool,
    /// Whether the hook found that it may be a stall, and not merely one of the longest calls.
    pub(crate) may_be_stall: bool,
    /// The call's own links. If it has none, the links of the nearest entry around it that has any.
    pub(crate) links: LinkRange,
    pub(crate) around: Around,
}

impl Entry {
    /// Which kind of length this record's `ns` is.
    pub(crate) fn length_kind(&self) -> LengthKind {
        if self.kind.is_entry() { LengthKind::Entry } else { LengthKind::Lifetime }
    }
}

impl LongCall {
    pub(crate) fn peers(&self) -> Peers {
        (self.entry.series, self.entry.length_kind())
    }

    /// Whether `span` is the call's own span, or one of the spans around it.
    pub(crate) fn is_in(&self, span: SpanKey) -> bool {
        span == self.entry.span || self.around.contains(&span)
    }

    /// Encodes the call and its details as words, for a [`CallBox`].
    fn words(&self, details: &[u64]) -> Words {
        let LinkRange { span, since_ns, first, count } = self.links;
        let mut words = Words::from_iter(self.entry.head());
        words.extend(self.thread.0);
        words.extend([self.recent_average_ns, self.clears, self.shard.into(), self.depth as u64]);
        words.extend([self.owns_its_span.into(), self.may_be_stall.into()]);
        words.extend([span.0.into(), since_ns, first, count, self.around.len() as u64]);
        words.extend(self.around.iter().map(|key| u64::from(key.0)));
        words.extend(details.iter().copied());
        words
    }

    /// Decodes a call and its details. It is the inverse of `words`.
    fn read(words: &[u64]) -> Option<(Self, Vec<u64>)> {
        let (head, words) = words.split_first_chunk::<4>()?;
        let (&thread, words) = words.split_first_chunk()?;
        let (&[recent_average_ns, clears, shard, depth, owns_its_span, may_be_stall], words) =
            words.split_first_chunk()?;
        let (&[span, since_ns, first, count, around], words) = words.split_first_chunk()?;
        let (around, details) = words.split_at_checked(around as usize)?;
        let call = Self {
            entry: records(head).next()?.0,
            recent_average_ns,
            clears,
            thread: ThreadName(thread),
            shard: shard as u32,
            depth: depth as usize,
            owns_its_span: owns_its_span != 0,
            may_be_stall: may_be_stall != 0,
            links: LinkRange { span: SpanKey(span as u32), since_ns, first, count },
            around: around.iter().map(|&key| SpanKey(key as u32)).collect(),
        };
        Some((call, details.to_vec()))
    }
}

const EMPTY: u8 = 0;
const IN_USE: u8 = 1;
const FULL: u8 = 2;

/// Room for one call and its details, which any thread may fill or empty. No thread ever waits for
/// a box. One that finds it in use gives up.
pub(super) struct CallBox {
    state: AtomicU8,
    len: Cell,
    words: Box<[Cell]>,
}

impl CallBox {
    /// `detail_fields` is how many fields the user has chosen as details.
    pub(super) fn new(detail_fields: usize) -> Self {
        let words = 0..WORDS_WITHOUT_DETAILS + detail_fields * details::WORDS_PER_VALUE;
        Self {
            state: EMPTY.into(),
            len: Cell::new(0),
            words: words.map(|_| Cell::new(0)).collect(),
        }
    }

    /// Puts a call in the box if the box is empty, and returns whether it did.
    pub(super) fn put(&self, call: &LongCall, details: &[u64]) -> bool {
        let is_ours = self.state.compare_exchange(EMPTY, IN_USE, Acquire, Relaxed).is_ok();
        if is_ours {
            self.fill(call, details);
        }
        is_ours
    }

    /// Puts a call in the box in place of any that is there, and returns whether it did. It does
    /// not if another thread is using the box, or if `should_replace` returns false. That function
    /// runs while no other thread can use the box.
    pub(super) fn replace_if(
        &self,
        call: &LongCall,
        details: &[u64],
        should_replace: impl FnOnce() -> bool,
    ) -> bool {
        let before = self.state.swap(IN_USE, Acquire);
        if before == IN_USE {
            return false;
        }
        let is_replaced = should_replace();
        if is_replaced {
            self.fill(call, details);
        } else {
            self.state.store(before, Release);
        }
        is_replaced
    }

    fn fill(&self, call: &LongCall, details: &[u64]) {
        let words = call.words(details);
        for (cell, &word) in self.words.iter().zip(&words) {
            cell.set(word);
        }
        self.len.set(words.len() as u64);
        self.state.store(FULL, Release);
    }

    pub(super) fn take(&self) -> Option<(LongCall, Vec<u64>)> {
        if self.state.load(Relaxed) != FULL {
            return None;
        }
        self.state.compare_exchange(FULL, IN_USE, Acquire, Relaxed).ok()?;
        let words: Words = self.words.iter().take(self.len.get() as usize).map(Cell::get).collect();
        self.state.store(EMPTY, Release);
        LongCall::read(&words)
    }
}
