//! What exists once a stream has been given: the driver, the streams and the collector.

use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use super::context::Context;
use super::driver::{Code, Driver, Handle, Outcome};
use super::exit_guard::{self, Visit, is_exiting_or_forked};
use super::stream::TimedStream;
use super::{Stream, collector};
use crate::base::sync::lock;
use crate::record::Recorder;
use crate::snapshot::Placement;

pub(super) struct Session {
    pub(super) driver: Driver,
    pub(super) streams: Mutex<Vec<Arc<TimedStream>>>,
    /// Entries that have exited and are not collected yet.
    pub(super) pending: AtomicU64,
    pub(super) is_asleep: AtomicBool,
    is_draining: AtomicBool,
    is_stopping: AtomicBool,
    last_error: AtomicI32,
    collector: OnceLock<JoinHandle<()>>,
}

impl Session {
    pub(super) fn start_driver() -> Result<Driver, String> {
        let _visit = Visit::begin().ok_or("the process is exiting, or is a forked child")?;
        let driver = Driver::load()?;
        driver
            .init()
            .map_err(|code| format!("the CUDA driver does not start: {}", driver.describe(code)))?;
        exit_guard::install();
        Ok(driver)
    }

    pub(super) fn start(driver: Driver, recorder: Weak<Recorder>) -> Result<Arc<Self>, String> {
        let session = Arc::new(Self {
            driver,
            streams: Mutex::default(),
            pending: 0.into(),
            is_asleep: false.into(),
            is_draining: false.into(),
            is_stopping: false.into(),
            last_error: 0.into(),
            collector: OnceLock::new(),
        });
        let shared = session.clone();
        let thread =
            crate::base::threads::spawn("tracing-gpu", move || collector::run(&shared, &recorder))
                .map_err(|error| format!("cannot start the collecting thread: {error}"))?;
        session.collector.get_or_init(|| thread);
        Ok(session)
    }

    /// Makes calls that must neither disturb a capture nor change the thread's context.
    pub(super) fn call<T>(&self, context: Handle, calls: impl FnOnce() -> T) -> Outcome<T> {
        let _visit = self.visit()?;
        self.driver.relaxed(|| self.driver.in_context(context, || Ok(calls())))
    }

    /// Holds up an exit while we call the driver. Once that is shutting down, it is left alone.
    #[inline]
    pub(super) fn visit(&self) -> Outcome<Visit> {
        let is_up = Code(self.last_error.load(Relaxed)) != Code::SHUTTING_DOWN;
        Visit::begin().filter(|_| is_up).ok_or(Code::SHUTTING_DOWN)
    }

    pub(super) fn note(&self, error: Code) {
        if self.visit().is_ok() {
            self.last_error.store(error.0, Relaxed);
        }
    }

    pub(super) fn last_error(&self) -> Option<String> {
        let code = Code(self.last_error.load(Relaxed));
        (code != Code(0)).then(|| self.describe(code))
    }

    pub(super) fn describe(&self, code: Code) -> String {
        match (code, self.visit()) {
            (Code::NEGATIVE_TIME, _) => "the CUDA driver gave a negative time between an entry's \
                events, as it can under confidential computing"
                .to_owned(),
            (_, Ok(_visit)) => self.driver.describe(code).to_string(),
            (_, Err(_)) => format!("CUDA error {} (the driver is shutting down)", code.0),
        }
    }

    /// Checks that the driver takes a stream's handles, and returns its device.
    pub(super) fn probe(&self, stream: &dyn Stream) -> Outcome<Placement> {
        let ((stream, context), driver) = (Handle::of(stream), &self.driver);
        self.call(context, || {
            driver.is_capturing(stream)?;
            Ok(driver.device())
        })?
    }

    /// Our state for the stream that `owner` means on this thread. `None` once stopped.
    pub(super) fn stream(
        &self,
        owner: &Arc<dyn Stream>,
        device: Option<i32>,
    ) -> Option<Arc<TimedStream>> {
        let (handle, context) = Handle::of(&**owner);
        let thread = TimedStream::thread_for(handle);
        let mut streams = lock(&self.streams);
        if self.is_stopping() {
            return None;
        }
        let mut neighbours = streams.iter().filter(|stream| stream.context.handle == context);
        if let Some(known) =
            neighbours.clone().find(|known| (known.handle, known.thread) == (handle, thread))
        {
            return Some(known.clone());
        }
        let context = neighbours
            .next()
            .map_or_else(|| Arc::new(Context::new(context, device)), |n| n.context.clone());
        // Numbers are reused, so that a stream for each request makes no flood of labels.
        let number = (0..).find(|&number| streams.iter().all(|stream| stream.number != number))?;
        let stream = Arc::new(TimedStream::new(owner.clone(), context, number));
        streams.push(stream.clone());
        Some(stream)
    }

    /// Wakes the collector after a stream has been let go.
    pub(super) fn wake(&self) {
        std::sync::atomic::fence(SeqCst);
        self.wake_for_mail();
    }

    /// Wakes the collector after a message has been left. The inbox's lock orders the two.
    #[inline]
    pub(super) fn wake_for_mail(&self) {
        if self.is_asleep.load(SeqCst) {
            self.unpark();
        }
    }

    fn unpark(&self) {
        if let Some(collector) = self.collector.get() {
            collector.thread().unpark();
        }
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_draining.load(Relaxed)
    }

    /// Whether the collector has been told to end, so that what is pending will stay so.
    pub(super) fn has_stopped(&self) -> bool {
        self.is_stopping.load(SeqCst)
    }

    pub(super) fn is_stopping(&self) -> bool {
        self.has_stopped() || is_exiting_or_forked()
    }

    pub(super) fn stop(&self) {
        self.is_stopping.store(true, SeqCst);
        self.unpark();
    }

    /// Collects what completes in time, then has the collector free our events and end.
    pub(super) fn finish(&self, timeout: Duration) {
        // A forked child has no collector, and that of an exiting process collects no more.
        if is_exiting_or_forked() {
            self.is_stopping.store(true, SeqCst);
            return;
        }
        let start = Instant::now();
        let poll_until = |timeout: Duration, is_done: &dyn Fn() -> bool| {
            while !is_done() && start.elapsed() < timeout {
                std::thread::sleep(Duration::from_micros(200));
            }
        };
        self.is_draining.store(true, Relaxed);
        self.unpark();
        let is_drained = || self.pending.load(Acquire) == 0 || self.is_stopping();
        poll_until(timeout - timeout / 20, &is_drained);
        self.stop();
        poll_until(timeout, &|| self.collector.get().is_none_or(JoinHandle::is_finished));
    }
}
