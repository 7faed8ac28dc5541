//! The settings of OTLP export, as the builder and the environment give them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ureq::http::{HeaderMap, HeaderName, HeaderValue};

/// Every timeout and interval is cut to this length, so that adding it to an `Instant` cannot
/// overflow.
pub(crate) const LONGEST_WAIT: Duration = Duration::from_secs(365 * 86_400);

/// A value that cannot be checked until `build`, such as a URL, with the name of the setting that
/// gave it.
#[derive(Clone)]
pub(crate) struct Given<T> {
    pub(crate) value: T,
    /// The name of the environment variable or the builder's method.
    pub(crate) setting: &'static str,
}

/// Why the value of a setting cannot be used.
pub(super) struct BadSetting {
    /// The name of the environment variable or the builder's method.
    pub(super) setting: &'static str,
    pub(super) problem: String,
}

impl<T> Given<T> {
    /// Makes the error for a problem with this value.
    pub(super) fn refuse(&self, problem: impl Into<String>) -> BadSetting {
        BadSetting { setting: self.setting, problem: problem.into() }
    }
}

/// The PEM files that the settings name.
#[derive(Clone, Default)]
pub(crate) struct TlsFiles {
    /// The root certificates to trust in place of the system's.
    pub(crate) roots: Option<Given<PathBuf>>,
    pub(crate) client_certificate: Option<Given<PathBuf>>,
    pub(crate) client_key: Option<Given<PathBuf>>,
}

impl TlsFiles {
    pub(super) fn has_any(&self) -> bool {
        self.roots.is_some() || self.client_certificate.is_some()
    }
}

/// All the settings of OTLP export. It has no `Debug`, because the headers can hold secrets.
pub(crate) struct OtlpSettings {
    pub(crate) enabled: bool,
    /// Whether `OTEL_METRICS_EXPORTER` names OTLP, which asks for export even with no endpoint.
    pub(super) is_asked_for: bool,
    pub(crate) endpoint: Option<Given<String>>,
    /// Whether the endpoint is the whole URL, with no `/v1/metrics` to add.
    pub(crate) is_whole_url: bool,
    /// Whether a gRPC endpoint that has no scheme is reached without TLS.
    pub(crate) is_insecure: bool,
    pub(crate) grpc: bool,
    pub(crate) headers: HeaderMap,
    pub(crate) gzip: bool,
    /// The time limit for one request, with its retries.
    pub(crate) timeout: Duration,
    /// The time limit for all the requests of one export, if the user set one.
    pub(crate) export_timeout: Option<Duration>,
    pub(crate) tls: TlsFiles,
    pub(crate) interval: Duration,
    pub(crate) delta: bool,
    pub(crate) explicit_buckets: bool,
    pub(crate) exemplars: bool,
    pub(crate) resource: BTreeMap<String, String>,
}

impl Default for OtlpSettings {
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

impl OtlpSettings {
    /// The endpoint to export to, or `None` if there is to be no export.
    pub(super) fn destination(&self) -> Option<Given<String>> {
        if !self.enabled {
            return None;
        }
        if self.endpoint.is_none() && self.is_asked_for {
            let standard =
                if self.grpc { "http://localhost:4317" } else { "http://localhost:4318" };
            return Some(Given { value: standard.to_owned(), setting: "OTEL_METRICS_EXPORTER" });
        }
        self.endpoint.clone()
    }

    /// The time limit for one export. The default is the specification's 30 s, unless a single
    /// request has been given longer, since the default should not cut that request short.
    pub(super) fn time_for_an_export(&self) -> Duration {
        self.export_timeout.unwrap_or(self.timeout.max(Duration::from_secs(30)))
    }
}

/// Checks a header and adds it to `headers`. The error quotes neither the name nor the value, since
/// a typing mistake can put the secret in the name.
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
