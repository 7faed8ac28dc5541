//! The buckets of a histogram of durations, which one thread writes and any thread reads.
//!
//! Buckets are allocated one *octave* at a time. An octave is the buckets from one duration to
//! twice that duration. Keeping only the octaves in use takes a tenth of the memory of a dense
//! array.

use super::cell::Cell;
use crate::base::sync::OnceLock;
use crate::snapshot::{BUCKETS_PER_OCTAVE, bucket_index, bucket_of};

const LISTS: usize = 8;

/// The buckets of a histogram. Each bucket has `COUNTS` separate counts.
pub(super) struct Buckets<const COUNTS: usize> {
    /// The bucket for durations of zero.
    zeros: [Cell; COUNTS],
    /// Linked lists of the octaves in use. Neighbouring octaves go in different lists, so the
    /// wanted octave is nearly always the first of its list.
    lists: [OnceLock<Box<Octave<COUNTS>>>; LISTS],
}

struct Octave<const COUNTS: usize> {
    /// The index of its first bucket.
    first: i32,
    next: OnceLock<Box<Self>>,
    buckets: [[Cell; COUNTS]; BUCKETS_PER_OCTAVE as usize],
}

fn empty<const COUNTS: usize>() -> [Cell; COUNTS] {
    std::array::from_fn(|_| Cell::new(0))
}

impl<const COUNTS: usize> Octave<COUNTS> {
    /// The bucket that has this index, if it is in this octave.
    #[inline(always)]
    fn bucket(&self, index: i32) -> Option<&[Cell; COUNTS]> {
        // The position is worked out from `index` alone, and not by subtracting `first`. The
        // processor can then load `first` and the bucket at the same time, so their cache misses
        // overlap.
        let position = index.rem_euclid(BUCKETS_PER_OCTAVE);
        (self.first == index - position).then(|| &self.buckets[position as usize])
    }
}

impl<const COUNTS: usize> Default for Buckets<COUNTS> {
    fn default() -> Self {
        Self { zeros: empty(), lists: Default::default() }
    }
}

impl<const COUNTS: usize> Buckets<COUNTS> {
    /// The bucket of a duration. It is `None` if the duration is zero or over `i64::MAX`, or if its
    /// octave has not been allocated.
    #[inline(always)]
    pub(super) fn existing(&self, ns: u64) -> Option<&[Cell; COUNTS]> {
        if ns as i64 <= 0 {
            return None;
        }
        let index = bucket_index(ns);
        let mut octave = self.list_for(index).get()?;
        loop {
            if let Some(bucket) = octave.bucket(index) {
                return Some(bucket);
            }
            octave = octave.next.get()?;
        }
    }

    /// The bucket of any duration. Its octave is allocated on first use.
    #[inline(always)]
    pub(super) fn of(&self, ns: u64) -> &[Cell; COUNTS] {
        self.existing(ns).unwrap_or_else(|| self.find_or_allocate(ns))
    }

    #[cold]
    fn find_or_allocate(&self, ns: u64) -> &[Cell; COUNTS] {
        let Some(index) = bucket_of(ns) else { return &self.zeros };
        let mut link = self.list_for(index);
        loop {
            let octave = link.get_or_init(|| {
                let buckets = std::array::from_fn(|_| empty());
                Box::new(Octave {
                    first: index & -BUCKETS_PER_OCTAVE,
                    next: OnceLock::new(),
                    buckets,
                })
            });
            if let Some(bucket) = octave.bucket(index) {
                return bucket;
            }
            link = &octave.next;
        }
    }

    #[inline(always)]
    fn list_for(&self, index: i32) -> &OnceLock<Box<Octave<COUNTS>>> {
        &self.lists[(index as u32 / BUCKETS_PER_OCTAVE as u32) as usize % LISTS]
    }

    fn octaves(&self) -> impl Iterator<Item = &Octave<COUNTS>> {
        let lists = self.lists.iter();
        let octaves =
            lists.flat_map(|list| std::iter::successors(list.get(), |octave| octave.next.get()));
        octaves.map(Box::as_ref)
    }

    /// The buckets with their indices, from the shortest durations up. The bucket for zero has no
    /// index.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Option<i32>, &[Cell; COUNTS])> {
        let mut octaves = Vec::from_iter(self.octaves());
        octaves.sort_unstable_by_key(|octave| octave.first);
        let buckets =
            octaves.into_iter().flat_map(|octave| (octave.first..).map(Some).zip(&octave.buckets));
        [(None, &self.zeros)].into_iter().chain(buckets)
    }

    pub(super) fn reset(&self) {
        let buckets = self.octaves().flat_map(|octave| &octave.buckets).chain([&self.zeros]);
        for count in buckets.flatten() {
            count.set(0);
        }
    }
}
