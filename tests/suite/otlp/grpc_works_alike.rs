use std::sync::Mutex;
use std::sync::mpsc::{Receiver, Sender, channel};

use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceResponse;
use opentelemetry_proto::tonic::collector::metrics::v1::metrics_service_server::{
    MetricsService, MetricsServiceServer,
};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Identity, Server, ServerTlsConfig};
use tonic::{Code, Request, Response, Status};
use tonic_types::{ErrorDetails, StatusExt};
use tracing_gpu::Builder;
use tracing_subscriber::prelude::*;

use super::*;
use crate::support::*;

struct Service(Sender<Request<Export>>, Mutex<Option<Status>>);

#[tonic::async_trait]
impl MetricsService for Service {
    async fn export(
        &self,
        request: Request<Export>,
    ) -> Result<Response<ExportMetricsServiceResponse>, Status> {
        self.0.send(request).unwrap();
        self.1.lock().unwrap().take().map_or(Ok(Response::new(Default::default())), Err)
    }
}

/// Serves on a loopback port, refusing the first request if told to.
fn serve(
    refusal: Option<Status>,
    tls: Option<ServerTlsConfig>,
) -> (String, Receiver<Request<Export>>) {
    let (to_test, requests) = channel();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let incoming =
        runtime.block_on(async { TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap() });
    let address = incoming.local_addr().unwrap().to_string();
    let service = MetricsServiceServer::new(Service(to_test, Mutex::new(refusal)));
    let server = match tls {
        Some(tls) => Server::builder().tls_config(tls).unwrap(),
        None => Server::builder(),
    };
    let service = service.accept_compressed(tonic::codec::CompressionEncoding::Gzip);
    std::thread::spawn(move || runtime.block_on(server.serve_with_incoming(service, incoming)));
    (address, requests)
}

fn tls(certified: &rcgen::CertifiedKey<rcgen::KeyPair>) -> ServerTlsConfig {
    let identity = Identity::from_pem(certified.cert.pem(), certified.signing_key.serialize_pem());
    ServerTlsConfig::new().identity(identity)
}

fn to(address: &str) -> Builder {
    mocked().otlp_grpc(true).otlp_endpoint(format!("http://{address}")).finish_timeout(ms(60_000))
}

#[test]
fn from_the_environment_and_with_none_of_the_clients_spans_in_the_totals() {
    static CLIENT_SPANS: std::sync::atomic::AtomicBool = std::sync::atomic::AtomicBool::new(false);
    let program = Child::new(|| {
        let (layer, profiler) = Builder::from_env().unwrap().report_stderr(false).build().unwrap();
        let witness = tracing_subscriber::filter::filter_fn(|meta| {
            CLIENT_SPANS.fetch_or(
                meta.is_span() && meta.target().starts_with("h2"),
                std::sync::atomic::Ordering::SeqCst,
            );
            true
        });
        tracing_subscriber::registry().with(layer).with(witness).init();
        work(1);
        profiler.flush().unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let last = runtime.block_on(async { profiler.finish().unwrap() });
        assert!(CLIENT_SPANS.load(std::sync::atomic::Ordering::SeqCst), "the client made spans");
        assert!(last.spans().len() == 1 && last.health().is_clean(), "{last}");
    });
    let (address, requests) = serve(None, None);
    program.run(&[
        ("OTEL_EXPORTER_OTLP_ENDPOINT", &*address),
        ("OTEL_EXPORTER_OTLP_INSECURE", "true"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
        ("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip"),
        ("OTEL_EXPORTER_OTLP_HEADERS", "api-key=k"),
    ]);
    let last = requests.try_iter().nth(1).unwrap();
    assert_eq!(
        ["api-key", "grpc-encoding"].map(|name| last
            .metadata()
            .get(name)
            .unwrap()
            .to_str()
            .unwrap()),
        ["k", "gzip"]
    );
    assert_eq!(total(last.get_ref(), "span.entries"), 1.0);
}

#[test]
fn in_what_it_tries_again() {
    let throttle = |code, wait| {
        Status::with_error_details(code, "full", ErrorDetails::with_retry_info(Some(ms(wait))))
    };
    let cases = [
        (Status::unavailable("busy"), 2),
        (Status::aborted("busy"), 2),
        (throttle(Code::ResourceExhausted, 1), 2),
        (Status::resource_exhausted("too large"), 1),
        (Status::invalid_argument("bad name"), 1),
        (Status::unknown("what"), 1),
        (throttle(Code::Unavailable, 600_000), 1),
    ];
    for (status, tries) in cases {
        let (address, requests) = serve(Some(status.clone()), None);
        let error = to(&address).build().unwrap().1.finish().err();
        assert_eq!((requests.try_iter().count(), error.is_some()), (tries, tries == 1), "{status}");
        assert!(error.is_none_or(|error| error.to_string().contains(status.message())));
    }
}

#[test]
fn with_a_server_that_never_speaks() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let builder = to(&silent.local_addr().unwrap().to_string()).otlp_timeout(ms(50));
    assert!(
        builder
            .build()
            .unwrap()
            .1
            .finish()
            .unwrap_err()
            .to_string()
            .contains("over gRPC: DeadlineExceeded")
    );
}

