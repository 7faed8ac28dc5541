//! The collector that requests go to: its checked URL, and the headers and certificates to use.
//! This file also words the failures of an export, since they must not show the secrets among
//! those.

use ureq::http::header::AUTHORIZATION;
use ureq::http::{HeaderMap, Uri};

use super::login::Login;
use super::settings::{BadSetting, Given, OtlpSettings, TlsFiles};
use super::tls::Tls;
use crate::base::text::{MAX_BYTES, cut, printable};
use crate::base::warn;

/// A collector, and how to reach it.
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
    /// Checks the `endpoint` and the certificates, and works out the URL that requests go to.
    pub(super) fn new(
        settings: &OtlpSettings,
        endpoint: &Given<String>,
    ) -> Result<Self, BadSetting> {
        if settings.grpc && !cfg!(feature = "otlp-grpc") {
            return Err(BadSetting {
                setting: "OTEL_EXPORTER_OTLP_PROTOCOL or OTEL_EXPORTER_OTLP_METRICS_PROTOCOL",
                problem: "this program was built without the otlp-grpc feature".to_owned(),
            });
        }
        let url = whole_url(settings, &endpoint.value);
        let unusable = || {
            endpoint.refuse("expected an http:// or https:// URL, such as http://localhost:4318")
        };
        let mut url = url.parse().ok().filter(is_usable).ok_or_else(unusable)?;
        let login = Login::take(&mut url).map_err(|_| unusable())?;
        let mut headers = settings.headers.clone();
        // An `Authorization` header that the user set takes precedence over a login in the URL.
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
            warn(format_args!("ignoring {}: the endpoint is not https", unused.setting));
        }
        // Read the files now only to check them. Each new client reads them again.
        Tls::read(&tls)?;
        Ok(Self { url, login, grpc: settings.grpc, headers, gzip: settings.gzip, tls })
    }

    /// Makes a message from a server safe to print: hides any secret in it, cuts it to length, and
    /// escapes the characters that cannot be printed.
    ///
    /// The secrets are the headers' values and the URL's login and query. A server may echo one
    /// whole, or only a part, such as the token after `Bearer`.
    pub(super) fn without_secrets(&self, reason: &str) -> String {
        let values = self.headers.values().filter_map(|value| value.to_str().ok());
        let login = self.login.as_ref().map(Login::secrets).unwrap_or_default();
        let mut secrets: Vec<&str> = Vec::new();
        for secret in values.chain(login.iter().map(String::as_str)).chain(self.url.query()) {
            secrets.extend(secret.split([' ', ':', '&', '=']).filter(|part| part.len() > 3));
            if !secret.is_empty() {
                secrets.push(secret);
            }
        }
        // Hide the longest first. Hiding a short secret could break up a longer one that contains
        // it, and the rest of the longer one would then be shown.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        let mut reason = reason.to_owned();
        for secret in secrets {
            reason = reason.replace(secret, "<hidden>");
        }
        printable(cut(&reason, 2 * MAX_BYTES)).to_string()
    }

    /// Makes the message for an export that failed for this `reason`. It has no secret in it.
    pub(super) fn describe_failure(&self, reason: &str) -> String {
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

/// Adds the parts that an endpoint may leave out: the scheme for gRPC, or `/v1/metrics` for HTTP.
fn whole_url(settings: &OtlpSettings, endpoint: &str) -> String {
    if settings.grpc && !endpoint.contains("://") {
        let scheme = if settings.is_insecure { "http" } else { "https" };
        format!("{scheme}://{endpoint}")
    } else if !settings.grpc && !settings.is_whole_url {
        let (base, query) = endpoint.split_at(endpoint.find('?').unwrap_or(endpoint.len()));
        format!("{}/v1/metrics{query}", base.trim_end_matches('/'))
    } else {
        endpoint.to_owned()
    }
}

/// Whether a URL is `http` or `https`, and has a host, and either a valid port or none.
fn is_usable(url: &Uri) -> bool {
    // `Uri::port` also gives `None` for a port that is not a number. Requests would then go to the
    // scheme's default port, so check that nothing follows the host.
    let host_and_port = url.authority().and_then(|authority| authority.as_str().rsplit('@').next());
    matches!(url.scheme_str(), Some("http" | "https"))
        && url.host().is_some_and(|host| !host.is_empty())
        && (url.port().is_some() || host_and_port == url.host())
}
