//! The span fields `gpu.metrics`, which names the metrics that a span adds its time to, and
//! `gpu.wait`, which says that its time is spent waiting.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use crate::base::text::Bounded;
use crate::base::value::Value;
use crate::record::Recorder;
use crate::record::instruments::{MAX_METRICS_PER_SCOPE, MetricList, Metrics};

/// The metrics that a span or a metric guard adds its time to, and whether that time is a wait.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct MetricOptions {
    pub(crate) metrics: MetricList,
    pub(crate) is_wait: bool,
}

impl MetricOptions {
    pub(crate) fn is_empty(&self) -> bool {
        self.metrics.is_empty() && !self.is_wait
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum MetricField {
    Metrics,
    Wait,
}

impl MetricField {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "gpu.metrics" => Some(Self::Metrics),
            "gpu.wait" => Some(Self::Wait),
            _ => None,
        }
    }
}

/// A span's [`MetricOptions`], stored so that any thread may read and write them with no lock.
#[derive(Default)]
pub(super) struct SpanMetricOptions {
    len: AtomicUsize,
    metrics: [AtomicU32; MAX_METRICS_PER_SCOPE],
    is_wait: AtomicBool,
    /// One more than the time at which the span became a wait, or zero if the profiler was disabled
    /// then.
    wait_began: AtomicU64,
}

impl SpanMetricOptions {
    /// The span's options, without the metrics whose level is off.
    pub(super) fn get(&self, all: &Metrics) -> MetricOptions {
        let mut metrics = MetricList::new();
        for metric in
            self.metrics.iter().take(self.len.load(Acquire)).map(|metric| metric.load(Relaxed))
        {
            // If another thread is recording a new list, we may read parts of both lists, and so
            // meet a metric twice.
            if all.is_on(metric) && !metrics.contains(&metric) {
                metrics.push(metric);
            }
        }
        MetricOptions { metrics, is_wait: self.is_wait.load(Relaxed) }
    }

    /// Applies the value of one field. It returns `None` if the value cannot be used.
    pub(super) fn set(
        &self,
        recorder: &Recorder,
        field: MetricField,
        value: Value<'_>,
    ) -> Option<()> {
        let metrics = |names: &str| recorder.instruments.metrics.parse(recorder, names);
        match (field, value) {
            (MetricField::Wait, _) => {
                self.set_wait(recorder, value.read(|text| text.parse().ok())?)
            }
            // Text is parsed where it is, since a list of names may be too long for a `Bounded`.
            (MetricField::Metrics, Value::Text(names)) => self.set_metrics(&metrics(names)?),
            (MetricField::Metrics, _) => {
                let mut names = Bounded::default();
                // A list that was cut short is refused, since its last name would be a wrong one.
                if !value.write(&mut names) || names.was_cut() {
                    return None;
                }
                self.set_metrics(&metrics(names.as_str().trim_matches('"'))?);
            }
        }
        Some(())
    }

    fn set_wait(&self, recorder: &Recorder, is_wait: bool) {
        if is_wait && !self.is_wait.load(Relaxed) {
            let began = recorder.is_enabled().then(|| recorder.clock.now().saturating_add(1));
            self.wait_began.store(began.unwrap_or(0), Relaxed);
        }
        self.is_wait.store(is_wait, Relaxed);
    }

    /// When the span became a wait, if it is one and the profiler was enabled then.
    pub(super) fn wait_began(&self) -> Option<u64> {
        self.wait_began.load(Relaxed).checked_sub(1).filter(|_| self.is_wait.load(Relaxed))
    }

    fn set_metrics(&self, metrics: &[u32]) {
        for (stored, &metric) in self.metrics.iter().zip(metrics) {
            stored.store(metric, Relaxed);
        }
        self.len.store(metrics.len(), Release);
    }

    pub(super) fn reset(&self) {
        self.set_metrics(&[]);
        self.is_wait.store(false, Relaxed);
    }
}
