//! Carries out one export at a time: splits it into requests, retries them, and decides what
//! becomes of a request that fails.
//!
//! With running totals, a failed request loses nothing, because the next export has the totals
//! again. With deltas, a request that got no final answer is kept, and is sent again before
//! anything newer.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;

use super::deltas::{FailureCounts, SentTotals};
use super::encode::{Batch, Encoder};
use super::settings::BadSetting;
use super::target::Target;
use super::tls::Tls;
use super::transport::{Receipt, SendError, Transport};
use crate::base::warn;
use crate::export::ExportFailures;
use crate::export::catalogue::ExportedMetric;
use crate::snapshot::Snapshot;

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LONGEST_BACKOFF: Duration = Duration::from_secs(5);
/// If a server asks for a longer pause than this before a retry, the pause is cut to this length.
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// What to export, where to, and how. It is fixed at start-up.
pub(super) struct ExportConfig {
    pub(super) target: Target,
    pub(super) metrics: Vec<ExportedMetric>,
    pub(super) encoder: Encoder,
    pub(super) exemplars: bool,
    pub(super) interval: Duration,
    /// The time limit for one request, with its retries.
    pub(super) timeout: Duration,
    /// The time limit for all the requests of one export.
    pub(super) export_timeout: Duration,
    pub(super) failures: Arc<ExportFailures>,
}

/// A function that sleeps until a given time. If it is interrupted, it returns the reason as an
/// `I`.
type Sleep<'a, I> = &'a dyn Fn(Instant) -> Result<(), I>;

/// Why the collector did not get the whole of an export.
pub(super) enum ExportError<I> {
    Failed(String),
    Interrupted(I),
}

/// A request that is ready to be sent.
struct PendingRequest {
    request: ExportMetricsServiceRequest,
    /// How many points the request has.
    points: u64,
    /// How many times the profiler had been cleared when the request's snapshot was taken.
    clears: u64,
    failures: FailureCounts,
}

/// Makes the exports of one thread, and remembers what each export needs to know of the earlier
/// ones.
pub(super) struct ExportClient<'a> {
    config: &'a ExportConfig,
    /// The HTTP or gRPC client, which is made when it is first needed.
    transport: Option<Box<dyn Transport>>,
    sent_totals: SentTotals,
    /// A request of deltas that the server has neither taken nor refused. The server may have
    /// stored it all the same. So it is sent again unchanged, and not added to the next delta: a
    /// metrics store can recognize a repeated point, but not a point that overlaps another.
    unsettled: Option<PendingRequest>,
    /// The timestamp of the last export. The next export must have a later one, even if the
    /// system's clock goes back.
    time_unix_ns: u64,
    /// The end of a pause that the server has asked for, and the reason that it gave.
    throttled: Option<(Instant, String)>,
    /// The server's latest warning. If it sends the same warning again, that is not printed.
    warning: String,
}

impl<'a> ExportClient<'a> {
    pub(super) fn new(config: &'a ExportConfig) -> Self {
        Self {
            config,
            transport: None,
            sent_totals: SentTotals::default(),
            unsettled: None,
            time_unix_ns: 0,
            throttled: None,
            warning: String::new(),
        }
    }

    /// Exports a snapshot. If a `flush` or a `finish` is waiting for the export, `deadline` is when
    /// it stops waiting.
    pub(super) fn export<I>(
        &mut self,
        snapshot: &Snapshot,
        deadline: Option<Instant>,
        sleep: Sleep<'_, I>,
    ) -> Result<(), ExportError<I>> {
        // A clear discards whatever had not been exported yet.
        self.unsettled.take_if(|pending| pending.clears != snapshot.clears);
        if snapshot.is_off() && self.unsettled.is_none() {
            return Ok(());
        }
        let timeout = Instant::now() + self.config.export_timeout;
        let outcome =
            self.send_all(snapshot, deadline.map_or(timeout, |by| by.min(timeout)), sleep);
        // The export may have failed because a certificate expired. Drop the transport, so that the
        // next export reads the files again and finds any renewed certificate.
        if matches!(outcome, Err(ExportError::Failed(_))) && self.config.target.tls.has_any() {
            self.transport = None;
        }
        outcome
    }

