//! The handle that reads and controls a layer, and the guard that finishes it.

use std::fmt;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use super::outputs::Outputs;
use super::sources::Sources;
use crate::base::warn;
use crate::layer::SpanFilter;
use crate::snapshot::{Error, Snapshot};

/// Reads and controls one [`GpuLayer`](crate::GpuLayer), and hands out its instruments.
///
/// It is cheap to clone, and dropping it does nothing.
///
/// # Example: leave out the warm-up
///
/// ```
/// let profiler = tracing_gpu::builder().init()?;
/// tracing::info_span!("warm_up").in_scope(|| {});
/// profiler.clear();
/// tracing::info_span!("run").in_scope(|| {});
///
/// let snapshot = profiler.finish()?;
/// assert_eq!(snapshot.spans().len(), 1);
/// assert_eq!(snapshot.spans()[0].name(), "run");
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Profiler(Option<Arc<Outputs>>);

impl Profiler {
    pub(super) fn new(outputs: Arc<Outputs>) -> Self {
        Self(Some(outputs))
    }

    /// A profiler that records nothing, allocates nothing and cannot be enabled. Every call on it
    /// and on its instruments succeeds.
    ///
    /// With it, a library can take a `Profiler` as a required argument, never an `Option`.
    ///
    /// ```
    /// let profiler = tracing_gpu::Profiler::disabled();
    /// assert!(profiler.timers().stop("never started")?.is_zero());
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub const fn disabled() -> Self {
        Self(None)
    }

    pub(super) fn sources(&self) -> Option<&Arc<Sources>> {
        self.0.as_ref().map(|outputs| &outputs.sources)
    }

    /// The filter to give the layer with `with_filter`, when it shares a subscriber.
    pub fn filter(&self) -> SpanFilter {
        self.sources().map_or_else(SpanFilter::nothing, |sources| sources.tracker.filter.clone())
    }

    /// The totals so far. It never waits for the GPU, and threads go on recording meanwhile, so
    /// an entry that is exiting at that moment may be in some figures and not yet in others.
    pub fn snapshot(&self) -> Snapshot {
        self.sources().map_or_else(Snapshot::empty, |sources| sources.snapshot())
    }

    /// Writes the reports and exports now, and goes on recording. After `finish` it does nothing.
    ///
    /// # Errors
    ///
    /// If a report could not be written or the export failed. The rest is still done.
    pub fn flush(&self) -> Result<(), Error> {
        self.0.as_ref().map_or(Ok(()), |outputs| outputs.flush())
    }

    /// Collects the GPU's last times, exports, writes the reports, and returns the totals.
    ///
    /// It waits for the GPU and the collector no longer than the
    /// [timeout](crate::Builder::finish_timeout). GPU work that is still pending then
    /// is counted in [`Health`](crate::Health), and is no error. GPU timing ends here.
    ///
    /// It acts once: later calls, and the guard, only take a snapshot. In a forked child, whose
    /// totals include its parent's, it does nothing and returns an empty snapshot.
    ///
    /// # Errors
    ///
    /// If a report could not be written or the export failed. The rest is still done, and
    /// [`Error::snapshot`] has the totals.
    pub fn finish(&self) -> Result<Snapshot, Error> {
        self.0.as_ref().map_or_else(|| Ok(self.snapshot()), |outputs| outputs.finish())
    }

