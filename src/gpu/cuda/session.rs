//! The state that exists once a profiler has been given its first stream: the loaded driver, the
//! open streams, and the flags by which other threads steer the collecting thread.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::context::Context;
use super::driver::{Code, Driver, Handle, Outcome};
use super::exit_guard::{self, ExitGuard, is_exiting_or_forked};
use super::stream::Stream;
use super::timed_stream::TimedStream;
use crate::base::sync::lock;
use crate::snapshot::CudaDeviceIds;

/// Loads and initialises the driver. An error says why that failed.
pub(super) fn start_driver() -> Result<Driver, String> {
    let _exit_guard = ExitGuard::take().ok_or("the process is exiting, or is a forked child")?;
    let driver = Driver::load()?;
    driver
        .init()
        .map_err(|code| format!("the CUDA driver does not start: {}", driver.describe(code)))?;
    exit_guard::install_handlers();
    Ok(driver)
}

/// Starts the driver, which CUPTI cannot do without. It returns the driver's major CUDA version, if
/// the driver tells that.
#[cfg(feature = "kernels")]
pub(in crate::gpu) fn start_driver_for_cupti() -> Result<Option<u32>, String> {
    match start_driver() {
        Ok(driver) => Ok(driver.major_version()),
        Err(problem) => {
            Err(format!("{problem}; run on a machine that has a GPU and NVIDIA's driver"))
        }
    }
}

pub(super) struct Session {
    pub(super) driver: Driver,
    /// The open streams. The collector takes a stream out when it closes it.
    pub(super) streams: Mutex<Vec<Arc<TimedStream>>>,
    /// How many entries have exited and have not been collected yet.
    pub(super) pending: AtomicU64,
    pub(super) collector: OnceLock<JoinHandle<()>>,
    /// Whether the collector has stopped polling, and has to be woken when there is work.
    pub(super) is_collector_asleep: AtomicBool,
    is_draining: AtomicBool,
    is_told_to_stop: AtomicBool,
    /// The [`Code`] of the driver's latest error, or zero.
    last_error: AtomicI32,
}

impl Session {
    pub(super) fn new(driver: Driver) -> Self {
        Self {
            driver,
            streams: Mutex::default(),
            pending: 0.into(),
            collector: OnceLock::new(),
            is_collector_asleep: false.into(),
            is_draining: false.into(),
            is_told_to_stop: false.into(),
            last_error: 0.into(),
        }
    }

    /// Runs `calls`, which call the driver, with `context` current. They cannot disturb the capture
    /// of a graph or race the process's exit, and the thread gets its own context back afterwards.
    pub(super) fn call_driver<T>(&self, context: Handle, calls: impl FnOnce() -> T) -> Outcome<T> {
        let _exit_guard = self.guard_exit()?;
        self.driver.in_relaxed_capture_mode(|| self.driver.in_context(context, || Ok(calls())))
    }

    /// Gives the guard that must be held during any call to the driver. It fails if the driver must
    /// be left alone: in a forked child, during the exit, or once it has said that it is shutting
    /// down.
    #[inline]
    pub(super) fn guard_exit(&self) -> Outcome<ExitGuard> {
        let is_driver_up = Code(self.last_error.load(Relaxed)) != Code::SHUTTING_DOWN;
        match ExitGuard::take() {
            Some(guard) if is_driver_up => Ok(guard),
            _ => Err(Code::SHUTTING_DOWN),
        }
    }

    /// Remembers an error of the driver's for the report, unless the driver must be left alone by
    /// now. So `SHUTTING_DOWN` is never replaced by a later error.
    pub(super) fn note_error(&self, error: Code) {
        if self.guard_exit().is_ok() {
            self.last_error.store(error.0, Relaxed);
        }
    }

    /// The driver's latest error in words, if there has been one.
    pub(super) fn last_error(&self) -> Option<String> {
        let code = Code(self.last_error.load(Relaxed));
        (code != Code(0)).then(|| self.describe(code))
    }

    pub(super) fn describe(&self, code: Code) -> String {
        match (code, self.guard_exit()) {
            (Code::NEGATIVE_TIME, _) => "the CUDA driver gave a negative time between an entry's \
                events, as it can under confidential computing"
                .to_owned(),
            (_, Ok(_exit_guard)) => self.driver.describe(code).to_string(),
            (_, Err(_)) => format!("CUDA error {} (the driver is shutting down)", code.0),
        }
    }

