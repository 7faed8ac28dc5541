//! The export thread: its interval, its retries, and the requests of `flush` and `finish`.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use super::encode::{Batch, Encoder};
use super::history::History;
use super::target::{Complaint, Failure, Target, Transport};
use crate::base::{threads, warn};
use crate::export::catalogue::Instrument;
use crate::export::{ExportFailures, Snapshots};
use crate::snapshot::Snapshot;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A server that asks for a longer pause is tried again after this.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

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

enum Stop {
    /// The server will not take this request, though it may take the next.
    Refused(String),
    Failed(String),
    /// An order came in a pause, and its export replaces this one. `None` if the profiler is gone.
    Overtaken(Option<Order>),
}

/// What and how to export.
pub(super) struct Plan {
    pub(super) target: Target,
    pub(super) instruments: Vec<Instrument>,
    pub(super) encoder: Encoder,
    pub(super) interval: Duration,
    pub(super) timeout: Duration,
    pub(super) failures: Arc<ExportFailures>,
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
    transport: Option<Box<dyn Transport>>,
    history: History,
    /// The time of the last export, which the next must be after.
    time_unix_ns: u64,
    /// The `age` of its snapshot.
    age: (u64, u64),
    /// The pause that the server has asked for, and its words.
    throttled: Option<(Instant, String)>,
    is_failing: bool,
}

impl Worker {
    fn run(self) {
        threads::leave_unprofiled();
        let (mut state, mut has_taken_last) = (State::default(), false);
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
            let failure = match self.export(&mut state, &snapshot, deadline) {
                Ok(()) => None,
                Err(Stop::Refused(reason) | Stop::Failed(reason)) => {
                    Some(self.plan.target.describe(&reason))
                }
                Err(Stop::Overtaken(None)) => return,
                Err(Stop::Overtaken(Some(order))) => {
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

    fn export(
        &self,
        state: &mut State,
        snapshot: &Snapshot,
        deadline: Option<Instant>,
    ) -> Result<(), Stop> {
        if snapshot.is_off() {
            return Ok(());
        }
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let time = now.max(state.time_unix_ns.max(snapshot.start_unix_ns) + 1);
        let last_sent_at = std::mem::replace(&mut state.time_unix_ns, time);
        let mut changes =
            state.history.changes(&self.plan.instruments, snapshot, last_sent_at).into_iter();
        let (mut complaint, mut refusal) = (None, None);
        while let Some(batch) = self.plan.encoder.batch(&self.plan.instruments, &mut changes, time)
        {
            let timeout = Instant::now() + self.plan.timeout;
            match self.deliver(state, &batch, deadline.map_or(timeout, |by| by.min(timeout))) {
                Ok(new) => {
                    complaint = complaint.or(new);
                    if self.plan.encoder.delta {
                        state.history.accept(batch.readings, time);
                    }
                }
                Err(Stop::Refused(reason)) => refusal = Some(reason),
                Err(stop) => return Err(stop),
            }
        }
        if self.plan.encoder.delta && refusal.is_none() {
            state.history.accept_all(time);
        }
        refusal.or(complaint).map_or(Ok(()), |reason| Err(Stop::Failed(reason)))
    }

    /// Sends one request, again if need be.
    fn deliver(
        &self,
        state: &mut State,
        batch: &Batch,
        deadline: Instant,
    ) -> Result<Complaint, Stop> {
        let transport = state
            .transport
            .take()
            .map_or_else(|| self.plan.target.connect(), Ok)
            .map_err(Stop::Failed)?;
        let transport = state.transport.insert(transport);
        let (mut not_before, mut last_reason) = state
            .throttled
            .clone()
            .unwrap_or_else(|| (Instant::now(), "there was no time left".to_owned()));
        let mut backoff = FIRST_BACKOFF;
        while not_before.max(Instant::now()) < deadline {
            self.wait(not_before).map_err(Stop::Overtaken)?;
            state.throttled = None;
            match transport.send(&batch.request, deadline) {
                Ok(complaint) => return Ok(complaint),
                Err(Failure::Final(reason)) => return Err(Stop::Refused(reason)),
                Err(Failure::Passing { reason, delay }) => {
                    // Jitter keeps a fleet from coming back all at once.
                    let jittered = backoff.mul_f64(0.5 + fastrand::f64());
                    not_before =
                        Instant::now() + jittered.max(delay.unwrap_or_default().min(LONGEST_PAUSE));
                    state.throttled = delay.map(|_| (not_before, reason.clone()));
                    (backoff, last_reason) = ((backoff * 2).min(LONGEST_BACKOFF), reason);
                }
            }
        }
        Err(Stop::Failed(last_reason))
    }
}
