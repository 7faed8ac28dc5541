//! The writer's side of a series' two [`Distribution`]s, host time and lifetime.
//!
//! Finding a bucket is a long chain of loads, which would hold up the program if it had to wait
//! for the clock. So the latest host time waits outside the buckets until the next one comes, and
//! a reader adds it. A plain call's lifetime is its host time, so its close only marks that one.

use super::buckets::Buckets;
use super::cell::Cell;
use crate::base::sync::OnceLock;
use crate::snapshot::{Distribution, bucket_of};

/// The bit of `taken` which says that the latest host time is not also a lifetime.
const HOST_ONLY: u64 = 1;

#[derive(Default)]
pub(crate) struct Histograms {
    host: Exact,
    lifetime: Exact,
    /// Twice the number of host times, plus `HOST_ONLY`.
    taken: Cell,
    /// The host time that is not in a bucket yet, or zero if there is none.
    latest_ns: Cell,
    /// The other host times. A bucket counts those that are also lifetimes apart from the rest.
    earlier: Buckets<2>,
    other_lifetimes: OnceLock<Box<Buckets<1>>>,
}

/// The sum and the bounds of some times. They are written before a count and read after it, so a
/// reader never sees a time without its bounds.
struct Exact {
    sum: Cell,
    min: Cell,
    max: Cell,
}

impl Default for Exact {
    fn default() -> Self {
        Self { sum: Cell::new(0), min: Cell::new(u64::MAX), max: Cell::new(0) }
    }
}

impl Exact {
    #[inline(always)]
    fn add(&self, ns: u64) {
        self.sum.add(ns);
        if ns < self.min.get() {
            self.min.set(ns);
        }
        if ns > self.max.get() {
            self.max.set(ns);
        }
    }

    fn reset(&self) {
        self.sum.set(0);
        self.min.set(u64::MAX);
        self.max.set(0);
    }

    fn bound(&self, counts: &mut Distribution) {
        if !counts.is_empty() {
            counts.add_bounds(self.sum.get(), self.min.get(), self.max.get());
        }
    }
}

/// Which of a bucket's two counts the latest host time belongs in.
#[inline(always)]
fn lane(taken: u64) -> usize {
    (taken & HOST_ONLY) as usize
}

impl Histograms {
    /// Records a host time.
    #[inline(always)]
    pub(crate) fn record_host(&self, ns: u64) {
        match self.earlier.existing(self.latest_ns.get()) {
            Some(bucket) => self.replace_latest(Some(bucket), ns),
            None => self.replace_latest_in_general(ns),
        }
    }

    /// Serves the first time, a latest time of zero, and one whose bucket is still to be made.
    #[cold]
    #[inline(never)]
    fn replace_latest_in_general(&self, ns: u64) {
        let bucket = (self.taken.get() != 0).then(|| self.earlier.of(self.latest_ns.get()));
        self.replace_latest(bucket, ns);
    }

    /// Moves the latest host time, if there is one, to its bucket, and puts a new one in its place.
    /// `read` relies on the order of these writes.
    #[inline(always)]
    fn replace_latest(&self, bucket: Option<&[Cell; 2]>, ns: u64) {
        let taken = self.taken.get();
        if let Some(bucket) = bucket {
            bucket[lane(taken)].add(1);
        }
        self.host.add(ns);
        self.latest_ns.set(ns);
        self.taken.set((taken | HOST_ONLY) + 2);
    }

    /// Records a lifetime. If it equals the latest host time, that one is only marked as both.
    #[inline(always)]
    pub(crate) fn record_lifetime(&self, ns: u64) {
        self.lifetime.add(ns);
        let taken = self.taken.get();
        if self.latest_ns.get() == ns && taken & HOST_ONLY != 0 {
            self.taken.set(taken - HOST_ONLY);
        } else {
            self.count_other_lifetime(ns);
        }
    }

    #[inline(never)]
    fn count_other_lifetime(&self, ns: u64) {
        self.other_lifetimes.get_or_init(Box::default).of(ns)[0].add(1);
    }

    pub(crate) fn reset(&self) {
        self.host.reset();
        self.lifetime.reset();
        self.taken.set(0);
        self.latest_ns.set(0);
        self.earlier.reset();
        self.other_lifetimes.get().inspect(|others| others.reset());
    }

    /// The host times and the lifetimes. They hold all that an earlier reading did, and none twice.
    pub(crate) fn read(&self) -> [Distribution; 2] {
        let before = self.taken.get();
        let both = self.read_once();
        // A time that comes meanwhile is in the sum, and not yet in the count.
        if self.taken.get() == before { both } else { self.read_once() }
    }

    pub(super) fn read_once(&self) -> [Distribution; 2] {
        let (taken, latest_ns) = (self.taken.get(), self.latest_ns.get());
        let mut both = self.read_earlier();
        if both[0].count() < taken / 2 {
            both[..2 - lane(taken)].iter_mut().for_each(|one| one.add_to(bucket_of(latest_ns), 1));
        } else if taken > 0 {
            // The writer has moved on. By now the latest is in its bucket, which we may have passed.
            both = self.read_earlier();
        }
        let [mut host, mut lifetime] = both;
        for (bucket, [count]) in self.other_lifetimes.get().into_iter().flat_map(|all| all.iter()) {
            lifetime.add_to(bucket, count.get());
        }
        self.host.bound(&mut host);
        self.lifetime.bound(&mut lifetime);
        [host, lifetime]
    }

    fn read_earlier(&self) -> [Distribution; 2] {
        let [mut host, mut lifetime] = <[Distribution; 2]>::default();
        for (bucket, counts) in self.earlier.iter() {
            let [both, host_only] = counts.each_ref().map(Cell::get);
            host.add_to(bucket, both + host_only);
            lifetime.add_to(bucket, both);
        }
        [host, lifetime]
    }
}
