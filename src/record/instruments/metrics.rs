//! The names and levels of the metrics. Their times are in the threads' shards.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use arrayvec::ArrayVec;

use super::check_name;
use crate::base::interner::Names;
use crate::record::Recorder;
use crate::snapshot::{MetricTotals, OVERFLOW_NAME};

/// The most metrics that one span or guard may add its time to.
pub(crate) const MAX_METRICS_PER_SCOPE: usize = 16;
/// The number that stands for all the metrics past the limit on names.
pub(crate) const OVERFLOW_METRIC: u32 = 0;

/// The numbers of the metrics that one span or guard adds its time to, each listed once.
pub(crate) type MetricList = ArrayVec<u32, MAX_METRICS_PER_SCOPE>;

/// How detailed a metric is. A metric whose level is above
/// [`Builder::metric_level`](crate::Builder::metric_level) records nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum MetricLevel {
    /// Always recorded. A metric has this level until it is given another.
    Essential,
    /// Recorded by default.
    Moderate,
    /// Recorded on request.
    Debug,
}

pub(crate) struct Metrics {
    level: MetricLevel,
    /// For each metric, whether it records, which it does if its own level is no higher than
    /// `level`.
    pub(crate) names: Names<AtomicBool>,
}

impl Metrics {
    pub(super) fn new(max_names: usize, level: MetricLevel) -> Self {
        Self { level, names: Names::new(max_names, [true.into()]) }
    }

    pub(crate) fn number(&self, recorder: &Recorder, name: &str) -> u32 {
        let number = self.names.number(name, || true.into());
        check_name(recorder, name, number.is_some());
        number.unwrap_or(OVERFLOW_METRIC)
    }

    /// Gives a metric a level, and returns whether it then records. The overflow row is shared by
    /// many metrics, and so stays on.
    pub(crate) fn set_level(&self, number: u32, level: MetricLevel) -> bool {
        let is_on = level <= self.level;
        if number != OVERFLOW_METRIC
            && let Some(flag) = self.names.get(number)
        {
            flag.store(is_on, Relaxed);
        }
        is_on
    }

    pub(crate) fn is_on(&self, number: u32) -> bool {
        self.names.get(number).is_some_and(|is_on| is_on.load(Relaxed))
    }

    /// Parses the value of a `gpu.metrics` field, which is a list of names with commas between. It
    /// returns `None` if there are too many names.
    pub(crate) fn parse(&self, recorder: &Recorder, names: &str) -> Option<MetricList> {
        let mut list = MetricList::new();
        for name in names.split(',').map(str::trim).filter(|name| !name.is_empty()) {
            let number = self.number(recorder, name);
            if !list.contains(&number) {
                list.try_push(number).ok()?;
            }
        }
        Some(list)
    }

    /// The totals of one metric. The caller must hold the guard of `Recorder::hold_still`.
    pub(crate) fn read(&self, recorder: &Recorder, number: u32) -> MetricTotals {
        let name = self.names.name(number).unwrap_or(OVERFLOW_NAME).to_owned();
        let mut totals = MetricTotals { name, ..MetricTotals::default() };
        for shard in recorder.current_shards() {
            if let Some(cells) = shard.metrics.get(number) {
                totals.entries += cells.entries.get();
                totals.host_active_time += Duration::from_nanos(cells.active_ns.get());
                totals.host_self_time += Duration::from_nanos(cells.self_ns.get());
                totals.host_time += Duration::from_nanos(cells.host_ns.get());
            }
        }
        if let Some((entries, ns)) = recorder.gpu.metric(number) {
            (totals.gpu_entries, totals.gpu_time) = (entries, Some(Duration::from_nanos(ns)));
        }
        totals
    }

    pub(super) fn totals(&self, recorder: &Recorder) -> Vec<MetricTotals> {
        let all = self.names.numbers().map(|number| self.read(recorder, number));
        all.filter(|metric| metric.entries > 0 || metric.gpu_entries > 0).collect()
    }
}
