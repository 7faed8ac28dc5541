//! Gets the time of every kernel, copy and set from CUPTI, which is NVIDIA's library for profilers.
//!
//! CUPTI calls us back at each launch, and later hands over buffers with *records* of the work that
//! has run. `subscription` receives both and passes them on to `gpu/kernels/`, with the help of
//! `records` to decode the buffers. Every call into the library is in `api`.
//!
//! This file turns all that on and off for one profiler. It also has the thread that *flushes*,
//! which means that it asks CUPTI for the buffers that are ready.

mod api;
mod buffers;
mod demangle;
mod layout;
mod records;
mod subscription;

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use self::api::Code;
use self::subscription::Subscription;
use super::cuda::{ExitGuard, is_exiting_or_forked};
use super::kernels::{Attribution, SpanStack};
use crate::base::sync::{lock, lock_in_parent};
use crate::base::threads;
use crate::record::Recorder;
use crate::snapshot::{Health, Loss};

const FLUSH_INTERVAL: Duration = Duration::from_millis(100);
/// In old versions of CUPTI a flush can crash. With those, unless the program asks for a flush, we
/// flush only once no buffer has come back for this many intervals. A busy program needs no flush,
/// since it fills its buffers, and CUPTI hands over a full buffer by itself.
const QUIET_INTERVALS: u32 = 10;

/// One profiler's kernel timing. It touches neither the driver nor CUPTI until it is turned on.
pub(crate) struct KernelTiming {
    /// The file of CUPTI's library, if the program has named one.
    path: Option<PathBuf>,
    stack: Arc<dyn SpanStack>,
    shared: Arc<Shared>,
    /// This lock is never held during a call into CUPTI, so `flush` and `finish` keep their
    /// deadlines even if CUPTI hangs.
    state: Mutex<State>,
    /// The error of the latest `switch`, or else the warning that this CUPTI should not be left on.
    problem: Mutex<Option<String>>,
}

/// The part of [`KernelTiming`] that the flushing thread uses too.
struct Shared {
    recorder: Arc<Recorder>,
    /// This lock is held while CUPTI is turned on or off, which can take seconds or hang.
    switching: Mutex<()>,
    /// The cause of the latest failure to flush.
    flush_failure: Mutex<Option<String>>,
    /// Whether kernel timing is off although the latest `switch` asked for it to be on.
    is_down: AtomicBool,
}

#[derive(Default)]
struct State {
    /// It starts when kernel timing is first turned on.
    flusher: Option<Flusher>,
    is_finished: bool,
}

/// The handle on the flushing thread. While it lives, this profiler owns the subscription. Once it
/// is dropped, the thread releases the subscription and ends.
struct Flusher {
    subscription: &'static Subscription,
    /// To ask for a flush, send a sender. The thread drops that sender when the flush is done.
    requests: Sender<Sender<()>>,
    /// Nothing is sent on this channel. It is disconnected when the thread ends.
    thread_end: Receiver<()>,
}

impl KernelTiming {
    pub(crate) fn new(
        path: Option<PathBuf>,
        recorder: Arc<Recorder>,
        stack: Arc<dyn SpanStack>,
    ) -> Self {
        let (switching, flush_failure, is_down, state, problem) = Default::default();
        let shared = Arc::new(Shared { recorder, switching, flush_failure, is_down });
        Self { path, stack, shared, state, problem }
    }

    /// Turns kernel timing on or off. The first time that it comes on, this may return a warning
    /// that this version of CUPTI should not be left on.
    pub(crate) fn switch(&self, on: bool) -> Result<Option<String>, String> {
        let refuse = |reason: &str| if on { Err(reason.to_owned()) } else { Ok(None) };
        let Some(_exit_guard) = ExitGuard::take() else {
            return refuse("the process is exiting, or is a forked child");
        };
        let _switching = lock_in_parent(&self.shared.switching);
        let recorder = &self.shared.recorder;
        let owned = match &*lock_in_parent(&self.state) {
            State { is_finished: true, .. } => return refuse("the profiler has finished"),
            State { flusher, .. } => flusher.as_ref().map(|flusher| flusher.subscription),
        };
        // A request to turn it off clears `is_down`, even if it is off already.
        self.shared.is_down.fetch_and(on, Relaxed);
        if on == recorder.kernels.is_on() {
            return Ok(None);
        }
        // The driver and CUPTI start threads, which inherit this thread's blocked signals. Like our
        // own threads, they must not take the program's signals.
        let outcome = threads::with_signals_blocked(|| self.switch_cupti(owned, on))
            .map_err(|problem| format!("kernels cannot be timed: {problem}"));
        self.shared.is_down.store(on && outcome.is_err(), Relaxed);
        *lock(&self.problem) = match &outcome {
            Ok(warning) => warning.clone(),
            Err(error) => Some(error.clone()),
        };
        let state = lock_in_parent(&self.state);
        recorder.note_kernel_switch(on && outcome.is_ok() && !state.is_finished);
        let (warning, is_first_time) = (outcome?, owned.is_none());
        Ok(if is_first_time { warning } else { None })
    }

    /// Turns CUPTI on or off, and returns any warning about its version. `owned` is the
    /// subscription if this profiler has claimed it already.
    fn switch_cupti(
        &self,
        owned: Option<&'static Subscription>,
        on: bool,
    ) -> Result<Option<String>, String> {
        let subscription = match owned {
            Some(subscription) => subscription,
            None => self.start()?,
        };
        let outcome = if on {
            subscription.follow_graphs(true).and_then(|()| subscription.switch(true))
        } else {
            subscription.switch(false)
        };
        if let Err(code) = outcome {
            if on {
                // Some of the callbacks and kinds of record may have come on before the error.
                let _ = subscription.switch(false);
            }
            return Err(subscription.api.explain(code));
        }
        Ok(subscription.warning())
    }

