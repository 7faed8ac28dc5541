//! Earlier totals, from which "the last minute" is the totals now less those of a minute ago.
//!
//! A checkpoint is added each second. Once there are too many they are thinned, the older ones the
//! most, so that for any age there is one of about that age.

use std::io;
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

    /// The checkpoints of a window, the first of which is its start. With `None` for that, or with
    /// no `last`, the window begins where the totals do.
    fn window(&self, now_ns: u64, last: Option<Duration>) -> (Option<&Checkpoint>, &[Checkpoint]) {
        let earlier =
            &self.checkpoints[..self.checkpoints.partition_point(|c| c.elapsed_ns < now_ns)];
        let Some(last) = last else { return (None, earlier) };
        let error =
            |start_ns: u64| ((now_ns - start_ns) as f64 / last.as_nanos() as f64).ln().abs();
        let errors = earlier.iter().map(|checkpoint| error(checkpoint.elapsed_ns)).enumerate();
        match errors.min_by(|a, b| a.1.total_cmp(&b.1)) {
            Some((at, least)) if least < error(0) => (Some(&earlier[at]), &earlier[at + 1..]),
            _ => (None, earlier),
        }
    }

    /// What was recorded in about the `last` part of `now`, which has been [added](Self::add).
    pub(super) fn recent(&self, now: Snapshot, last: Option<Duration>) -> io::Result<Snapshot> {
        match self.window(now.elapsed_ns, last).0 {
            Some(start) => now.since(&start.snapshot()?).map_err(io::Error::other),
            None => Ok(now),
        }
    }

    /// What one series of `now` recorded in each step of that window, with the step's length in
    /// nanoseconds. The oldest comes first.
    pub(super) fn steps(
        &self,
        now: &Snapshot,
        series: &Series,
        last: Option<Duration>,
    ) -> io::Result<Vec<(u64, Series)>> {
        let read = |checkpoint: &Checkpoint| {
            checkpoint.series(series.id.key()).map(|series| (checkpoint.elapsed_ns, series))
        };
        let (start, inside) = self.window(now.elapsed_ns, last);
        let mut totals = vec![start.map_or(Ok((0, Series::default())), read)?];
        // A very short step would have too few calls to say anything.
        let shortest_ns = ((now.elapsed_ns - totals[0].0) / MAX_STEPS).max(SHORTEST_STEP_NS);
        for checkpoint in inside {
            let (before_ns, at_ns) = (totals[totals.len() - 1].0, checkpoint.elapsed_ns);
            if (at_ns - before_ns).min(now.elapsed_ns - at_ns) >= shortest_ns - shortest_ns / 10 {
                totals.push(read(checkpoint)?);
            }
        }
        totals.push((now.elapsed_ns, series.clone()));
        let step = |pair: &[(u64, Series)]| {
            let mut step = pair[1].1.clone();
            step.subtract(&pair[0].1);
            (pair[1].0 - pair[0].0, step)
        };
        Ok(totals.windows(2).map(step).collect())
    }
}
