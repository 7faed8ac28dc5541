//! Runs the application's `on_slow_call` on a thread of its own, so that a slow one holds up nothing.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::ThreadId;
use std::time::Duration;

use crate::base::threads;
use crate::record::Recorder;
use crate::snapshot::{Loss, SlowCall};

/// The most calls that wait for the application to take them.
const MAX_WAITING: usize = 4096;

/// The lock only lets a `Builder` that holds one be shared between threads.
pub(crate) type OnSlowCall = Mutex<Box<dyn FnMut(&SlowCall) + Send>>;

pub(super) struct Callback {
    calls: SyncSender<Box<SlowCall>>,
    /// It is disconnected once the thread has ended.
    is_running: Receiver<()>,
    thread: ThreadId,
    recorder: Arc<Recorder>,
}

impl Callback {
    pub(super) fn start(function: OnSlowCall, recorder: Arc<Recorder>) -> io::Result<Self> {
        let mut function = function.into_inner().unwrap_or_else(PoisonError::into_inner);
        let (calls, waiting) = mpsc::sync_channel::<Box<SlowCall>>(MAX_WAITING);
        let ((running, is_running), for_thread) = (mpsc::channel(), recorder.clone());
        let thread = threads::spawn("tracing-gpu-tell", move || {
            for call in waiting {
                if catch_unwind(AssertUnwindSafe(|| function(&call))).is_err() {
                    for_thread.count(Loss::SlowCallsUntold);
                }
            }
            drop(running);
        })?;
        Ok(Self { calls, is_running, thread: thread.thread().id(), recorder })
    }

    pub(super) fn send(&self, call: SlowCall) {
        if self.calls.try_send(Box::new(call)).is_err() {
            self.recorder.count(Loss::SlowCallsUntold);
        }
    }

    /// Waits for the calls that have been sent, for no longer than `patience`.
    pub(super) fn finish(self, patience: Duration) {
        drop(self.calls);
        // The callback itself may be what called `finish`.
        if std::thread::current().id() != self.thread {
            let _ = self.is_running.recv_timeout(patience);
        }
    }
}
