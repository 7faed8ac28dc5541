//! The thread that finds the slow calls, explains them, and tells the application.
//!
//! Hooks only leave long calls in the flight recorder's inbox. About ten times a second, and before
//! each snapshot, a `review` takes them from there:
//!
//! 1. `baseline` follows each series' recent calls, and `rule` says from those what a stall is.
//!    `pile_up` adds the case in which one event makes many calls slow at once.
//! 2. `kept` holds the stalls, and the longest calls of each series.
//! 3. `explain` reads from the ring where a call's time went. For a stall, `delayed` and `tasks` find
//!    the calls that it held up, `meanwhile` what other threads did, and `sampler` whether its thread ran.
//! 4. `stories` groups the calls that one stall made slow.
//! 5. `tell` gives each story to the application, and `listing` to a snapshot. `describe` gives them names.

mod allowance;
mod baseline;
mod callback;
mod delayed;
mod describe;
mod explain;
mod gpu;
mod kept;
mod listing;
mod meanwhile;
mod pile_up;
mod review;
mod rule;
mod sampler;
mod schedule;
mod stories;
mod tasks;
mod tell;
mod usual;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use self::callback::Callback;
pub(crate) use self::callback::OnSlowCall;
use self::review::Reviewer;
use self::schedule::Schedule;
use self::tell::Teller;
use crate::base::sync::lock_in_parent;
use crate::base::threads;
use crate::layer::Tracker;
use crate::snapshot::Snapshot;

/// The handle of the thread. Dropping it ends the thread.
pub(crate) struct Watcher {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
    pid: u32,
}

struct Shared {
    tracker: Arc<Tracker>,
    /// A review can take a tenth of a second, so neither `fork` nor `clear` waits for this lock.
    /// Take it before any other of ours.
    state: Mutex<(Reviewer, Teller)>,
    is_stopped: AtomicBool,
}

impl Watcher {
    /// The tracker's flight recorder must be on.
    pub(crate) fn start(
        tracker: Arc<Tracker>,
        on_slow_call: Option<OnSlowCall>,
    ) -> io::Result<Self> {
        let start_callback = |function| Callback::start(function, tracker.recorder.clone());
        let state = (Reviewer::new(0), Teller::new(on_slow_call.map(start_callback).transpose()?));
        let shared = Arc::new(Shared { tracker, state: state.into(), is_stopped: false.into() });
        let for_thread = shared.clone();
        let thread = threads::spawn("tracing-gpu-slow", move || for_thread.run())?;
        Ok(Self { shared, thread: Mutex::new(Some(thread)), pid: std::process::id() })
    }

    /// Takes in the calls that are waiting, and adds those that are kept to the snapshot that `totals` makes.
    pub(crate) fn snapshot(&self, totals: impl FnOnce() -> Snapshot) -> Snapshot {
        let Shared { tracker, state, .. } = &*self.shared;
        // If the process forked during a review, the lock stays held in the child.
        let state =
            if self.is_forked() { state.try_lock().ok() } else { Some(lock_in_parent(state)) };
        let Some(mut state) = state else { return totals() };
        let (reviewer, teller) = &mut *state;
        reviewer.review(tracker, true);
        let mut snapshot = totals();
        if snapshot.clears == reviewer.clears {
            snapshot.slow_calls = listing::list(
                &tracker.recorder,
                &snapshot,
                &mut reviewer.kept,
                &mut teller.numbers,
            );
        }
        snapshot
    }

    /// Ends the thread, and gives the application `patience` to hear of the last stalls.
    pub(crate) fn finish(&self, patience: Duration) {
        self.stop();
        let Shared { tracker, state, .. } = &*self.shared;
        let callback = {
            let (reviewer, teller) = &mut *lock_in_parent(state);
            reviewer.review(tracker, true);
            teller.settle(reviewer, &tracker.recorder, true);
            teller.tell_of_stuck_calls(tracker);
            teller.callback.take()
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

    fn is_forked(&self) -> bool {
        self.pid != std::process::id()
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if self.is_forked() {
            // A child has no such thread.
            std::mem::forget(std::mem::take(&mut self.thread));
        } else {
            self.stop();
        }
    }
}

impl Shared {
    fn run(&self) {
        threads::leave_unprofiled();
        let (tracker, recorder) = (&*self.tracker, &*self.tracker.recorder);
        let mut ticks = Schedule::new(15, 50);
        let mut reviews = Schedule::new(100, 400);
        let mut looks_for_stuck_calls = Schedule::new(1000, 10_000);
        loop {
            std::thread::park_timeout(ticks.pause);
            if self.is_stopped.load(Relaxed) {
                return;
            }
            let now_ns = recorder.clock.now();
            let (reviewer, teller) = &mut *lock_in_parent(&self.state);
            ticks.run(now_ns, || reviewer.watch(recorder));
            if reviews.is_due(now_ns) || reviewer.is_urgent(recorder) {
                reviews.run(now_ns, || {
                    reviewer.review(tracker, false);
                    teller.settle(reviewer, recorder, false);
                });
            }
            if looks_for_stuck_calls.is_due(now_ns) {
                looks_for_stuck_calls.run(now_ns, || teller.tell_of_stuck_calls(tracker));
            }
        }
    }
}
