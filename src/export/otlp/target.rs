//! Where requests go, and what can come of one.

use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, Uri};

use super::login::Login;
use super::settings::{Given, Settings};
use super::tls::certificates;
use crate::base::text::{MAX_BYTES, cut, printable};

pub(super) const USER_AGENT: &str = concat!("tracing-gpu/", env!("CARGO_PKG_VERSION"));
pub(super) const MAX_RESPONSE_BYTES: usize = 4 << 20;

pub(super) enum Failure {
    /// It may be tried again, and not before the delay that the server asked for.
    Passing {
        reason: String,
        delay: Option<Duration>,
    },
    Final(String),
}

/// What was amiss with a request that the server took, and which so must not be sent again.
pub(super) type Complaint = Option<String>;

pub(super) fn complaint(answer: ExportMetricsServiceResponse) -> Complaint {
    let partial = answer.partial_success.filter(|partial| partial.rejected_data_points > 0)?;
    Some(format!("it rejected {} points: {}", partial.rejected_data_points, partial.error_message))
}

pub(super) trait Transport {
    fn send(
        &mut self,
        request: &ExportMetricsServiceRequest,
        deadline: Instant,
    ) -> Result<Complaint, Failure>;
}

#[derive(Clone)]
pub(super) struct Target {
    /// The URL without its user and password, which are in `login`.
    pub(super) url: Uri,
    login: Option<Login>,
    pub(super) grpc: bool,
    pub(super) headers: HeaderMap,
    pub(super) gzip: bool,
    /// The PEM file that replaces the system's roots.
    pub(super) roots: Option<Vec<u8>>,
}

impl Target {
    /// An error has the setting at fault, and the problem.
    pub(super) fn new(
        settings: &Settings,
        endpoint: &Given<String>,
    ) -> Result<Self, Given<String>> {
        let refuse = |problem: &str| Given { by: endpoint.by, value: problem.to_owned() };
        if settings.grpc && !cfg!(feature = "otlp-grpc") {
            let value = "this program was built without the otlp-grpc feature".to_owned();
            return Err(Given {
                by: "OTEL_EXPORTER_OTLP_PROTOCOL or OTEL_EXPORTER_OTLP_METRICS_PROTOCOL",
                value,
            });
        }
        let mut url = endpoint.value.clone();
        if settings.grpc && !url.contains("://") {
            url.insert_str(0, if settings.is_insecure { "http://" } else { "https://" });
        } else if !settings.grpc && !settings.is_whole_url {
            let (base, query) = url.split_at(url.find('?').unwrap_or(url.len()));
            url = format!("{}/v1/metrics{query}", base.trim_end_matches('/'));
        }
        let is_usable = |url: &Uri| {
            // A port that is no number would be taken as none, and so as the scheme's own.
            let host_and_port =
                url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
            matches!(url.scheme_str(), Some("http" | "https"))
                && url.host().is_some_and(|host| !host.is_empty())
                && (url.port().is_some() || host_and_port == url.host())
        };
        let unusable =
            || refuse("expected an http:// or https:// URL, such as http://localhost:4318");
        let mut url = url.parse().ok().filter(is_usable).ok_or_else(unusable)?;
        let login = Login::take(&mut url).map_err(|_| unusable())?;
        let mut headers = settings.headers.clone();
        if let Some(login) = login.as_ref().filter(|_| !headers.contains_key(AUTHORIZATION)) {
            let value = login.header().map_err(|_| unusable())?;
            headers
                .try_insert(AUTHORIZATION, value)
                .map_err(|_| refuse("there are too many headers"))?;
        }
        let read = |Given { value: path, by }: &Given<std::path::PathBuf>| match std::fs::read(path)
        {
            Ok(pem) if !certificates(&pem).is_empty() => Ok(pem),
            Ok(_) => Err(Given { by, value: format!("{path:?} holds no PEM certificate") }),
            Err(error) => Err(Given { by, value: format!("cannot read {path:?}: {error}") }),
        };
        let roots = settings.certificate.as_ref().map(read).transpose()?;
        Ok(Self { url, login, grpc: settings.grpc, headers, gzip: settings.gzip, roots })
    }

    pub(super) fn connect(&self) -> Result<Box<dyn Transport>, String> {
        #[cfg(feature = "otlp-grpc")]
        if self.grpc {
            return Ok(Box::new(super::grpc::Grpc::new(self)?));
        }
        Ok(Box::new(super::http::Http::new(self)))
    }

    /// Says what went wrong, with no secret in it. The URL's user and query may hold one, and a
    /// server may echo a header, or the part of it after `Bearer`.
    pub(super) fn describe(&self, reason: &str) -> String {
        let values = self.headers.values().filter_map(|value| value.to_str().ok());
        let login = self.login.as_ref().map(Login::secrets).unwrap_or_default();
        let parts = |secret| {
            str::split(secret, [' ', ':', '&', '=']).filter(|part| part.len() > 3).chain([secret])
        };
        let mut secrets: Vec<&str> = values
            .chain(login.iter().map(String::as_str))
            .chain(self.url.query())
            .flat_map(parts)
            .collect();
        // A short one could break up a longer one, which would then not be found.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let hide = |reason: String, secret: &&str| reason.replace(secret, "<hidden>");
        let reason =
            secrets.iter().filter(|secret| !secret.is_empty()).fold(reason.to_owned(), hide);
        let port = self.url.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!(
            "cannot export to {}://{}{port}{} over {}: {}",
            self.url.scheme_str().unwrap_or_default(),
            self.url.host().unwrap_or_default(),
            self.url.path(),
            if self.grpc { "gRPC" } else { "HTTP" },
            printable(cut(&reason, 2 * MAX_BYTES)),
        )
    }
}
