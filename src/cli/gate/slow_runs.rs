//! Finds the runs in which the whole machine was slow, and sets them aside.
//!
//! Such a run says nothing about the code, yet it would widen every interval until no regression
//! could be seen. Unusually fast runs are never set aside, since noise does not make a run fast.

use super::reading::Reading;
use super::shift::log;
use super::subjects::Subject;
use super::time_kind::TimeKind;
use super::{NEW, OLD, Sides, median};

/// To be set aside, a run must be slower than the median run of its side by more than this
/// fraction.
const LEAST_EXCESS: f64 = 0.05;
/// It must also be slower by this many times the usual spread, which is how much slower a side's
/// median run is than its fastest.
const TIMES_THE_SPREAD: f64 = 4.0;
/// At most one run in this many is set aside.
const ONE_IN: usize = 3;

pub(super) struct SlowRun {
    pub(super) side: usize,
    pub(super) run: usize,
    /// Whether it was the GPU that was slow. If not, it was the host.
    pub(super) is_gpu: bool,
    /// How much slower the run was than the median run of its side. It is 0.3 for 30%.
    pub(super) excess: f64,
}

/// Removes the slow runs' readings from the subjects, and returns those runs.
pub(super) fn set_aside(subjects: &mut [Subject<'_>], run_counts: Sides<usize>) -> Vec<SlowRun> {
    let mut found = Vec::new();
    // Different things slow the host and the GPU, so each is judged alone.
    for is_gpu in [false, true] {
        let mut group: Vec<&mut Subject<'_>> = (subjects.iter_mut())
            .filter(|subject| subject.time_kind != TimeKind::Open)
            .filter(|subject| {
                matches!(subject.time_kind, TimeKind::Gpu | TimeKind::Kernel) == is_gpu
            })
            .collect();
        let slowness = [OLD, NEW].map(|side| {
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

/// The index and the *slowness* of each run of one side, the fastest first. Each subject in a run
/// is compared with its own median over the runs. The slowness is the median of those ratios, as a
/// logarithm.
fn slowness<'a>(subjects: impl Iterator<Item = &'a [Reading]>, runs: usize) -> Vec<(usize, f64)> {
    let level = |reading: &Reading| log(reading.steadiest_ns());
    let mut excesses = vec![Vec::new(); runs];
    for readings in subjects {
        let usual = median(readings.iter().map(level)).unwrap_or(0.0);
        for reading in readings {
            excesses[reading.run].push(level(reading) - usual);
        }
    }
    let medians = excesses.into_iter().map(|excesses| median(excesses.into_iter()));
    let mut runs: Vec<(usize, f64)> =
        medians.enumerate().filter_map(|(run, excess)| Some((run, excess?))).collect();
    runs.sort_by(|a, b| a.1.total_cmp(&b.1));
    runs
}

/// For each run to set aside: its side, its index, and how far its slowness is over that of its
/// side's median run.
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
