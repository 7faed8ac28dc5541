//! Finds a run in which the whole machine was slow.
//!
//! Such a run says nothing about the code, yet it would widen every interval until no regression
//! could be seen. Only slow runs are set aside, since noise makes none fast.

use super::measure::Measure;
use super::reading::Reading;
use super::shift::log;
use super::subjects::Subject;
use super::{Sides, median};

/// A slow run is slower than its side's median run by at least this part,
const LEAST_EXCESS: f64 = 0.05;
/// and by this many times as much as a median run is slower than the fastest of its side.
const TIMES_THE_SPREAD: f64 = 4.0;
/// At most one run in this many is set aside.
const ONE_IN: usize = 3;

pub(super) struct SlowRun {
    pub(super) side: usize,
    pub(super) run: usize,
    /// Whether it was the GPU that was slow, or the host.
    pub(super) is_gpu: bool,
    /// 0.3 if it was 30% slower than its side's median run.
    pub(super) excess: f64,
}

/// Takes the slow runs' readings out of the subjects.
pub(super) fn set_aside(subjects: &mut [Subject<'_>], run_counts: Sides<usize>) -> Vec<SlowRun> {
    let mut found = Vec::new();
    // The host and the GPU are slowed by different things.
    for is_gpu in [false, true] {
        let mut group: Vec<&mut Subject<'_>> = (subjects.iter_mut())
            .filter(|subject| subject.measure != Measure::Open)
            .filter(|subject| matches!(subject.measure, Measure::Gpu | Measure::Kernel) == is_gpu)
            .collect();
        let slowness = [0, 1].map(|side| {
            slowness(group.iter().map(|subject| &subject.readings[side][..]), run_counts[side])
        });
        for (side, run, excess) in outliers(&slowness) {
            for readings in group.iter_mut().map(|subject| &mut subject.readings[side]) {
                if readings.len() > 1 {
                    readings.retain(|reading| reading.run != run);
                }
            }
            found.push(SlowRun { side, run, is_gpu, excess: excess.exp_m1() });
        }
    }
    found
}

/// Each run of one side, and how much slower than usual its median subject was. The fastest is first.
fn slowness<'a>(subjects: impl Iterator<Item = &'a [Reading]>, runs: usize) -> Vec<(usize, f64)> {
    let level = |reading: &Reading| log(reading.steadiest_ns());
    let mut excesses = vec![Vec::new(); runs];
    for readings in subjects {
        let usual = median(readings.iter().map(level)).unwrap_or(0.0);
        readings.iter().for_each(|reading| excesses[reading.run].push(level(reading) - usual));
    }
    let medians = excesses.into_iter().map(|excesses| median(excesses.into_iter()));
    let mut runs: Vec<(usize, f64)> =
        medians.enumerate().filter_map(|(run, excess)| Some((run, excess?))).collect();
    runs.sort_by(|a, b| a.1.total_cmp(&b.1));
    runs
}

/// The side, the run and the excess of each that stands out.
fn outliers(slowness: &Sides<Vec<(usize, f64)>>) -> Vec<(usize, usize, f64)> {
    let middle = |runs: &[(usize, f64)]| runs[runs.len() / 2].1;
    let sides = slowness.iter().filter(|runs| runs.len() > 1);
    let spread = sides.map(|runs| middle(runs) - runs[0].1).fold(0.0, f64::max);
    let least = LEAST_EXCESS.ln_1p().max(TIMES_THE_SPREAD * spread);
    let mut found = Vec::new();
    for (side, runs) in slowness.iter().enumerate() {
        let slowest = runs.iter().rev().take(runs.len() / ONE_IN);
        found.extend(slowest.map(|&(run, slowness)| (side, run, slowness - middle(runs))));
    }
    found.retain(|&(_, _, excess)| excess > least);
    found
}
