//! Remembers where each launch was made, until its records come.
//!
//! A launch has a 32-bit id, and ids count up. So the table is a ring that the id indexes: threads
//! share no lock, ids may wrap, and a launch is forgotten when a later one takes its place. It is
//! not removed by its record, since a captured launch gives none and a graph's gives many.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::record::kernels::{Origin, Site};
use crate::record::timeline::SpanKey;
use crate::record::{Inherited, Place, SeriesId};

/// It takes 12 MiB.
const LAUNCHES: usize = 1 << 18;

// The first word has the id, the number of clears, and these.
const IS_WRITTEN: u64 = 1;
const IS_COUNTED: u64 = 2;
const IS_IN_SPAN: u64 = 4;
const IS_FOLDED: u64 = 8;
const CLEARS_SHIFT: u32 = 4;
pub(super) const CLEARS_MASK: u64 = (1 << (32 - CLEARS_SHIFT)) - 1;

pub(super) struct Launches(Box<[[AtomicU64; 6]]>);

impl Launches {
    pub(super) fn new() -> Self {
        Self((0..LAUNCHES).map(|_| Default::default()).collect())
    }

    #[inline]
    pub(super) fn note(&self, id: u32, Site { place, origin, clears }: Site) {
        let [first, rest @ ..] = &self.0[id as usize % LAUNCHES];
        let flag = |is_so: bool, flag: u64| if is_so { flag } else { 0 };
        let flags = flag(clears.is_some(), IS_COUNTED) | flag(place.is_some(), IS_IN_SPAN);
        let Place { series, for_children, is_folded } = place.unwrap_or(Place::NOWHERE);
        let Origin { thread, span, entry_start_ns, launch_ns } = origin;
        let words = [
            for_children.0,
            u64::from(series.0) << 32 | u64::from(span.0),
            thread,
            entry_start_ns,
            launch_ns,
        ];
        first.store(0, Release);
        rest.iter().zip(words).for_each(|(cell, word)| cell.store(word, Release));
        let clears = (clears.unwrap_or(0) & CLEARS_MASK) << CLEARS_SHIFT;
        first.store(
            u64::from(id) << 32 | clears | flags | flag(is_folded, IS_FOLDED) | IS_WRITTEN,
            Release,
        );
    }

    pub(super) fn find(&self, id: u32) -> Option<Site> {
        let cells = &self.0[id as usize % LAUNCHES];
        let [first, for_children, keys, thread, entry_start_ns, launch_ns] =
            cells.each_ref().map(|cell| cell.load(Acquire));
        let is_it = first >> 32 == u64::from(id)
            && first & IS_WRITTEN != 0
            && cells[0].load(Acquire) == first;
        let (series, for_children) = (SeriesId((keys >> 32) as u32), Inherited(for_children));
        is_it.then_some(Site {
            place: (first & IS_IN_SPAN != 0).then_some(Place {
                series,
                for_children,
                is_folded: first & IS_FOLDED != 0,
            }),
            origin: Origin { thread, span: SpanKey(keys as u32), entry_start_ns, launch_ns },
            clears: (first & IS_COUNTED != 0).then_some(first >> CLEARS_SHIFT & CLEARS_MASK),
        })
    }
}
