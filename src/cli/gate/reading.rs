//! The figures of one subject in one run, such as the mean host time of a span.

use super::replays::ReplayedCalls;
use super::time_kind::{TimeKind, kernel_time, time};
use crate::snapshot::{BUCKETS_PER_OCTAVE, Distribution, MetricTotals, Series, TimerTotals};

/// One kind of time of one span, metric or timer in one run. The times are per call.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// The run's index among the runs of its side.
    pub(super) run: usize,
    pub(super) calls: f64,
    pub(super) mean_ns: f64,
    /// The self time: the part of `mean_ns` that is not in any child.
    pub(super) self_ns: f64,
    /// The standard error of `mean_ns`, as a fraction of it. This is how far the mean would vary
    /// between runs merely because the calls differ from each other. It is zero if it is not known.
    pub(super) standard_error: f64,
    /// The mean without the two longest calls, which may be stalls of the machine. It is zero if it
    /// is not known.
    pub(super) trimmed_ns: f64,
    /// It is `None` if the snapshot has no histogram of whole calls for this kind of time.
    pub(super) fast: Option<FastestQuarter>,
    /// Whether this is an old run's GPU time that stands in for its host time. That is done where
    /// the GPU limited a span in the old runs, and the host limits it in the new ones.
    pub(super) is_gpu_for_host: bool,
}

/// The mean time of the fastest quarter of the calls.
///
/// Noise adds time to some calls and takes it from none, so this moves far less than the mean of
/// all calls. A quantile would jump from one bucket of the histogram to the next, and a mean does
/// not.
#[derive(Clone, Copy)]
pub(super) struct FastestQuarter {
    pub(super) ns: f64,
    /// How far off `ns` may be because of the width of the histogram's buckets, as the logarithm of
    /// a ratio.
    pub(super) bucket_error: f64,
}

/// The time in nanoseconds at which a bucket begins. Adding 0.5 to the index gives its middle.
fn bucket_start_ns(bucket: f64) -> f64 {
    (bucket / f64::from(BUCKETS_PER_OCTAVE)).exp2() * 1e9
}

/// The standard error of the mean, as a fraction of the mean. It is large if a few calls took most
/// of the time. If `times` has the polls of async calls, the true error is at least this large.
fn standard_error(times: &Distribution, calls: f64) -> f64 {
    let (mut sum, mut squares) = (0.0, 0.0);
    for &(index, count) in times.buckets() {
        let ns = bucket_start_ns(f64::from(index) + 0.5);
        sum += count as f64 * ns;
        squares += count as f64 * ns * ns;
    }
    if sum == 0.0 { 0.0 } else { (squares / (sum * sum) - 1.0 / calls).max(0.0).sqrt() }
}

/// The mean without the two longest calls, or zero if there are no others.
fn trimmed_ns(times: &Distribution) -> f64 {
    let (mut to_skip, mut sum) = (2, 0.0);
    for &(index, count) in times.buckets().iter().rev() {
        let skipped = count.min(to_skip);
        to_skip -= skipped;
        sum += (count - skipped) as f64 * bucket_start_ns(f64::from(index) + 0.5);
    }
    sum / (times.count() as f64 - 2.0).max(1.0)
}

impl FastestQuarter {
    fn of(times: &Distribution) -> Option<Self> {
        let ns = |time: std::time::Duration| time.as_nanos() as f64;
        let (min, max) = (times.min().map(ns), times.max().map_or(f64::INFINITY, ns));
        let all = times.count() as f64;
        let wanted = (all / 4.0).max(1.0);
        let (mut left, mut sum, mut bucket_error) = (wanted - times.zero_count() as f64, 0.0, 0.0);
        let mut shortest = min.filter(|_| times.zero_count() == 0);
        for &(index, count) in times.buckets() {
            let mut count = count as f64;
            // The time of the fastest call is known exactly.
            if let Some(shortest) = shortest.take() {
                (sum, left, count) = (shortest, left - 1.0, count - 1.0);
            }
            let taken = count.min(left);
            if taken > 0.0 {
                // The other calls are taken to be spread evenly over their bucket. That is nearly
                // true, unless the bucket holds most of the calls, which may then all be at one end
                // of it.
                let low = bucket_start_ns(f64::from(index)).max(min.unwrap_or(0.0));
                let high = bucket_start_ns(f64::from(index + 1)).min(max).max(low);
                sum += taken * (low + (high - low) * taken / count / 2.0);
                bucket_error += taken * (high / low).ln() * (count / all).powi(2);
                left -= taken;
            }
        }
        let mean = times.mean().map(ns)?;
        Some(Self { ns: (sum / wanted).min(mean), bucket_error: bucket_error / wanted })
    }
}

impl Reading {
    /// A reading that has only a mean, of `calls` calls that took `total_ns` in all. It is `None`
    /// if there were no calls.
    pub(super) fn from_total(run: usize, calls: u64, total_ns: f64) -> Option<Self> {
        let (calls, mean_ns) = (calls as f64, total_ns / calls as f64);
        (calls > 0.0).then_some(Self {
            run,
            calls,
            mean_ns,
            self_ns: mean_ns,
            standard_error: 0.0,
            trimmed_ns: 0.0,
            fast: None,
            is_gpu_for_host: false,
        })
    }

    fn with_histogram(self, times: &Distribution) -> Self {
        let standard_error = standard_error(times, times.count() as f64);
        Self {
            standard_error,
            trimmed_ns: trimmed_ns(times),
            fast: FastestQuarter::of(times),
            ..self
        }
    }

