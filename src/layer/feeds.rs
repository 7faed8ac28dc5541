//! The fields `gpu.metrics` and `gpu.wait`.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use crate::base::text::Bounded;
use crate::base::value::Value;
use crate::record::Recorder;
use crate::record::instruments::{MAX_METRICS_PER_SCOPE, MetricList, Metrics};

/// What a span or a guard does to metrics.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Feeds {
    pub(crate) metrics: MetricList,
    pub(crate) is_wait: bool,
}

impl Feeds {
    pub(crate) fn is_empty(&self) -> bool {
        self.metrics.is_empty() && !self.is_wait
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Field {
    Metrics,
    Wait,
}

impl Field {
    pub(super) fn named(name: &str) -> Option<Self> {
        match name {
            "gpu.metrics" => Some(Self::Metrics),
            "gpu.wait" => Some(Self::Wait),
            _ => None,
        }
    }
}

/// A span's `Feeds`, which any thread may read with no lock.
#[derive(Default)]
pub(super) struct SpanFeeds {
    len: AtomicUsize,
    metrics: [AtomicU32; MAX_METRICS_PER_SCOPE],
    is_wait: AtomicBool,
    /// One more than the time at which it became a wait, or zero if the profiler was disabled then.
    wait_began: AtomicU64,
}

impl SpanFeeds {
    /// What the span feeds, without the metrics whose level is off.
    pub(super) fn get(&self, all: &Metrics) -> Feeds {
        let mut metrics = MetricList::new();
        for metric in
            self.metrics.iter().take(self.len.load(Acquire)).map(|metric| metric.load(Relaxed))
        {
            // A record on another thread can leave us halfway between two lists.
            if all.is_on(metric) && !metrics.contains(&metric) {
                metrics.push(metric);
            }
        }
        Feeds { metrics, is_wait: self.is_wait.load(Relaxed) }
    }

    /// Applies one field. It gives `None` if the value means nothing.
    pub(super) fn set(&self, recorder: &Recorder, field: Field, value: Value<'_>) -> Option<()> {
        let metrics = |names: &str| recorder.instruments.metrics.parse(recorder, names);
        match (field, value) {
            (Field::Wait, _) => self.set_wait(recorder, value.read(|text| text.parse().ok())?),
            // A list may be longer than any one name.
            (Field::Metrics, Value::Text(names)) => self.set_metrics(&metrics(names)?),
            (Field::Metrics, _) => {
                // If it were cut short, its last name would be that of another metric.
                let mut names = Bounded::default();
                (value.write(&mut names) && !names.was_cut()).then_some(())?;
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
        self.metrics.iter().zip(metrics).for_each(|(slot, &metric)| slot.store(metric, Relaxed));
        self.len.store(metrics.len(), Release);
    }

    pub(super) fn reset(&self) {
        self.set_metrics(&[]);
        self.is_wait.store(false, Relaxed);
    }
}
