//! One thread's two histograms for a series: the host times of its entries, and the lifetimes of
//! its calls. A snapshot reads them as [`Distribution`]s. Two things make them cheap to write.
//!
//! First, a host time goes into its bucket one entry late. Finding a bucket takes a long chain of
//! loads, which for a new time could not start until the clock had been read. So the latest time
//! waits in `latest_ns` until the next one comes, and a reader adds it to the buckets that it has
//! read.
//!
//! Second, most calls are entered only once, so their lifetime equals their host time. Such a
//! lifetime needs no bucket of its own. It only marks the latest host time as being a lifetime too.

use super::buckets::Buckets;
use super::cell::Cell;
use crate::base::sync::OnceLock;
use crate::snapshot::{Distribution, bucket_of};

/// The bit of `Histograms::state` which says that the latest host time is not also a lifetime.
const HOST_ONLY: u64 = 1;

#[derive(Default)]
pub(crate) struct Histograms {
    host: SumAndBounds,
    lifetime: SumAndBounds,
    /// Twice the number of host times so far, plus the `HOST_ONLY` bit.
    state: Cell,
    /// The host time that is not in a bucket yet, or zero if there is none.
    latest_ns: Cell,
    /// The host times before the latest. A bucket's first count is of the times that are also
    /// lifetimes, and its second count is of the rest.
    earlier: Buckets<2>,
    /// The lifetimes that were not equal to the latest host time, such as those of async calls.
    other_lifetimes: OnceLock<Box<Buckets<1>>>,
}

/// The exact sum, minimum and maximum of a histogram's times. They are written before the count and
/// read after it, so they cover every time that a reader has counted.
struct SumAndBounds {
    sum: Cell,
    min: Cell,
    max: Cell,
}

impl Default for SumAndBounds {
    fn default() -> Self {
        Self { sum: Cell::new(0), min: Cell::new(u64::MAX), max: Cell::new(0) }
    }
}

impl SumAndBounds {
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

    /// Gives the sum and the bounds to a distribution whose buckets have just been read.
    fn copy_to(&self, counts: &mut Distribution) {
        if !counts.is_empty() {
            counts.add_bounds(self.sum.get(), self.min.get(), self.max.get());
        }
    }
}

/// Which of a bucket's two counts the latest host time belongs in.
#[inline(always)]
fn count_index(state: u64) -> usize {
    (state & HOST_ONLY) as usize
}

impl Histograms {
    /// Records a host time.
    #[inline(always)]
    pub(crate) fn record_host(&self, ns: u64) {
        match self.earlier.existing(self.latest_ns.get()) {
            Some(bucket) => self.replace_latest(Some(bucket), ns),
            None => self.replace_latest_slowly(ns),
        }
    }

    /// The rare cases of `record_host`: there is no latest time yet, or it is zero, or its bucket
    /// has not been allocated.
    #[cold]
    #[inline(never)]
    fn replace_latest_slowly(&self, ns: u64) {
        let has_latest = self.state.get() != 0;
        let bucket = if has_latest { Some(self.earlier.of(self.latest_ns.get())) } else { None };
        self.replace_latest(bucket, ns);
    }

    /// Counts the latest host time in `bucket`, and makes `ns` the latest. `bucket` is `None` for
    /// the very first time. `read_once` relies on the order of these writes.
    #[inline(always)]
    fn replace_latest(&self, bucket: Option<&[Cell; 2]>, ns: u64) {
        let state = self.state.get();
        if let Some(bucket) = bucket {
            bucket[count_index(state)].add(1);
        }
        self.host.add(ns);
        self.latest_ns.set(ns);
        self.state.set((state | HOST_ONLY) + 2);
    }

    /// Records a lifetime. If it equals the latest host time, that time is just marked as being a
    /// lifetime too.
    #[inline(always)]
    pub(crate) fn record_lifetime(&self, ns: u64) {
        self.lifetime.add(ns);
        let state = self.state.get();
        if self.latest_ns.get() == ns && state & HOST_ONLY != 0 {
            self.state.set(state - HOST_ONLY);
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
        self.state.set(0);
        self.latest_ns.set(0);
        self.earlier.reset();
        if let Some(others) = self.other_lifetimes.get() {
            others.reset();
        }
    }

    /// Reads the host times and the lifetimes, in that order, while the writer may be adding more.
    /// The result has every time that an earlier reading had, and no time twice.
    pub(crate) fn read(&self) -> [Distribution; 2] {
        let before = self.state.get();
        let histograms = self.read_once();
        // A time that was recorded during the reading may be in the sum but not in the count. One
        // more try makes that unlikely.
        if self.state.get() == before { histograms } else { self.read_once() }
    }

    pub(super) fn read_once(&self) -> [Distribution; 2] {
        let (state, latest_ns) = (self.state.get(), self.latest_ns.get());
        let mut histograms = self.read_earlier();
        if histograms[0].count() < state / 2 {
            // The latest time is not in a bucket yet.
            let [host, lifetime] = &mut histograms;
            host.add_to(bucket_of(latest_ns), 1);
            if state & HOST_ONLY == 0 {
                lifetime.add_to(bucket_of(latest_ns), 1);
            }
        } else if state > 0 {
            // The writer has recorded another time, so `latest_ns` is in its bucket by now. We may
            // have read that bucket too early, so read them all again.
            histograms = self.read_earlier();
        }
        let [mut host, mut lifetime] = histograms;
        if let Some(others) = self.other_lifetimes.get() {
            for (bucket, [count]) in others.iter() {
                lifetime.add_to(bucket, count.get());
            }
        }
        self.host.copy_to(&mut host);
        self.lifetime.copy_to(&mut lifetime);
        [host, lifetime]
    }

    fn read_earlier(&self) -> [Distribution; 2] {
        let [mut host, mut lifetime] = <[Distribution; 2]>::default();
        for (bucket, counts) in self.earlier.iter() {
            let [also_lifetimes, host_only] = counts.each_ref().map(Cell::get);
            host.add_to(bucket, also_lifetimes + host_only);
            lifetime.add_to(bucket, also_lifetimes);
        }
        [host, lifetime]
    }
}