    /// Checks that the driver accepts a stream's handles, and returns the stream's device.
    pub(super) fn probe(&self, stream: &dyn Stream) -> Outcome<CudaDeviceIds> {
        let (stream, context) = Handle::stream_and_context(stream);
        self.call_driver(context, || {
            self.driver.is_capturing(stream)?;
            Ok(self.driver.device())
        })?
    }

    /// Gives our state for the stream that `owner` means on the calling thread, and makes that
    /// state if the stream is new. It gives `None` once the session has stopped.
    pub(super) fn find_or_add_stream(
        &self,
        owner: &Arc<dyn Stream>,
        device: Option<i32>,
    ) -> Option<Arc<TimedStream>> {
        let (handle, context) = Handle::stream_and_context(&**owner);
        let thread = TimedStream::thread_for(handle);
        let mut streams = lock(&self.streams);
        if self.must_stop() {
            return None;
        }
        let mut in_context = streams.iter().filter(|stream| stream.context.handle == context);
        if let Some(known) =
            in_context.clone().find(|known| (known.handle, known.thread) == (handle, thread))
        {
            return Some(known.clone());
        }
        let context = match in_context.next() {
            Some(other) => other.context.clone(),
            None => Arc::new(Context::new(context, device)),
        };
        // The number becomes a label. It is the lowest that is free, so that a program which makes
        // a stream for each request does not get a new label each time.
        let number = (0..).find(|&number| streams.iter().all(|stream| stream.number != number))?;
        let stream = Arc::new(TimedStream::new(owner.clone(), context, number));
        streams.push(stream.clone());
        Some(stream)
    }

    /// Wakes the collector, if it is asleep, after the caller has dropped a reference to a stream.
    /// The fence keeps that drop before the reading of `is_collector_asleep`.
    pub(super) fn wake_after_release(&self) {
        std::sync::atomic::fence(SeqCst);
        self.wake_after_message();
    }

    /// Wakes the collector, if it is asleep, after the caller has left a message in an inbox. This
    /// needs no fence, since the inbox's lock orders the message and the collector's last look at
    /// it.
    #[inline]
    pub(super) fn wake_after_message(&self) {
        if self.is_collector_asleep.load(SeqCst) {
            self.unpark_collector();
        }
    }

    fn unpark_collector(&self) {
        if let Some(collector) = self.collector.get() {
            collector.thread().unpark();
        }
    }

    /// Whether `finish` has begun. No new entry is timed then, and the collector polls at its
    /// fastest.
    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    /// Whether the collector has been told to end. The pending entries will then never be
    /// collected.
    pub(super) fn is_told_to_stop(&self) -> bool {
        self.is_told_to_stop.load(SeqCst)
    }

    /// Whether timing has to end, either because it was told to or because the driver must be left
    /// alone.
    pub(super) fn must_stop(&self) -> bool {
        self.is_told_to_stop() || is_exiting_or_forked()
    }

    /// Tells the collector to close all streams and end.
    pub(super) fn stop(&self) {
        self.is_told_to_stop.store(true, SeqCst);
        self.unpark_collector();
    }

    /// Waits for the pending entries to be collected, and then for the collector to destroy our
    /// events and end. All that takes at most `timeout`, whose last twentieth is kept for the
    /// second step.
    pub(super) fn finish(&self, timeout: Duration) {
        // A forked child has no collector, and in an exiting process the collector has stopped
        // work.
        if is_exiting_or_forked() {
            self.is_told_to_stop.store(true, SeqCst);
            return;
        }
        let start = Instant::now();
        let poll_until = |timeout: Duration, is_done: &dyn Fn() -> bool| {
            while !is_done() && start.elapsed() < timeout {
                std::thread::sleep(Duration::from_micros(200));
            }
        };
        self.is_draining.store(true, Relaxed);
        self.unpark_collector();
        let is_drained = || self.pending.load(Acquire) == 0 || self.must_stop();
        poll_until(timeout - timeout / 20, &is_drained);
        self.stop();
        poll_until(timeout, &|| self.collector.get().is_none_or(JoinHandle::is_finished));
    }
}
