//! An OTLP/HTTP collector that answers as a test tells it to.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsPartialSuccess, ExportMetricsServiceResponse,
};
use prost::Message;
use rcgen::{CertifiedKey, KeyPair};

use super::Export;

#[derive(Clone)]
pub enum Answer {
    /// A status with any more header lines, and a body.
    Http(&'static str, Vec<u8>),
    Raw(&'static [u8]),
    Hang,
}

impl Answer {
    pub fn status(status: &'static str) -> Self {
        Self::Http(status, Vec::new())
    }

    pub fn partial(rejected_data_points: i64, message: &str) -> Self {
        let error_message = message.to_owned();
        let partial_success =
            Some(ExportMetricsPartialSuccess { rejected_data_points, error_message });
        Self::Http("200 OK", ExportMetricsServiceResponse { partial_success }.encode_to_vec())
    }
}

pub struct Request {
    pub line: String,
    pub headers: BTreeMap<String, String>,
    pub bytes: usize,
    pub export: Export,
}

pub struct Collector {
    pub url: String,
    requests: Receiver<Request>,
    /// The last is repeated.
    answers: Arc<Mutex<VecDeque<Answer>>>,
}

impl Collector {
    pub fn start() -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), None)
    }

    pub fn with_tls(certified: &CertifiedKey<KeyPair>) -> Self {
        Self::on(TcpListener::bind("127.0.0.1:0").unwrap(), Some(certified))
    }

    /// It lets in only this client.
    pub fn with_mutual_tls(server: &CertifiedKey<KeyPair>, client: &CertifiedKey<KeyPair>) -> Self {
        let tls = server_config(server, Some(client));
        Self::serve(TcpListener::bind("127.0.0.1:0").unwrap(), Some(tls))
    }

    pub fn on(listener: TcpListener, certified: Option<&CertifiedKey<KeyPair>>) -> Self {
        Self::serve(listener, certified.map(|server| server_config(server, None)))
    }

    fn serve(listener: TcpListener, tls: Option<rustls::ServerConfig>) -> Self {
        let url = format!(
            "http{}://{}",
            if tls.is_some() { "s" } else { "" },
            listener.local_addr().unwrap()
        );
        let (tls, (to_test, requests)) = (tls.map(Arc::new), channel());
        let answers = Arc::new(Mutex::new(VecDeque::from([Answer::status("200 OK")])));
        let script = answers.clone();
        std::thread::spawn(move || {
            let mut hung = Vec::new();
            for socket in listener.incoming().map(Result::unwrap) {
                let mut stream: Box<dyn Stream> = match &tls {
                    Some(tls) => Box::new(rustls::StreamOwned::new(
                        rustls::ServerConnection::new(tls.clone()).unwrap(),
                        socket,
                    )),
                    None => Box::new(socket),
                };
                let Some(request) = read(&mut stream) else { continue };
                let mut script = script.lock().unwrap();
                let answer =
                    if script.len() > 1 { script.pop_front().unwrap() } else { script[0].clone() };
                let _ = to_test.send(request);
                let _ = match answer {
                    Answer::Http(status, body) => {
                        let head = format!(
                            "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                            body.len()
                        );
                        stream.write_all(&[head.as_bytes(), &body].concat())
                    }
                    Answer::Raw(bytes) => stream.write_all(bytes),
                    Answer::Hang => {
                        hung.push(stream);
                        continue;
                    }
                };
            }
        });
        Self { url, requests, answers }
    }

    pub fn answer(&self, answers: impl IntoIterator<Item = Answer>) {
        *self.answers.lock().unwrap() = answers.into_iter().collect();
    }

    /// Waits for the next request.
    pub fn next(&self) -> Request {
        self.requests.recv_timeout(Duration::from_secs(60)).unwrap()
    }

    /// Those that have arrived since the last call.
    pub fn all(&self) -> Vec<Request> {
        self.requests.try_iter().collect()
    }

    #[track_caller]
    pub fn only(&self) -> Request {
        let mut all = self.all();
        assert_eq!(all.len(), 1);
        all.remove(0)
    }
}

/// The server's side of TLS. It names its provider, so that it installs none for the process.
fn server_config(
    certified: &CertifiedKey<KeyPair>,
    client: Option<&CertifiedKey<KeyPair>>,
) -> rustls::ServerConfig {
    use rustls::server::WebPkiClientVerifier;
    #[allow(deprecated)]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let verifier = client.map_or_else(WebPkiClientVerifier::no_client_auth, |client| {
        let mut roots = rustls::RootCertStore::empty();
        roots.add(client.cert.der().clone()).unwrap();
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap()
    });
    let key = rustls::pki_types::PrivatePkcs8KeyDer::from(certified.signing_key.serialize_der());
    rustls::ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(verifier)
        .with_single_cert(vec![certified.cert.der().clone()], key.into())
        .unwrap()
}

trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

fn read(stream: &mut dyn Stream) -> Option<Request> {
    let mut stream = BufReader::new(stream);
    let mut lines = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = lines.next()?;
    let header = |line: String| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    };
    let headers: BTreeMap<String, String> = lines.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length")?.parse().unwrap()];
    stream.read_exact(&mut body).ok()?;
    if headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip") {
        let packed = std::mem::take(&mut body);
        flate2::read::GzDecoder::new(packed.as_slice()).read_to_end(&mut body).unwrap();
    }
    Some(Request {
        line,
        headers,
        bytes: body.len(),
        export: Export::decode(body.as_slice()).unwrap(),
    })
}
