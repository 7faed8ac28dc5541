//! OTLP over gRPC, on a runtime that lives on the export thread and runs only during a request.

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

use super::target::{Failure, MAX_RESPONSE_BYTES, Receipt, Target, Transport, USER_AGENT};
use super::tls::Tls;
use crate::base::threads::leave_unprofiled;

/// Nothing answers pings between requests, and a NAT may forget an idle connection without a word.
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
        // If the program turns on tonic's own TLS, tonic insists on using it for an `https` address.
        // So tonic gets an `http` one, while the requests and our connector get the real URL.
        let mut plain = target.url.clone().into_parts();
        let is_https = plain.scheme.replace("http".parse()?).is_some_and(|was| was == *"https");
        let endpoint = Endpoint::from(Uri::from_parts(plain)?).origin(target.url.clone());
        Ok(Self {
            url: target.url.clone(),
            endpoint: endpoint.user_agent(USER_AGENT)?,
            tls: is_https.then(|| tls.for_grpc()).transpose()?,
        })
    }

    /// A channel that connects at its first request.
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
    /// Dropped after a failure or a long pause, so that a dead connection is not used again.
    client: Option<MetricsServiceClient<Channel>>,
    last_used: Instant,
    metadata: MetadataMap,
    gzip: bool,
    runtime: Runtime,
}

/// tonic's own message is only "transport error".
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

fn failure(status: &Status) -> Failure {
    let reason = with_cause(status, &format!("{:?}: {}", status.code(), status.message()));
    let retry = status.get_details_retry_info();
    let is_passing = match status.code() {
        Code::Cancelled
        | Code::DeadlineExceeded
        | Code::Aborted
        | Code::OutOfRange
        | Code::Unavailable
        | Code::DataLoss => true,
        Code::ResourceExhausted => retry.is_some(),
        // A status that has a cause is of tonic's own making: the connection broke.
        Code::Unknown => status.source().is_some(),
        _ => false,
    };
    let delay = retry.and_then(|retry| retry.retry_delay);
    if is_passing { Failure::Passing { reason, delay } } else { Failure::Refused(reason) }
}

impl Transport for Grpc {
    fn send(
        &mut self,
        request: &ExportMetricsServiceRequest,
        deadline: Instant,
    ) -> Result<Receipt, Failure> {
        let request =
            Request::from_parts(self.metadata.clone(), Default::default(), request.clone());
        let pause = std::mem::replace(&mut self.last_used, Instant::now()).elapsed();
        self.client.take_if(|_| pause > LONGEST_IDLE);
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
        self.client.take_if(|_| outcome.is_err());
        outcome.map(|answer| answer.into_inner().into()).map_err(|status| failure(&status))
    }
}
