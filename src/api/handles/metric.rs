//! Named timers that any number of spans and scopes feed.

use std::fmt;
use std::sync::Arc;

use super::{Scope, ScopeBuilder};
use crate::api::Profiler;
use crate::api::sources::Sources;
use crate::record::instruments::{MetricLevel, OVERFLOW_METRIC};
use crate::snapshot::MetricTotals;

/// A named timer. Spans feed it with the field `gpu.metrics = "op_time,join_time"`, and so do the
/// guards of [`start`](Self::start) and [`Profiler::scope`].
///
/// On each thread it counts once, however those nest.
///
/// # Example: read a metric that spans feed
///
/// ```
/// let profiler = tracing_gpu::builder().init()?;
/// let op_time = profiler.metric("op_time");
/// tracing::info_span!("join", gpu.metrics = "op_time,join_time").in_scope(|| {
///     let _nested = op_time.start();
/// });
/// assert_eq!(op_time.read().entries, 1);
/// assert_eq!(op_time.read().host_time, profiler.metric("join_time").read().host_time);
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Metric {
    /// `None` if it can never record.
    pub(super) sources: Option<Arc<Sources>>,
    pub(super) number: u32,
}

/// Metrics.
impl Profiler {
    /// The metric of this name. Keep the handle: finding it takes a lock, and timing it takes none.
    pub fn metric(&self, name: &str) -> Metric {
        let number = |sources: &Arc<Sources>| {
            sources.recorder.instruments.metrics.number(&sources.recorder, name)
        };
        Metric {
            number: self.sources().map_or(OVERFLOW_METRIC, number),
            sources: self.sources().cloned(),
        }
    }

    /// As [`metric`](Self::metric), and sets the metric's level, also for spans and other handles
    /// that name it.
    pub fn metric_at(&self, name: &str, level: MetricLevel) -> Metric {
        let mut metric = self.metric(name);
        let is_on = |sources: &Arc<Sources>| {
            sources.recorder.instruments.metrics.set_level(metric.number, level)
        };
        // The overflow row is shared, so there only this handle can be turned off.
        if !self.sources().is_some_and(is_on) && metric.number == OVERFLOW_METRIC {
            metric.sources = None;
        }
        metric
    }
}

impl Metric {
    /// Times this metric until the guard is dropped, with no span and no NVTX range.
    pub fn start(&self) -> Scope {
        ScopeBuilder::new(self.sources.as_ref()).metric(self).start()
    }

    /// Its totals so far. A scope is in them once it has ended.
    pub fn read(&self) -> MetricTotals {
        let read = |sources: &Arc<Sources>| {
            let _still = sources.recorder.hold_still();
            sources.recorder.instruments.metrics.read(&sources.recorder, self.number)
        };
        self.sources.as_ref().map(read).unwrap_or_default()
    }
}

impl fmt::Debug for Metric {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self
            .sources
            .as_ref()
            .and_then(|sources| sources.recorder.instruments.metrics.names.name(self.number));
        f.debug_tuple("Metric").field(&name.unwrap_or_default()).finish()
    }
}