    /// Claims the subscription for this profiler, and starts the flushing thread.
    fn start(&self) -> Result<&'static Subscription, String> {
        let shared = self.shared.clone();
        let attribution = || Attribution::new(shared.recorder.clone(), self.stack.clone());
        let subscription = subscription::claim(self.path.as_deref(), attribution)?;
        let (requests, received) = mpsc::channel();
        let (held_by_thread, thread_end) = mpsc::channel();
        let run = move || {
            shared.flush_until_dropped(subscription, &received);
            drop(held_by_thread);
        };
        if let Err(error) = threads::spawn("tracing-gpu-krn", run) {
            let _ = subscription.release();
            return Err(format!("cannot start a thread: {error}"));
        }
        let state = &mut *lock_in_parent(&self.state);
        // If the profiler has finished meanwhile, the handle is dropped, which ends the thread.
        let flusher = Flusher { subscription, requests, thread_end };
        state.flusher = if state.is_finished { None } else { Some(flusher) };
        Ok(subscription)
    }

    /// Adds the records that are complete to the totals, and waits at most `timeout` for that.
    pub(crate) fn flush(&self, timeout: Duration) {
        let (request, flush_end) = mpsc::channel();
        let is_asked = match &lock_in_parent(&self.state).flusher {
            Some(flusher) => flusher.requests.send(request).is_ok(),
            None => false,
        };
        if is_asked {
            let _ = flush_end.recv_timeout(timeout);
        }
    }

    /// Adds the last records to the totals, and ends kernel timing. Work that is still running is
    /// counted as untimed.
    pub(crate) fn finish(&self, timeout: Duration) {
        let finished = State { flusher: None, is_finished: true };
        let flusher = std::mem::replace(&mut *lock_in_parent(&self.state), finished).flusher;
        if let Some(Flusher { requests, thread_end, .. }) = flusher {
            self.shared.recorder.note_kernel_switch(false);
            drop(requests);
            if thread_end.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                let cause = "CUPTI did not give the last ones in time; raise `finish_timeout`";
                self.shared.note_flush_failure(cause);
            }
        }
    }

    /// Adds what has gone wrong with kernel timing to a snapshot's health. The counters of `health`
    /// must be filled in already, since a failed flush is reported only while it is counted there.
    pub(crate) fn add_to(&self, health: &mut Health) {
        let has_failed = health.kernel_flushes_failed > 0 || subscription::check_alive().is_err();
        let failure = lock(&self.shared.flush_failure).clone().filter(|_| has_failed);
        health.kernel_error = failure.or_else(|| lock(&self.problem).clone());
        health.is_kernel_timing_down = self.shared.is_down.load(Relaxed);
    }
}

impl Drop for KernelTiming {
    fn drop(&mut self) {
        // Dropping the flusher's channels would wake its thread. A forked child has no such thread,
        // and could wait for ever for a lock that the thread held at the fork.
        if is_exiting_or_forked() {
            std::mem::forget(std::mem::take(&mut self.state));
        }
    }
}

impl Shared {
    /// The body of the flushing thread. It flushes at each interval and at each request. Once the
    /// [`Flusher`] is dropped, it takes the last records and releases the subscription.
    fn flush_until_dropped(&self, subscription: &Subscription, requests: &Receiver<Sender<()>>) {
        let (mut was_on, mut quiet_intervals) = (true, 0);
        let mut returned_before = buffers::returned_count();
        loop {
            let request = requests.recv_timeout(FLUSH_INTERVAL);
            let is_last = matches!(request, Err(RecvTimeoutError::Disconnected));
            let is_asked = !matches!(request, Err(RecvTimeoutError::Timeout));
            let _switching = if is_last { Some(lock_in_parent(&self.switching)) } else { None };
            let Some(_exit_guard) = ExitGuard::take() else { return };
            // While kernel timing is off, CUPTI is left alone once it has given every buffer back.
            let is_on = self.recorder.kernels.is_on();
            if !(is_asked || is_on || was_on || buffers::lent_count() > 0) {
                continue;
            }
            let returned = buffers::returned_count();
            quiet_intervals = if returned == returned_before { quiet_intervals + 1 } else { 0 };
            returned_before = returned;
            if subscription.can_crash_in_a_flush() && !is_asked && quiet_intervals < QUIET_INTERVALS
            {
                continue;
            }

            let outcome = if is_last { subscription.release() } else { subscription.flush(false) };
            (was_on, quiet_intervals) = (is_on, 0);
            if let Err(code) = outcome {
                self.note_flush_failure(&subscription.api.explain(code));
            }
            if outcome == Err(Code::FATAL) {
                self.is_down.store(true, Relaxed);
                let _ = subscription.release();
                crate::base::warn(subscription.api.explain(Code::FATAL));
                self.recorder.note_kernel_switch(false);
                return;
            }
            if is_last {
                return;
            }
        }
    }

    fn note_flush_failure(&self, cause: &str) {
        *lock(&self.flush_failure) = Some(format!("kernels may be missing: {cause}"));
        self.recorder.count(Loss::KernelFlushesFailed);
    }
}
