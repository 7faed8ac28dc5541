//! Guards that time metrics and push NVTX ranges, with no span.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::Metric;
use crate::api::Profiler;
use crate::api::sources::Sources;
use crate::layer::Feeds;
use crate::snapshot::Loss;

/// Scopes.
impl Profiler {
    /// Describes a [`Scope`]: any metrics, with or without an NVTX range.
    pub fn scope(&self) -> ScopeBuilder<'_> {
        ScopeBuilder::new(self.sources())
    }
}

/// Describes a [`Scope`]. [`Profiler::scope`] makes it.
///
/// # Example: one range that feeds two metrics
///
/// ```
/// let profiler = tracing_gpu::builder().init()?;
/// let (op_time, sort_time) = (profiler.metric("op_time"), profiler.metric("sort_time"));
/// let scope = profiler.scope().metric(&op_time).metric(&sort_time).range("sort").color(0x008080).start();
/// drop(scope);
/// assert_eq!(op_time.read().host_time, sort_time.read().host_time);
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[must_use = "nothing is timed until `start`"]
pub struct ScopeBuilder<'a> {
    sources: Option<&'a Arc<Sources>>,
    feeds: Feeds,
    range: Option<&'a str>,
    color: Option<u32>,
}

impl<'a> ScopeBuilder<'a> {
    pub(super) fn new(sources: Option<&'a Arc<Sources>>) -> Self {
        Self { sources, feeds: Feeds::default(), range: None, color: None }
    }

    /// Adds a metric of the same profiler, up to 16. Any other is left out, and counted in
    /// [`Health`](crate::Health).
    pub fn metric(mut self, metric: &Metric) -> Self {
        let (Some(sources), Some(its_sources)) = (self.sources, &metric.sources) else {
            return self;
        };
        let metrics = &mut self.feeds.metrics;
        let is_needless = || {
            metrics.contains(&metric.number)
                || !sources.recorder.instruments.metrics.is_on(metric.number)
        };
        if !(Arc::ptr_eq(sources, its_sources)
            && (is_needless() || metrics.try_push(metric.number).is_ok()))
        {
            sources.recorder.count(Loss::ValuesRefused);
        }
        self
    }

    /// Marks the scope as waiting, like the field `gpu.wait`: it is left out of active time.
    pub fn wait(mut self) -> Self {
        self.feeds.is_wait = true;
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

    /// Starts the scope.
    pub fn start(self) -> Scope {
        let begin = |sources: &Arc<Sources>| {
            let range = self
                .range
                .filter(|_| sources.tracker.nvtx.is_some())
                .map(|name| (name, self.color));
            if self.feeds.is_empty() && range.is_none() {
                return None;
            }
            let key =
                sources.record_on_this_thread(|thread| thread.begin_guard(self.feeds, range))?;
            Some((sources.clone(), key))
        };
        Scope { begun: self.sources.and_then(begin), _on_its_thread: PhantomData }
    }
}

impl fmt::Debug for ScopeBuilder<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopeBuilder").field("range", &self.range).finish_non_exhaustive()
    }
}

/// Times its metrics, and holds its range, until it is dropped.
///
/// It is not `Send`. Across an `.await`, use a span or the [`Timers`](crate::Timers).
#[must_use = "the scope ends when this is dropped"]
pub struct Scope {
    begun: Option<(Arc<Sources>, u64)>,
    _on_its_thread: PhantomData<*const ()>,
}

impl Drop for Scope {
    fn drop(&mut self) {
        if let Some((sources, key)) = &self.begun {
            sources.tracker.on_this_thread(|thread| thread.end_guard(*key));
        }
    }
}

impl fmt::Debug for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