    /// Sends any request that an earlier export left unsettled, and then the requests for
    /// `snapshot`.
    fn send_all<I>(
        &mut self,
        snapshot: &Snapshot,
        deadline: Instant,
        sleep: Sleep<'_, I>,
    ) -> Result<(), ExportError<I>> {
        let ExportConfig { metrics, encoder, exemplars, .. } = self.config;
        // The first problem that the server reports. The other requests are still sent after it.
        let mut fault = match self.unsettled.take() {
            Some(pending) => self.settle(pending, deadline, sleep)?,
            None => None,
        };
        let now =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as u64;
        let time = now.max(self.time_unix_ns.max(snapshot.start_unix_ns) + 1);
        let last_sent_at = std::mem::replace(&mut self.time_unix_ns, time);
        let mut points_to_send = self
            .sent_totals
            .points_to_send(metrics, snapshot, last_sent_at, *exemplars)
            .into_iter();
        while let Some(Batch { request, totals }) =
            encoder.batch(metrics, &mut points_to_send, time)
        {
            let (points, clears) = (totals.len() as u64, snapshot.clears);
            let mut pending =
                PendingRequest { request, points, clears, failures: FailureCounts::default() };
            if encoder.delta {
                pending.failures = self.sent_totals.note_sent(metrics, totals, time);
                if points_to_send.len() == 0 {
                    self.sent_totals.note_whole_export(time);
                }
            }
            let new_fault = self.settle(pending, deadline, sleep)?;
            fault = fault.or(new_fault);
        }
        match fault {
            Some(reason) => Err(ExportError::Failed(reason)),
            None => Ok(()),
        }
    }

    /// Sends one request and acts on the outcome.
    ///
    /// If the server rejected any of the request, this returns `Ok` with the reason, because the
    /// server may still take the next request. `Err` means that there was no final answer, and ends
    /// the export.
    fn settle<I>(
        &mut self,
        pending: PendingRequest,
        deadline: Instant,
        sleep: Sleep<'_, I>,
    ) -> Result<Option<String>, ExportError<I>> {
        let deadline = deadline.min(Instant::now() + self.config.timeout);
        let is_delta = self.config.encoder.delta;
        match self.send_with_retries(&pending, deadline, sleep) {
            Ok(Receipt::Accepted) => Ok(None),
            Ok(Receipt::Warned(warning)) => {
                let warning = self.config.target.without_secrets(&warning);
                if warning != self.warning {
                    warn(format_args!("the collector took the export, and warns: {warning}"));
                    self.warning = warning;
                }
                Ok(None)
            }
            Ok(Receipt::Faulty { rejected, reason }) => {
                // Running totals lose nothing, since the next export has them all.
                if is_delta {
                    self.config.failures.add_dropped(rejected.min(pending.points));
                }
                // Send the counts of failures again only if the whole request was rejected.
                // Otherwise the store may have them already.
                if rejected >= pending.points {
                    self.sent_totals.note_refused(pending.failures);
                }
                Ok(Some(reason))
            }
            Err(error) => {
                self.unsettled = is_delta.then_some(pending);
                Err(error)
            }
        }
    }

    /// Sends one request until the server takes or refuses it, or the time is up.
    fn send_with_retries<I>(
        &mut self,
        pending: &PendingRequest,
        deadline: Instant,
        sleep: Sleep<'_, I>,
    ) -> Result<Receipt, ExportError<I>> {
        let transport = match &mut self.transport {
            Some(transport) => transport,
            none => none.insert(connect(&self.config.target).map_err(ExportError::Failed)?),
        };
        let (mut not_before, mut last_reason) = self
            .throttled
            .clone()
            .unwrap_or_else(|| (Instant::now(), "there was no time left".to_owned()));
        let mut backoff = FIRST_BACKOFF;
        while not_before.max(Instant::now()) < deadline {
            sleep(not_before).map_err(ExportError::Interrupted)?;
            self.throttled = None;
            match transport.send(&pending.request, deadline) {
                Ok(receipt) => return Ok(receipt),
                Err(SendError::Refused(reason)) => {
                    return Ok(Receipt::Faulty { rejected: pending.points, reason });
                }
                Err(SendError::Unsent(reason)) => return Err(ExportError::Failed(reason)),
                // A retry has run into the deadline. It may have had only a moment, so the reason
                // for the previous failure says more than this one.
                Err(_) if backoff > FIRST_BACKOFF && Instant::now() >= deadline => break,
                Err(SendError::Retryable { reason, delay }) => {
                    // The random factor keeps the processes of a fleet from all retrying at once.
                    let jittered = backoff.mul_f64(0.5 + fastrand::f64());
                    not_before =
                        Instant::now() + jittered.max(delay.unwrap_or_default().min(LONGEST_PAUSE));
                    self.throttled = delay.map(|_| (not_before, reason.clone()));
                    (backoff, last_reason) = ((backoff * 2).min(LONGEST_BACKOFF), reason);
                }
            }
        }
        Err(ExportError::Failed(last_reason))
    }
}

/// Makes an HTTP or gRPC client for `target`, with the certificates that its files hold now.
fn connect(target: &Target) -> Result<Box<dyn Transport>, String> {
    let tls = Tls::read(&target.tls)
        .map_err(|BadSetting { setting, problem }| format!("{setting}: {problem}"))?;
    #[cfg(feature = "otlp-grpc")]
    if target.grpc {
        return Ok(Box::new(super::grpc::Grpc::new(target, &tls)?));
    }
    Ok(Box::new(super::http::Http::new(target, &tls)))
}
