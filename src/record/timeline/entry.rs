//! What the flight recorder keeps of one finished entry, and how that is laid out in words.
//!
//! A plain entry takes four words. One that has details, or whose parent is not the entry around
//! it, has a *tail* of more.

use super::details;
use super::ring::Owner;
use crate::base::text::cut;
use crate::record::cell::Cell;
use crate::record::{SeriesId, Shard};

/// How far up its chain of parents an entry can be traced to a call on another thread.
pub(crate) const MAX_ANCESTORS: usize = 8;

const HEAD: usize = 4;
const SERIES_BITS: u32 = 28;
const HAS_TAIL: u64 = 1 << 31;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Entry,
    /// An entry whose GPU time will follow.
    Timed,
    /// The lifetime of a `gpu.wait` span that was never entered.
    Wait,
    /// Work on the GPU, which uses the words in its own way. `gpu.rs` reads them.
    Gpu,
    /// A whole call that was not just one entry, such as an async one. Its entries have records too.
    Call,
    /// An entry of a span that was entered before, such as a future's second poll.
    Again,
    /// The span follows from another. The series and the tail are that other span's, which is the
    /// first of the ancestors. The self time is the link's number.
    Link,
    /// A call to the CUDA driver that can block. The series and the span are those of the innermost
    /// entry, and the self time is the function's number.
    Driver,
}

impl Kind {
    /// Whether a thread was inside the span for all of that time.
    pub(crate) fn is_entry(self) -> bool {
        matches!(self, Self::Entry | Self::Timed | Self::Again)
    }
}

/// A span's id in 32 bits. Like the id, it tells apart only spans that are alive together.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct SpanKey(pub(crate) u32);

impl SpanKey {
    #[inline(always)]
    pub(crate) fn of(id: u64) -> Self {
        Self((id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) kind: Kind,
    pub(crate) series: SeriesId,
    pub(crate) span: SpanKey,
    pub(crate) end_ns: u64,
    pub(crate) ns: u64,
    pub(crate) self_ns: u64,
}

/// One word of a tail's ancestors. Only a wait and a link give more than the key.
#[derive(Clone, Copy)]
pub(crate) struct Ancestor {
    pub(crate) span: SpanKey,
    pub(crate) series: SeriesId,
    pub(crate) has_details: bool,
}

impl Ancestor {
    pub(crate) fn word(self) -> u64 {
        u64::from(self.has_details) << 63 | u64::from(self.series.0) << 32 | u64::from(self.span.0)
    }

    fn read(word: u64) -> Self {
        let series = SeriesId((word >> 32) as u32 % (1 << SERIES_BITS));
        Self { span: SpanKey(word as u32), series, has_details: word >> 63 != 0 }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Tail<'a> {
    /// Its span's parent, that one's parent, and so on.
    pub(crate) ancestors: &'a [u64],
    pub(crate) details: &'a [u64],
}

impl<'a> Tail<'a> {
    pub(crate) fn each_ancestor(self) -> impl Iterator<Item = Ancestor> + 'a {
        self.ancestors.iter().copied().map(Ancestor::read)
    }
}

impl Entry {
    pub(crate) fn start_ns(&self) -> u64 {
        self.end_ns.saturating_sub(self.ns)
    }

    pub(crate) fn is_within(&self, other: &Self) -> bool {
        other.start_ns() <= self.start_ns() && self.end_ns <= other.end_ns
    }

    /// For how long both were going on.
    pub(crate) fn overlap_ns(&self, other: &Self) -> u64 {
        self.end_ns.min(other.end_ns).saturating_sub(self.start_ns().max(other.start_ns()))
    }

    #[inline(always)]
    pub(super) fn head(&self) -> [u64; HEAD] {
        let (span, kind) = (u64::from(self.span.0) << 32, (self.kind as u64) << SERIES_BITS);
        [span | kind | u64::from(self.series.0), self.end_ns, self.ns, self.self_ns]
    }

    /// The words that come before its tail.
    #[inline(always)]
    pub(super) fn head_for(&self, tail: Tail<'_>) -> [u64; HEAD + 1] {
        let [first, end_ns, ns, self_ns] = self.head();
        [
            first | HAS_TAIL,
            end_ns,
            ns,
            self_ns,
            (tail.ancestors.len() as u64) << 32 | tail.details.len() as u64,
        ]
    }
}

/// The records of one block, the oldest first.
pub(super) fn records(mut words: &[u64]) -> impl Iterator<Item = (Entry, Tail<'_>)> {
    std::iter::from_fn(move || {
        let &[first, end_ns, ns, self_ns] = words.split_off(..HEAD)? else { return None };
        let kinds = [
            Kind::Entry,
            Kind::Timed,
            Kind::Wait,
            Kind::Gpu,
            Kind::Call,
            Kind::Again,
            Kind::Link,
            Kind::Driver,
        ];
        let kind = *kinds.get(((first % HAS_TAIL) >> SERIES_BITS) as usize)?;
        let series = SeriesId(first as u32 % (1 << SERIES_BITS));
        let mut tail = Tail::default();
        if first & HAS_TAIL != 0 {
            let lengths = *words.split_off_first()?;
            tail.ancestors = words.split_off(..(lengths >> 32) as usize)?;
            tail.details = words.split_off(..lengths as u32 as usize)?;
        }
        let span = SpanKey((first >> 32) as u32);
        Some((Entry { kind, series, span, end_ns, ns, self_ns }, tail))
    })
}

/// A thread's id and the first 32 bytes of its name, as the owner of a block.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct ThreadName(pub(super) Owner);

impl ThreadName {
    pub(super) fn current() -> Self {
        #[cfg(not(feature = "timeline"))]
        let mut words = Owner::default();
        #[cfg(feature = "timeline")]
        let mut words = [gettid::gettid(), 0, 0, 0, 0];
        let thread = std::thread::current();
        let name = cut(thread.name().unwrap_or_default(), size_of_val(&words[1..]));
        words[1..].iter_mut().zip(details::pack(name)).for_each(|(word, text)| *word = text);
        Self(words)
    }

    /// The thread that has a shard now.
    pub(super) fn of(shard: &Shard) -> Self {
        Self(shard.lane.thread.each_ref().map(Cell::get))
    }

    pub(crate) fn id(&self) -> u64 {
        self.0[0]
    }

    pub(crate) fn name(&self) -> String {
        match details::unpack(&self.0[1..], usize::MAX).trim_end_matches('\0') {
            "" => format!("thread {}", self.id()),
            name => name.to_owned(),
        }
    }
}
