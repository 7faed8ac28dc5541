//! Timers that are started and stopped by a label, for intervals that do not nest as spans do.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::api::Profiler;
use crate::api::sources::Sources;
use crate::base::text::MAX_BYTES;
use crate::record::instruments::{TimerKey, timer_key};
use crate::snapshot::{Error, ErrorKind, Loss};

/// Timers that are started and stopped by label, on any thread and in any order.
/// [`Profiler::timers`] returns them.
///
/// A timer can be started again after it has stopped, and its intervals add up. Each interval is
/// also an NVTX start/end range.
///
/// Starting or stopping a timer takes a lock.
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
    /// Returns the profiler's timers, which are started and stopped by label.
    pub fn timers(&self) -> Timers {
        Timers { sources: self.sources().cloned() }
    }
}

impl Timers {
    /// Starts a timer, and returns its key and the serial number of the new interval. It returns
    /// `None` for the timers of `Profiler::disabled()`.
    fn begin(&self, label: &str) -> Result<Option<(TimerKey, u64)>, Error> {
        let Some(sources) = &self.sources else {
            return Ok(None);
        };
        if label.len() > MAX_BYTES {
            sources.recorder.count(Loss::TextCut);
        }
        let range =
            || Some(Box::new(sources.layer_state.nvtx.as_ref()?.interval(label)) as Box<dyn Send>);
        sources.recorder.instruments.timers.start(&sources.recorder, label, range).map(Some)
    }

    /// Starts the timer with this label.
    ///
    /// # Errors
    ///
    /// If it is already running, or if 100,000 other timers are running.
    pub fn start(&self, label: &str) -> Result<(), Error> {
        self.begin(label).map(drop)
    }

    /// Stops the timer with this label, and returns how long it ran. That is the whole interval,
    /// even if the profiler was [cleared](Profiler::clear) meanwhile.
    ///
    /// # Errors
    ///
    /// If it is not running.
    pub fn stop(&self, label: &str) -> Result<Duration, Error> {
        let Some(sources) = &self.sources else {
            return Ok(Duration::ZERO);
        };
        let key = timer_key(label);
        let not_running =
            || Error::new(ErrorKind::Instrument, format!("timer {:?} is not running", key.0));
        sources
            .recorder
            .instruments
            .timers
            .stop(&sources.recorder, &key, None)
            .ok_or_else(not_running)
    }

    /// Starts the timer with this label, and returns a guard that stops the timer when it is
    /// dropped.
    ///
    /// # Errors
    ///
    /// As [`start`](Self::start).
    pub fn guard(&self, label: &str) -> Result<TimerGuard, Error> {
        Ok(TimerGuard { started: self.sources.clone().zip(self.begin(label)?) })
    }

    /// Returns the sum of this timer's intervals. An interval that is still running is not
    /// included.
    pub fn total(&self, label: &str) -> Duration {
        let Some(sources) = &self.sources else { return Duration::ZERO };
        sources.recorder.instruments.timers.total(&sources.recorder, label).unwrap_or_default()
    }
}

impl fmt::Debug for Timers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timers").finish_non_exhaustive()
    }
}

/// A guard that stops its timer when it is dropped, on any thread. [`Timers::guard`] makes it.
///
/// If [`Timers::stop`] has already ended the guard's interval, the guard does nothing, even if the
/// timer has been started again since.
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
