//! The methods that the `cuda` and `cuda-raw` features add to the builder and the profiler. They
//! time spans with events on CUDA streams.

use std::sync::Arc;

use super::sources::Sources;
use super::{Builder, Profiler, variables};
use crate::gpu::MAX_STREAM_NAMES;
use crate::gpu::cuda::{Stream, TimedStream};
use crate::layer::parse_targets;
use crate::snapshot::Error;

impl Sources {
    /// Prepares a stream for timing, and tells the sampler of devices which device the stream is
    /// on. `operation` is the name of the public method, for an error.
    fn open_stream(&self, operation: &str, stream: impl Stream) -> Result<Arc<TimedStream>, Error> {
        let (stream, device) = self.layer_state.gpu.streams.open(operation, Arc::new(stream))?;
        self.devices.attach(device);
        Ok(stream)
    }
}

/// GPU time, with the `cuda` or `cuda-raw` feature.
impl Profiler {
    /// Times the calling thread's spans on `stream`, by putting a CUDA event on the stream at each
    /// enter and exit. This lasts until [`detach`](Self::detach) or the next `attach`. Entries that
    /// have already begun are not affected.
    ///
    /// The first call loads the driver, and starts the thread that collects the times.
    ///
    /// On the legacy default stream, each event is a barrier for the context's blocking streams, as
    /// any work on that stream is. If the program overlaps work on blocking streams, attach those
    /// streams instead of the default stream.
    ///
    /// The profiler keeps the stream and its context alive until [`finish`](Self::finish), or until
    /// half a second after the stream is detached, has no name and has no events left to collect.
    ///
    /// # Errors
    ///
    /// If the driver is missing, a stub or too old, if it refuses the stream, or after
    /// [`finish`](Self::finish). Spans are still timed on the host.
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
            let stream = sources.open_stream("attach", stream.clone())?;
            sources.layer_state.on_this_thread(|thread| thread.timer().attach(Some(stream)));
        }
        Ok(())
    }

    /// Stops timing the calling thread's spans on its attached stream.
    pub fn detach(&self) {
        if let Some(sources) = self.sources() {
            sources.layer_state.on_this_thread(|thread| thread.timer().attach(None));
        }
    }

    /// Gives a stream a name. A span that has the field `gpu.stream = name` is then timed on that
    /// stream, and so are its children, on any thread. Use this in place of
    /// [`attach`](Self::attach) for thread pools and async tasks.
    ///
    /// If the name is already in use, it moves to the new stream.
    ///
    /// With the label `gpu.stream`, the totals are split by the stream's name. A stream that has no
    /// name is then called `default`, `per-thread` or a number such as `#0`.
    ///
    /// # Errors
    ///
    /// As [`attach`](Self::attach), or if the name is empty, or there are already 1,000 names.
    pub fn name_stream(&self, name: &str, stream: &(impl Stream + Clone)) -> Result<(), Error> {
        let Some(sources) = self.sources() else { return Ok(()) };
        if name.is_empty() {
            return Err(Error::config("name_stream", "the name is empty"));
        }
        let gpu = &sources.layer_state.gpu;
        let Some(number) = gpu.stream_names.number(name) else {
            let problem = format!("{name:?} is past the limit of {MAX_STREAM_NAMES} names");
            return Err(Error::config("name_stream", problem));
        };
        gpu.streams.name(number, name, sources.open_stream("name_stream", stream.clone())?);
        Ok(())
    }

    /// Removes a name that [`name_stream`](Self::name_stream) gave, so that the profiler can
    /// release the stream and its context.
    pub fn unname_stream(&self, name: &str) {
        if let Some(sources) = self.sources() {
            sources.layer_state.gpu.streams.unname(name);
        }
    }
}

/// Settings of the `cuda` feature. Each entry that is timed on a stream costs microseconds in the
/// driver, and these settings limit that cost.
impl Builder {
    /// Chooses which of the profiled spans are timed on a stream, in the syntax of
    /// [`filter`](Self::filter). The default is all of them.
    pub fn gpu_filter(self, directives: &str) -> Self {
        self.gpu_filter_from("gpu_filter", directives)
    }

    fn gpu_filter_from(mut self, setting: &str, directives: &str) -> Self {
        match parse_targets(directives) {
            Ok(targets) => self.gpu.targets = Some(targets),
            Err(problem) => return self.refuse(setting, problem),
        }
        self
    }

    /// Limits the `share` of each thread's time that CUDA events may cost, such as `0.01` for 1%.
    /// The default is no limit.
    ///
    /// The profiler measures that cost as the program runs, and times as many entries of outermost
    /// spans as the budget allows. It times such an entry together with all the spans inside it. A
    /// span that is seldom entered is timed every time.
    ///
    /// The sums of GPU time then cover only the entries that were timed.
    /// [`Series::estimated_gpu_time`](crate::Series::estimated_gpu_time) estimates the total.
    ///
    /// An outermost entry is called a *root*. The first root of each series is timed, though it may
    /// be left out if labels split its span into over 32 series. Once a root holds over 2,048 timed
    /// entries, as `main` may, the spans directly inside it become the roots.
    ///
    /// Each thread has its own budget, and saves nothing up while it is idle. It may overspend by a
    /// quarter of a second's budget, plus one root of each series. Choosing the roots is not paid
    /// from the budget, so with roots of a few microseconds the real cost can be higher.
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

    /// Times only some entries of each outermost timed span. With `10`, for example, one entry in
    /// ten is timed, together with all the spans inside it. A [budget](Self::gpu_budget) can make
    /// that fewer still. The default is 1, which times every entry.
    ///
    /// The sums of GPU time are never scaled up, and they say how many entries they cover.
    pub fn gpu_sample_every(mut self, entries: u32) -> Self {
        match entries.try_into() {
            Ok(entries) => self.gpu.sample_every = entries,
            Err(_) => return self.refuse("gpu_sample_every", "it must be at least 1"),
        }
        self
    }

    /// Limits how many entries may wait for the GPU on one stream; the default is 16,384. Past the
    /// limit, new entries get no GPU time, and are counted in [`Health`](crate::Health).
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
    if let Some(value) = variables::read(FILTER)? {
        builder = builder.gpu_filter_from(FILTER, &value);
    }
    if let Some(value) = variables::read(SAMPLE)? {
        let refuse =
            |_| Error::config(SAMPLE, format!("expected a whole number above zero, not {value:?}"));
        builder.gpu.sample_every = value.parse().map_err(refuse)?;
    }
    if let Some(value) = variables::read(BUDGET)? {
        let percent = value.strip_suffix('%').and_then(|number| number.trim().parse::<f64>().ok());
        let share = percent.map(|percent| percent / 100.0).filter(|&share| is_share(share));
        let problem =
            format!("expected a percentage above 0 and up to 100, such as 1%, not {value:?}");
        builder = builder.gpu_budget(share.ok_or_else(|| Error::config(BUDGET, problem))?);
    }
    Ok(builder)
}
