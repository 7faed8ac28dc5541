//! The streams that one profiler times, from the first `attach` or `name_stream` until `finish`.
//!
//! [`Streams`] has more methods in two other files: `marks.rs` records events on a stream, and
//! `names.rs` gives names to streams.

use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::collector;
use super::driver::Handle;
use super::memory_pools::MemoryPools;
use super::names::NamedStream;
use super::session::{Session, start_driver};
use super::stream::Stream;
use super::timed_stream::TimedStream;
use crate::base::paged::Paged;
use crate::base::sync::{OnceLock, lock};
use crate::record::Recorder;
use crate::snapshot::{CudaDeviceIds, Error, ErrorKind, Snapshot};

/// The streams that one profiler times. It does not touch the driver until it is given a stream,
/// because a process that has started the driver cannot use CUDA in a forked child.
pub(crate) struct Streams {
    /// The most entries of one stream that may have started and not been collected yet.
    pub(super) max_pending: usize,
    pub(super) recorder: Arc<Recorder>,
    /// It starts with the first stream.
    pub(super) session: OnceLock<Arc<Session>>,
    /// This lock is also held while the session starts, so that none starts after `finish`.
    is_finished: Mutex<bool>,
    /// The stream of each name, by the name's number.
    pub(super) named: Paged<Mutex<Option<NamedStream>>>,
    memory_pools: MemoryPools,
    /// It is set if the latest stream that the program gave us was refused, so that a stored report
    /// can say why it has no GPU time.
    refusal: Mutex<Option<Refusal>>,
}

/// Why a stream was refused.
#[derive(Clone)]
struct Refusal {
    message: String,
    /// Whether the profiler had no other stream at that time.
    had_no_other_stream: bool,
}

impl Streams {
    pub(super) fn new(max_pending: usize, recorder: Arc<Recorder>) -> Self {
        let (session, is_finished, named, memory_pools, refusal) = Default::default();
        Self { max_pending, recorder, session, is_finished, named, memory_pools, refusal }
    }

    /// Prepares to time a stream of the application's, and returns our state for it and the device
    /// that it is on. `operation` is the public method that was called, with which an error begins.
    pub(crate) fn open(
        &self,
        operation: &str,
        owner: Arc<dyn Stream>,
    ) -> Result<(Arc<TimedStream>, CudaDeviceIds), Error> {
        let opened = self.try_open(&owner).map_err(|problem| format!("{operation}: {problem}"));
        let refusal = opened.as_ref().err().map(|message| Refusal {
            message: message.clone(),
            had_no_other_stream: self
                .session
                .get()
                .is_none_or(|session| lock(&session.streams).is_empty()),
        });
        *lock(&self.refusal) = refusal;
        opened.map_err(|message| Error::new(ErrorKind::Cuda, message))
    }

    fn try_open(
        &self,
        owner: &Arc<dyn Stream>,
    ) -> Result<(Arc<TimedStream>, CudaDeviceIds), String> {
        const FINISHED: &str = "the profiler has finished";
        let session = self.start_session()?.ok_or(FINISHED)?;
        let (_, context) = Handle::stream_and_context(&**owner);
        if context == Handle::NULL {
            return Err("the stream's context is null".to_owned());
        }
        let refuse =
            |code| format!("the CUDA driver refuses the stream: {}", session.describe(code));
        let placement = session.probe(&**owner).map_err(refuse)?;
        let stream = session.find_or_add_stream(owner, placement.ordinal).ok_or(FINISHED)?;
        if stream.labels().is_none() {
            self.relabel(&stream);
        }
        if stream.timeline_number.load(Acquire) == 0 {
            self.name_in_timeline(&stream, &stream.default_name());
        }
        Ok((stream, placement))
    }

    /// Gives the session, and starts it if this is the first call. It gives `None` once the
    /// profiler has finished.
    fn start_session(&self) -> Result<Option<&Arc<Session>>, String> {
        // Starting the driver can take seconds, and a fork waits for our locks. So the driver is
        // started with no lock held, and both conditions are checked again afterwards.
        let needs_driver = !*lock(&self.is_finished) && self.session.get().is_none();
        let driver = if needs_driver { Some(start_driver()?) } else { None };
        let is_finished = lock(&self.is_finished);
        if *is_finished {
            return Ok(None);
        }
        if let Some(driver) = driver
            && self.session.get().is_none()
        {
            let session = Arc::new(Session::new(driver));
            collector::start(&session, Arc::downgrade(&self.recorder))?;
            self.session.get_or_init(|| session);
        }
        Ok(self.session.get())
    }

    /// Whether new entries can be timed.
    pub(super) fn is_timing(&self) -> bool {
        self.session.get().is_some_and(|session| !session.must_stop() && !session.is_draining())
    }

    /// Drops a reference to a stream. If the session's list has the only one left, this wakes the
    /// collector, which closes unused streams.
    #[inline]
    pub(super) fn release(&self, stream: Arc<TimedStream>) {
        let is_last_user = Arc::strong_count(&stream) <= 2;
        drop(stream);
        if is_last_user && let Some(session) = self.session.get() {
            session.wake_after_release();
        }
    }

    /// Takes a snapshot by calling `take`, and adds the devices' memory pools and the health of
    /// timing on streams.
    pub(crate) fn snapshot(&self, take: impl FnOnce() -> Snapshot) -> Snapshot {
        let session = self.session.get();
        // These are read before the totals, so that a snapshot with no pending entry has them all.
        let has_stopped = session.is_some_and(|session| session.is_told_to_stop());
        let pending = session.map_or(0, |session| session.pending.load(Acquire));
        let mut snapshot = take();
        snapshot.memory_pools =
            session.map(|session| self.memory_pools.read(session)).unwrap_or_default();

        let health = &mut snapshot.health;
        health.gpu_pending = pending;
        health.gpu_unfinished = if has_stopped { pending } else { 0 };
        let failure = match session {
            Some(session) if health.gpu_failed > 0 => session.last_error(),
            _ => None,
        };
        let refusal = lock(&self.refusal).clone();
        health.is_stream_timing_down =
            refusal.as_ref().is_some_and(|refusal| refusal.had_no_other_stream);
        health.gpu_error = failure.or(refusal.map(|refusal| refusal.message));
        snapshot
    }

    /// Collects the entries whose events complete within `timeout`, and ends timing on streams.
    pub(crate) fn finish(&self, timeout: Duration) {
        *lock(&self.is_finished) = true;
        if let Some(session) = self.session.get() {
            // The pools cannot be read once the streams are closed, so later snapshots show this.
            self.memory_pools.read(session);
            session.finish(timeout);
        }
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        if let Some(session) = self.session.get() {
            session.stop();
        }
    }
}
