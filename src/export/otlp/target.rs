//! Where requests go, and what can come of one.

use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};
use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, Uri};

use super::login::Login;
use super::settings::{Given, Settings};
use super::tls::TlsFiles;
use crate::base::text::{MAX_BYTES, cut, printable};
use crate::base::warn;

pub(super) const USER_AGENT: &str = concat!("tracing-gpu/", env!("CARGO_PKG_VERSION"));
pub(super) const MAX_RESPONSE_BYTES: usize = 4 << 20;

pub(super) enum Failure {
    /// It may be tried again, and not before the delay that the server asked for.
    Passing { reason: String, delay: Option<Duration> },
    /// It did not leave, and trying again at once would not help.
    Unsent(String),
    /// It must not be sent again, though the server may have kept some or all of it.
    Refused(String),
}

/// What the server said of a request that it took, and which so must not be sent again.
pub(super) enum Receipt {
    Whole,
    /// It took every point, and has a warning.
    Warned(String),
    /// It rejected this many points, or its answer could not be read.
    Faulty {
        rejected: u64,
        reason: String,
    },
}

impl From<ExportMetricsServiceResponse> for Receipt {
    fn from(answer: ExportMetricsServiceResponse) -> Self {
        let partial = answer.partial_success.unwrap_or_default();
        let message = partial.error_message;
        match u64::try_from(partial.rejected_data_points).unwrap_or(0) {
            0 if message.is_empty() => Self::Whole,
            0 => Self::Warned(message),
            rejected => Self::Faulty {
                rejected,
                reason: format!("it rejected {rejected} points: {message}"),
            },
        }
    }
}

pub(super) trait Transport {
    fn send(
        &mut self,
        request: &ExportMetricsServiceRequest,
        deadline: Instant,
    ) -> Result<Receipt, Failure>;
}

#[derive(Clone)]
pub(super) struct Target {
    /// The URL without its user and password, which are in `login`.
    pub(super) url: Uri,
    login: Option<Login>,
    pub(super) grpc: bool,
    pub(super) headers: HeaderMap,
    pub(super) gzip: bool,
    pub(super) tls: TlsFiles,
}

impl Target {
    /// An error has the setting at fault, and the problem.
    pub(super) fn new(
        settings: &Settings,
        endpoint: &Given<String>,
    ) -> Result<Self, Given<String>> {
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
        let unusable = || {
            endpoint.refuse("expected an http:// or https:// URL, such as http://localhost:4318")
        };
        let mut url = url.parse().ok().filter(is_usable).ok_or_else(unusable)?;
        let login = Login::take(&mut url).map_err(|_| unusable())?;
        let mut headers = settings.headers.clone();
        if let Some(login) = login.as_ref().filter(|_| !headers.contains_key(AUTHORIZATION)) {
            let value = login.header().map_err(|_| unusable())?;
            headers
                .try_insert(AUTHORIZATION, value)
                .map_err(|_| endpoint.refuse("there are too many headers"))?;
        }
        let mut tls = settings.tls.clone();
        if url.scheme_str() != Some("https")
            && let Some(unused) = tls.client_certificate.take().or(tls.client_key.take())
        {
            warn(format_args!("ignoring {}: the endpoint is not https", unused.by));
        }
        tls.read()?;
        Ok(Self { url, login, grpc: settings.grpc, headers, gzip: settings.gzip, tls })
    }

    /// Makes a client, with the certificates as their files have them now.
    pub(super) fn connect(&self) -> Result<Box<dyn Transport>, String> {
        let tls = self.tls.read().map_err(|Given { by, value }| format!("{by}: {value}"))?;
        #[cfg(feature = "otlp-grpc")]
        if self.grpc {
            return Ok(Box::new(super::grpc::Grpc::new(self, &tls)?));
        }
        Ok(Box::new(super::http::Http::new(self, &tls)))
    }

    /// Makes a server's words fit to show, with no secret in them. The URL's user and query may hold
    /// one, and a server may echo a header, or the part of it after `Bearer`.
    pub(super) fn without_secrets(&self, reason: &str) -> String {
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
        printable(cut(&reason, 2 * MAX_BYTES)).to_string()
    }

    /// Says what went wrong, with no secret in it.
    pub(super) fn describe(&self, reason: &str) -> String {
        let port = self.url.port().map(|port| format!(":{port}")).unwrap_or_default();
        format!(
            "cannot export to {}://{}{port}{} over {}: {}",
            self.url.scheme_str().unwrap_or_default(),
            self.url.host().unwrap_or_default(),
            self.url.path(),
            if self.grpc { "gRPC" } else { "HTTP" },
            self.without_secrets(reason),
        )
    }
}
