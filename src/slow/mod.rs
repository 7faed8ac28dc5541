//! The thread that finds the slow calls, explains them, and tells the application.
//!
//! Hooks only leave long calls in the flight recorder's inbox. About ten times a second, and before
//! each snapshot, a `review` takes them from there:
//!
//! 1. `baseline` follows each series' recent calls, and `rule` says from those what a stall is.
//! 2. `kept` holds the stalls, and the longest calls of each series.
//! 3. `explain` reads from the ring where a call's time went. For a stall, `delayed` finds the calls
//!    that it held up, `meanwhile` what other threads did, and `sampler` whether its thread ran.
//! 4. `stories` groups the calls that one stall made slow, and `describe` gives them names.
//! 5. `callback` hands each story to the application.

mod allowance;
mod baseline;
mod callback;
mod delayed;
mod describe;
mod explain;
mod gpu;
mod kept;
mod meanwhile;
mod review;
mod rule;
mod sampler;
mod stories;
mod usual;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use self::callback::Callback;
pub(crate) use self::callback::OnSlowCall;
use self::review::{Occasion, Reviewer};
use crate::base::sync::{lock, lock_in_parent};
use crate::base::threads;
use crate::layer::Tracker;
use crate::snapshot::Snapshot;

/// How often the thread wakes. It wakes less often if there are very many threads to look at.
const TICK: Duration = Duration::from_millis(10);

/// The handle of the thread. Dropping it ends the thread.
pub(crate) struct Watcher {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
    pid: u32,
}

struct Shared {
    tracker: Arc<Tracker>,
    /// Whoever takes this lock must `hold_still` first.
    reviewer: Mutex<Reviewer>,
    is_stopped: AtomicBool,
}

impl Watcher {
    /// The tracker's flight recorder must be on.
    pub(crate) fn start(
        tracker: Arc<Tracker>,
        on_slow_call: Option<OnSlowCall>,
    ) -> io::Result<Self> {
        let start_callback = |function| Callback::start(function, tracker.recorder.clone());
        let reviewer = Reviewer::new(on_slow_call.map(start_callback).transpose()?).into();
        let shared = Arc::new(Shared { tracker, reviewer, is_stopped: false.into() });
        let for_thread = shared.clone();
        let thread = threads::spawn("tracing-gpu-slow", move || for_thread.run())?;
        Ok(Self { shared, thread: Mutex::new(Some(thread)), pid: std::process::id() })
    }

    /// Takes in the calls that are waiting, and adds those that are kept to the snapshot that
    /// `totals` makes. The caller must `hold_still`.
    pub(crate) fn snapshot(&self, totals: impl FnOnce() -> Snapshot) -> Snapshot {
        let (tracker, mut reviewer) = (&self.shared.tracker, lock(&self.shared.reviewer));
        reviewer.review(tracker, Occasion::Snapshot);
        let mut snapshot = totals();
        snapshot.slow_calls = reviewer.slow_calls(tracker, &snapshot);
        snapshot
    }

    /// Ends the thread, and gives the application `patience` to hear of the last stalls.
    pub(crate) fn finish(&self, patience: Duration) {
        self.stop();
        let callback = {
            let _still = self.shared.tracker.recorder.hold_still();
            lock(&self.shared.reviewer).finish(&self.shared.tracker)
        };
        if let Some(callback) = callback {
            callback.finish(patience);
        }
    }

    fn stop(&self) {
        self.shared.is_stopped.store(true, Relaxed);
        if let Some(thread) = lock_in_parent(&self.thread).take() {
            thread.thread().unpark();
            let _ = thread.join();
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if self.pid == std::process::id() {
            self.stop();
        } else {
            // A forked child has no such thread.
            std::mem::forget(std::mem::take(&mut self.thread));
        }
    }
}

impl Shared {
    fn run(&self) {
        threads::leave_unprofiled();
        let mut pause = TICK;
        loop {
            std::thread::park_timeout(pause);
            if self.is_stopped.load(Relaxed) {
                return;
            }
            let _still = self.tracker.recorder.hold_still();
            let (mut reviewer, began) = (lock(&self.reviewer), Instant::now());
            reviewer.watch(&self.tracker);
            pause = (began.elapsed() * 200).clamp(TICK, TICK * 10);
            reviewer.review_if_due(&self.tracker);
        }
    }
}
