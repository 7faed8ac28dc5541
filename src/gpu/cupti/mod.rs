//! Kernel time through CUPTI.
//!
//! `hub` subscribes, and passes launches on to `gpu/kernels`. `records` does the same for what has
//! run. Every call into the library is in `api`. This file turns it all on and off for one profiler,
//! and has the thread that asks CUPTI for its records.

mod api;
mod buffers;
mod demangle;
mod hub;
mod layout;
mod records;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::api::Code;
use self::hub::Hub;
use super::cuda::{Visit, is_exiting_or_forked};
use super::kernels::{Attribution, Stack};
use crate::base::sync::{lock, lock_in_parent};
use crate::base::threads;
use crate::record::Recorder;
use crate::snapshot::{Health, Loss};

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
/// With a CUPTI in which a flush can crash, we flush unasked only once no buffer has come back for this
/// many intervals. A busy program fills its buffers, and CUPTI hands those over by itself.
const QUIET_INTERVALS: u32 = 10;

/// One profiler's kernel timing. It touches neither the driver nor CUPTI until it is turned on.
pub(crate) struct Kernels {
    path: Option<PathBuf>,
    stack: Arc<dyn Stack>,
    shared: Arc<Shared>,
    /// It is never held through a call into CUPTI, so `flush` and `finish` keep their deadlines.
    state: Mutex<State>,
    /// Why the latest switch failed, or why it should not be left on.
    problem: Mutex<Option<String>>,
}

/// What the thread that flushes needs too.
struct Shared {
    recorder: Arc<Recorder>,
    /// It is held while CUPTI is turned on or off, which can take seconds or hang.
    switching: Mutex<()>,
    /// Why the latest flush that failed did.
    flush_failure: Mutex<Option<String>>,
    /// Whether it is off although the latest switch asked for it.
    is_down: AtomicBool,
}

#[derive(Default)]
struct State {
    session: Option<Session>,
    is_finished: bool,
}

/// The ownership of the hub. Once this is dropped, its thread gives the hub up and ends.
struct Session {
    hub: &'static Hub,
    /// Each asks for a flush, and is dropped when that is done.
    requests: Sender<Sender<()>>,
    /// It is disconnected when the thread ends.
    is_running: Receiver<()>,
}

impl Kernels {
    pub(crate) fn new(
        path: Option<PathBuf>,
        recorder: Arc<Recorder>,
        stack: Arc<dyn Stack>,
    ) -> Self {
        let (switching, flush_failure, is_down, state, problem) = Default::default();
        let shared = Arc::new(Shared { recorder, switching, flush_failure, is_down });
        Self { path, stack, shared, state, problem }
    }

    /// Turns it on or off. The first time that it comes on, it may return a caution.
    pub(crate) fn switch(&self, on: bool) -> Result<Option<String>, String> {
        let refuse = |reason: &str| if on { Err(reason.to_owned()) } else { Ok(None) };
        let Some(_visit) = Visit::begin() else {
            return refuse("the process is exiting, or is a forked child");
        };
        let (_switching, recorder) =
            (lock_in_parent(&self.shared.switching), &self.shared.recorder);
        let hub = match &*lock_in_parent(&self.state) {
            State { is_finished: true, .. } => return refuse("the profiler has finished"),
            State { session, .. } => session.as_ref().map(|session| session.hub),
        };
        self.shared.is_down.fetch_and(on, Relaxed);
        if on == recorder.kernels.is_on() {
            return Ok(None);
        }
        // The driver and CUPTI start threads, which must not take the program's signals either.
        let outcome = threads::with_signals_blocked(|| self.switch_hub(hub, on))
            .map_err(|problem| format!("kernels cannot be timed: {problem}"));
        self.shared.is_down.store(on && outcome.is_err(), Relaxed);
        *lock(&self.problem) = outcome.clone().unwrap_or_else(Some);
        let state = lock_in_parent(&self.state);
        recorder.note_kernel_switch(on && outcome.is_ok() && !state.is_finished);
        outcome.map(|caution| caution.filter(|_| hub.is_none()))
    }

    fn switch_hub(&self, hub: Option<&'static Hub>, on: bool) -> Result<Option<String>, String> {
        let hub = hub.map_or_else(|| self.start(), Ok)?;
        match on {
            true => hub
                .follow_graphs(true)
                .and_then(|()| hub.switch(true))
                .inspect_err(|_| _ = hub.switch(false)),
            false => hub.switch(false),
        }
        .map(|()| hub.caution())
        .map_err(|code| hub.api.explain(code))
    }

