//! Whether, which and how often devices are sampled.

use std::time::Duration;

use super::Builder;
use super::env;
use crate::snapshot::Error;

impl Builder {
    /// Samples the GPUs through NVML, on a thread of its own, for the report and the export.
    ///
    /// A process that has attached streams samples only their devices, so that ranks on one
    /// machine do not count each other's power. Without NVML the program runs on, and the report
    /// says what is missing.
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

    /// Has [`sample_devices`](Self::sample_devices) take every GPU, attached or not.
    pub fn all_devices(mut self, all: bool) -> Self {
        self.devices.all = all;
        self
    }

    /// The time between samples; the default is 1 s. `flush` and `finish` also take one.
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
    if let Some(value) = env::read(WHICH)? {
        let all = value.eq_ignore_ascii_case("all");
        let refuse =
            |_| Error::config(WHICH, format!("expected `on`, `all` or `off`, not {value:?}"));
        let is_on = all || env::switch(WHICH, &value).map_err(refuse)?;
        builder = builder.sample_devices(is_on).all_devices(all);
    }
    if let Some(value) = env::read(INTERVAL)? {
        builder = builder.device_interval(env::seconds(INTERVAL, &value)?);
    }
    Ok(builder)
}
