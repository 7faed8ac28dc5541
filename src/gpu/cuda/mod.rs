//! The source of GPU time whose marks are CUDA events.
//!
//! A thread records an event at each enter and exit, and leaves it in the stream's inbox
//! (`marks`). One thread polls for the events that have completed (`collector`, `queue`). Every
//! call into the driver is in `driver`, and none of them waits for the GPU.

mod collector;
mod context;
#[cfg(feature = "cuda")]
mod cudarc;
mod driver;
mod exit_guard;
mod marks;
mod names;
mod pool;
mod queue;
mod session;
mod stream;

use std::sync::atomic::Ordering::Acquire;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::driver::Handle;
#[cfg(feature = "kernels")]
pub(super) use self::exit_guard::{Visit, guard_exit_again, is_exiting_or_forked};
use self::session::Session;
pub use self::stream::Stream;
pub(crate) use self::stream::TimedStream;
use crate::base::paged::Paged;
use crate::base::sync::{OnceLock, lock};
use crate::record::Recorder;
use crate::snapshot::{Error, ErrorKind, Placement, Snapshot};

/// Proves that there is a driver, and returns its major CUDA version if it tells that.
#[cfg(feature = "kernels")]
pub(super) fn start_driver() -> Result<Option<u32>, String> {
    let advice =
        |problem: String| format!("{problem}; run on a machine that has a GPU and NVIDIA's driver");
    Session::start_driver().map(|driver| driver.major_version()).map_err(advice)
}

/// The streams that one profiler times. It does not touch the driver until it is given one,
/// because that would break a process that then forks.
pub(crate) struct Streams {
    max_pending: usize,
    recorder: Arc<Recorder>,
    session: OnceLock<Arc<Session>>,
    /// Its lock is also held while the session starts.
    is_finished: Mutex<bool>,
    /// The stream of each name, by the name's number.
    named: Paged<Mutex<Option<names::Named>>>,
    pools: pool::Pools,
    /// That of the latest stream, so that a stored report can say why it has no GPU time.
    refusal: Mutex<Option<Refusal>>,
}

/// Why a stream was refused.
#[derive(Clone)]
struct Refusal {
    message: String,
    /// Whether the profiler had no other stream at that time.
    leaves_none: bool,
}

impl Streams {
    pub(super) fn new(max_pending: usize, recorder: Arc<Recorder>) -> Self {
        let (session, is_finished, named, pools, refusal) = Default::default();
        Self { max_pending, recorder, session, is_finished, named, pools, refusal }
    }

    /// Takes in a stream of the application's, and returns it with its device. `operation` is what
    /// an error calls the request.
    pub(crate) fn open(
        &self,
        operation: &str,
        owner: Arc<dyn Stream>,
    ) -> Result<(Arc<TimedStream>, Placement), Error> {
        let opened = self.try_open(&owner).map_err(|problem| format!("{operation}: {problem}"));
        let refusal = opened.as_ref().err().map(|message| Refusal {
            message: message.clone(),
            leaves_none: self.session.get().is_none_or(|session| lock(&session.streams).is_empty()),
        });
        *lock(&self.refusal) = refusal;
        opened.map_err(|message| Error::new(ErrorKind::Cuda, message))
    }

    fn try_open(&self, owner: &Arc<dyn Stream>) -> Result<(Arc<TimedStream>, Placement), String> {
        const FINISHED: &str = "the profiler has finished";
        let session = self.start_session()?.ok_or(FINISHED)?;
        if Handle::of(&**owner).1 == Handle::NULL {
            return Err("the stream's context is null".to_owned());
        }
        let refuse =
            |code| format!("the CUDA driver refuses the stream: {}", session.describe(code));
        let placement = session.probe(&**owner).map_err(refuse)?;
        let stream = session.stream(owner, placement.ordinal).ok_or(FINISHED)?;
        if stream.labels().is_none() {
            self.label_by_name(&stream);
        }
        if stream.track.load(Acquire) == 0 {
            self.name_track(&stream, &stream.default_name());
        }
        Ok((stream, placement))
    }

    /// The session, which starts at the first call. It gives `None` once the profiler has finished.
    fn start_session(&self) -> Result<Option<&Arc<Session>>, String> {
        // Starting the driver can take seconds, so it is done outside the lock, which holds up a fork.
        let needs_driver = !*lock(&self.is_finished) && self.session.get().is_none();
        let driver = needs_driver.then(Session::start_driver).transpose()?;
        let is_finished = lock(&self.is_finished);
        if let Some(driver) = driver.filter(|_| !*is_finished && self.session.get().is_none()) {
            let session = Session::start(driver, Arc::downgrade(&self.recorder))?;
            self.session.get_or_init(|| session);
        }
        Ok(self.session.get().filter(|_| !*is_finished))
    }

    /// Whether new entries can be timed.
    pub(super) fn is_timing(&self) -> bool {
        self.session.get().is_some_and(|session| !session.is_stopping() && !session.is_draining())
    }

    /// Drops a reference to a stream. If only the collector has one now, it has to close the stream.
    #[inline]
    pub(super) fn let_go(&self, stream: Arc<TimedStream>) {
        let is_last = Arc::strong_count(&stream) <= 2;
        drop(stream);
        self.session.get().filter(|_| is_last).into_iter().for_each(|session| session.wake());
    }

    /// Takes a snapshot with `take`, and adds what only this source knows.
    pub(crate) fn snapshot(&self, take: impl FnOnce() -> Snapshot) -> Snapshot {
        let session = self.session.get();
        let has_stopped = session.is_some_and(|session| session.has_stopped());
        let pending = session.map_or(0, |session| session.pending.load(Acquire));
        let mut snapshot = take();
        snapshot.memory_pools = session.map(|session| self.pools.read(session)).unwrap_or_default();
        snapshot.health.gpu_pending = pending;
        snapshot.health.gpu_unfinished = if has_stopped { pending } else { 0 };
        let failure =
            session.filter(|_| snapshot.health.gpu_failed > 0).and_then(|s| s.last_error());
        let refusal = lock(&self.refusal).clone();
        snapshot.health.is_stream_timing_down = refusal.as_ref().is_some_and(|r| r.leaves_none);
        snapshot.health.gpu_error = failure.or(refusal.map(|refusal| refusal.message));
        snapshot
    }

    /// Collects what completes within `timeout`, and ends GPU timing.
    pub(crate) fn finish(&self, timeout: Duration) {
        *lock(&self.is_finished) = true;
        if let Some(session) = self.session.get() {
            self.pools.read(session);
            session.finish(timeout);
        }
    }
}

impl Drop for Streams {
    fn drop(&mut self) {
        self.session.get().into_iter().for_each(|session| session.stop());
    }
}
