//! The background thread that finds slow calls, explains them, and tells the application of them.
//!
//! Two kinds of call count as slow. A *stall* is a call that took far longer than is usual for its
//! series. The three longest calls of each series are kept too, whether or not they are stalls. In
//! this folder a "call" is anything whose length is judged: one entry of a span, a whole async
//! call, or a *wait*, which is a `gpu.wait` span that is never entered.
//!
//! The program's own threads do little. They write a record of each entry to the flight recorder's
//! ring buffer, and leave each long call in the recorder's inbox. About ten times a second, and
//! before each snapshot, `review` takes the calls from the inbox and runs these steps:
//!
//! 1. `baseline` follows each series' recent calls, and `stall_limit` works out from them how long
//!    a stall must be. `pile_up` handles the case in which one event makes many calls slow at once.
//! 2. `kept` judges each call, and holds on to the stalls and to the longest calls of each series.
//! 3. `explain` reads from the ring where a call's time went, and `gpu` adds its work on the GPU.
//!    For a stall, `delayed` and `tasks` find the calls that it held up, `meanwhile` finds what
//!    other threads were doing, and `sampler` tells whether its thread was running or blocked.
//! 4. `stall_groups` groups the stalls that have one cause, so that the user hears of it once.
//! 5. `announce` gives each group to the application's `on_slow_call`, and `listing` puts the
//!    groups in a snapshot. Both use `describe` to make the public `SlowCall`.

mod allowance;
mod announce;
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
mod sampler;
mod schedule;
mod stall_groups;
mod stall_limit;
mod tasks;
mod usual;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use self::announce::Announcer;
use self::callback::Callback;
pub(crate) use self::callback::OnSlowCall;
use self::review::Reviewer;
use self::schedule::Schedule;
use crate::base::sync::lock_in_parent;
use crate::base::threads;
use crate::layer::LayerState;
use crate::snapshot::Snapshot;

/// The handle of the thread that watches for slow calls. Dropping it ends the thread.
pub(crate) struct Watcher {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
    /// The process that started the thread. A forked child has another id, and no such thread.
    pid: u32,
}

/// The data that both the thread and its handle use.
struct Shared {
    layer_state: Arc<LayerState>,
    /// A review can take a tenth of a second, so neither `fork` nor `clear` waits for this lock.
    /// Take it before any other lock of this crate.
    state: Mutex<State>,
    is_stopped: AtomicBool,
}

struct State {
    reviewer: Reviewer,
    announcer: Announcer,
}

impl Watcher {
    /// Starts the thread. The profiler's flight recorder must be on.
    pub(crate) fn start(
        layer_state: Arc<LayerState>,
        on_slow_call: Option<OnSlowCall>,
    ) -> io::Result<Self> {
        let callback = match on_slow_call {
            Some(function) => Some(Callback::start(function, layer_state.recorder.clone())?),
            None => None,
        };
        let state = State { reviewer: Reviewer::new(0), announcer: Announcer::new(callback) };
        let shared =
            Arc::new(Shared { layer_state, state: state.into(), is_stopped: false.into() });
        let for_thread = shared.clone();
        let thread = threads::spawn("tracing-gpu-slow", move || for_thread.run())?;
        Ok(Self { shared, thread: Mutex::new(Some(thread)), pid: std::process::id() })
    }

    /// Reviews the calls in the inbox, has `take_snapshot` read the totals, and adds the slow calls
    /// to that snapshot.
    pub(crate) fn snapshot(&self, take_snapshot: impl FnOnce() -> Snapshot) -> Snapshot {
        let Shared { layer_state, state, .. } = &*self.shared;
        // If the process forked during a review, the lock stays held in the child.
        let state =
            if self.is_forked() { state.try_lock().ok() } else { Some(lock_in_parent(state)) };
        let Some(mut state) = state else { return take_snapshot() };
        let State { reviewer, announcer } = &mut *state;
        reviewer.review(layer_state, true);
        let mut snapshot = take_snapshot();
        // A `clear` since the review has made the kept calls out of date.
        if snapshot.clears == reviewer.clears {
            snapshot.slow_calls = listing::list(
                &layer_state.recorder,
                &snapshot,
                &mut reviewer.kept,
                &mut announcer.numbers,
            );
        }
        snapshot
    }

    /// Ends the thread, sends the last stalls to `on_slow_call`, and waits up to `timeout` for that
    /// function to handle them.
    pub(crate) fn finish(&self, timeout: Duration) {
        self.stop();
        let Shared { layer_state, state, .. } = &*self.shared;
        let callback = {
            let State { reviewer, announcer } = &mut *lock_in_parent(state);
            reviewer.review(layer_state, true);
            announcer.announce_stalls(reviewer, &layer_state.recorder, true);
            announcer.announce_stuck_calls(layer_state);
            announcer.callback.take()
        };
        if let Some(callback) = callback {
            callback.finish(timeout);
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
            // The thread exists only in the parent process, so a child must not touch its handle.
            std::mem::forget(std::mem::take(&mut self.thread));
        } else {
            self.stop();
        }
    }
}

impl Shared {
    /// The thread's main loop, which runs three jobs, each on its own schedule.
    fn run(&self) {
        threads::leave_unprofiled();
        let (layer_state, recorder) = (&*self.layer_state, &*self.layer_state.recorder);
        let mut ticks = Schedule::new(15, 50);
        let mut reviews = Schedule::new(100, 400);
        let mut stuck_checks = Schedule::new(1000, 10_000);
        loop {
            std::thread::park_timeout(ticks.pause);
            if self.is_stopped.load(Relaxed) {
                return;
            }
            let now_ns = recorder.clock.now();
            let State { reviewer, announcer } = &mut *lock_in_parent(&self.state);
            ticks.run(now_ns, || reviewer.tick(recorder));
            if reviews.is_due(now_ns) || reviewer.is_urgent(recorder) {
                reviews.run(now_ns, || {
                    reviewer.review(layer_state, false);
                    announcer.announce_stalls(reviewer, recorder, false);
                });
            }
            if stuck_checks.is_due(now_ns) {
                stuck_checks.run(now_ns, || announcer.announce_stuck_calls(layer_state));
            }
        }
    }
}
