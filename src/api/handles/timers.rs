//! Labeled timers, for intervals that do not nest.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::api::Profiler;
use crate::api::sources::Sources;
use crate::base::text::MAX_BYTES;
use crate::record::instruments::{TimerKey, timer_key};
use crate::snapshot::{Error, ErrorKind, Loss};

/// Timers that are started and stopped by label, on any thread, in any order.
///
/// Totals build up over restarts, and each interval is an NVTX start/end range.
///
/// # Example: an interval that ends on another thread
///
/// ```
/// let profiler = tracing_gpu::builder().init()?;
/// let timers = profiler.timers();
/// timers.start("shuffle")?;
/// let interval = std::thread::spawn(move || timers.stop("shuffle")).join().unwrap()?;
/// assert_eq!(profiler.timers().total("shuffle"), interval);
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Timers {
    sources: Option<Arc<Sources>>,
}

/// Timers.
impl Profiler {
    /// The labeled timers.
    pub fn timers(&self) -> Timers {
        Timers { sources: self.sources().cloned() }
    }
}

impl Timers {
    fn begin(&self, label: &str) -> Result<Option<(TimerKey, u64)>, Error> {
        let Some(sources) = &self.sources else {
            return Ok(None);
        };
        if label.len() > MAX_BYTES {
            sources.recorder.count(Loss::TextCut);
        }
        let range =
            || Some(Box::new(sources.tracker.nvtx.as_ref()?.interval(label)) as Box<dyn Send>);
        sources.recorder.instruments.timers.start(&sources.recorder, label, range).map(Some)
    }

    /// Starts the timer with this label.
    ///
    /// # Errors
    ///
    /// If it is already running, or if 100,000 others are.
    pub fn start(&self, label: &str) -> Result<(), Error> {
        self.begin(label).map(drop)
    }

    /// Stops the timer with this label, and returns the whole interval, even across a `clear`.
    ///
    /// # Errors
    ///
    /// If it is not running.
    pub fn stop(&self, label: &str) -> Result<Duration, Error> {
        let Some(sources) = &self.sources else {
            return Ok(Duration::ZERO);
        };
        let key = timer_key(label);
        let idle =
            || Error::new(ErrorKind::Instrument, format!("timer {:?} is not running", key.0));
        sources.recorder.instruments.timers.stop(&sources.recorder, &key, None).ok_or_else(idle)
    }

    /// Starts the timer with this label, until the guard is dropped.
    ///
    /// # Errors
    ///
    /// As [`start`](Self::start).
    pub fn guard(&self, label: &str) -> Result<TimerGuard, Error> {
        Ok(TimerGuard { started: self.sources.clone().zip(self.begin(label)?) })
    }

    /// The sum of the label's intervals that have stopped.
    pub fn total(&self, label: &str) -> Duration {
        let total = |sources: &Arc<Sources>| {
            sources.recorder.instruments.timers.total(&sources.recorder, label)
        };
        self.sources.as_ref().and_then(total).unwrap_or_default()
    }
}

impl fmt::Debug for Timers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timers").finish_non_exhaustive()
    }
}

/// Stops its timer when dropped, on any thread, unless that interval has been stopped by its label.
#[must_use = "the timer stops when this is dropped"]
pub struct TimerGuard {
    started: Option<(Arc<Sources>, (TimerKey, u64))>,
}

impl Drop for TimerGuard {
    fn drop(&mut self) {
        if let Some((sources, (key, serial))) = &self.started {
            sources.recorder.instruments.timers.stop(&sources.recorder, key, Some(*serial));
        }
    }
}

impl fmt::Debug for TimerGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = self.started.as_ref().map(|(_, (key, _))| &*key.0);
        f.debug_tuple("TimerGuard").field(&label.unwrap_or_default()).finish()
    }
}