    pub(super) fn of_span(
        run: usize,
        series: &Series,
        time_kind: TimeKind,
        is_async: bool,
    ) -> Option<Self> {
        let (times, own, whole) = match time_kind {
            TimeKind::Host => (&series.host_distribution, series.host_self_ns, series.host_ns),
            TimeKind::Gpu => {
                (&series.gpu_distribution, series.gpu.gpu_self_ns.unwrap_or(0), series.gpu.gpu_ns?)
            }
            TimeKind::Latency => (&series.lifetime_distribution, 0, 0),
            TimeKind::Kernel | TimeKind::Open => return None,
        };
        let is_latency = time_kind == TimeKind::Latency;
        let time = time(series, time_kind, is_async || is_latency)?;
        let plain = Self::from_total(run, time.calls, time.per_call_ns * time.calls as f64)?;
        let reading = Self { self_ns: plain.mean_ns * own as f64 / whole.max(1) as f64, ..plain };
        // An async span's histograms of host time and GPU time hold polls, and not calls. How many
        // polls a call takes does not depend only on the code, so these give no fastest quarter.
        Some(match time_kind {
            TimeKind::Host if is_async => {
                Self { standard_error: standard_error(times, reading.calls), ..reading }
            }
            TimeKind::Gpu if is_async => reading,
            _ => reading.with_histogram(times),
        })
    }

    /// A series' kernel time. A snapshot has no histogram of that, so the reading has only a mean.
    pub(super) fn of_kernels(
        run: usize,
        series: &Series,
        replays: &ReplayedCalls<'_>,
        is_async: bool,
    ) -> Option<Self> {
        let (time, sums) = (kernel_time(series, replays, is_async)?, &series.kernels);
        let plain = Self::from_total(run, time.calls, sums.kernel_ns? as f64)?;
        Some(Self { self_ns: sums.kernel_self_ns.unwrap_or(0) as f64 / plain.calls, ..plain })
    }

    pub(super) fn of_metric(
        run: usize,
        metric: &MetricTotals,
        time_kind: TimeKind,
    ) -> Option<Self> {
        match time_kind {
            TimeKind::Gpu => {
                Self::from_total(run, metric.gpu_entries, metric.gpu_time?.as_nanos() as f64)
                    .map(|timed| Self { calls: timed.calls.max(metric.entries as f64), ..timed })
            }
            _ => Self::from_total(run, metric.entries, metric.host_time.as_nanos() as f64),
        }
    }

    pub(super) fn of_timer(run: usize, timer: &TimerTotals) -> Option<Self> {
        let times = &timer.intervals;
        let plain = Self::from_total(run, times.count(), times.sum().as_nanos() as f64)?;
        Some(plain.with_histogram(times))
    }

    /// Combines the readings of several series in one run into their weighted mean. Each part comes
    /// with its weight.
    pub(super) fn pooled(run: usize, parts: &[(f64, Self)]) -> Self {
        let weights: f64 = parts.iter().map(|(weight, _)| weight).sum();
        let mean = |of: fn(&Self) -> f64| {
            parts.iter().map(|(weight, part)| weight * of(part)).sum::<f64>() / weights
        };
        let fast = parts.iter().all(|(_, part)| part.fast.is_some()).then(|| FastestQuarter {
            ns: mean(|part| part.fast.map_or(0.0, |fast| fast.ns)),
            bucket_error: mean(|part| part.fast.map_or(0.0, |fast| fast.bucket_error)),
        });
        let mean_ns = mean(|part| part.mean_ns);
        let errors = parts.iter().map(|(weight, part)| weight * part.mean_ns * part.standard_error);
        Self {
            run,
            standard_error: errors.fold(0.0, f64::hypot) / weights / mean_ns.max(1.0),
            calls: parts.iter().map(|(_, part)| part.calls).sum(),
            mean_ns,
            self_ns: mean(|part| part.self_ns),
            trimmed_ns: mean(|part| part.trimmed_ns),
            fast,
            is_gpu_for_host: parts.iter().all(|(_, part)| part.is_gpu_for_host),
        }
    }

    /// The reading as it would be if every call took `ratio` times as long.
    pub(super) fn scaled(self, ratio: f64) -> Self {
        let fast = self.fast.map(|fast| FastestQuarter { ns: fast.ns * ratio, ..fast });
        let [mean_ns, self_ns, trimmed_ns] =
            [self.mean_ns, self.self_ns, self.trimmed_ns].map(|ns| ns * ratio);
        Self { mean_ns, self_ns, trimmed_ns, fast, ..self }
    }

    pub(super) fn total_ns(&self) -> f64 {
        self.mean_ns * self.calls
    }

    /// The figure that noise moves least: the fastest quarter if there is one, or else the mean.
    pub(super) fn steadiest_ns(&self) -> f64 {
        self.fast.map_or(self.mean_ns, |fast| fast.ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fast(times: impl IntoIterator<Item = u64>) -> FastestQuarter {
        let mut distribution = Distribution::default();
        for ns in times {
            distribution.record(ns);
        }
        FastestQuarter::of(&distribution).unwrap()
    }

    #[test]
    fn the_fastest_quarter_is_within_a_percent_wherever_the_buckets_fall() {
        for least in (100_000..110_000).step_by(500) {
            let found = fast((0..1000).map(|at| least + at * 40));
            let exact = least as f64 + 124.5 * 40.0;
            assert!((found.ns / exact - 1.0).abs() < 0.01, "{} for {exact}", found.ns);
        }
    }

    #[test]
    fn few_calls_and_equal_calls_are_exact() {
        for found in [fast([700]), fast([900, 700, 5000, 800]), fast([700; 100])] {
            assert_eq!((found.ns, found.bucket_error), (700.0, 0.0));
        }
        assert_eq!(fast([0, 0, 700, 800]).ns, 0.0);
        assert!(FastestQuarter::of(&Distribution::default()).is_none());
    }
}
