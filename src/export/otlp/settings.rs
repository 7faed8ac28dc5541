//! The settings of direct export.

use std::collections::BTreeMap;
use std::time::Duration;

use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use super::tls::TlsFiles;

/// No wait is longer, so that adding one to an `Instant` cannot overflow.
pub(crate) const LONGEST: Duration = Duration::from_secs(365 * 86_400);

/// A value that can be judged only at `build`.
#[derive(Clone)]
pub(crate) struct Given<T> {
    pub(crate) value: T,
    /// The variable or method that gave it.
    pub(crate) by: &'static str,
}

impl<T> Given<T> {
    /// A problem with this value, under the name of its setting.
    pub(super) fn refuse(&self, problem: impl Into<String>) -> Given<String> {
        Given { value: problem.into(), by: self.by }
    }
}

/// It has no `Debug`, because headers hold secrets.
pub(crate) struct Settings {
    pub(crate) enabled: bool,
    /// Whether `OTEL_METRICS_EXPORTER` names OTLP, which asks for export even with no endpoint.
    pub(super) is_asked_for: bool,
    pub(crate) endpoint: Option<Given<String>>,
    /// Whether the endpoint is the whole URL, with no `/v1/metrics` to add.
    pub(crate) is_whole_url: bool,
    /// For a gRPC endpoint that has no scheme.
    pub(crate) is_insecure: bool,
    pub(crate) grpc: bool,
    pub(crate) headers: HeaderMap,
    pub(crate) gzip: bool,
    /// The limit for one request, with its retries.
    pub(crate) timeout: Duration,
    /// The limit for all the requests of one export, if one was set.
    pub(crate) export_timeout: Option<Duration>,
    pub(crate) tls: TlsFiles,
    pub(crate) interval: Duration,
    pub(crate) delta: bool,
    pub(crate) explicit_buckets: bool,
    pub(crate) exemplars: bool,
    pub(crate) resource: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            is_asked_for: false,
            endpoint: None,
            is_whole_url: false,
            is_insecure: false,
            grpc: false,
            headers: HeaderMap::new(),
            gzip: false,
            timeout: Duration::from_secs(10),
            export_timeout: None,
            tls: TlsFiles::default(),
            interval: Duration::from_secs(60),
            delta: false,
            explicit_buckets: false,
            exemplars: true,
            resource: BTreeMap::new(),
        }
    }
}

impl Settings {
    /// Where to export to, if anywhere.
    pub(super) fn destination(&self) -> Option<Given<String>> {
        let standard = if self.grpc { "http://localhost:4317" } else { "http://localhost:4318" };
        let standard = Given { value: standard.to_owned(), by: "OTEL_METRICS_EXPORTER" };
        self.endpoint.clone().or(self.is_asked_for.then_some(standard)).filter(|_| self.enabled)
    }

    /// The specification's default is 30 s. Ours does not cut short a request that was given longer.
    pub(super) fn time_for_an_export(&self) -> Duration {
        self.export_timeout.unwrap_or(self.timeout.max(Duration::from_secs(30)))
    }
}

/// The error holds neither text, since a slip can put the secret in the name.
pub(crate) fn add_header(
    headers: &mut HeaderMap,
    name: &str,
    value: &str,
) -> Result<(), &'static str> {
    let name = HeaderName::try_from(name).or(Err("a header's name is not valid"))?;
    let value = HeaderValue::try_from(value).ok().filter(|value| value.to_str().is_ok());
    let mut value = value.ok_or("a header's value is not printable ASCII")?;
    value.set_sensitive(true);
    headers.try_insert(name, value).map(drop).or(Err("there are too many headers"))
}
