//! The figures of one span, metric or timer in one run.

use super::measure::{Measure, kernel_time, time};
use super::replays::Replays;
use crate::snapshot::{BUCKETS_PER_OCTAVE, Distribution, MetricTotals, Series, TimerTotals};

#[derive(Clone, Copy)]
pub(super) struct Reading {
    /// The run's place on its side.
    pub(super) run: usize,
    pub(super) calls: f64,
    pub(super) mean_ns: f64,
    /// The part of `mean_ns` that is in no child.
    pub(super) own_ns: f64,
    /// The standard error of `mean_ns`, as a part of it. It is zero where that is not known.
    pub(super) luck: f64,
    /// The mean without the two longest calls, which may be stalls. It is zero where that is not known.
    pub(super) trimmed_ns: f64,
    /// `None` where no histogram of whole calls is kept.
    pub(super) fast: Option<Fast>,
    /// Whether it is an old GPU time, against which a new host time is judged.
    pub(super) is_gpu_for_host: bool,
}

/// The mean time of the fastest quarter of the calls.
///
/// Noise adds time to some calls and takes it from none, so this moves far less than the mean. It
/// is a mean, and no quantile, so that it does not jump from one bucket to the next.
#[derive(Clone, Copy)]
pub(super) struct Fast {
    pub(super) ns: f64,
    /// How far the histogram's buckets may have put it off, as the logarithm of a ratio.
    pub(super) blur: f64,
}

fn edge(bucket: f64) -> f64 {
    (bucket / f64::from(BUCKETS_PER_OCTAVE)).exp2() * 1e9
}

/// The standard error of the mean, as a part of it. It is large if a few calls took most of the time.
/// If `times` are those of the calls' polls, the true error is no smaller than this.
fn luck(times: &Distribution, calls: f64) -> f64 {
    let (mut sum, mut squares) = (0.0, 0.0);
    for &(index, count) in times.buckets() {
        let ns = edge(f64::from(index) + 0.5);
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
        sum += (count - skipped) as f64 * edge(f64::from(index) + 0.5);
    }
    sum / (times.count() as f64 - 2.0).max(1.0)
}

impl Fast {
    fn of(times: &Distribution) -> Option<Self> {
        let ns = |time: std::time::Duration| time.as_nanos() as f64;
        let (min, max) = (times.min().map(ns), times.max().map_or(f64::INFINITY, ns));
        let all = times.count() as f64;
        let wanted = (all / 4.0).max(1.0);
        let (mut left, mut sum, mut blur) = (wanted - times.zero_count() as f64, 0.0, 0.0);
        let mut shortest = min.filter(|_| times.zero_count() == 0);
        for &(index, count) in times.buckets() {
            let mut count = count as f64;
            // The very fastest call is known exactly.
            if let Some(shortest) = shortest.take() {
                (sum, left, count) = (shortest, left - 1.0, count - 1.0);
            }
            let taken = count.min(left);
            if taken > 0.0 {
                // The others are taken to lie evenly in their bucket. That is nearly so unless the
                // bucket holds most of the calls, which may then all be at one end of it.
                let low = edge(f64::from(index)).max(min.unwrap_or(0.0));
                let high = edge(f64::from(index + 1)).min(max).max(low);
                sum += taken * (low + (high - low) * taken / count / 2.0);
                blur += taken * (high / low).ln() * (count / all).powi(2);
                left -= taken;
            }
        }
        let mean = times.mean().map(ns)?;
        Some(Self { ns: (sum / wanted).min(mean), blur: blur / wanted })
    }
}

impl Reading {
    /// Of `calls` calls that took `total_ns` in all.
    pub(super) fn plain(run: usize, calls: u64, total_ns: f64) -> Option<Self> {
        let (calls, mean_ns) = (calls as f64, total_ns / calls as f64);
        (calls > 0.0).then_some(Self {
            run,
            calls,
            mean_ns,
            own_ns: mean_ns,
            luck: 0.0,
            trimmed_ns: 0.0,
            fast: None,
            is_gpu_for_host: false,
        })
    }

    fn with_histogram(self, times: &Distribution) -> Self {
        let luck = luck(times, times.count() as f64);
        Self { luck, trimmed_ns: trimmed_ns(times), fast: Fast::of(times), ..self }
    }

