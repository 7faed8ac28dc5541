//! The [`Profiler`], through which a program reads and controls its profile, and the guard that
//! finishes it.

use std::fmt;
use std::ops::Deref;
use std::rc::Rc;
use std::sync::Arc;

use super::outputs::Outputs;
use super::sources::Sources;
use crate::base::warn;
use crate::layer::SpanFilter;
use crate::snapshot::{Error, Snapshot};

/// The handle through which a program reads and controls its profile. It also hands out the
/// instruments, such as [metrics](Self::metric) and [timers](Self::timers).
///
/// Each profiler belongs to one [`GpuLayer`](crate::GpuLayer). It is cheap to clone. Dropping it
/// writes no report: for that, call [`finish`](Self::finish) or keep a [`ProfilerGuard`].
///
/// # Forks
///
/// A forked child can use spans, instruments and [`snapshot`](Self::snapshot), though its snapshots
/// may lack the slow calls. It writes, exports and serves nothing, and times nothing on the GPU.
///
/// A child would wait for ever for a lock that another thread held at the fork. So `fork` waits
/// until no thread holds one of the profiler's locks, but gives up after two seconds. Beside other
/// layers, the child can also block in the `Registry` if another thread was starting or ending at
/// the fork.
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

    /// Returns a profiler that records nothing, allocates nothing and cannot be enabled. Every call
    /// on it and on its instruments succeeds.
    ///
    /// So a library can take a `Profiler` as a required argument, with no `Option`. A caller who
    /// wants no profile passes this one.
    ///
    /// ```
    /// let profiler = tracing_gpu::Profiler::disabled();
    /// assert!(profiler.timers().stop("never started")?.is_zero());
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub const fn disabled() -> Self {
        Self(None)
    }

    /// The parts that measure. It is `None` for [`Profiler::disabled`].
    pub(super) fn sources(&self) -> Option<&Arc<Sources>> {
        self.0.as_ref().map(|outputs| &outputs.sources)
    }

    /// Returns the filter to give the layer with `with_filter`, when you add the layer from
    /// [`Builder::build`](crate::Builder::build) to a subscriber of your own.
    pub fn filter(&self) -> SpanFilter {
        self.sources()
            .map_or_else(SpanFilter::nothing, |sources| sources.layer_state.filter.clone())
    }

    /// Returns the totals so far. It never waits for the GPU.
    ///
    /// Other threads go on recording meanwhile, so an entry that is exiting at that moment may be
    /// in some figures and not yet in others.
    pub fn snapshot(&self) -> Snapshot {
        self.sources().map_or_else(Snapshot::empty, |sources| sources.snapshot())
    }

    /// Writes the reports and exports the totals now. Recording goes on. After
    /// [`finish`](Self::finish) it does nothing.
    ///
    /// # Errors
    ///
    /// If a report could not be written or the export failed. The other outputs are still written.
    pub fn flush(&self) -> Result<(), Error> {
        match &self.0 {
            Some(outputs) => outputs.flush(),
            None => Ok(()),
        }
    }

    /// Collects the last times from the GPU, exports the totals, writes the reports, and returns
    /// the totals. No GPU work is timed afterwards.
    ///
    /// It waits for the GPU and the OTLP collector no longer than the
    /// [timeout](crate::Builder::finish_timeout). GPU work that is still pending then is counted in
    /// [`Health`](crate::Health), and is not an error.
    ///
    /// Only the first call does all this. A later call, such as the guard's, only takes a snapshot.
    /// In a forked child, whose totals include its parent's, it does nothing and returns an empty
    /// snapshot.
    ///
    /// # Errors
    ///
    /// If a report could not be written or the export failed. The other outputs are still written,
    /// and [`Error::snapshot`] has the totals.
    pub fn finish(&self) -> Result<Snapshot, Error> {
        match &self.0 {
            Some(outputs) => outputs.finish(),
            None => Ok(self.snapshot()),
        }
    }

    /// Returns a guard that calls [`finish`](Self::finish) when it is dropped.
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

    /// Changes which spans are profiled from now on. The directives have the syntax of
    /// [`Builder::filter`](crate::Builder::filter). The totals so far stay, and entries that have
    /// already begun still count.
    ///
    /// A span that was made while the filter left it out is never profiled, even under a later
    /// filter. So if a model makes its spans once and stores them, load the model under the widest
    /// filter that you will want, and narrow the filter afterwards.
    ///
    /// Under `tracing::subscriber::with_default`, call this inside that scope. A span that is left
    /// out by narrowing the filter costs more than one that was never on.
    ///
    /// # Errors
    ///
    /// If the directives cannot be parsed. The filter then stays as it was.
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
        let Some(sources) = self.sources() else { return Ok(()) };
        sources.set_filter("set_filter", directives)
    }

    /// Starts or resumes recording. Every entry that begins from now on is recorded, even if its
    /// span was made while the profiler was disabled.
    pub fn enable(&self) {
        if let Some(sources) = self.sources() {
            sources.set_enabled(true);
        }
    }

    /// Stops recording, for spans and for every instrument. Entries and timers' intervals that have
    /// already begun still count. Ledgers and memory still keep count of what is held.
    ///
    /// A kernel counts if it was launched while the profiler was enabled. The sampling of devices
    /// pauses too.
    pub fn disable(&self) {
        if let Some(sources) = self.sources() {
            sources.set_enabled(false);
        }
    }

    /// Whether new entries are recorded.
    pub fn is_enabled(&self) -> bool {
        self.sources().is_some_and(|sources| sources.recorder.is_enabled())
    }

    /// Sets the totals of the spans and of every instrument to zero.
    ///
    /// An entry or a timer's interval that is in progress counts from now. The peaks of ledgers and
    /// memory start again from the amounts that are held now.
    ///
    /// A call in flight counts from now too, and an entry that is in progress gets no GPU time. The
    /// timeline and the slow calls are emptied.
    pub fn clear(&self) {
        if let Some(sources) = self.sources() {
            sources.clear();
        }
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

/// A component that can hand out its profiler, so that code which is built on the component records
/// to the same profile.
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

macro_rules! impl_has_profiler_for_pointers {
    ($($pointer:ty),*) => {$(
        impl<T: HasProfiler + ?Sized> HasProfiler for $pointer {
            fn profiler(&self) -> &Profiler {
                T::profiler(self)
            }
        }
    )*};
}

impl_has_profiler_for_pointers!(&T, &mut T, Box<T>, Rc<T>, Arc<T>);

/// A guard that [finishes](Profiler::finish) the profiler when it is dropped, which writes the
/// reports. Keep it to the end of `main`. If finishing fails, the guard prints the error on
/// standard error.
///
/// It dereferences to the [`Profiler`].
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
