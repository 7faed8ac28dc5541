//! A table of the span in which each launch was made. The launching thread writes to it, and the
//! thread that later reads the launch's record looks the span up.
//!
//! A launch has a 32-bit id, and ids count up. So the table is a ring that is indexed by the id,
//! which needs no lock and lets ids wrap round. A launch stays until a later one takes its place.
//! If its record has not come by then, `awaited.rs` has made a copy of it.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crate::record::kernels::idle::Bookmark;
use crate::record::kernels::{LaunchSite, Origin};
use crate::record::timeline::SpanKey;
use crate::record::{Inherited, Place, SeriesId};

/// How many launches the ring holds. It takes 16 MiB.
pub(super) const RING_SIZE: u32 = 1 << 18;
/// Each thread notes the id of its latest launch in one of this many cells, so that threads seldom
/// write to the same cell.
const LATEST_CELLS: usize = 64;

// A launch is stored in eight words. The first has the id in its upper half. Its lower half has the
// number of clears, and below that the following flags.
const IS_WRITTEN: u64 = 1;
/// The profiler was enabled at the launch.
const IS_COUNTED: u64 = 2;
const IS_IN_SPAN: u64 = 4;
/// The `is_folded` of the launch's [`Place`].
const IS_FOLDED: u64 = 8;
const HAS_BOOKMARK: u64 = 16;
/// The launch's record has come, or it will have none.
const IS_DONE: u64 = 32;
const CLEARS_SHIFT: u32 = 6;
/// Only these bits of the number of clears are stored, so compare only these.
pub(super) const CLEARS_MASK: u64 = (1 << (32 - CLEARS_SHIFT)) - 1;

/// Eight words that fill a cache line, so that two threads' launches never share a line.
#[derive(Default)]
#[repr(align(64))]
struct CacheLine([AtomicU64; 8]);

pub(super) struct Launches {
    ring: Box<[CacheLine]>,
    /// Only the first word of each line is used. It is one more than the id of a thread's latest
    /// launch, or zero if that thread has not launched since `take_latest_ids`.
    latest: [CacheLine; LATEST_CELLS],
}

/// Whether the line that begins with this word holds the launch that has this id.
fn holds_launch(first_word: u64, id: u32) -> bool {
    first_word >> 32 == u64::from(id) && first_word & IS_WRITTEN != 0
}

impl Launches {
    pub(super) fn new() -> Self {
        let ring = (0..RING_SIZE).map(|_| CacheLine::default()).collect();
        Self { ring, latest: std::array::from_fn(|_| CacheLine::default()) }
    }

    #[inline]
    fn words(&self, id: u32) -> &[AtomicU64; 8] {
        &self.ring[(id % RING_SIZE) as usize].0
    }

    /// Notes where the launch with this id was made.
    #[inline]
    pub(super) fn note(&self, id: u32, LaunchSite { place, origin, bookmark, clears }: LaunchSite) {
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
        let series_and_span = u64::from(series.0) << 32 | u64::from(span.0);
        let words = [
            for_children.0,
            series_and_span,
            thread,
            entry_start_ns,
            launch_ns,
            shard.into(),
            steps,
        ];
        // The first word is cleared before the others change, and is set last. So `find` can tell
        // if it has read a line that was being written.
        first.store(0, Release);
        for (cell, word) in rest.iter().zip(words) {
            cell.store(word, Release);
        }
        let clears = (clears.unwrap_or(0) & CLEARS_MASK) << CLEARS_SHIFT;
        first.store(u64::from(id) << 32 | clears | flags, Release);
        self.latest[shard as usize % LATEST_CELLS].0[0].store(u64::from(id) + 1, Release);
    }

    /// Where the launch with this id was made, if it is still in the table.
    pub(super) fn find(&self, id: u32) -> Option<LaunchSite> {
        let cells = self.words(id);
        let [first, for_children, series_and_span, thread, entry_start_ns, launch_ns, shard, steps] =
            cells.each_ref().map(|cell| cell.load(Acquire));
        // The first word is read again, in case a new launch has taken the line meanwhile.
        if !holds_launch(first, id) || !holds_launch(cells[0].load(Acquire), id) {
            return None;
        }
        let (series, for_children) =
            (SeriesId((series_and_span >> 32) as u32), Inherited(for_children));
        let place = Place { series, for_children, is_folded: first & IS_FOLDED != 0 };
        Some(LaunchSite {
            place: (first & IS_IN_SPAN != 0).then_some(place),
            origin: Origin {
                thread,
                span: SpanKey(series_and_span as u32),
                entry_start_ns,
                launch_ns,
            },
            bookmark: (first & HAS_BOOKMARK != 0)
                .then_some(Bookmark { shard: shard as u32, steps }),
            clears: (first & IS_COUNTED != 0).then_some(first >> CLEARS_SHIFT & CLEARS_MASK),
        })
    }

    /// Notes that a launch's record has come, or that it will have none.
    pub(super) fn mark_done(&self, id: u32) {
        let mark = |first: u64| holds_launch(first, id).then_some(first | IS_DONE);
        let _ = self.words(id)[0].fetch_update(Relaxed, Relaxed, mark);
    }

    /// Whether a launch has been marked as done, or `None` if it is not in the table.
    pub(super) fn is_done(&self, id: u32) -> Option<bool> {
        let first = self.words(id)[0].load(Acquire);
        holds_launch(first, id).then_some(first & IS_DONE != 0)
    }

    /// The latest id of each thread that has launched since the last call.
    pub(super) fn take_latest_ids(&self) -> impl Iterator<Item = u32> {
        let cells =
            self.latest.iter().map(|line| &line.0[0]).filter(|cell| cell.load(Relaxed) != 0);
        cells.map(|cell| (cell.swap(0, Acquire) - 1) as u32)
    }
}
