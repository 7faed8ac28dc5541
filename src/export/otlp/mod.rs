//! Exports snapshots straight to an OTLP collector, with whole histograms and no OpenTelemetry SDK.
//!
//! [`Exporter`] asks the thread in `worker.rs` for an export. That thread's client, in `client.rs`,
//! carries it out: `deltas.rs` works out the points, `encode.rs` puts them in requests, and
//! `http.rs` or `grpc.rs` sends each request to the collector that `target.rs` describes.

mod client;
mod deltas;
mod encode;
mod env;
#[cfg(feature = "otlp-grpc")]
mod grpc;
mod http;
mod login;
mod settings;
mod target;
mod tls;
mod transport;
mod worker;

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use self::client::ExportConfig;
use self::encode::Encoder;
use self::settings::BadSetting;
pub(crate) use self::settings::{Given, LONGEST_WAIT, OtlpSettings, add_header};
use self::target::Target;
use self::worker::ExportOrder;
use super::catalogue::ExportedMetric;
use super::{Delivery, ExportFailures, Output, TakeSnapshot};
use crate::base::warn;
use crate::snapshot::{Error, ErrorKind};

/// The longest that `finish` waits for an export thread that is busy with an earlier request,
/// before it starts a second thread for the last export.
const LONGEST_WAIT_FOR_BUSY_THREAD: Duration = Duration::from_secs(1);

/// The output that exports to a collector. Its thread ends when this is dropped.
pub(crate) struct Exporter {
    config: Arc<ExportConfig>,
    /// The channel to the export thread, once that has started.
    orders: Option<Sender<ExportOrder>>,
}

impl Exporter {
    /// Checks the settings and makes the exporter. It returns `None` if there is nowhere to export
    /// to.
    ///
    /// A bad argument to the builder is an error. A bad `OTEL_*` variable only prints a warning and
    /// turns export off, because a cluster sets those variables for every program.
    pub(crate) fn new(
        settings: OtlpSettings,
        metrics: impl FnOnce() -> Vec<ExportedMetric>,
        rank: Option<u32>,
        failures: Arc<ExportFailures>,
    ) -> Result<Option<Self>, Error> {
        let Some(endpoint) = settings.destination() else {
            return Ok(None);
        };
        let target = match Target::new(&settings, &endpoint) {
            Ok(target) => target,
            Err(BadSetting { setting, problem }) if setting.starts_with("OTEL_") => {
                warn(format_args!("not exporting, because of {setting}: {problem}"));
                return Ok(None);
            }
            Err(BadSetting { setting, problem }) => return Err(Error::config(setting, problem)),
        };
        let OtlpSettings { delta, explicit_buckets, exemplars, interval, timeout, .. } = settings;
        let export_timeout = settings.time_for_an_export();
        let resource = encode::resource(&settings.resource, rank);
        let (metrics, encoder) = (metrics(), Encoder { resource, delta, explicit_buckets });
        let config = Arc::new(ExportConfig {
            target,
            metrics,
            encoder,
            exemplars,
            interval,
            timeout,
            export_timeout,
            failures,
        });
        Ok(Some(Self { config, orders: None }))
    }
}

impl Output for Exporter {
    fn start(&mut self, take_snapshot: &TakeSnapshot) -> Result<(), Error> {
        let failed = |error| Error::io("cannot start the export thread", error);
        self.orders =
            Some(worker::spawn(self.config.clone(), take_snapshot.clone(), None).map_err(failed)?);
        Ok(())
    }

    fn deliver(&self, delivery: &Delivery<'_>) -> Result<(), Error> {
        let (timeout, is_last) =
            (delivery.deadline.time_left().min(LONGEST_WAIT), delivery.is_last);
        // The thread's deadline is a little earlier than this call's. If the export fails, the
        // thread's reason then arrives in time, and says more than "timeout".
        let deadline = Instant::now() + (timeout - timeout / 10);
        let (snapshot, (reply, replies)) = (Arc::new(delivery.snapshot.clone()), mpsc::channel());
        let order = ExportOrder { snapshot, deadline, is_last, is_taken: Arc::default(), reply };
        if let Some(orders) = &self.orders {
            let _ = orders.send(order.clone());
        }
        let first_wait = (timeout / 5).min(LONGEST_WAIT_FOR_BUSY_THREAD);
        let reply = replies.recv_timeout(first_wait).or_else(|_| {
            // If the thread has not taken the last order yet, it is stuck in an earlier request,
            // though the collector may be working again. A second thread can send running totals.
            // It cannot send a delta, which depends on how the earlier request ends.
            let is_stuck = is_last && !self.config.encoder.delta && !order.is_taken.load(SeqCst);
            let _second_thread = if is_stuck {
                Some(worker::spawn(self.config.clone(), Arc::new(|| None), Some(order)))
            } else {
                // The order holds a sender of `replies`, which would hide the end of the thread.
                drop(order);
                None
            };
            replies.recv_timeout(timeout - first_wait)
        });
        let failure = match reply {
            Ok(None) => return Ok(()),
            Ok(Some(failure)) => failure,
            Err(RecvTimeoutError::Timeout) => {
                self.config.target.describe_failure("timeout: it has not answered")
            }
            Err(RecvTimeoutError::Disconnected) => {
                self.config.target.describe_failure("the export thread has given up or ended")
            }
        };
        Err(Error::new(ErrorKind::Export, failure))
    }
}