#[test]
fn over_tls() {
    let ((certified, trusted), (_, other)) = (certificate(), certificate());
    let (address, requests) = serve(None, Some(tls(&certified)));
    let finish = |builder: Builder| builder.otlp_endpoint(&address).build().unwrap().1.finish();
    assert!(finish(to("").otlp_certificate(other.path()).otlp_timeout(ms(300))).is_err());
    finish(to("").otlp_certificate(trusted.path())).unwrap();
    assert_eq!(requests.try_iter().count(), 1);
}

#[test]
fn in_which_roots_it_trusts() {
    let program = Child::new(|| {
        let builder = Builder::from_env().unwrap().otlp_grpc(true).finish_timeout(ms(60_000));
        let guard = builder.report_stderr(false).init().unwrap();
        drop(guard);
        assert!(rustls::crypto::CryptoProvider::get_default().is_none());
    });
    let ((certified, trusted), (_, other)) = (certificate(), certificate());
    let (address, requests) = serve(None, Some(tls(&certified)));
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", address.as_str());
    let system = ("SSL_CERT_FILE", trusted.path().to_str().unwrap());
    let given = ("OTEL_EXPORTER_OTLP_CERTIFICATE", other.path().to_str().unwrap());
    let stderr = program.run(&[endpoint, system, given, ("OTEL_EXPORTER_OTLP_TIMEOUT", "2000")]);
    assert!(stderr.contains("cannot export to https://"), "{stderr}");
    assert_eq!((&*program.run(&[endpoint, system]), requests.try_iter().count()), ("", 1));
}

#[test]
fn with_a_client_certificate() {
    use super::clients_have_certificates::{CERTIFICATE, Client, KEY, path};
    let program = Child::new(|| {
        let builder = Builder::from_env().unwrap().otlp_grpc(true).finish_timeout(ms(60_000));
        let _guard = builder.report_stderr(false).init().unwrap();
    });
    let (client, (server, trusted)) = (Client::new(), certificate());
    let client_root = tonic::transport::Certificate::from_pem(client.certified.cert.pem());
    let (address, requests) = serve(None, Some(tls(&server).client_ca_root(client_root)));
    let endpoint = ("OTEL_EXPORTER_OTLP_ENDPOINT", address.as_str());
    let roots = ("OTEL_EXPORTER_OTLP_CERTIFICATE", path(&trusted));
    let stderr = program.run(&[endpoint, roots, ("OTEL_EXPORTER_OTLP_TIMEOUT", "500")]);
    assert!(stderr.contains("cannot export"), "{stderr}");
    let (certificate, key) = ((CERTIFICATE, path(&client.certificate)), (KEY, path(&client.key)));
    let stderr = program.run(&[endpoint, roots, certificate, key]);
    assert_eq!((&*stderr, requests.try_iter().count()), ("", 1));
}

#[test]
fn with_a_password_in_the_endpoint() {
    use super::passwords_are_decoded::{ECHO, HEADER, IN_URL};
    let (address, requests) = serve(Some(Status::unauthenticated(ECHO.0)), None);
    let error = to(&format!("{IN_URL}@{address}")).build().unwrap().1.finish().unwrap_err();
    assert_eq!(requests.try_recv().unwrap().metadata().get("authorization").unwrap(), HEADER);
    assert_eq!(
        error.to_string(),
        format!("cannot export to http://{address}/ over gRPC: Unauthenticated: {}", ECHO.1)
    );
}
