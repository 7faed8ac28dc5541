//! Statistics, which keep the count, sum, least and greatest of the values that are added under a
//! name.

use std::fmt;
use std::sync::Arc;

use crate::api::Profiler;
use crate::api::sources::Sources;

use crate::snapshot::{Error, Loss, StatTotals, Unit};

/// A named statistic, which keeps the count, sum, least, greatest and mean of the values that you
/// add to it. [`Profiler::stat`] makes one.
///
/// # Example: report a throughput
///
/// ```
/// use tracing_gpu::Unit;
///
/// let profiler = tracing_gpu::builder().init()?;
/// let bytes = profiler.stat("spill_bytes", Unit::Bytes)?;
/// let time = profiler.stat("spill_time", Unit::Seconds)?;
/// profiler.throughput(&bytes, &time)?;
/// bytes.add(1536.0);
/// time.add(0.5);
/// assert_eq!(bytes.read().mean(), Some(1536.0));
/// assert!(profiler.snapshot().to_string().contains("3.00 KiB/s"));
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Stat {
    sources: Option<Arc<Sources>>,
    number: u32,
    unit: Unit,
}

/// Statistics.
impl Profiler {
    /// Returns the statistic that has this name. Keep the handle, because looking a statistic up
    /// takes a lock, while adding a value takes none.
    ///
    /// # Errors
    ///
    /// If a statistic of this name already exists with another unit.
    pub fn stat(&self, name: &str, unit: Unit) -> Result<Stat, Error> {
        let Some(sources) = self.sources() else {
            return Ok(Stat { sources: None, number: 0, unit });
        };
        let number = sources.recorder.instruments.stats.number(&sources.recorder, name, unit);
        let number = number.map_err(|problem| Error::config("stat", problem))?;
        Ok(Stat { sources: Some(sources.clone()), number, unit })
    }

    /// Adds a rate to the report: the sum of `amount` divided by the sum of `time`, such as bytes
    /// per second.
    ///
    /// # Errors
    ///
    /// If the unit of `time` is not seconds, if either statistic belongs to another profiler, or
    /// past the [limit on names](crate::Builder::max_names).
    pub fn throughput(&self, amount: &Stat, time: &Stat) -> Result<(), Error> {
        let Some(sources) = self.sources() else {
            return Ok(());
        };
        let is_of_this_profiler =
            |stat: &Stat| stat.sources.as_ref().is_some_and(|other| Arc::ptr_eq(other, sources));
        if !(is_of_this_profiler(amount) && is_of_this_profiler(time)) {
            return Err(Error::config("throughput", "both statistics must be of this profiler"));
        }
        let added = sources.recorder.instruments.stats.add_throughput(amount.number, time.number);
        added.map_err(|problem| Error::config("throughput", problem))
    }
}

impl Stat {
    /// Adds a value. NaN and infinity are left out, and counted in [`Health`](crate::Health).
    pub fn add(&self, value: f64) {
        let Some(sources) = &self.sources else { return };
        sources.record_on_this_thread(|thread| {
            if value.is_finite() {
                thread.shard().stats.at(self.number).add(value);
            } else {
                thread.shard().count(Loss::ValuesRefused);
            }
        });
    }

    /// Returns the statistic's totals so far.
    pub fn read(&self) -> StatTotals {
        match &self.sources {
            Some(sources) => {
                let _no_clear_meanwhile = sources.recorder.hold_still();
                sources.recorder.instruments.stats.read(&sources.recorder, self.number, self.unit)
            }
            None => StatTotals::empty(String::new(), self.unit),
        }
    }
}

impl fmt::Debug for Stat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self
            .sources
            .as_ref()
            .map(|sources| sources.recorder.instruments.stats.name(self.number));
        f.debug_tuple("Stat").field(&name.unwrap_or_default()).field(&self.unit).finish()
    }
}
