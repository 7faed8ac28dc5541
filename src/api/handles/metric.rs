//! Metrics: named totals of time, to which any number of spans and scopes add.

use std::fmt;
use std::sync::Arc;

use crate::api::Profiler;
use crate::api::sources::Sources;
use crate::record::instruments::{MetricLevel, OVERFLOW_METRIC};
use crate::snapshot::MetricTotals;

/// A named total of time, to which any number of spans and [scopes](crate::Scope) add.
/// [`Profiler::metric`] makes one.
///
/// A span adds its time to the metrics that it lists in a field, as in `gpu.metrics =
/// "op_time,join_time"`. So do the guards from [`start`](Self::start) and [`Profiler::scope`].
///
/// If several spans or scopes of one metric are nested on a thread, their time is counted only
/// once.
///
/// If `gpu.metrics` is recorded in the middle of an entry, it applies from then on, and to host
/// time only. The field is ignored, and counted in `Health::values_refused`, if it names over 16
/// metrics, or is a `%` or `?` value of over 256 bytes.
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
    /// It is `None` if this handle can never record.
    pub(super) sources: Option<Arc<Sources>>,
    pub(super) number: u32,
}

/// Metrics.
impl Profiler {
    /// Returns the metric that has this name. Keep the handle, because looking a metric up takes a
    /// lock, while timing with the handle takes none.
    ///
    /// A metric's level is `Essential`, unless [`metric_at`](Self::metric_at) sets another.
    pub fn metric(&self, name: &str) -> Metric {
        let Some(sources) = self.sources() else {
            return Metric { sources: None, number: OVERFLOW_METRIC };
        };
        let number = sources.recorder.instruments.metrics.number(&sources.recorder, name);
        Metric { sources: Some(sources.clone()), number }
    }

    /// As [`metric`](Self::metric), and also sets the metric's level. A metric whose level is above
    /// [`Builder::metric_level`](crate::Builder::metric_level) records nothing. The level also
    /// applies to the spans and other handles that name this metric.
    pub fn metric_at(&self, name: &str, level: MetricLevel) -> Metric {
        let mut metric = self.metric(name);
        let Some(sources) = self.sources() else { return metric };
        let is_on = sources.recorder.instruments.metrics.set_level(metric.number, level);
        // All the metrics past the limit on names share the overflow row, so that row cannot be
        // turned off. This handle is turned off instead.
        if !is_on && metric.number == OVERFLOW_METRIC {
            metric.sources = None;
        }
        metric
    }
}

impl Metric {
    /// Returns the metric's totals so far. They include a span's entry or a scope only once it has
    /// ended.
    pub fn read(&self) -> MetricTotals {
        let Some(sources) = &self.sources else { return MetricTotals::default() };
        let _no_clear_meanwhile = sources.recorder.hold_still();
        sources.recorder.instruments.metrics.read(&sources.recorder, self.number)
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