    /// A guard that calls [`finish`](Self::finish) when it is dropped.
    ///
    /// ```
    /// let folder = tempfile::tempdir()?;
    /// let path = folder.path().join("run.json");
    /// let (_layer, profiler) = tracing_gpu::builder().rank(3).report_file(&path).build()?;
    /// drop(profiler.finish_on_drop());
    /// assert_eq!(tracing_gpu::Snapshot::from_json(&std::fs::read_to_string(path)?)?.rank(), Some(3));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn finish_on_drop(&self) -> ProfilerGuard {
        ProfilerGuard(self.clone())
    }

    /// Chooses other spans from now on, in the syntax of [`Builder::filter`](crate::Builder::filter).
    /// The totals so far stay, and entries that have begun still count.
    ///
    /// A span that was made while the filter left it out stays off. If a model stores its spans,
    /// load it under the widest filter that you will want, and narrow that afterwards.
    ///
    /// # Errors
    ///
    /// If the directives cannot be read. The filter then stays as it was.
    ///
    /// # Example: turn detail up
    ///
    /// ```
    /// let profiler = tracing_gpu::builder().filter("info").init()?;
    /// let matmul = || tracing::trace_span!("matmul").in_scope(|| {});
    /// matmul();
    /// profiler.set_filter("trace")?;
    /// matmul();
    /// assert_eq!(profiler.snapshot().spans()[0].entries(), 1);
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn set_filter(&self, directives: &str) -> Result<(), Error> {
        self.sources().map_or(Ok(()), |sources| sources.set_filter("set_filter", directives))
    }

    /// Records the entries that begin from now on, also of spans made while it was disabled.
    pub fn enable(&self) {
        self.sources().inspect(|sources| sources.set_enabled(true));
    }

    /// Stops recording, in every instrument too. Entries and intervals that have begun still
    /// count, and ledgers and memory still track what is held.
    pub fn disable(&self) {
        self.sources().inspect(|sources| sources.set_enabled(false));
    }

    /// Whether new entries are recorded.
    pub fn is_enabled(&self) -> bool {
        self.sources().is_some_and(|sources| sources.recorder.is_enabled())
    }

    /// Sets the totals to zero, in every instrument too. An entry or interval in progress counts
    /// from now, and the peaks of ledgers and memory start from what is held.
    pub fn clear(&self) {
        self.sources().inspect(|sources| sources.clear());
    }
}

/// The same as [`Profiler::disabled`].
impl Default for Profiler {
    fn default() -> Self {
        Self::disabled()
    }
}

impl fmt::Debug for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Profiler").field("enabled", &self.is_enabled()).finish_non_exhaustive()
    }
}

/// A component that can hand out its profiler, so that what is built on it keeps the same books.
///
/// # Example: share a pool's profiler
///
/// ```
/// use tracing_gpu::{HasProfiler, Metric, Profiler};
///
/// struct BufferPool(Profiler);
///
/// impl HasProfiler for BufferPool {
///     fn profiler(&self) -> &Profiler {
///         &self.0
///     }
/// }
///
/// fn shuffle_time(owner: impl HasProfiler) -> Metric {
///     owner.profiler().metric("shuffle_time")
/// }
///
/// let pool = BufferPool(tracing_gpu::builder().build()?.1);
/// drop(shuffle_time(&pool).start());
/// assert_eq!(pool.profiler().snapshot().metrics()[0].entries, 1);
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
pub trait HasProfiler {
    /// The profiler that this component records to.
    fn profiler(&self) -> &Profiler;
}

impl HasProfiler for Profiler {
    fn profiler(&self) -> &Profiler {
        self
    }
}

impl HasProfiler for ProfilerGuard {
    fn profiler(&self) -> &Profiler {
        self
    }
}

macro_rules! through_pointers {
    ($($pointer:ty),*) => {$(
        impl<T: HasProfiler + ?Sized> HasProfiler for $pointer {
            fn profiler(&self) -> &Profiler {
                T::profiler(self)
            }
        }
    )*};
}

through_pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

/// Dereferences to the [`Profiler`], and [finishes](Profiler::finish) it when dropped. If that
/// fails, it says why on standard error.
#[derive(Debug)]
#[must_use = "dropping the guard writes the report at once; keep it to the end of `main`"]
pub struct ProfilerGuard(Profiler);

impl Deref for ProfilerGuard {
    type Target = Profiler;

    fn deref(&self) -> &Profiler {
        &self.0
    }
}

impl Drop for ProfilerGuard {
    fn drop(&mut self) {
        if let Err(error) = self.0.finish() {
            warn(error);
        }
    }
}
