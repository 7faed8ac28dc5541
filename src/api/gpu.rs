//! What the `cuda-raw` feature adds to the public API.

use std::sync::Arc;

use super::env;
use super::sources::Sources;
use super::{Builder, Profiler};
use crate::gpu::MAX_STREAM_NAMES;
use crate::gpu::cuda::{Stream, TimedStream};
use crate::layer::parse_targets;
use crate::snapshot::Error;

impl Sources {
    /// Takes in a stream, and tells the sampler of its device.
    fn open(&self, operation: &str, stream: impl Stream) -> Result<Arc<TimedStream>, Error> {
        let (stream, device) = self.tracker.gpu.streams.open(operation, Arc::new(stream))?;
        self.devices.attach(device);
        Ok(stream)
    }
}

/// GPU time, with the `cuda` or `cuda-raw` feature.
impl Profiler {
    /// Times the calling thread's spans on `stream`, until [`detach`](Self::detach) or the next
    /// `attach`. Entries that have begun stay as they are.
    ///
    /// The first call loads the driver, and starts the thread that collects the times.
    ///
    /// On the legacy default stream each event, like any work there, is a barrier for the
    /// context's blocking streams. If the program overlaps such streams, attach those instead.
    ///
    /// # Errors
    ///
    /// If the driver is missing, a stub or too old, if it refuses the stream, or after
    /// [`finish`](Self::finish). Host timing goes on.
    ///
    /// # Example: time a thread's work
    ///
    /// ```no_run
    /// # #[cfg(feature = "cuda")] {
    /// let profiler = tracing_gpu::init()?;
    /// let stream = cudarc::driver::CudaContext::new(0)?.new_stream()?;
    /// profiler.attach(&stream)?;
    /// let _zeros = tracing::info_span!("zero").in_scope(|| stream.alloc_zeros::<f32>(1 << 28))?;
    /// # }
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn attach(&self, stream: &(impl Stream + Clone)) -> Result<(), Error> {
        if let Some(sources) = self.sources() {
            let stream = sources.open("attach", stream.clone())?;
            sources.tracker.on_this_thread(|thread| thread.timer().attach(Some(stream)));
        }
        Ok(())
    }

    /// Stops timing the calling thread's spans on its attached stream.
    pub fn detach(&self) {
        if let Some(sources) = self.sources() {
            sources.tracker.on_this_thread(|thread| thread.timer().attach(None));
        }
    }

    /// Names a stream, for thread pools and async tasks. A span with the field
    /// `gpu.stream = name` is timed on it, with its children, on any thread.
    ///
    /// Giving a name again moves it to the new stream.
    ///
    /// # Errors
    ///
    /// As [`attach`](Self::attach), or if the name is empty or past the limit of 1,000.
    pub fn name_stream(&self, name: &str, stream: &(impl Stream + Clone)) -> Result<(), Error> {
        let Some(sources) = self.sources() else { return Ok(()) };
        if name.is_empty() {
            return Err(Error::config("name_stream", "the name is empty"));
        }
        let gpu = &sources.tracker.gpu;
        let problem = || format!("{name:?} is past the limit of {MAX_STREAM_NAMES} names");
        let number =
            gpu.routes.number(name).ok_or_else(|| Error::config("name_stream", problem()))?;
        gpu.streams.name(number, name, sources.open("name_stream", stream.clone())?);
        Ok(())
    }

    /// Takes a name away from its stream, so that the profiler can let go of the stream and its
    /// context.
    pub fn unname_stream(&self, name: &str) {
        if let Some(sources) = self.sources() {
            sources.tracker.gpu.streams.unname(name);
        }
    }
}

/// Settings of the `cuda` feature. A timed entry costs microseconds in the driver, and these bound
/// that cost.
impl Builder {
    /// Chooses which of the profiled spans get GPU events, in the syntax of
    /// [`filter`](Self::filter). The default is all of them.
    pub fn gpu_filter(self, directives: &str) -> Self {
        self.gpu_filter_from("gpu_filter", directives)
    }

    pub(crate) fn gpu_filter_from(mut self, setting: &str, directives: &str) -> Self {
        match parse_targets(directives) {
            Ok(targets) => self.gpu.targets = Some(targets),
            Err(problem) => return self.refuse(setting, problem),
        }
        self
    }

    /// Keeps what GPU events cost each thread within a `share` of its time, such as `0.01` for 1%.
    /// The default is no limit.
    ///
    /// The cost is measured as the program runs, and as many outermost spans are timed as that
    /// allows, each with all that is inside it. A rare span is timed every time. GPU sums cover only
    /// the timed entries, and [`Series::estimated_gpu_time`](crate::Series::estimated_gpu_time)
    /// gives the total.
    ///
    /// ```
    /// let _profiler = tracing_gpu::builder().gpu_budget(0.01).init()?;
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn gpu_budget(mut self, share: f64) -> Self {
        if !is_share(share) {
            let problem =
                format!("expected a share above 0 and up to 1, such as 0.01, not {share}");
            return self.refuse("gpu_budget", problem);
        }
        self.gpu.budget = Some(share);
        self
    }

    /// Times one in every `roots` entries of each outermost timed span, with all that is inside
    /// it, or fewer if a [budget](Self::gpu_budget) needs that. The default is 1. GPU sums are never
    /// scaled up, and say how many entries they cover.
    pub fn gpu_sample_every(mut self, roots: u32) -> Self {
        match roots.try_into() {
            Ok(roots) => self.gpu.sample_every = roots,
            Err(_) => return self.refuse("gpu_sample_every", "it must be at least 1"),
        }
        self
    }

    /// Limits the entries that may wait for the GPU on one stream; the default is 16,384. Past
    /// that, new entries are not timed, and are counted in [`Health`](crate::Health).
    pub fn max_gpu_pending(mut self, limit: usize) -> Self {
        self.gpu.max_pending = limit;
        self
    }
}

fn is_share(share: f64) -> bool {
    share > 0.0 && share <= 1.0
}

/// Applies the variables that begin with `TRACING_GPU_CUDA_`.
pub(super) fn from_env(mut builder: Builder) -> Result<Builder, Error> {
    const BUDGET: &str = "TRACING_GPU_CUDA_BUDGET";
    const FILTER: &str = "TRACING_GPU_CUDA_FILTER";
    const SAMPLE: &str = "TRACING_GPU_CUDA_SAMPLE_EVERY";
    if let Some(value) = env::read(FILTER)? {
        builder = builder.gpu_filter_from(FILTER, &value);
    }
    if let Some(value) = env::read(SAMPLE)? {
        let refuse =
            |_| Error::config(SAMPLE, format!("expected a whole number above zero, not {value:?}"));
        builder.gpu.sample_every = value.parse().map_err(refuse)?;
    }
    if let Some(value) = env::read(BUDGET)? {
        let percent = value.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let share = percent.map(|percent| percent / 100.0).filter(|&share| is_share(share));
        let problem =
            format!("expected a percentage above 0 and up to 100, such as 1%, not {value:?}");
        builder = builder.gpu_budget(share.ok_or_else(|| Error::config(BUDGET, problem))?);
    }
    Ok(builder)
}
