//! How a merged snapshot's spans spread over its ranks.
//!
//! The table here, the stragglers and the page's heat map all compare ranks by [`Clock::times`], so
//! that they name the same rank.

mod stragglers;

use std::cmp::Reverse;
use std::collections::BTreeSet;

#[cfg(feature = "html")]
pub(super) use self::stragglers::Lag;
use super::Report;
use super::human::{count, nanos, total};
use super::table::Table;
use crate::snapshot::{Process, ProcessShare, Series};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Clock {
    Host,
    Gpu,
    Kernel,
}

impl Clock {
    /// Processes may have timed different parts of their entries on the GPU, so each is taken as if
    /// it had timed all.
    fn time(self, share: &ProcessShare) -> Option<u64> {
        match self {
            Self::Host => return Some(share.host_ns),
            Self::Kernel => return None,
            Self::Gpu => {}
        }
        let entries = u128::from(share.entries.max(share.gpu_entries));
        let ns = (u128::from(share.gpu_ns?) * entries).checked_div(share.gpu_entries.into())?;
        Some(ns.try_into().unwrap_or(u64::MAX))
    }

    /// Each process that measured the span, with its time. One that lacks the span has another job,
    /// as all but rank 0 do for a checkpoint.
    pub(super) fn times(self, series: &Series) -> impl Iterator<Item = (usize, u64)> {
        let shares = series.by_process.iter();
        let kernels = if self == Self::Kernel { &series.kernel_ns_by_process[..] } else { &[] };
        (shares.filter_map(move |share| Some((share.process(), self.time(share)?))))
            .chain(kernels.iter().map(|share| (share.process as usize, share.kernel_ns)))
    }

    /// The lower median of those times, so that the slower of two is compared with the faster.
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

/// The least, the mean and the greatest.
fn range(times: impl Iterator<Item = u64>) -> [String; 3] {
    let times: Vec<u64> = times.collect();
    let mean = total(times.iter().copied()).checked_div(times.len() as u64);
    [times.iter().copied().min(), mean, times.iter().copied().max()]
        .map(|ns| ns.map(nanos).unwrap_or_default())
}

/// The process with the longest time on either clock, unless all would be written alike.
fn highest(series: &Series) -> Option<usize> {
    let longer = |share: &ProcessShare| share.host_ns.max(Clock::Gpu.time(share).unwrap_or(0));
    let [least, _, most] = range(series.by_process.iter().map(longer));
    let highest = series.by_process.iter().max_by_key(|share| longer(share))?;
    (least != most).then(|| highest.process())
}

pub(super) fn spread(report: &Report<'_>) -> Table {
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
        let [[min, mean, max], [gpu_min, gpu_mean, gpu_max]] =
            [Clock::Host, Clock::Gpu].map(|clock| range(clock.times(series).map(|(_, ns)| ns)));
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

/// It is a table of its own, since a graph's spans have kernel time and no entries.
pub(super) fn kernel_spread(report: &Report<'_>) -> Table {
    let mut rows = report.spans.clone();
    rows.retain(|series| !series.kernel_ns_by_process.is_empty());
    rows.sort_by_key(|series| Reverse(series.kernels.kernel_ns));
    let headings = ["kernel time by rank", "ranks", "min", "mean", "max", "highest"];
    Table::of(headings, &rows, report.full, |series| {
        let [min, mean, max] = range(Clock::Kernel.times(series).map(|(_, ns)| ns));
        let highest = Clock::Kernel.times(series).max_by_key(|&(_, ns)| ns).filter(|_| min != max);
        let highest = highest.map(|(at, _)| report.snapshot.processes[at].to_string());
        let ranks = count(series.kernel_ns_by_process.len() as u64);
        [report.names.of(&series.id, None), ranks, min, mean, max, highest.unwrap_or_default()]
    })
}

/// Says if a rank is there twice, or is missing below the highest.
pub(super) fn notes(processes: &[Process]) -> impl Iterator<Item = String> {
    let mut ranks = BTreeSet::new();
    let all = processes.iter().filter_map(Process::rank);
    let repeated = all.filter(|&rank| !ranks.insert(rank)).min();
    let absent = (0..).zip(&ranks).find(|&(expected, &rank)| expected != rank);
    let missing =
        absent.zip(ranks.last()).filter(|_| ranks.len() > 1).map(|((first, _), &last)| {
            match u64::from(last) - ranks.len() as u64 {
                0 => format!("rank {first} is missing"),
                others => format!("rank {first} and {} more are missing", count(others)),
            }
        });
    let repeated = repeated
        .map(|rank| format!("several processes are rank {rank}, so these may be several runs"));
    repeated.into_iter().chain(missing)
}
