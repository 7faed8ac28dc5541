//! Sends OTLP requests over HTTP, as protobuf.

use std::io::Read;
use std::net::IpAddr;
use std::time::{Duration, Instant, SystemTime};

use flate2::Compression;
use flate2::read::GzEncoder;
use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use prost::Message;
use ureq::http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use ureq::http::{HeaderValue, Response, Uri};
use ureq::{Agent, Body, Proxy};

use super::target::Target;
use super::tls::Tls;
use super::transport::{MAX_RESPONSE_BYTES, Receipt, SendError, Transport, USER_AGENT};

/// The body of a refusal is a `google.rpc.Status`. This is the one field of it that an error shows.
#[derive(Message)]
struct Status {
    #[prost(string, tag = "2")]
    message: String,
}

pub(super) struct Http {
    agent: Agent,
    target: Target,
}

impl Http {
    pub(super) fn new(target: &Target, tls: &Tls) -> Self {
        let config = Agent::config_builder()
            .tls_config(tls.for_http())
            .proxy(Proxy::try_from_env().filter(|_| may_use_proxy(&target.url)))
            .user_agent(USER_AGENT)
            .http_status_as_error(false)
            // Following a redirect would send the headers, which may be secret, to another host.
            .max_redirects(0);
        let mut target = target.clone();
        target.headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
        if target.gzip {
            target.headers.insert(CONTENT_ENCODING, HeaderValue::from_static("gzip"));
        }
        Self { agent: config.build().into(), target }
    }

    fn post(&self, mut body: Vec<u8>, deadline: Instant) -> Result<Response<Body>, ureq::Error> {
        if self.target.gzip {
            let plain = std::mem::take(&mut body);
            GzEncoder::new(plain.as_slice(), Compression::fast()).read_to_end(&mut body)?;
        }
        let time_left = deadline.saturating_duration_since(Instant::now());
        let mut request =
            self.agent.post(&self.target.url).config().timeout_global(Some(time_left)).build();
        for (name, value) in &self.target.headers {
            request = request.header(name, value);
        }
        request.send(body)
    }
}

/// Whether a request may go through a proxy from the environment: only over `https`, to another
/// host.
///
/// By default ureq uses any proxy variable for any URL. A collector on this machine would then be
/// out of reach, and over `http` a proxy that was set for something else would see the headers.
fn may_use_proxy(url: &Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let is_local =
        host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    url.scheme_str() == Some("https") && !is_local
}

/// Reads the `Retry-After` header, which is either a number of seconds or a date.
fn retry_after(response: &Response<Body>) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until)
}

/// Decides whether a request that got no answer can be retried.
fn without_answer(error: ureq::Error) -> SendError {
    use ureq::Error::{ConnectProxyFailed, ConnectionFailed, HostNotFound, Io, NativeTls, Timeout};
    let reason = error.to_string();
    match error {
        // A handshake that was cut short is worth a retry, and a certificate that is not trusted is
        // not. Only the error's text tells the two apart.
        NativeTls(_) if reason.contains("certificate") => SendError::Unsent(reason),
        Io(_)
        | NativeTls(_)
        | Timeout(_)
        | HostNotFound
        | ConnectionFailed
        | ConnectProxyFailed(_) => SendError::Retryable { reason, delay: None },
        _ => SendError::Refused(reason),
    }
}

impl Transport for Http {
    fn send(
        &mut self,
        request: &ExportMetricsServiceRequest,
        deadline: Instant,
    ) -> Result<Receipt, SendError> {
        let mut response = self.post(request.encode_to_vec(), deadline).map_err(without_answer)?;
        let mut body = Vec::new();
        let read =
            response.body_mut().as_reader().take(MAX_RESPONSE_BYTES as u64).read_to_end(&mut body);
        let status = response.status();
        if status.is_success() {
            let answer =
                read.ok().and_then(|_| ExportMetricsServiceResponse::decode(body.as_slice()).ok());
            let unreadable = || {
                let reason = format!("it answered {status}, but not in OTLP");
                Receipt::Faulty { rejected: 0, reason }
            };
            return Ok(answer.map_or_else(unreadable, Receipt::from));
        }
        let said = Status::decode(body.as_slice())
            .map_or_else(|_| String::from_utf8_lossy(&body).into(), |status| status.message);
        let reason = format!(
            "it answered {status}{}{}",
            if said.trim().is_empty() { "" } else { ": " },
            said.trim()
        );
        Err(match status.as_u16() {
            429 | 502 | 503 | 504 => SendError::Retryable { reason, delay: retry_after(&response) },
            _ => SendError::Refused(reason),
        })
    }
}
