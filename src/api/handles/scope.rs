//! Scopes: guards that add time to metrics and show as NVTX ranges, with no `tracing` span.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::Metric;
use crate::api::Profiler;
use crate::api::sources::Sources;
use crate::layer::MetricOptions;
use crate::snapshot::Loss;

/// Scopes.
impl Profiler {
    /// Returns a builder for a [`Scope`], which can time several metrics and have an NVTX range.
    pub fn scope(&self) -> ScopeBuilder<'_> {
        ScopeBuilder::new(self.sources())
    }
}

impl Metric {
    /// Times this metric until the returned guard is dropped. It makes no span and no NVTX range.
    pub fn start(&self) -> Scope {
        ScopeBuilder::new(self.sources.as_ref()).metric(self).start()
    }
}

/// Chooses the metrics and the NVTX range of a [`Scope`]. [`Profiler::scope`] makes it.
///
/// # Example: one range that feeds two metrics
///
/// ```
/// let profiler = tracing_gpu::builder().init()?;
/// let (op_time, sort_time) = (profiler.metric("op_time"), profiler.metric("sort_time"));
/// let builder = profiler.scope().metric(&op_time).metric(&sort_time);
/// let scope = builder.range("sort").color(0x008080).start();
/// drop(scope);
/// assert_eq!(op_time.read().host_time, sort_time.read().host_time);
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[must_use = "nothing is timed until `start`"]
pub struct ScopeBuilder<'a> {
    sources: Option<&'a Arc<Sources>>,
    /// The metrics that the scope adds its time to, and whether that time is a wait.
    metric_options: MetricOptions,
    range: Option<&'a str>,
    color: Option<u32>,
}

impl<'a> ScopeBuilder<'a> {
    fn new(sources: Option<&'a Arc<Sources>>) -> Self {
        Self { sources, metric_options: MetricOptions::default(), range: None, color: None }
    }

    /// Adds a metric for the scope to time. A scope can have up to 16 metrics, which must be of the
    /// same profiler. Any other metric is left out, and counted in [`Health`](crate::Health).
    pub fn metric(mut self, metric: &Metric) -> Self {
        let (Some(sources), Some(metric_sources)) = (self.sources, &metric.sources) else {
            return self;
        };
        if !Arc::ptr_eq(sources, metric_sources) {
            sources.recorder.count(Loss::ValuesRefused);
            return self;
        }
        let metrics = &mut self.metric_options.metrics;
        if metrics.contains(&metric.number)
            || !sources.recorder.instruments.metrics.is_on(metric.number)
        {
            return self;
        }
        if metrics.try_push(metric.number).is_err() {
            sources.recorder.count(Loss::ValuesRefused);
        }
        self
    }

    /// Marks the scope as a wait, as the field `gpu.wait` marks a span. Its time is left out of the
    /// active time of metrics.
    pub fn wait(mut self) -> Self {
        self.metric_options.is_wait = true;
        self
    }

    /// Gives the scope an NVTX range of this name.
    pub fn range(self, name: &'a str) -> Self {
        Self { range: Some(name), ..self }
    }

    /// Colours the range, as `0xRRGGBB` or `0xAARRGGBB`.
    pub fn color(self, color: u32) -> Self {
        Self { color: Some(color), ..self }
    }

    /// Starts the scope, which lasts until the returned guard is dropped.
    pub fn start(self) -> Scope {
        Scope { begun: self.begin(), _not_send: PhantomData }
    }

    /// Begins the scope on the calling thread. It returns `None` if there is nothing to record.
    fn begin(self) -> Option<(Arc<Sources>, u64)> {
        let sources = self.sources?;
        let range = self
            .range
            .filter(|_| sources.layer_state.nvtx.is_some())
            .map(|name| (name, self.color));
        if self.metric_options.is_empty() && range.is_none() {
            return None;
        }
        let key = sources
            .record_on_this_thread(|thread| thread.begin_guard(self.metric_options, range))?;
        Some((sources.clone(), key))
    }
}

impl fmt::Debug for ScopeBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopeBuilder").field("range", &self.range).finish_non_exhaustive()
    }
}

/// A guard that times its metrics, and keeps its NVTX range open, until it is dropped.
/// [`Metric::start`] and [`ScopeBuilder::start`] make it.
///
/// It is not `Send`. To time something across an `.await`, use a span or [`Timers`](crate::Timers).
///
/// A thread can have 4,096 scopes open. Each further one replaces the newest, which then counts in
/// `Health::entries_abandoned`.
#[must_use = "the scope ends when this is dropped"]
pub struct Scope {
    /// The profiler, and the key by which the thread's state knows this scope. It is `None` if the
    /// scope records nothing.
    begun: Option<(Arc<Sources>, u64)>,
    _not_send: PhantomData<*const ()>,
}

impl Drop for Scope {
    fn drop(&mut self) {
        if let Some((sources, key)) = &self.begun {
            sources.layer_state.on_this_thread(|thread| thread.end_guard(*key));
        }
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
