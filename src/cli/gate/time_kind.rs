//! The kinds of time that the gate compares, and how much of each kind a series takes per call.

use super::replays::ReplayedCalls;
use crate::snapshot::{Distribution, Series};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum TimeKind {
    Host,
    Gpu,
    Kernel,
    Latency,
    /// The time in entries that have not exited. It is compared only where no call has finished in
    /// a new run, as in a hang.
    Open,
}

impl TimeKind {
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

/// One kind of time of one series in one run.
#[derive(Clone, Copy)]
pub(super) struct TimePerCall {
    pub(super) per_call_ns: f64,
    pub(super) calls: u64,
}

/// How many of a series' `entries` were not inside another entry of the same series. A recursion
/// counts once, as it does in the total time. The distribution has that count, but a file may lack
/// the distribution.
fn outermost_entries(distribution: &Distribution, entries: u64) -> u64 {
    if distribution.is_empty() { entries } else { distribution.count() }
}

/// A series' time per call, or `None` if it has no calls or no time of this kind. With `is_async`,
/// a call is a whole span, and otherwise it is one entry.
pub(super) fn time(series: &Series, time_kind: TimeKind, is_async: bool) -> Option<TimePerCall> {
    let entries = outermost_entries(&series.host_distribution, series.entries);
    let calls = Some(if is_async { series.closed } else { entries }).filter(|&calls| calls > 0)?;
    let total_ns = match time_kind {
        TimeKind::Host => series.host_ns as f64,
        TimeKind::Latency => series.lifetime_ns.filter(|_| is_async)? as f64,
        TimeKind::Kernel => series.kernels.kernel_ns? as f64,
        TimeKind::Open => return None,
        // Sampling may have timed only some entries. Their mean is taken to hold for all.
        TimeKind::Gpu => {
            let timed = outermost_entries(&series.gpu_distribution, series.gpu.gpu_entries);
            series.gpu.gpu_ns.filter(|_| timed > 0)? as f64 / timed as f64 * entries as f64
        }
    };
    Some(TimePerCall { per_call_ns: total_ns / calls as f64, calls })
}

/// A series' kernel time per call. If a CUDA graph replayed its kernels, `replays` has the number
/// of calls.
pub(super) fn kernel_time(
    series: &Series,
    replays: &ReplayedCalls<'_>,
    is_async: bool,
) -> Option<TimePerCall> {
    let Some(calls) = replays.calls(&series.id) else {
        return time(series, TimeKind::Kernel, is_async);
    };
    let total_ns = series.kernels.kernel_ns.filter(|_| calls > 0)?;
    Some(TimePerCall { per_call_ns: total_ns as f64 / calls as f64, calls })
}
