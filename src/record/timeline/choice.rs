//! Decides whether a call that has just ended is slow enough to be kept. Nothing here allocates,
//! after a series' first long call.
//!
//! A call is slow if it is among the three longest of its series so far. So that a slow warm-up
//! hides nothing later, it is also slow if it is a *stall*, half as long again as the median, and
//! among the three longest of the last second.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::{Entry, Timeline};
use crate::base::paged::Chunked;
use crate::record::{Recorder, SeriesId};
use crate::snapshot::{Figures, Loss, MedianFinder, is_stall};

/// A shorter call is never slow, so that the hook of most entries has one comparison to make.
pub(crate) const SHORTEST_SLOW_NS: u64 = 100_000;
/// How many calls of a series count as its slowest.
pub(super) const SLOWEST: usize = 3;
const PERIOD_NS: u64 = 1_000_000_000;
/// A series with fewer earlier calls has no usual time yet.
const FEWEST_FOR_USUAL: u64 = 4;

/// Explaining calls may take one part in this many of the time that passes, on all threads together.
const TIME_PER_WORK: u64 = 100;
/// The time from which an unused share of that can be saved up.
const SAVED_NS: u64 = 10_000_000_000;

/// Which of a series' times a call is one of.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Measure {
    Entry,
    /// The lifetime of an async call or of a wait.
    Lifetime,
}

/// A call that is slow.
pub(crate) struct Candidate {
    pub(super) entry: Entry,
    pub(crate) measure: Measure,
    /// The median of the series' earlier calls, if it has had enough.
    pub(super) usual_ns: Option<u64>,
    pub(super) clears: u64,
}

/// Threads race on all of this. At worst they keep a call that they need not, or miss one of several.
#[derive(Default)]
pub(super) struct Choice {
    series: Chunked<[Records; 2]>,
    /// How many snapshots have been taken. Each begins a period, so that any interval has its own calls.
    pub(super) snapshots: AtomicU64,
    /// The time by which the work done so far will have been earned, plus `SAVED_NS`.
    earned_at: AtomicU64,
    /// The longest call that has been explained since the allowance ran out.
    longest_unearned: AtomicU64,
}

#[derive(Default)]
struct Records {
    ever: Longest,
    lately: Longest,
}

/// The longest times of a period.
#[derive(Default)]
struct Longest {
    period: AtomicU64,
    times: [AtomicU64; SLOWEST],
}

impl Longest {
    /// Takes in a time, and returns whether it is among the longest.
    fn admits(&self, period: u64, ns: u64) -> bool {
        if self.period.load(Relaxed) != period {
            self.period.store(period, Relaxed);
            self.times.iter().for_each(|time| time.store(0, Relaxed));
        }
        let shortest = self.times.iter().min_by_key(|time| time.load(Relaxed));
        let beaten = shortest.filter(|shortest| shortest.load(Relaxed) < ns);
        beaten.map(|shortest| shortest.store(ns, Relaxed)).is_some()
    }
}

impl Candidate {
    pub(super) fn is_stall(&self) -> bool {
        self.usual_ns.is_some_and(|usual_ns| is_stall(self.entry.ns, usual_ns))
    }
}

impl Timeline {
    /// Judges a call of at least [`SHORTEST_SLOW_NS`], which is not in its histogram's buckets yet.
    pub(crate) fn judge(
        &self,
        recorder: &Recorder,
        entry: Entry,
        measure: Measure,
        clears: u64,
    ) -> Option<Candidate> {
        let choice = &self.choice;
        let records = &choice.series.at(entry.series.0)[measure as usize];
        let period = (entry.end_ns / PERIOD_NS).wrapping_add(choice.snapshots.load(Relaxed));
        let is_record = records.ever.admits(clears, entry.ns);
        if !records.lately.admits(period.wrapping_add(clears), entry.ns) && !is_record {
            return None;
        }
        let usual_ns = usual_ns(recorder, entry.series, measure, clears);
        let candidate = Candidate { entry, measure, usual_ns, clears };
        if !is_record && !candidate.is_stall() {
            return None;
        }
        if !choice.can_afford(&entry) {
            recorder.count(Loss::SlowCallsSkipped);
            return None;
        }
        Some(candidate)
    }
}

fn usual_ns(recorder: &Recorder, series: SeriesId, measure: Measure, clears: u64) -> Option<u64> {
    let (mut median, mut sums) = (MedianFinder::default(), [0_u64; 3]);
    for (_, shard) in recorder.shards.iter().filter(|(_, shard)| shard.clears.get() == clears) {
        if let Some(cells) = shard.series.get(series.0).and_then(|cells| cells.get()) {
            cells.times.visit_earlier(measure == Measure::Lifetime, |at, n| median.add(at, n));
            let mut closed = 0;
            cells.times.visit_earlier(true, |_, count| closed += count);
            let own = [cells.entries.get(), closed, cells.times.host_ns()];
            sums.iter_mut().zip(own).for_each(|(sum, own)| sum.add(&own));
        }
    }
    // Where a call has several entries, most of them are instants. So one entry is held against
    // all the entries of a call together.
    let [entries, closed, host_ns] = sums;
    let is_poll = measure == Measure::Entry && closed > 0 && entries / 2 >= closed;
    median.get(FEWEST_FOR_USUAL).map(|ns| if is_poll { ns.max(host_ns / (closed + 1)) } else { ns })
}

impl Choice {
    /// Once the allowance has run out, a call must be twice as long as the last that was let through.
    fn can_afford(&self, entry: &Entry) -> bool {
        let is_earned = self.earned_at.load(Relaxed) <= entry.end_ns.saturating_add(SAVED_NS);
        let is_worth_it = is_earned || entry.ns / 2 >= self.longest_unearned.load(Relaxed);
        if is_worth_it {
            self.longest_unearned.store(if is_earned { 0 } else { entry.ns }, Relaxed);
        }
        is_worth_it
    }

    /// Pays for the explanation of a call, with the time that it took. That is kept near to what so
    /// many records take to read, since the thread may have lost its core, or the clock be a test's.
    pub(super) fn pay(&self, began_ns: u64, now_ns: u64, records: usize) {
        let least_ns = 3_000 + 20 * records as u64;
        let cost_ns = now_ns.saturating_sub(began_ns).clamp(least_ns, 30 * least_ns);
        self.earned_at.fetch_max(now_ns, Relaxed);
        self.earned_at.fetch_add(cost_ns * TIME_PER_WORK, Relaxed);
    }
}
