//! Exports snapshots straight to an OTLP collector, with their histograms whole.

mod courier;
mod encode;
mod env;
#[cfg(feature = "otlp-grpc")]
mod grpc;
mod history;
mod http;
mod login;
mod settings;
mod target;
mod tls;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use self::courier::Plan;
use self::encode::Encoder;
pub(crate) use self::settings::{Given, LONGEST, Settings, add_header};
use self::target::Target;
use self::worker::Order;
use super::catalogue::Instrument;
use super::{Delivery, ExportFailures, Sink, Snapshots};
use crate::base::warn;
use crate::snapshot::{Error, ErrorKind};

/// How long `finish` waits for a request that is under way, before it goes round it.
const LONGEST_PATIENCE: Duration = Duration::from_secs(1);

/// The sink that exports to a collector, on a thread that ends when this is dropped.
pub(crate) struct Exporter {
    plan: Arc<Plan>,
    /// The way to that thread, once it has started.
    orders: Option<Sender<Order>>,
}

impl Exporter {
    /// Makes the exporter of one rank. It gives `None` if there is nowhere to export to.
    pub(crate) fn new(
        settings: Settings,
        instruments: impl FnOnce() -> Vec<Instrument>,
        rank: Option<u32>,
        failures: Arc<ExportFailures>,
    ) -> Result<Option<Self>, Error> {
        let Some(endpoint) = settings.destination() else {
            return Ok(None);
        };
        let target = match Target::new(&settings, &endpoint) {
            Ok(target) => target,
            Err(Given { by, value: problem }) if by.starts_with("OTEL_") => {
                warn(format_args!("not exporting, because of {by}: {problem}"));
                return Ok(None);
            }
            Err(Given { by, value: problem }) => return Err(Error::config(by, problem)),
        };
        let Settings { delta, explicit_buckets, exemplars, interval, timeout, .. } = settings;
        let export_timeout = settings.time_for_an_export();
        let resource = encode::resource(&settings.resource, rank);
        let (instruments, encoder) = (instruments(), Encoder { resource, delta, explicit_buckets });
        let plan = Arc::new(Plan {
            target,
            instruments,
            encoder,
            exemplars,
            interval,
            timeout,
            export_timeout,
            failures,
        });
        Ok(Some(Self { plan, orders: None }))
    }
}

impl Sink for Exporter {
    fn start(&mut self, snapshots: &Snapshots) -> Result<(), Error> {
        let failed = |error| Error::io("cannot start the export thread", error);
        self.orders =
            Some(worker::spawn(self.plan.clone(), snapshots.clone(), None).map_err(failed)?);
        Ok(())
    }

    fn deliver(&self, delivery: &Delivery<'_>) -> Result<(), Error> {
        let (timeout, is_last) = (delivery.deadline.time_left().min(LONGEST), delivery.is_last);
        // The thread stops a little early, so that its own account of a failure arrives in time.
        let deadline = Instant::now() + (timeout - timeout / 10);
        let (snapshot, (reply, replies)) = (Arc::new(delivery.snapshot.clone()), mpsc::channel());
        let order = Order { snapshot, deadline, is_last, is_taken: Arc::default(), reply };
        self.orders.iter().for_each(|orders| _ = orders.send(order.clone()));
        let patience = (timeout / 5).min(LONGEST_PATIENCE);
        let reply = replies.recv_timeout(patience).or_else(|_| {
            // The thread is stuck in an earlier request, though the collector may be well again.
            // Another can send running totals. A delta depends on how that request ends.
            let is_stuck = is_last && !self.plan.encoder.delta && !order.is_taken.load(SeqCst);
            let _second_thread =
                is_stuck.then(|| worker::spawn(self.plan.clone(), Arc::new(|| None), Some(order)));
            replies.recv_timeout(timeout - patience)
        });
        let failure = reply.unwrap_or_else(|error| {
            Some(self.plan.target.describe(match error {
                RecvTimeoutError::Timeout => "timeout: it has not answered",
                RecvTimeoutError::Disconnected => "the export thread has given up or ended",
            }))
        });
        failure.map_or(Ok(()), |failure| Err(Error::new(ErrorKind::Export, failure)))
    }
}