    fn start(&self) -> Result<&'static Hub, String> {
        let shared = self.shared.clone();
        let attribution = || Attribution::new(shared.recorder.clone(), self.stack.clone());
        let hub = hub::claim(self.path.as_deref(), attribution)?;
        let ((requests, received), (running, is_running)) = (mpsc::channel(), mpsc::channel());
        let run = move || {
            shared.flush_until_dropped(hub, &received);
            drop(running);
        };
        threads::spawn("tracing-gpu-krn", run).map_err(|error| {
            let _ = hub.release();
            format!("cannot start a thread: {error}")
        })?;
        let state = &mut *lock_in_parent(&self.state);
        state.session = Some(Session { hub, requests, is_running }).filter(|_| !state.is_finished);
        Ok(hub)
    }

    /// Takes the records that are complete, and waits no longer than `timeout` for them.
    pub(crate) fn flush(&self, timeout: Duration) {
        let (request, is_pending) = mpsc::channel();
        let is_asked = (lock_in_parent(&self.state).session.as_ref())
            .is_some_and(|session| session.requests.send(request).is_ok());
        if is_asked {
            let _ = is_pending.recv_timeout(timeout);
        }
    }

    /// Takes the last records, and ends kernel timing. Work that still runs is counted as untimed.
    pub(crate) fn finish(&self, timeout: Duration) {
        let finished = State { session: None, is_finished: true };
        let session = std::mem::replace(&mut *lock_in_parent(&self.state), finished).session;
        if let Some(Session { requests, is_running, .. }) = session {
            self.shared.recorder.note_kernel_switch(false);
            drop(requests);
            if is_running.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                self.shared
                    .fail("CUPTI did not give the last ones in time; raise `finish_timeout`");
            }
        }
    }

    /// `health` must have its counters.
    pub(crate) fn add_to(&self, health: &mut Health) {
        let has_failed = health.kernel_flushes_failed > 0 || hub::check_alive().is_err();
        let failure = lock(&self.shared.flush_failure).clone().filter(|_| has_failed);
        health.kernel_error = failure.or_else(|| lock(&self.problem).clone());
        health.is_kernel_timing_down = self.shared.is_down.load(Relaxed);
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // A forked child has no such thread, and waking it could wait for a lock that it held.
        if is_exiting_or_forked() {
            std::mem::forget(std::mem::take(&mut self.state));
        }
    }
}

impl Shared {
    fn flush_until_dropped(&self, hub: &Hub, requests: &Receiver<Sender<()>>) {
        let (mut was_on, mut returned, mut quiet_intervals) = (true, buffers::returned(), 0);
        loop {
            let request = requests.recv_timeout(FLUSH_INTERVAL);
            let is_last = matches!(request, Err(RecvTimeoutError::Disconnected));
            let _switching = is_last.then(|| lock_in_parent(&self.switching));
            let Some(_visit) = Visit::begin() else { return };
            // Between looks, once CUPTI has given every buffer back, it is left alone.
            let is_on = self.recorder.kernels.is_on();
            let is_asked = !matches!(request, Err(RecvTimeoutError::Timeout));
            if !(is_asked || is_on || was_on || buffers::lent() > 0) {
                continue;
            }
            let is_quiet = std::mem::replace(&mut returned, buffers::returned()) == returned;
            quiet_intervals = if is_quiet { quiet_intervals + 1 } else { 0 };
            if hub.can_crash_in_a_flush() && !is_asked && quiet_intervals < QUIET_INTERVALS {
                continue;
            }
            let outcome = if is_last { hub.release() } else { hub.flush(false) };
            (was_on, quiet_intervals) = (is_on, 0);
            if let Err(code) = outcome {
                self.fail(&hub.api.explain(code));
            }
            if outcome == Err(Code::FATAL) {
                self.is_down.store(true, Relaxed);
                let _ = hub.release();
                crate::base::warn(hub.api.explain(Code::FATAL));
                return self.recorder.note_kernel_switch(false);
            } else if is_last {
                return;
            }
        }
    }

    fn fail(&self, cause: &str) {
        *lock(&self.flush_failure) = Some(format!("kernels may be missing: {cause}"));
        self.recorder.count(Loss::KernelFlushesFailed);
    }
}
