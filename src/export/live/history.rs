//! Earlier totals, from which "the last minute" is the totals now less those of a minute ago.
//!
//! A checkpoint is added each second. Once there are too many they are thinned, the older ones the
//! most, so that for any age there is one of about that age.

use std::io;
use std::ops::Range;
use std::time::Duration;

use super::checkpoint::Checkpoint;
use crate::snapshot::{Figures, Series, Snapshot};

const MAX_CHECKPOINTS: usize = 256;
const MAX_BYTES: usize = 24 << 20;
/// It is a little under the time between ticks, so that a tick which comes early still counts.
const SHORTEST_STEP_NS: u64 = 900_000_000;
/// A plot has at most about this many steps.
const MAX_STEPS: u64 = 60;

#[derive(Default)]
pub(super) struct History {
    clears: u64,
    /// The oldest comes first. The start of the totals needs none, since they were zero then.
    checkpoints: Vec<Checkpoint>,
}

impl History {
    /// Takes in the latest snapshot, and leaves it as it was.
    pub(super) fn add(&mut self, now: &mut Snapshot) -> io::Result<()> {
        if std::mem::replace(&mut self.clears, now.clears) != now.clears {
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

    /// The checkpoint whose neighbours are nearest to each other, as a ratio of their ages. That is
    /// the latest only if there is no other.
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

    /// The checkpoint whose age is nearest to `last`, or `None` if the start of the totals is nearer.
    fn start_of(&self, now_ns: u64, last: Duration) -> Option<&Checkpoint> {
        let error =
            |start_ns: u64| ((now_ns - start_ns) as f64 / last.as_nanos() as f64).ln().abs();
        let errors = self.before(now_ns).iter().map(|one| (one, error(one.elapsed_ns)));
        let (nearest, least) = errors.min_by(|a, b| a.1.total_cmp(&b.1))?;
        (least < error(0)).then_some(nearest)
    }

    /// What was recorded in about the `last` part of `now`, which has been [added](Self::add).
    pub(super) fn recent(&self, now: Snapshot, last: Option<Duration>) -> io::Result<Snapshot> {
        match last.and_then(|last| self.start_of(now.elapsed_ns, last)) {
            Some(start) => now.since(&start.snapshot()?).map_err(io::Error::other),
            None => Ok(now),
        }
    }

    /// What one series of `now` recorded in each step of a window, the oldest step first. The window
    /// and the steps are in elapsed nanoseconds, and the window's ends move to the nearest totals
    /// that are known.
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
        // A very short step would have too few calls to say anything.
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

/// The checkpoint that is nearest to `wanted_ns`, or `None` if `known_ns` is as near. That is a
/// moment whose totals need no checkpoint.
fn nearest(checkpoints: &[Checkpoint], wanted_ns: u64, known_ns: u64) -> Option<&Checkpoint> {
    let distance = |one: &&Checkpoint| one.elapsed_ns.abs_diff(wanted_ns);
    let nearest = checkpoints.iter().min_by_key(distance);
    nearest.filter(|one| distance(one) < known_ns.abs_diff(wanted_ns))
}
