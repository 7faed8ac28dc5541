//! The export thread. It exports at an interval, and whenever `flush` or `finish` orders an export.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Instant;

use super::client::{ExportClient, ExportConfig, ExportError};
use crate::base::{threads, warn};
use crate::export::TakeSnapshot;
use crate::snapshot::Snapshot;

/// An order from `flush` or `finish` to export now.
#[derive(Clone)]
pub(super) struct ExportOrder {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) deadline: Instant,
    /// Whether the order is from `finish`.
    pub(super) is_last: bool,
    /// The order from `finish` may be given to two threads. The first thread to start on it sets
    /// this, and the other then leaves it alone.
    pub(super) is_taken: Arc<AtomicBool>,
    /// Where to send the outcome: the reason if the export failed, or `None` if it succeeded.
    pub(super) reply: Sender<Option<String>>,
}

/// Why a thread's wait ended before its time.
enum Interruption {
    NewOrder(ExportOrder),
    /// The sender of orders has been dropped, so the thread must end.
    Closed,
}

struct ExportThread {
    config: Arc<ExportConfig>,
    take_snapshot: TakeSnapshot,
    orders: Receiver<ExportOrder>,
}

/// Starts an export thread, with a `first` order if there is one. The thread ends when the returned
/// sender is dropped. It is never joined, because it may be stuck in a request past any deadline.
pub(super) fn spawn(
    config: Arc<ExportConfig>,
    take_snapshot: TakeSnapshot,
    first: Option<ExportOrder>,
) -> io::Result<Sender<ExportOrder>> {
    let (sender, orders) = mpsc::channel();
    if let Some(order) = first {
        let _ = sender.send(order);
    }
    threads::spawn("tracing-gpu-otl", move || {
        ExportThread { config, take_snapshot, orders }.run()
    })?;
    Ok(sender)
}

impl ExportThread {
    fn run(self) {
        threads::leave_unprofiled();
        // The `Snapshot::sequence_key` of the last export's snapshot. A later snapshot has a higher
        // one.
        let mut last_sequence_key = (0, 0);
        let mut was_failing = false;
        let mut has_taken_last = false;
        let mut client = ExportClient::new(&self.config);
        let mut orders: Vec<ExportOrder> = Vec::new();
        let mut due = Instant::now() + self.config.interval;
        loop {
            if orders.is_empty() {
                match self.wait(due) {
                    Ok(()) => due = Instant::now() + self.config.interval,
                    Err(Interruption::NewOrder(order)) => orders.push(order),
                    Err(Interruption::Closed) => return,
                }
            }
            // One export serves all the orders that are waiting.
            orders.extend(self.orders.try_iter());
            if !has_taken_last && let Some(last) = orders.iter().find(|order| order.is_last) {
                if last.is_taken.swap(true, SeqCst) {
                    // Another thread has taken the last export, as it does while this one is stuck.
                    return;
                }
                has_taken_last = true;
            }
            let Some(snapshot) = self.choose_snapshot(&orders, last_sequence_key) else { return };
            last_sequence_key = snapshot.sequence_key();
            let deadline = orders.iter().map(|order| order.deadline).max();
            let failure = match client.export(&snapshot, deadline, &|time| self.wait(time)) {
                Ok(()) => None,
                Err(ExportError::Failed(reason)) => {
                    Some(self.config.target.describe_failure(&reason))
                }
                Err(ExportError::Interrupted(Interruption::Closed)) => return,
                // An order came while the client waited to send a request. Start again with that
                // order's snapshot, and keep the earlier orders whose callers are still waiting.
                Err(ExportError::Interrupted(Interruption::NewOrder(order))) => {
                    orders.retain(|earlier| earlier.is_last || earlier.deadline > Instant::now());
                    orders.push(order);
                    continue;
                }
            };
            if let Some(cause) = &failure {
                self.config.failures.add(cause);
            }
            // Two outcomes are not printed here. `finish` returns its own failure as an error. And
            // a profiler that is off sends nothing new, so its outcome says nothing of the
            // collector.
            let has_finish_failed = has_taken_last && failure.is_some();
            if !has_finish_failed && !snapshot.is_off() {
                warn_of_a_change(was_failing, failure.as_deref());
                was_failing = failure.is_some();
            }
            for order in orders.drain(..) {
                let _ = order.reply.send(failure.clone());
            }
            if has_taken_last {
                return;
            }
        }
    }

    /// Chooses the latest snapshot that an order brought, or else takes a new one.
    ///
    /// Snapshots must be sent in the order in which they were taken. An order's snapshot may be
    /// earlier than the one that was last exported, and is then not used.
    fn choose_snapshot(
        &self,
        orders: &[ExportOrder],
        last_sequence_key: (u64, u64),
    ) -> Option<Arc<Snapshot>> {
        let newest = orders
            .iter()
            .map(|order| &order.snapshot)
            .max_by_key(|snapshot| snapshot.sequence_key());
        let usable =
            newest.filter(|snapshot| snapshot.sequence_key() >= last_sequence_key).cloned();
        usable.or_else(|| (self.take_snapshot)().map(Arc::new))
    }

    /// Sleeps until `time`, unless an order comes first or the sender of orders is dropped.
    fn wait(&self, time: Instant) -> Result<(), Interruption> {
        match self.orders.recv_timeout(time.saturating_duration_since(Instant::now())) {
            Ok(order) => Err(Interruption::NewOrder(order)),
            Err(RecvTimeoutError::Timeout) => Ok(()),
            Err(RecvTimeoutError::Disconnected) => Err(Interruption::Closed),
        }
    }
}

/// Prints one warning when exports begin to fail, and one when they work again.
fn warn_of_a_change(was_failing: bool, failure: Option<&str>) {
    match failure {
        Some(cause) if !was_failing => warn(format_args!("{cause}; it will go on trying")),
        None if was_failing => warn("the export works again"),
        _ => {}
    }
}
