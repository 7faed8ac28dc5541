//! Finds the *stragglers*: the ranks that spend much longer in some span than the median rank does.
//! A rank's *excess* in a span is its time there less the median.

use std::cmp::Reverse;

use super::Clock;
use crate::render::human::nanos;
use crate::render::{Report, more};
use crate::snapshot::Series;

/// A straggler's time in the span is at least this many times the median.
const LEAST_RATIO: f64 = 1.25;
/// A straggler's excess is at least this share of a rank's mean self time, on the host, on the GPU
/// or in kernels, whichever is greatest.
const LEAST_SHARE: f64 = 0.05;
/// A straggler's excess is at least this long, since the scheduler alone can cause a smaller one.
const LEAST_EXCESS_NS: u64 = 1_000_000;
/// The spans in which a rank has at least this share of its greatest excess count as tied.
const TIE: f64 = 0.9;
/// With `--last`, no straggler is named if the processes' snapshots differ in length by more than
/// this ratio. That difference alone would make up most of [`LEAST_RATIO`].
const MOST_UNEVEN: f64 = 1.15;
const MAX_STRAGGLERS: usize = 5;
const MAX_STRAGGLERS_IN_FULL: usize = 1000;

/// One process's time in one series, where that is well over the median of all processes.
#[derive(Clone, Copy)]
pub(in crate::render) struct Lag<'a> {
    pub(in crate::render) series: &'a Series,
    pub(in crate::render) clock: Clock,
    process: usize,
    ns: u64,
    median_ns: u64,
}

impl Lag<'_> {
    fn excess_ns(&self) -> u64 {
        self.ns - self.median_ns
    }

    /// Decides between tied spans, of which the greatest is named. A span has the same excess as
    /// its slow child, give or take noise, and the outer span is to win. It is the one that has
    /// more time, or if the times are equal, less self time.
    fn tie_breaker(&self) -> impl Ord {
        let kernel_self_ns =
            self.series.kernels.kernel_self_ns.filter(|_| self.clock == Clock::Kernel);
        (self.ns, Reverse(kernel_self_ns.unwrap_or(self.series.host_self_ns)))
    }
}

/// The processes that are well over the median.
fn over_the_median(series: &Series, clock: Clock) -> impl Iterator<Item = Lag<'_>> {
    let median_ns = clock.median(series).unwrap_or(0);
    (clock.times(series))
        .filter(move |&(_, ns)| ns > median_ns && ns as f64 >= median_ns as f64 * LEAST_RATIO)
        .map(move |(process, ns)| Lag { series, clock, process, ns, median_ns })
}

impl<'a> Report<'a> {
    /// A note if the processes' snapshots cover such different lengths of time that their totals
    /// cannot be compared.
    pub(in crate::render) fn uneven_windows_note(&self) -> Option<String> {
        let (shortest_ns, longest_ns) = (self.shortest_window_ns?, self.snapshot.elapsed_ns);
        (longest_ns as f64 > shortest_ns as f64 * MOST_UNEVEN).then(|| {
            let [shortest, longest] = [shortest_ns, longest_ns].map(nanos);
            format!(
                "the processes cover from {shortest} to {longest}, so their totals cannot be \
                 compared, and no straggler is named; try another --last"
            )
        })
    }

    /// For each straggler, the span in which it has the greatest excess. Of spans whose excess is
    /// within `TIE` of that, the longest is chosen. The worst straggler comes first.
    pub(in crate::render) fn lags(&self) -> Vec<Lag<'a>> {
        if self.uneven_windows_note().is_some() {
            return Vec::new();
        }
        let (processes, spans) = (self.snapshot.processes.len(), &self.snapshot.spans);
        let mean_busy_ns = self.longest_busy_ns() as f64 / processes.max(1) as f64;
        let least_ns = LEAST_EXCESS_NS.max((mean_busy_ns * LEAST_SHARE) as u64);

        let all: Vec<Lag<'a>> = (spans.iter())
            .flat_map(|series| {
                [Clock::Host, Clock::Gpu, Clock::Kernel].map(|on| over_the_median(series, on))
            })
            .flatten()
            .collect();
        // For each process, the least excess with which a span can be named.
        let mut thresholds = vec![least_ns; processes];
        for lag in &all {
            thresholds[lag.process] =
                thresholds[lag.process].max((lag.excess_ns() as f64 * TIE) as u64);
        }
        let mut worst: Vec<Option<Lag<'a>>> = vec![None; processes];
        for lag in all.into_iter().filter(|lag| lag.excess_ns() >= thresholds[lag.process]) {
            if worst[lag.process].is_none_or(|known| lag.tie_breaker() > known.tie_breaker()) {
                worst[lag.process] = Some(lag);
            }
        }
        let mut found: Vec<Lag<'a>> = worst.into_iter().flatten().collect();
        found.sort_by_key(|lag| Reverse(lag.excess_ns()));
        found
    }

    /// A sentence for each of the [`lags`](Self::lags).
    pub(crate) fn stragglers(&self) -> Vec<String> {
        let lags = self.lags();
        let most = if self.full { MAX_STRAGGLERS_IN_FULL } else { MAX_STRAGGLERS };
        let (shown, others) = lags.split_at(lags.len().min(most));
        let sentences = shown.iter().map(|lag| {
            let process = &self.snapshot.processes[lag.process];
            let span = self.names.of(&lag.series.id, None);
            let place = match lag.clock {
                Clock::Host => "",
                Clock::Gpu => " on the GPU",
                Clock::Kernel => ", by kernel time",
            };
            match lag.median_ns {
                0 => format!(
                    "{process} spends {} in {span}{place}, where the median is 0 s",
                    nanos(lag.ns)
                ),
                _ => {
                    let ratio = lag.ns as f64 / lag.median_ns as f64;
                    format!("{process} spends {ratio:.1} times the median in {span}{place}")
                }
            }
        });
        sentences.chain((!others.is_empty()).then(|| more(others.len()))).collect()
    }
}
