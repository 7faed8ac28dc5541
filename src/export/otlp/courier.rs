//! One export: its requests, their retries, and what becomes of a delta that fails.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;

use super::encode::{Batch, Encoder};
use super::history::{FailureCounts, History};
use super::target::{Failure, Receipt, Target, Transport};
use crate::base::warn;
use crate::export::ExportFailures;
use crate::export::catalogue::Instrument;
use crate::snapshot::Snapshot;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// A server that asks for a longer pause is tried again after this.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// What and how to export.
pub(super) struct Plan {
    pub(super) target: Target,
    pub(super) instruments: Vec<Instrument>,
    pub(super) encoder: Encoder,
    pub(super) exemplars: bool,
    pub(super) interval: Duration,
    /// The limit for one request, with its retries.
    pub(super) timeout: Duration,
    /// The limit for all the requests of one export.
    pub(super) export_timeout: Duration,
    pub(super) failures: Arc<ExportFailures>,
}

/// Sleeps until a time, unless an `I` interrupts it.
type Sleep<'a, I> = &'a dyn Fn(Instant) -> Result<(), I>;

/// Why an export was not taken in full.
pub(super) enum Stop<I> {
    Failed(String),
    Interrupted(I),
}

/// A request, and how many points it has.
struct Parcel {
    request: ExportMetricsServiceRequest,
    points: u64,
    /// The number of clears before its snapshot.
    clears: u64,
    failures: FailureCounts,
}

/// Makes the exports of one thread, and keeps what one has to know of the last.
pub(super) struct Courier<'a> {
    plan: &'a Plan,
    transport: Option<Box<dyn Transport>>,
    history: History,
    /// A delta that the server has neither taken nor refused. It may have been kept, so it is sent
    /// again as it is: a store can tell a repeated point, but not one that overlaps another.
    unsettled: Option<Parcel>,
    /// The time of the last export, which the next must be after.
    time_unix_ns: u64,
    /// The pause that the server has asked for, and its words.
    throttled: Option<(Instant, String)>,
    /// The server's latest warning, which is not printed again.
    warning: String,
}

impl<'a> Courier<'a> {
    pub(super) fn new(plan: &'a Plan) -> Self {
        let (transport, history, unsettled, time_unix_ns, throttled, warning) = Default::default();
        Self { plan, transport, history, unsettled, time_unix_ns, throttled, warning }
    }

    /// `deadline` is that of the `flush` or `finish` that waits for the export, if one does.
    pub(super) fn export<I>(
        &mut self,
        snapshot: &Snapshot,
        deadline: Option<Instant>,
        sleep: Sleep<'_, I>,
    ) -> Result<(), Stop<I>> {
        self.unsettled.take_if(|parcel| parcel.clears != snapshot.clears);
        if snapshot.is_off() && self.unsettled.is_none() {
            return Ok(());
        }
        let timeout = Instant::now() + self.plan.export_timeout;
        let outcome =
            self.send_all(snapshot, deadline.map_or(timeout, |by| by.min(timeout)), sleep);
        // A certificate may have expired and been renewed, and a new client reads the files again.
        if matches!(outcome, Err(Stop::Failed(_))) && self.plan.target.tls.has_any() {
            self.transport = None;
        }
        outcome
    }

