//! The export thread: its interval, and the requests of `flush` and `finish`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Instant;

use super::courier::{Courier, Plan, Stop};
use crate::base::{threads, warn};
use crate::export::Snapshots;
use crate::snapshot::Snapshot;

/// A call for an export now.
#[derive(Clone)]
pub(super) struct Order {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) deadline: Instant,
    pub(super) is_last: bool,
    /// Set by the thread that takes it on. No other then does.
    pub(super) is_taken: Arc<AtomicBool>,
    /// Where to say what went wrong, if anything did.
    pub(super) reply: Sender<Option<String>>,
}

struct Worker {
    plan: Arc<Plan>,
    snapshots: Snapshots,
    orders: Receiver<Order>,
}

/// Starts an export thread, which ends when the sender is dropped. It is never joined, since it
/// may be stuck in a request past any deadline of ours.
pub(super) fn spawn(
    plan: Arc<Plan>,
    snapshots: Snapshots,
    first: Option<Order>,
) -> io::Result<Sender<Order>> {
    let (sender, orders) = mpsc::channel();
    first.into_iter().for_each(|order| _ = sender.send(order));
    threads::spawn("tracing-gpu-otl", move || Worker { plan, snapshots, orders }.run())
        .map(|_| sender)
}

#[derive(Default)]
struct State {
    /// The `age` of the last export's snapshot.
    age: (u64, u64),
    is_failing: bool,
}

impl Worker {
    fn run(self) {
        threads::leave_unprofiled();
        let (mut state, mut has_taken_last) = (State::default(), false);
        let mut courier = Courier::new(&self.plan);
        let mut orders: Vec<Order> = Vec::new();
        let mut due = Instant::now() + self.plan.interval;
        loop {
            if orders.is_empty() {
                match self.wait(due) {
                    Ok(()) => due = Instant::now() + self.plan.interval,
                    Err(Some(order)) => orders.push(order),
                    Err(None) => return,
                }
            }
            // One export serves all who are waiting.
            orders.extend(self.orders.try_iter());
            // A second thread has made the last export while this one was stuck.
            if !has_taken_last && let Some(last) = orders.iter().find(|order| order.is_last) {
                if last.is_taken.swap(true, SeqCst) {
                    return;
                }
                has_taken_last = true;
            }
            let Some(snapshot) = self.choose_snapshot(&orders, state.age) else { return };
            state.age = snapshot.age();
            let deadline = orders.iter().map(|order| order.deadline).max();
            let failure = match courier.export(&snapshot, deadline, &|time| self.wait(time)) {
                Ok(()) => None,
                Err(Stop::Failed(reason)) => Some(self.plan.target.describe(&reason)),
                Err(Stop::Interrupted(None)) => return,
                // An order came in a pause, and its export replaces this one.
                Err(Stop::Interrupted(Some(order))) => {
                    orders.retain(|earlier| earlier.is_last || earlier.deadline > Instant::now());
                    orders.push(order);
                    continue;
                }
            };
            failure.iter().for_each(|cause| self.plan.failures.add(cause));
            // `finish` tells of its own failure. A profiler that is off has not tried the collector.
            if !(snapshot.is_off() || has_taken_last && failure.is_some()) {
                self.tell_of_a_change(&mut state, failure.as_deref());
            }
            orders.drain(..).for_each(|order| _ = order.reply.send(failure.clone()));
            if has_taken_last {
                return;
            }
        }
    }

    /// Says once that exports have begun to fail, and once that they work again.
    fn tell_of_a_change(&self, state: &mut State, failure: Option<&str>) {
        match (std::mem::replace(&mut state.is_failing, failure.is_some()), failure) {
            (false, Some(cause)) => warn(format_args!("{cause}; it will go on trying")),
            (true, None) => warn("the export works again"),
            _ => {}
        }
    }

    /// The newest snapshot that an order brought, or else a new one. Snapshots must be sent in
    /// order, and one that was taken during the last export may be older than that export's.
    fn choose_snapshot(&self, orders: &[Order], last_age: (u64, u64)) -> Option<Arc<Snapshot>> {
        let newest =
            orders.iter().map(|order| &order.snapshot).max_by_key(|snapshot| snapshot.age());
        let usable = newest.filter(|snapshot| snapshot.age() >= last_age).cloned();
        usable.or_else(|| (self.snapshots)().map(Arc::new))
    }

    /// Sleeps until `time`, unless an order comes or the profiler goes.
    fn wait(&self, time: Instant) -> Result<(), Option<Order>> {
        match self.orders.recv_timeout(time.saturating_duration_since(Instant::now())) {
            Err(RecvTimeoutError::Timeout) => Ok(()),
            order => Err(order.ok()),
        }
    }
}
