//! The methods that the `devices` feature adds to the builder. They choose whether GPUs are
//! sampled, which GPUs, and how often.

use std::time::Duration;

use super::{Builder, variables};
use crate::snapshot::Error;

/// Settings of the `devices` feature.
impl Builder {
    /// Sets whether a background thread samples the GPUs through NVML, for their utilization,
    /// memory, power and temperature. The readings are in the report and the export.
    ///
    /// A process that has attached streams samples only the devices of those streams, so that ranks
    /// on one machine do not count each other's power. If NVML is missing, the program runs on and
    /// the report says so.
    ///
    /// ```
    /// let (_layer, profiler) = tracing_gpu::builder().sample_devices(true).build()?;
    /// let snapshot = profiler.finish()?;
    /// assert!(!snapshot.devices().is_empty() || snapshot.health().device_error.is_some());
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn sample_devices(mut self, on: bool) -> Self {
        self.devices.is_on = on;
        self
    }

    /// With `true`, [`sample_devices`](Self::sample_devices) samples every GPU, and not only the
    /// GPUs of the attached streams.
    pub fn all_devices(mut self, all: bool) -> Self {
        self.devices.all = all;
        self
    }

    /// Sets the time between samples; the default is 1 s. `flush` and `finish` also take a sample.
    pub fn device_interval(mut self, interval: Duration) -> Self {
        if interval.is_zero() {
            return self.refuse("device_interval", "it must be longer than zero");
        }
        self.devices.interval = interval;
        self
    }
}

pub(super) fn from_env(mut builder: Builder) -> Result<Builder, Error> {
    const WHICH: &str = "TRACING_GPU_DEVICES";
    const INTERVAL: &str = "TRACING_GPU_DEVICE_INTERVAL";
    if let Some(value) = variables::read(WHICH)? {
        let all = value.eq_ignore_ascii_case("all");
        let refuse =
            |_| Error::config(WHICH, format!("expected `on`, `all` or `off`, not {value:?}"));
        let is_on = all || variables::parse_on_or_off(WHICH, &value).map_err(refuse)?;
        builder = builder.sample_devices(is_on).all_devices(all);
    }
    if let Some(value) = variables::read(INTERVAL)? {
        builder = builder.device_interval(variables::parse_seconds(INTERVAL, &value)?);
    }
    Ok(builder)
}
