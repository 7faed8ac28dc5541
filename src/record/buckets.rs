//! Counts by duration, for one writer and any reader.

use super::cell::Cell;
use crate::base::sync::OnceLock;
use crate::snapshot::{BUCKETS_PER_OCTAVE, bucket_index, bucket_of};

const CHAINS: usize = 8;

/// The buckets of a histogram, each of which has `LANES` separate counts.
pub(super) struct Buckets<const LANES: usize> {
    zeros: [Cell; LANES],
    /// Chains of the octaves in use, which take a tenth of the memory of dense buckets.
    /// Neighbouring octaves are in different chains, so a walk seldom takes a second step.
    chains: [OnceLock<Box<Octave<LANES>>>; CHAINS],
}

struct Octave<const LANES: usize> {
    /// The index of its first bucket.
    first: i32,
    next: OnceLock<Box<Self>>,
    buckets: [[Cell; LANES]; BUCKETS_PER_OCTAVE as usize],
}

fn empty<const LANES: usize>() -> [Cell; LANES] {
    std::array::from_fn(|_| Cell::new(0))
}

impl<const LANES: usize> Octave<LANES> {
    #[inline(always)]
    fn bucket(&self, index: i32) -> Option<&[Cell; LANES]> {
        // The position does not wait for `first`, so the two can miss the cache together.
        let position = index.rem_euclid(BUCKETS_PER_OCTAVE);
        (self.first == index - position).then(|| &self.buckets[position as usize])
    }
}

impl<const LANES: usize> Default for Buckets<LANES> {
    fn default() -> Self {
        Self { zeros: empty(), chains: Default::default() }
    }
}

impl<const LANES: usize> Buckets<LANES> {
    /// The bucket of a duration above zero, if that takes no allocation.
    #[inline(always)]
    pub(super) fn existing(&self, ns: u64) -> Option<&[Cell; LANES]> {
        let index = bucket_index(Some(ns).filter(|&ns| ns as i64 > 0)?);
        let mut octave = self.chain(index).get()?;
        loop {
            match octave.bucket(index) {
                None => octave = octave.next.get()?,
                found => return found,
            }
        }
    }

    #[inline(always)]
    pub(super) fn of(&self, ns: u64) -> &[Cell; LANES] {
        self.existing(ns).unwrap_or_else(|| self.add(ns))
    }

    #[cold]
    fn add(&self, ns: u64) -> &[Cell; LANES] {
        let Some(index) = bucket_of(ns) else { return &self.zeros };
        let mut link = self.chain(index);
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
    fn chain(&self, index: i32) -> &OnceLock<Box<Octave<LANES>>> {
        &self.chains[(index as u32 / BUCKETS_PER_OCTAVE as u32) as usize % CHAINS]
    }

    fn octaves(&self) -> impl Iterator<Item = &Octave<LANES>> {
        let chains = self.chains.iter();
        let octaves =
            chains.flat_map(|chain| std::iter::successors(chain.get(), |octave| octave.next.get()));
        octaves.map(Box::as_ref)
    }

    /// The buckets with their indices, in order. The index of the zeros is `None`.
    pub(super) fn iter(&self) -> impl Iterator<Item = (Option<i32>, &[Cell; LANES])> {
        let mut octaves = Vec::from_iter(self.octaves());
        octaves.sort_unstable_by_key(|octave| octave.first);
        let buckets =
            octaves.into_iter().flat_map(|octave| (octave.first..).map(Some).zip(&octave.buckets));
        [(None, &self.zeros)].into_iter().chain(buckets)
    }

    pub(super) fn reset(&self) {
        let buckets = self.octaves().flat_map(|octave| &octave.buckets).chain([&self.zeros]);
        buckets.flatten().for_each(|count| count.set(0));
    }
}