    pub(super) fn of_span(
        run: usize,
        series: &Series,
        measure: Measure,
        is_async: bool,
    ) -> Option<Self> {
        let (times, own, whole) = match measure {
            Measure::Host => (&series.host_distribution, series.host_self_ns, series.host_ns),
            Measure::Gpu => {
                (&series.gpu_distribution, series.gpu.gpu_self_ns.unwrap_or(0), series.gpu.gpu_ns?)
            }
            Measure::Latency => (&series.lifetime_distribution, 0, 0),
            Measure::Kernel | Measure::Open => return None,
        };
        let is_latency = measure == Measure::Latency;
        let time = time(series, measure, is_async || is_latency)?;
        let plain = Self::plain(run, time.calls, time.per_call_ns * time.calls as f64)?;
        let reading = Self { own_ns: plain.mean_ns * own as f64 / whole.max(1) as f64, ..plain };
        // A future's other histograms are of its polls, whose number is no fault of the code.
        Some(match measure {
            Measure::Host if is_async => Self { luck: luck(times, reading.calls), ..reading },
            Measure::Gpu if is_async => reading,
            _ => reading.with_histogram(times),
        })
    }

    /// No histogram of kernel time is kept, so it has only a mean.
    pub(super) fn of_kernels(
        run: usize,
        series: &Series,
        replays: &Replays<'_>,
        is_async: bool,
    ) -> Option<Self> {
        let (time, sums) = (kernel_time(series, replays, is_async)?, &series.kernels);
        let plain = Self::plain(run, time.calls, sums.kernel_ns? as f64)?;
        Some(Self { own_ns: sums.kernel_self_ns.unwrap_or(0) as f64 / plain.calls, ..plain })
    }

    pub(super) fn of_metric(run: usize, metric: &MetricTotals, measure: Measure) -> Option<Self> {
        match measure {
            Measure::Gpu => {
                Self::plain(run, metric.gpu_entries, metric.gpu_time?.as_nanos() as f64)
                    .map(|timed| Self { calls: timed.calls.max(metric.entries as f64), ..timed })
            }
            _ => Self::plain(run, metric.entries, metric.host_time.as_nanos() as f64),
        }
    }

    pub(super) fn of_timer(run: usize, timer: &TimerTotals) -> Option<Self> {
        let times = &timer.intervals;
        let plain = Self::plain(run, times.count(), times.sum().as_nanos() as f64)?;
        Some(plain.with_histogram(times))
    }

    /// Several series of one run as one, each with its weight.
    pub(super) fn pooled(run: usize, parts: &[(f64, Self)]) -> Self {
        let weights: f64 = parts.iter().map(|(weight, _)| weight).sum();
        let mean = |of: fn(&Self) -> f64| {
            parts.iter().map(|(weight, part)| weight * of(part)).sum::<f64>() / weights
        };
        let fast = parts.iter().all(|(_, part)| part.fast.is_some()).then(|| Fast {
            ns: mean(|part| part.fast.map_or(0.0, |fast| fast.ns)),
            blur: mean(|part| part.fast.map_or(0.0, |fast| fast.blur)),
        });
        let mean_ns = mean(|part| part.mean_ns);
        let errors = parts.iter().map(|(weight, part)| weight * part.mean_ns * part.luck);
        Self {
            run,
            luck: errors.fold(0.0, f64::hypot) / weights / mean_ns.max(1.0),
            calls: parts.iter().map(|(_, part)| part.calls).sum(),
            mean_ns,
            own_ns: mean(|part| part.own_ns),
            trimmed_ns: mean(|part| part.trimmed_ns),
            fast,
            is_gpu_for_host: parts.iter().all(|(_, part)| part.is_gpu_for_host),
        }
    }

    /// The same calls, if each took this many times as long.
    pub(super) fn times(self, ratio: f64) -> Self {
        let fast = self.fast.map(|fast| Fast { ns: fast.ns * ratio, ..fast });
        let [mean_ns, own_ns, trimmed_ns] =
            [self.mean_ns, self.own_ns, self.trimmed_ns].map(|ns| ns * ratio);
        Self { mean_ns, own_ns, trimmed_ns, fast, ..self }
    }

    pub(super) fn total_ns(&self) -> f64 {
        self.mean_ns * self.calls
    }

    /// The figure that noise moves least.
    pub(super) fn steadiest_ns(&self) -> f64 {
        self.fast.map_or(self.mean_ns, |fast| fast.ns)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fast(times: impl IntoIterator<Item = u64>) -> Fast {
        let mut distribution = Distribution::default();
        times.into_iter().for_each(|ns| distribution.record(ns));
        Fast::of(&distribution).unwrap()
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
            assert_eq!((found.ns, found.blur), (700.0, 0.0));
        }
        assert_eq!(fast([0, 0, 700, 800]).ns, 0.0);
        assert!(Fast::of(&Distribution::default()).is_none());
    }
}
