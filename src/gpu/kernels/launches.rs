//! Notes where each launch was made, for the thread that reads its records.
//!
//! A launch has a 32-bit id, and ids count up. So the table is a ring that the id indexes: threads
//! share no lock, and ids may wrap. A launch stays until a later one takes its place. If its record
//! has not come by then, `awaited` has a copy.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::record::kernels::idle::Bookmark;
use crate::record::kernels::{Origin, Site};
use crate::record::timeline::SpanKey;
use crate::record::{Inherited, Place, SeriesId};

/// It takes 16 MiB.
pub(super) const LAUNCHES: u32 = 1 << 18;
/// Threads note their latest ids apart from each other, in this many cells.
const LATEST_CELLS: usize = 64;

// The first word has the id, the number of clears, and these.
const IS_WRITTEN: u64 = 1;
const IS_COUNTED: u64 = 2;
const IS_IN_SPAN: u64 = 4;
const IS_FOLDED: u64 = 8;
const HAS_BOOKMARK: u64 = 16;
/// Its record has come, or it will have none.
const IS_DONE: u64 = 32;
const CLEARS_SHIFT: u32 = 6;
pub(super) const CLEARS_MASK: u64 = (1 << (32 - CLEARS_SHIFT)) - 1;

/// One cache line, so that threads do not write to each other's.
#[derive(Default)]
#[repr(align(64))]
struct Line([AtomicU64; 8]);

pub(super) struct Launches {
    ring: Box<[Line]>,
    /// The first word of each is one more than the id of a thread's latest launch, or zero.
    latest: [Line; LATEST_CELLS],
}

fn is_of(first_word: u64, id: u32) -> bool {
    first_word >> 32 == u64::from(id) && first_word & IS_WRITTEN != 0
}

impl Launches {
    pub(super) fn new() -> Self {
        let ring = (0..LAUNCHES).map(|_| Line::default()).collect();
        Self { ring, latest: std::array::from_fn(|_| Line::default()) }
    }

    #[inline]
    fn words(&self, id: u32) -> &[AtomicU64; 8] {
        &self.ring[(id % LAUNCHES) as usize].0
    }

    #[inline]
    pub(super) fn note(&self, id: u32, Site { place, origin, bookmark, clears }: Site) {
        let [first, rest @ ..] = self.words(id);
        let Place { series, for_children, is_folded } = place.unwrap_or(Place::NOWHERE);
        let Bookmark { shard, steps } = bookmark.unwrap_or(Bookmark { shard: 0, steps: 0 });
        let Origin { thread, span, entry_start_ns, launch_ns } = origin;
        let flag = |is_so: bool, flag: u64| if is_so { flag } else { 0 };
        let flags = IS_WRITTEN
            | flag(clears.is_some(), IS_COUNTED)
            | flag(place.is_some(), IS_IN_SPAN)
            | flag(is_folded, IS_FOLDED)
            | flag(bookmark.is_some(), HAS_BOOKMARK);
        let keys = u64::from(series.0) << 32 | u64::from(span.0);
        let words = [for_children.0, keys, thread, entry_start_ns, launch_ns, shard.into(), steps];
        first.store(0, Release);
        for (cell, word) in rest.iter().zip(words) {
            cell.store(word, Release);
        }
        let clears = (clears.unwrap_or(0) & CLEARS_MASK) << CLEARS_SHIFT;
        first.store(u64::from(id) << 32 | clears | flags, Release);
        self.latest[shard as usize % LATEST_CELLS].0[0].store(u64::from(id) + 1, Release);
    }

    pub(super) fn find(&self, id: u32) -> Option<Site> {
        let cells = self.words(id);
        let [first, for_children, keys, thread, entry_start_ns, launch_ns, shard, steps] =
            cells.each_ref().map(|cell| cell.load(Acquire));
        if !is_of(first, id) || !is_of(cells[0].load(Acquire), id) {
            return None;
        }
        let (series, for_children) = (SeriesId((keys >> 32) as u32), Inherited(for_children));
        let place = Place { series, for_children, is_folded: first & IS_FOLDED != 0 };
        Some(Site {
            place: (first & IS_IN_SPAN != 0).then_some(place),
            origin: Origin { thread, span: SpanKey(keys as u32), entry_start_ns, launch_ns },
            bookmark: (first & HAS_BOOKMARK != 0)
                .then_some(Bookmark { shard: shard as u32, steps }),
            clears: (first & IS_COUNTED != 0).then_some(first >> CLEARS_SHIFT & CLEARS_MASK),
        })
    }

    /// Notes that a launch's record has come, or that it will have none.
    pub(super) fn mark_done(&self, id: u32) {
        let mark = |first: u64| is_of(first, id).then_some(first | IS_DONE);
        let _ = self.words(id)[0].fetch_update(Relaxed, Relaxed, mark);
    }

    /// Whether a launch has been marked as done, or `None` if it is not in the table.
    pub(super) fn is_done(&self, id: u32) -> Option<bool> {
        let first = self.words(id)[0].load(Acquire);
        is_of(first, id).then_some(first & IS_DONE != 0)
    }

    /// The latest id of each thread that has launched since the last call.
    pub(super) fn take_latest_ids(&self) -> impl Iterator<Item = u32> {
        let cells =
            self.latest.iter().map(|line| &line.0[0]).filter(|cell| cell.load(Relaxed) != 0);
        cells.map(|cell| (cell.swap(0, Acquire) - 1) as u32)
    }
}