    fn send_all<I>(
        &mut self,
        snapshot: &Snapshot,
        deadline: Instant,
        sleep: Sleep<'_, I>,
    ) -> Result<(), Stop<I>> {
        let Plan { instruments, encoder, exemplars, .. } = self.plan;
        let mut fault = match self.unsettled.take() {
            Some(parcel) => self.settle(parcel, deadline, sleep)?,
            None => None,
        };
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let time = now.max(self.time_unix_ns.max(snapshot.start_unix_ns) + 1);
        let last_sent_at = std::mem::replace(&mut self.time_unix_ns, time);
        let mut changes =
            self.history.changes(instruments, snapshot, last_sent_at, *exemplars).into_iter();
        while let Some(Batch { request, readings }) = encoder.batch(instruments, &mut changes, time)
        {
            let (points, clears) = (readings.len() as u64, snapshot.clears);
            let mut parcel = Parcel { request, points, clears, failures: FailureCounts::default() };
            if encoder.delta {
                parcel.failures = self.history.note_sent(instruments, readings, time);
                if changes.len() == 0 {
                    self.history.note_whole_export(time);
                }
            }
            fault = fault.or(self.settle(parcel, deadline, sleep)?);
        }
        fault.map_or(Ok(()), |reason| Err(Stop::Failed(reason)))
    }

    /// Delivers one request, and returns what the server found amiss with it. The server may still
    /// take the next request then. An error ends the export.
    fn settle<I>(
        &mut self,
        parcel: Parcel,
        deadline: Instant,
        sleep: Sleep<'_, I>,
    ) -> Result<Option<String>, Stop<I>> {
        let deadline = deadline.min(Instant::now() + self.plan.timeout);
        let is_delta = self.plan.encoder.delta;
        match self.deliver(&parcel, deadline, sleep) {
            Ok(Receipt::Whole) => Ok(None),
            Ok(Receipt::Warned(warning)) => {
                let warning = self.plan.target.without_secrets(&warning);
                if warning != self.warning {
                    warn(format_args!("the collector took the export, and warns: {warning}"));
                    self.warning = warning;
                }
                Ok(None)
            }
            Ok(Receipt::Faulty { rejected, reason }) => {
                // Running totals lose nothing, since the next export has them all.
                if is_delta {
                    self.plan.failures.add_dropped(rejected.min(parcel.points));
                }
                // If only some points were rejected, the store may have the counts already.
                if rejected >= parcel.points {
                    self.history.note_refused(parcel.failures);
                }
                Ok(Some(reason))
            }
            Err(stop) => {
                self.unsettled = is_delta.then_some(parcel);
                Err(stop)
            }
        }
    }

    /// Sends one request until the server takes or refuses it, or the time is up.
    fn deliver<I>(
        &mut self,
        parcel: &Parcel,
        deadline: Instant,
        sleep: Sleep<'_, I>,
    ) -> Result<Receipt, Stop<I>> {
        let transport = match &mut self.transport {
            Some(transport) => transport,
            none => none.insert(self.plan.target.connect().map_err(Stop::Failed)?),
        };
        let (mut not_before, mut last_reason) = self
            .throttled
            .clone()
            .unwrap_or_else(|| (Instant::now(), "there was no time left".to_owned()));
        let mut backoff = FIRST_BACKOFF;
        while not_before.max(Instant::now()) < deadline {
            sleep(not_before).map_err(Stop::Interrupted)?;
            self.throttled = None;
            match transport.send(&parcel.request, deadline) {
                Ok(receipt) => return Ok(receipt),
                Err(Failure::Refused(reason)) => {
                    return Ok(Receipt::Faulty { rejected: parcel.points, reason });
                }
                Err(Failure::Unsent(reason)) => return Err(Stop::Failed(reason)),
                // A retry may have had only a moment, and the earlier failure then says more.
                Err(_) if backoff > FIRST_BACKOFF && Instant::now() >= deadline => break,
                Err(Failure::Passing { reason, delay }) => {
                    // Jitter keeps a fleet from coming back all at once.
                    let jittered = backoff.mul_f64(0.5 + fastrand::f64());
                    not_before =
                        Instant::now() + jittered.max(delay.unwrap_or_default().min(LONGEST_PAUSE));
                    self.throttled = delay.map(|_| (not_before, reason.clone()));
                    (backoff, last_reason) = ((backoff * 2).min(LONGEST_BACKOFF), reason);
                }
            }
        }
        Err(Stop::Failed(last_reason))
    }
}
