//! Keeps earlier totals, so that the routes can show a recent window. "The last minute" is the
//! totals now minus the totals of a minute ago.
//!
//! A compressed copy of the totals, called a checkpoint, is added each second. Once there are too
//! many, some are removed, and more of the old ones than of the new. So for any age there is a
//! checkpoint of about that age.
//!
//! `clear` drops all the checkpoints. If making one takes over 20 ms, `worker.rs` makes them less
//! often, down to one in 30 s.

use std::io;
use std::ops::Range;
use std::time::Duration;

use super::checkpoint::Checkpoint;
use crate::snapshot::{Figures, Series, Snapshot};

const MAX_CHECKPOINTS: usize = 256;
const MAX_BYTES: usize = 24 << 20;
/// The least time between two checkpoints. It is a little under the second between the worker's
/// ticks, so that a tick which comes early still adds a checkpoint.
const SHORTEST_STEP_NS: u64 = 900_000_000;
/// A plot has at most about this many steps.
const MAX_STEPS: u64 = 60;

#[derive(Default)]
pub(super) struct History {
    clears: u64,
    /// The oldest comes first. The start of the totals needs no checkpoint, since they were zero
    /// then.
    checkpoints: Vec<Checkpoint>,
}

impl History {
    /// Adds a checkpoint of `now`, unless the latest one is too recent. It needs `now` to be
    /// mutable only while it compresses it, and leaves it as it was.
    pub(super) fn add(&mut self, now: &mut Snapshot) -> io::Result<()> {
        if self.clears != now.clears {
            self.clears = now.clears;
            self.checkpoints.clear();
        }
        let latest_ns = self.checkpoints.last().map_or(0, |latest| latest.elapsed_ns);
        if now.elapsed_ns.saturating_sub(latest_ns) >= SHORTEST_STEP_NS {
            self.checkpoints.push(Checkpoint::new(now)?);
            while self.checkpoints.len() > MAX_CHECKPOINTS || self.bytes() > MAX_BYTES {
                self.checkpoints.remove(self.least_needed(now.elapsed_ns));
            }
        }
        Ok(())
    }

    fn bytes(&self) -> usize {
        self.checkpoints.iter().map(Checkpoint::bytes).sum()
    }

    /// Returns the index of the checkpoint whose removal leaves the smallest gap. A gap is measured
    /// as the ratio of the ages of the checkpoint's two neighbours, so the gap from 100 s to 110 s
    /// is as small as the gap from 10 s to 11 s. The latest checkpoint is chosen only if there is
    /// no other.
    fn least_needed(&self, now_ns: u64) -> usize {
        let times = [0].into_iter().chain(self.checkpoints.iter().map(|one| one.elapsed_ns));
        let ages: Vec<f64> = times.map(|ns| (now_ns - ns + SHORTEST_STEP_NS) as f64).collect();
        let gaps = ages.windows(3).map(|ages| ages[0] / ages[2]).enumerate();
        gaps.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(at, _)| at)
    }

    /// The checkpoints from before this moment.
    fn before(&self, elapsed_ns: u64) -> &[Checkpoint] {
        &self.checkpoints[..self.checkpoints.partition_point(|one| one.elapsed_ns < elapsed_ns)]
    }

    /// Finds the start of a window of length `last` that ends now. That is the checkpoint whose age
    /// is nearest to `last`, as a ratio, or `None` if the start of the totals is nearer.
    fn start_of(&self, now_ns: u64, last: Duration) -> Option<&Checkpoint> {
        let error =
            |start_ns: u64| ((now_ns - start_ns) as f64 / last.as_nanos() as f64).ln().abs();
        let errors = self.before(now_ns).iter().map(|one| (one, error(one.elapsed_ns)));
        let (nearest, least) = errors.min_by(|a, b| a.1.total_cmp(&b.1))?;
        (least < error(0)).then_some(nearest)
    }

    /// Returns the part of `now` that was recorded in a final window of about the length `last`, or
    /// all of `now` if `last` is `None`. The caller must have [added](Self::add) `now` first.
    pub(super) fn recent(&self, now: Snapshot, last: Option<Duration>) -> io::Result<Snapshot> {
        match last.and_then(|last| self.start_of(now.elapsed_ns, last)) {
            Some(start) => now.since(&start.snapshot()?).map_err(io::Error::other),
            None => Ok(now),
        }
    }

    /// Splits a window into steps for a plot, and returns what one series of `now` recorded in each
    /// step, from the oldest step on.
    ///
    /// The window and the steps are in nanoseconds since the start of the totals. Each end of the
    /// window moves to the nearest moment whose totals are known.
    pub(super) fn steps(
        &self,
        now: &Snapshot,
        series: &Series,
        window: Range<u64>,
    ) -> io::Result<Vec<(Range<u64>, Series)>> {
        let earlier = self.before(now.elapsed_ns);
        let start = nearest(earlier, window.start, 0);
        let start_ns = start.map_or(0, |start| start.elapsed_ns);
        let later = &earlier[earlier.partition_point(|one| one.elapsed_ns <= start_ns)..];
        let end = nearest(later, window.end, now.elapsed_ns);
        let end_ns = end.map_or(now.elapsed_ns, |end| end.elapsed_ns);

        let read = |checkpoint: &Checkpoint| checkpoint.series(series.id.key());
        let mut totals = vec![(start_ns, start.map_or(Ok(Series::default()), read)?)];
        // A very short step would have too few calls for its figures to mean anything.
        let shortest_ns = ((end_ns - start_ns) / MAX_STEPS).max(SHORTEST_STEP_NS);
        for checkpoint in later.iter().take_while(|one| one.elapsed_ns < end_ns) {
            let (before_ns, at_ns) = (totals[totals.len() - 1].0, checkpoint.elapsed_ns);
            if (at_ns - before_ns).min(end_ns - at_ns) >= shortest_ns - shortest_ns / 10 {
                totals.push((at_ns, read(checkpoint)?));
            }
        }
        totals.push((end_ns, end.map_or_else(|| Ok(series.clone()), read)?));
        let step = |pair: &[(u64, Series)]| {
            let mut step = pair[1].1.clone();
            step.subtract(&pair[0].1);
            (pair[0].0..pair[1].0, step)
        };
        Ok(totals.windows(2).map(step).collect())
    }
}

/// Returns the checkpoint that is nearest to `wanted_ns`, or `None` if `known_ns` is at least as
/// near. `known_ns` is a moment whose totals are known without a checkpoint: the start, or now.
fn nearest(checkpoints: &[Checkpoint], wanted_ns: u64, known_ns: u64) -> Option<&Checkpoint> {
    let distance = |one: &&Checkpoint| one.elapsed_ns.abs_diff(wanted_ns);
    let nearest = checkpoints.iter().min_by_key(distance);
    nearest.filter(|one| distance(one) < known_ns.abs_diff(wanted_ns))
}
