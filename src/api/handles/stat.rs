//! The count, sum, least and greatest of a named value.

use std::fmt;
use std::sync::Arc;

use crate::api::Profiler;
use crate::api::sources::Sources;
use crate::layer::Thread;
use crate::snapshot::{Error, Loss, StatTotals, Unit};

/// Keeps the count, sum, least, greatest and mean of the values that it is given.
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
    /// The statistic of this name. Keep the handle: finding it takes a lock, and adding to it takes none.
    ///
    /// # Errors
    ///
    /// If the name already has another unit.
    pub fn stat(&self, name: &str, unit: Unit) -> Result<Stat, Error> {
        let Some(sources) = self.sources() else {
            return Ok(Stat { sources: None, number: 0, unit });
        };
        let number = sources.recorder.instruments.stats.number(&sources.recorder, name, unit);
        let number = number.map_err(|problem| Error::config("stat", problem))?;
        Ok(Stat { sources: Some(sources.clone()), number, unit })
    }

    /// Has the report show the sum of `amount` for each second in the sum of `time`.
    ///
    /// # Errors
    ///
    /// If `time` is not in seconds, if either is another profiler's, or past the limit on names.
    pub fn throughput(&self, amount: &Stat, time: &Stat) -> Result<(), Error> {
        let Some(sources) = self.sources() else {
            return Ok(());
        };
        let is_ours =
            |stat: &Stat| stat.sources.as_ref().is_some_and(|its| Arc::ptr_eq(its, sources));
        if !(is_ours(amount) && is_ours(time)) {
            return Err(Error::config("throughput", "both statistics must be of this profiler"));
        }
        let added = sources.recorder.instruments.stats.add_throughput(amount.number, time.number);
        added.map_err(|problem| Error::config("throughput", problem))
    }
}

impl Stat {
    /// Adds a value. NaN and infinity are left out, and counted in [`Health`](crate::Health).
    pub fn add(&self, value: f64) {
        let add = |thread: &mut Thread<'_>| match value.is_finite() {
            true => thread.shard().stats.at(self.number).add(value),
            false => thread.shard().count(Loss::ValuesRefused),
        };
        self.sources.iter().for_each(|sources| _ = sources.record_on_this_thread(add));
    }

    /// Its totals so far.
    pub fn read(&self) -> StatTotals {
        match &self.sources {
            Some(sources) => {
                let _still = sources.recorder.hold_still();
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
