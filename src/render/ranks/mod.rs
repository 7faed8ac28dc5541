//! Compares the ranks of a merged snapshot: how each span's time differs from rank to rank.
//!
//! The tables here, the sentences on stragglers and the page's heat map all take their times from
//! [`Clock::times`], so that they all name the same rank. The exception is the column `highest`,
//! which compares the longer of each rank's host time and GPU time.

mod stragglers;

use std::cmp::Reverse;
use std::collections::BTreeSet;

#[cfg(feature = "html")]
pub(super) use self::stragglers::Lag;
use super::Report;
use super::human::{count, nanos, total};
use super::table::Table;
use crate::snapshot::{Process, ProcessShare, Series};

/// The kind of time by which ranks are compared.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clock {
    Host,
    Gpu,
    Kernel,
}

impl Clock {
    /// One process's host time or GPU time in a series. A `ProcessShare` has no kernel time.
    ///
    /// Processes may have timed different fractions of their entries on the GPU, so a GPU time is
    /// scaled up as if every entry had been timed.
    fn time(self, share: &ProcessShare) -> Option<u64> {
        match self {
            Self::Host => Some(share.host_ns),
            Self::Gpu => {
                let entries = u128::from(share.entries.max(share.gpu_entries));
                let ns =
                    (u128::from(share.gpu_ns?) * entries).checked_div(share.gpu_entries.into())?;
                Some(ns.try_into().unwrap_or(u64::MAX))
            }
            Self::Kernel => None,
        }
    }

    /// The index and the time of each process that measured the series. A process that lacks the
    /// series is left out, and does not count as zero, since it has another job. For example, only
    /// rank 0 may write checkpoints.
    pub(super) fn times(self, series: &Series) -> impl Iterator<Item = (usize, u64)> {
        let shares = series.by_process.iter();
        let kernels = if self == Self::Kernel { &series.kernel_ns_by_process[..] } else { &[] };
        (shares.filter_map(move |share| Some((share.process(), self.time(share)?))))
            .chain(kernels.iter().map(|share| (share.process as usize, share.kernel_ns)))
    }

    /// The median of the processes' [times](Self::times). Of an even number it takes the lower one,
    /// so that the slower of two ranks is compared with the faster.
    pub(super) fn median(self, series: &Series) -> Option<u64> {
        let mut times: Vec<u64> = self.times(series).map(|(_, ns)| ns).collect();
        let middle = times.len().checked_sub(1)? / 2;
        Some(*times.select_nth_unstable(middle).1)
    }
}

/// Whether the GPU time of some process is scaled up from a part of its entries.
pub(super) fn is_estimated(series: &Series) -> bool {
    series.by_process.iter().any(|share| (1..share.entries).contains(&share.gpu_entries))
}

/// The least, the mean and the greatest of some times, as text.
fn min_mean_max(times: impl Iterator<Item = u64>) -> [String; 3] {
    let times: Vec<u64> = times.collect();
    let mean = total(times.iter().copied()).checked_div(times.len() as u64);
    [times.iter().copied().min(), mean, times.iter().copied().max()]
        .map(|ns| ns.map(nanos).unwrap_or_default())
}

/// The index of the process that has the longest host or GPU time, unless the shortest would be
/// printed the same.
fn highest(series: &Series) -> Option<usize> {
    let longer = |share: &ProcessShare| share.host_ns.max(Clock::Gpu.time(share).unwrap_or(0));
    let [least, _, most] = min_mean_max(series.by_process.iter().map(longer));
    let highest = series.by_process.iter().max_by_key(|share| longer(share))?;
    (least != most).then(|| highest.process())
}

/// The table of each series' host time and GPU time over the ranks.
pub(super) fn time_table(report: &Report<'_>) -> Table {
    let rows: Vec<&Series> =
        report.spans.iter().copied().filter(|series| !series.by_process.is_empty()).collect();
    let [gpu_min, gpu_mean, gpu_max] = if rows.iter().any(|series| is_estimated(series)) {
        ["est. gpu min", "est. gpu mean", "est. gpu max"]
    } else {
        ["gpu min", "gpu mean", "gpu max"]
    };
    let headings =
        ["span by rank", "ranks", "min", "mean", "max", "highest", gpu_min, gpu_mean, gpu_max];
    Table::of(headings, &rows, report.full, |series| {
        let [[min, mean, max], [gpu_min, gpu_mean, gpu_max]] = [Clock::Host, Clock::Gpu]
            .map(|clock| min_mean_max(clock.times(series).map(|(_, ns)| ns)));
        let highest = highest(series).map(|at| report.snapshot.processes[at].to_string());
        let (name, ranks) = (report.names.of(&series.id, None), series.by_process.len() as u64);
        [
            name,
            count(ranks),
            min,
            mean,
            max,
            highest.unwrap_or_default(),
            gpu_min,
            gpu_mean,
            gpu_max,
        ]
    })
}

/// The table of each series' kernel time over the ranks. It is apart from [`time_table`], since a
/// span that a CUDA graph replays has kernel time but no entries.
pub(super) fn kernel_time_table(report: &Report<'_>) -> Table {
    let mut rows = report.spans.clone();
    rows.retain(|series| !series.kernel_ns_by_process.is_empty());
    rows.sort_by_key(|series| Reverse(series.kernels.kernel_ns));
    let headings = ["kernel time by rank", "ranks", "min", "mean", "max", "highest"];
    Table::of(headings, &rows, report.full, |series| {
        let [min, mean, max] = min_mean_max(Clock::Kernel.times(series).map(|(_, ns)| ns));
        let highest = Clock::Kernel.times(series).max_by_key(|&(_, ns)| ns).filter(|_| min != max);
        let highest = highest.map(|(at, _)| report.snapshot.processes[at].to_string());
        let ranks = count(series.kernel_ns_by_process.len() as u64);
        [report.names.of(&series.id, None), ranks, min, mean, max, highest.unwrap_or_default()]
    })
}

/// Notes that say if several processes have the same rank, or if a rank below the highest is
/// missing.
pub(super) fn notes(processes: &[Process]) -> Vec<String> {
    let (mut ranks, mut repeated) = (BTreeSet::new(), BTreeSet::new());
    for rank in processes.iter().filter_map(Process::rank) {
        if !ranks.insert(rank) {
            repeated.insert(rank);
        }
    }
    let mut notes = Vec::new();
    if let Some(rank) = repeated.first() {
        notes.push(format!("several processes are rank {rank}, so these may be several runs"));
    }
    if ranks.len() > 1
        && let Some(&last) = ranks.last()
        && let Some(first) = (0..last).find(|rank| !ranks.contains(rank))
    {
        notes.push(match u64::from(last) - ranks.len() as u64 {
            0 => format!("rank {first} is missing"),
            others => format!("rank {first} and {} more are missing", count(others)),
        });
    }
    notes
}
