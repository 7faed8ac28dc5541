//! Runs the application's `on_slow_call` function on a thread of its own, so that the search for
//! slow calls goes on however long that function takes.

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

/// The function that was given to `Builder::on_slow_call`. It is never locked: the `Mutex` is there
/// only so that a `Builder` which holds the function is `Sync`.
pub(crate) type OnSlowCall = Mutex<Box<dyn FnMut(&SlowCall) + Send>>;

/// The handle of the thread that runs the function.
pub(super) struct Callback {
    calls: SyncSender<Box<SlowCall>>,
    /// Nothing is ever sent on this channel. It is disconnected when the thread ends, which lets
    /// `finish` wait for the thread with a timeout.
    thread_end: Receiver<()>,
    thread: ThreadId,
    recorder: Arc<Recorder>,
}

impl Callback {
    pub(super) fn start(function: OnSlowCall, recorder: Arc<Recorder>) -> io::Result<Self> {
        let mut function = function.into_inner().unwrap_or_else(PoisonError::into_inner);
        let (calls, waiting) = mpsc::sync_channel::<Box<SlowCall>>(MAX_WAITING);
        let (held_until_the_end, thread_end) = mpsc::channel();
        let thread_recorder = recorder.clone();
        let thread = threads::spawn("tracing-gpu-tell", move || {
            for call in waiting {
                if catch_unwind(AssertUnwindSafe(|| function(&call))).is_err() {
                    thread_recorder.count(Loss::SlowCallsUntold);
                }
            }
            drop(held_until_the_end);
        })?;
        Ok(Self { calls, thread_end, thread: thread.thread().id(), recorder })
    }

    /// Queues a call for the function. It never blocks: if the queue is full, the call is counted
    /// as lost.
    pub(super) fn send(&self, call: SlowCall) {
        if self.calls.try_send(Box::new(call)).is_err() {
            self.recorder.count(Loss::SlowCallsUntold);
        }
    }

    /// Waits until the function has handled the queued calls, but for no longer than `timeout`.
    pub(super) fn finish(self, timeout: Duration) {
        drop(self.calls);
        // If the function itself has called `finish`, its thread would wait for itself.
        if std::thread::current().id() != self.thread {
            let _ = self.thread_end.recv_timeout(timeout);
        }
    }
}
