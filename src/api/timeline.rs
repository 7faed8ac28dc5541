//! The methods that the `timeline` feature adds to the builder and the profiler: the flight
//! recorder, detail fields and slow calls.

use std::sync::Arc;

use bytesize::ByteSize;

use super::{Builder, Profiler, variables};
use crate::layer::LayerState;
use crate::record::timeline::{MAX_DETAILS, Timeline};
use crate::slow::{OnSlowCall, Watcher};
use crate::snapshot::{Error, SlowCall, TIMELINE_IS_OFF};

const DEFAULT_BYTES: usize = 16 << 20;
const ALLOWED_BYTES: std::ops::RangeInclusive<u64> = 64_000..=4 << 30;

/// Settings of the `timeline` feature.
impl Builder {
    /// Turns the flight recorder `"on"` or `"off"`, or turns it on with a size such as `"64MiB"`.
    /// The size of `"on"` is 16 MiB.
    ///
    /// The flight recorder is a buffer that holds the latest entries of all threads. The profiler
    /// uses it to explain [slow calls](crate::Snapshot::slow_calls), and to make the timeline for
    /// Perfetto.
    ///
    /// It is on by default if the profiler listens on a port, if a report file ends in `.pftrace`,
    /// or if there is an [`on_slow_call`](Self::on_slow_call).
    ///
    /// # Example: find the slow batch
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let profiler = tracing_gpu::builder().timeline("on").detail("batch_id").init()?;
    /// for batch_id in 0..100 {
    ///     let _batch = tracing::info_span!("batch", batch_id).entered();
    ///     let wait = Duration::from_millis(if batch_id == 77 { 400 } else { 0 });
    ///     tracing::info_span!("kv_alloc").in_scope(|| std::thread::sleep(wait));
    /// }
    /// let snapshot = profiler.snapshot();
    /// let call = snapshot.slow_calls().iter().find(|call| call.details()["batch_id"] == "77");
    /// assert_eq!(call.unwrap().parts()[0].name(), "kv_alloc");
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn timeline(self, choice: impl ToString) -> Self {
        self.timeline_from("timeline", &choice.to_string())
    }

    fn timeline_from(self, setting: &'static str, choice: &str) -> Self {
        let size = || choice.parse().ok().filter(|ByteSize(bytes)| ALLOWED_BYTES.contains(bytes));
        let bytes = match variables::parse_on_or_off(setting, choice) {
            Ok(is_on) => Some(if is_on { DEFAULT_BYTES } else { 0 }),
            Err(_) => size().and_then(|ByteSize(bytes)| bytes.try_into().ok()),
        };
        match bytes {
            Some(bytes) => Self { timeline: Some((setting, bytes)), ..self },
            None => self.refuse(
                setting,
                format!("expected `on`, `off`, or a size from 64KiB to 4GiB, not {choice:?}"),
            ),
        }
    }

    /// Makes a span field, such as a request's id, a *detail*. Its value is kept with slow calls,
    /// with [calls in flight](crate::Snapshot::open_calls) and in the timeline.
    ///
    /// Unlike a [label](Self::label), a detail does not split the totals. It is never exported in a
    /// metric, except that a valid `trace_id` becomes an exemplar.
    ///
    /// There can be 8 details, and a value is cut to 128 bytes.
    pub fn detail(self, field: impl Into<String>) -> Self {
        self.detail_from("detail", field.into())
    }

    fn detail_from(mut self, setting: &str, field: String) -> Self {
        if field.trim().is_empty() {
            return self.refuse(setting, "the field name is empty");
        } else if self.schema.details.contains(&field) {
            return self;
        } else if self.schema.details.len() == MAX_DETAILS {
            return self.refuse(setting, format!("{field:?} is past the limit of {MAX_DETAILS}"));
        }
        self.schema.details.push(field);
        self
    }

    /// Calls `callback` for each stall, which is a call that took far longer than is usual for its
    /// span. It gets the stalls that the report would show, so that you can log them before the
    /// process dies. That is usually within a second of their end, but can be up to 10 s later if
    /// another stall or a change of load may yet explain them. It is also called once for each call
    /// that becomes [stuck](crate::OpenCall::is_stuck), with [`is_finished`](SlowCall::is_finished)
    /// false.
    ///
    /// The callback runs on a background thread, and may log through `tracing`. If it is slow or
    /// panics, nothing else is harmed. [`finish`](Profiler::finish) waits up to a quarter of its
    /// timeout for the callback to take the last stalls.
    ///
    /// # Example: log each stall
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let (sender, stalls) = std::sync::mpsc::channel();
    /// let profiler = tracing_gpu::builder()
    ///     .on_slow_call(move |call| {
    ///         tracing::warn!("slow call: {call}");
    ///         let _ = sender.send(call.duration());
    ///     })
    ///     .init()?;
    /// for step in 0..100 {
    ///     let wait = Duration::from_millis(if step == 77 { 400 } else { 0 });
    ///     tracing::info_span!("batch").in_scope(|| std::thread::sleep(wait));
    /// }
    /// profiler.finish()?;
    /// assert!(stalls.iter().any(|duration| duration >= Duration::from_millis(400)));
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn on_slow_call(self, callback: impl FnMut(&SlowCall) + Send + 'static) -> Self {
        Self { on_slow_call: Some(std::sync::Mutex::new(Box::new(callback))), ..self }
    }

