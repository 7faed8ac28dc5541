//! The kinds of time that the gate compares, and a series' time per call in each.

use super::replays::Replays;
use crate::snapshot::{Distribution, Series};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Measure {
    Host,
    Gpu,
    Kernel,
    Latency,
    /// The time in entries that have not exited, where the new run has no other.
    Open,
}

impl Measure {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Host => "host",
            Self::Gpu => "GPU",
            Self::Kernel => "kernel",
            Self::Latency => "latency",
            Self::Open => "still open",
        }
    }
}

/// One span's time in one run.
#[derive(Clone, Copy)]
pub(super) struct Time {
    pub(super) per_call_ns: f64,
    pub(super) calls: u64,
}

/// A recursion is one call, as in the total. A file may lack the distribution that counts those.
fn outermost(distribution: &Distribution, entries: u64) -> u64 {
    if distribution.is_empty() { entries } else { distribution.count() }
}

pub(super) fn time(series: &Series, measure: Measure, is_async: bool) -> Option<Time> {
    let entries = outermost(&series.host_distribution, series.entries);
    let calls = Some(if is_async { series.closed } else { entries }).filter(|&calls| calls > 0)?;
    let total_ns = match measure {
        Measure::Host => series.host_ns as f64,
        Measure::Latency => series.lifetime_ns.filter(|_| is_async)? as f64,
        Measure::Kernel => series.kernels.kernel_ns? as f64,
        Measure::Open => return None,
        // Sampling may have timed only some entries, and their mean stands for all.
        Measure::Gpu => {
            let timed = outermost(&series.gpu_distribution, series.gpu.gpu_entries);
            series.gpu.gpu_ns.filter(|_| timed > 0)? as f64 / timed as f64 * entries as f64
        }
    };
    Some(Time { per_call_ns: total_ns / calls as f64, calls })
}

/// Its kernel time, in a run that has these replays.
pub(super) fn kernel_time(series: &Series, replays: &Replays<'_>, is_async: bool) -> Option<Time> {
    let Some(calls) = replays.calls(&series.id) else {
        return time(series, Measure::Kernel, is_async);
    };
    let total_ns = series.kernels.kernel_ns.filter(|_| calls > 0)?;
    Some(Time { per_call_ns: total_ns as f64 / calls as f64, calls })
}
