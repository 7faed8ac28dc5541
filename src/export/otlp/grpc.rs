//! Sends OTLP requests over gRPC. The tokio runtime for that belongs to the export thread, and runs
//! only during a request.

use std::error::Error;
use std::time::{Duration, Instant};

use hyper_tls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_client::MetricsServiceClient;
use tokio::runtime::Runtime;
use tonic::codec::CompressionEncoding;
use tonic::metadata::MetadataMap;
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Code, Request, Status};
use tonic_types::StatusExt;
use tower::ServiceExt;

use super::target::Target;
use super::tls::Tls;
use super::transport::{MAX_RESPONSE_BYTES, Receipt, SendError, Transport, USER_AGENT};
use crate::base::threads::leave_unprofiled;

/// A connection that has been idle for longer than this is not used again, since it may be dead.
/// The runtime does not run between requests, so it answers none of the server's pings, and a NAT
/// may silently forget an idle connection.
const LONGEST_IDLE: Duration = Duration::from_secs(15);

/// Opens channels to the collector.
struct Dialer {
    url: Uri,
    endpoint: Endpoint,
    /// The TLS client, if the URL is `https`.
    tls: Option<native_tls::TlsConnector>,
}

impl Dialer {
    fn new(target: &Target, tls: &Tls) -> Result<Self, Box<dyn Error>> {
        // If the program turns on tonic's own TLS feature, tonic insists on using that TLS for an
        // `https` address. So tonic's endpoint gets an `http` address, while the requests and the
        // connector in `channel` get the real URL.
        let mut plain = target.url.clone().into_parts();
        let is_https = target.url.scheme_str() == Some("https");
        plain.scheme = Some("http".parse()?);
        let endpoint = Endpoint::from(Uri::from_parts(plain)?).origin(target.url.clone());
        Ok(Self {
            url: target.url.clone(),
            endpoint: endpoint.user_agent(USER_AGENT)?,
            tls: if is_https { Some(tls.for_grpc()?) } else { None },
        })
    }

    /// Makes a channel, which connects at its first request.
    fn channel(&self) -> Channel {
        let Some(tls) = self.tls.clone() else { return self.endpoint.connect_lazy() };
        let (mut tcp, url) = (HttpConnector::new(), self.url.clone());
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let connector = HttpsConnector::from((tcp, tls.into()));
        self.endpoint.connect_with_connector_lazy(connector.map_request(move |_: Uri| url.clone()))
    }
}

pub(super) struct Grpc {
    dialer: Dialer,
    /// The client is dropped after a failure or a long pause, so that a dead connection is not used
    /// again.
    client: Option<MetricsServiceClient<Channel>>,
    last_used: Instant,
    metadata: MetadataMap,
    gzip: bool,
    runtime: Runtime,
}

/// Adds the error's root cause to `message`, because tonic's own message is only "transport error".
fn with_cause(error: &dyn Error, message: &str) -> String {
    let cause = std::iter::successors(error.source(), |&error| error.source()).last();
    cause.map_or_else(|| message.to_owned(), |cause| format!("{message}: {cause}"))
}

impl Grpc {
    pub(super) fn new(target: &Target, tls: &Tls) -> Result<Self, String> {
        let dialer = Dialer::new(target, tls).map_err(|error| {
            format!("cannot set up the client: {}", with_cause(&*error, &error.to_string()))
        })?;
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .thread_name("tracing-gpu-dns")
            .on_thread_start(leave_unprofiled)
            .build()
            .map_err(|error| format!("cannot start a runtime: {error}"))?;
        let metadata = MetadataMap::from_headers(target.headers.clone());
        Ok(Self {
            dialer,
            client: None,
            last_used: Instant::now(),
            metadata,
            gzip: target.gzip,
            runtime,
        })
    }
}

/// Decides whether a request that ended with this status can be retried, by the rules of the OTLP
/// specification.
fn failure(status: &Status) -> SendError {
    let reason = with_cause(status, &format!("{:?}: {}", status.code(), status.message()));
    let retry = status.get_details_retry_info();
    let is_retryable = match status.code() {
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => true,
        Code::ResourceExhausted => retry.is_some(),
        // If the status has a source, tonic made it because the connection broke. It did not come
        // from the server.
        Code::Unknown => status.source().is_some(),
        _ => false,
    };
    let delay = retry.and_then(|retry| retry.retry_delay);
    if is_retryable { SendError::Retryable { reason, delay } } else { SendError::Refused(reason) }
}

impl Transport for Grpc {
    fn send(
        &mut self,
        request: &ExportMetricsServiceRequest,
        deadline: Instant,
    ) -> Result<Receipt, SendError> {
        let request =
            Request::from_parts(self.metadata.clone(), Default::default(), request.clone());
        let pause = std::mem::replace(&mut self.last_used, Instant::now()).elapsed();
        if pause > LONGEST_IDLE {
            self.client = None;
        }
        let outcome = self.runtime.block_on(async {
            let client = self.client.get_or_insert_with(|| {
                let client = MetricsServiceClient::new(self.dialer.channel())
                    .max_decoding_message_size(MAX_RESPONSE_BYTES);
                let client = client.accept_compressed(CompressionEncoding::Gzip);
                if self.gzip { client.send_compressed(CompressionEncoding::Gzip) } else { client }
            });
            let answer = tokio::time::timeout_at(deadline.into(), client.export(request)).await;
            answer.unwrap_or_else(|_| Err(Status::deadline_exceeded("timeout")))
        });
        match outcome {
            Ok(answer) => Ok(answer.into_inner().into()),
            Err(status) => {
                self.client = None;
                Err(failure(&status))
            }
        }
    }
}