    /// Makes the flight recorder, if it is to be on.
    pub(super) fn make_timeline(&self) -> Result<Option<Timeline>, Error> {
        let is_trace = |ending: &std::ffi::OsStr| ending.eq_ignore_ascii_case("pftrace");
        let file =
            self.report_files.iter().find(|(_, path)| path.extension().is_some_and(is_trace));
        let is_wanted = file.is_some() || self.on_slow_call.is_some();
        #[cfg(feature = "live")]
        let is_wanted = is_wanted || self.live.address.is_some();
        let default = ("timeline", if is_wanted { DEFAULT_BYTES } else { 0 });
        let (setting, bytes) = self.timeline.unwrap_or(default);
        if bytes > 0 {
            let timeline = Timeline::new(bytes, self.schema.details.len());
            return timeline.map(Some).map_err(|error| Error::config(setting, error));
        }
        if let Some((_, path)) = file {
            let problem = format!("it is off, but the report {path:?} needs it");
            return Err(Error::config(setting, problem));
        }
        // It is an error only if the program's own code asks for both. If the environment variable
        // turned the flight recorder off, `start_watcher` prints a warning instead.
        if self.on_slow_call.is_some() && setting == "timeline" {
            return Err(Error::config(setting, "it is off, but `on_slow_call` needs it"));
        }
        Ok(None)
    }
}

impl Profiler {
    /// Returns the flight recorder's contents, as a file for [Perfetto](https://ui.perfetto.dev).
    /// The program's threads go on recording meanwhile. To see several ranks together, concatenate
    /// their files.
    ///
    /// Each thread, stream and queue is a track, and arrows lead from an entry to the GPU work that
    /// it launched. The tracks `calls` and `waits` have async calls and waits at their whole
    /// length, and a track such as `GPU 0, idle` has the parts of gaps from 10 µs up.
    ///
    /// The process's name says how far back the file reaches. If the program overwrites old entries
    /// before they have been read, the file reaches less far. The name also says what is not drawn:
    /// the limits are 10,000 calls in flight, with 2 MiB of details, and 10,000 arrows from one
    /// entry. The pid is random, since Perfetto would merge ranks that share one, as ranks in
    /// containers do. The real pid is among the process's arguments.
    ///
    /// If kernels are stamped before their launch, their whole stream is drawn later, and the
    /// track's name says by how much. Work on a queue that was not calibrated is drawn at an
    /// estimated place, and its argument `start` says `not known`.
    ///
    /// # Errors
    ///
    /// If the [timeline](Builder::timeline) is off.
    ///
    /// ```
    /// let profiler = tracing_gpu::builder().timeline("1MiB").init()?;
    /// tracing::info_span!("step").in_scope(|| {});
    /// let folder = tempfile::tempdir()?;
    /// std::fs::write(folder.path().join("now.pftrace"), profiler.to_pftrace()?)?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn to_pftrace(&self) -> Result<Vec<u8>, Error> {
        let Some(sources) = self.sources() else { return Ok(Vec::new()) };
        let pieces =
            sources.dump_timeline().ok_or_else(|| Error::config("to_pftrace", TIMELINE_IS_OFF))?;
        let mut file = Vec::new();
        for piece in pieces {
            file.extend(piece);
        }
        Ok(file)
    }
}

/// Starts the thread that finds the slow calls, if the flight recorder is on.
pub(super) fn start_watcher(
    layer_state: &Arc<LayerState>,
    on_slow_call: Option<OnSlowCall>,
) -> Result<Option<Watcher>, Error> {
    if layer_state.recorder.timeline().is_none() {
        if on_slow_call.is_some() {
            crate::base::warn("TRACING_GPU_TIMELINE is off, so `on_slow_call` will not be called");
        }
        return Ok(None);
    }
    match Watcher::start(layer_state.clone(), on_slow_call) {
        Ok(watcher) => Ok(Some(watcher)),
        Err(error) => Err(Error::io("cannot start the thread for slow calls", error)),
    }
}

pub(super) fn from_env(mut builder: Builder) -> Result<Builder, Error> {
    const TIMELINE: &str = "TRACING_GPU_TIMELINE";
    const DETAILS: &str = "TRACING_GPU_DETAILS";
    if let Some(choice) = variables::read(TIMELINE)? {
        builder = builder.timeline_from(TIMELINE, &choice);
    }
    for field in variables::read_field_names(DETAILS)? {
        builder = builder.detail_from(DETAILS, field);
    }
    Ok(builder)
}
