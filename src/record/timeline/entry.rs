//! The records of the flight recorder, and how each is laid out in 64-bit words.
//!
//! Most records are of one finished entry of a span, and take four words, which are called the
//! *head*. A record can also have a *tail* of more words. An entry needs a tail if it has details,
//! or if its span's parent is not the entry around it on its thread.

use super::details;
use super::ring::Owner;
use crate::base::text::cut;
use crate::record::cell::Cell;
use crate::record::{SeriesId, Shard};

/// The most ancestors that a record names. Through them an entry is traced to a call on another
/// thread that it is a part of.
pub(crate) const MAX_ANCESTORS: usize = 8;

const HEAD_WORDS: usize = 4;
// A record's first word has, from the lowest bit up: 28 bits of series, 3 bits of kind, the bit
// `HAS_TAIL`, and 32 bits of span key.
const SERIES_BITS: u32 = 28;
const HAS_TAIL: u64 = 1 << 31;

/// What a record stands for. Some kinds use the fields of [`Entry`] for other purposes, as noted
/// here.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    /// An entry of a span, from its enter to its exit.
    Entry,
    /// An entry that is also timed on a GPU stream. Its GPU time comes later, in a record of its
    /// own.
    Timed,
    /// The lifetime of a `gpu.wait` span that was never entered.
    Wait,
    /// Something that happened on the GPU. `GpuInterval` in `gpu.rs` defines the meaning of its
    /// words.
    Gpu,
    /// The whole call of a span that was entered more than once, such as a future's. Each of its
    /// entries has a record too.
    Call,
    /// An entry of a span that was entered before, such as a future's second poll.
    Again,
    /// A link from `follows_from`: the record's span follows from another span. That other span is
    /// the first ancestor in the tail, and the series and the details are that span's too.
    /// `self_ns` holds the link's number.
    Link,
    /// A call to the CUDA driver that can block. The series and the span are those of the thread's
    /// innermost entry. `self_ns` holds the number of the driver's function.
    Driver,
}

impl Kind {
    /// Whether the record is of an entry, so that a thread was inside the span from the record's
    /// start to its end.
    pub(crate) fn is_entry(self) -> bool {
        matches!(self, Self::Entry | Self::Timed | Self::Again)
    }
}

/// A 32-bit hash of a span's id. Ids are reused, so it tells apart only spans that are alive at the
/// same time.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct SpanKey(pub(crate) u32);

impl SpanKey {
    #[inline(always)]
    pub(crate) fn of(id: u64) -> Self {
        Self((id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32)
    }
}

/// The head of a record. Its [`Kind`] says whether it is of an entry or of something else.
#[derive(Clone, Copy)]
pub(crate) struct Entry {
    pub(crate) kind: Kind,
    pub(crate) series: SeriesId,
    pub(crate) span: SpanKey,
    pub(crate) end_ns: u64,
    pub(crate) ns: u64,
    pub(crate) self_ns: u64,
}

/// One ancestor in a record's tail, which takes one word. Only the records of waits and links fill
/// in `series` and `has_details`.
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

/// The words of a record that follow its head.
#[derive(Clone, Copy, Default)]
pub(crate) struct Tail<'a> {
    /// The span's parent, that span's parent, and so on, each as the word of an [`Ancestor`].
    pub(crate) ancestors: &'a [u64],
    /// The values of the span's details, in the layout of `details.rs`.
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

    /// For how long the two records overlap in time.
    pub(crate) fn overlap_ns(&self, other: &Self) -> u64 {
        self.end_ns.min(other.end_ns).saturating_sub(self.start_ns().max(other.start_ns()))
    }

    /// The words of a record that has no tail.
    #[inline(always)]
    pub(super) fn head(&self) -> [u64; HEAD_WORDS] {
        let (span, kind) = (u64::from(self.span.0) << 32, (self.kind as u64) << SERIES_BITS);
        [span | kind | u64::from(self.series.0), self.end_ns, self.ns, self.self_ns]
    }

    /// The words that come before a tail: the head, and one word with the lengths of the tail's two
    /// parts.
    #[inline(always)]
    pub(super) fn head_for(&self, tail: Tail<'_>) -> [u64; HEAD_WORDS + 1] {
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

/// Decodes the words of a block into its records, the oldest first.
pub(super) fn records(mut words: &[u64]) -> impl Iterator<Item = (Entry, Tail<'_>)> {
    std::iter::from_fn(move || {
        let &[first, end_ns, ns, self_ns] = words.split_off(..HEAD_WORDS)? else { return None };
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

/// A thread's id and the first 32 bytes of its name. Each block stores this to say which thread
/// wrote it.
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
        for (word, text) in words[1..].iter_mut().zip(details::pack(name)) {
            *word = text;
        }
        Self(words)
    }

    /// The thread that has a shard now.
    pub(super) fn of(shard: &Shard) -> Self {
        Self(shard.timeline.thread.each_ref().map(Cell::get))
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
