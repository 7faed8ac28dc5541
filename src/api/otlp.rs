//! The methods that the `otlp` feature adds to the builder.

use std::path::PathBuf;
use std::time::Duration;

use super::Builder;
use crate::export::otlp::{Given, LONGEST_WAIT, add_header};

/// Settings of the `otlp` feature. Each has a standard `OTEL_*` variable, which
/// [`from_env`](Self::from_env) reads.
impl Builder {
    /// Exports to the OpenTelemetry collector at this base URL, such as `http://localhost:4318`.
    /// Over HTTP, `/v1/metrics` is added to the URL.
    ///
    /// If no endpoint is set, the profiler starts no export thread and makes no connection. The
    /// exception is `OTEL_METRICS_EXPORTER=otlp`, which asks for the standard endpoint on
    /// `localhost`.
    ///
    /// A user and a password in the URL are percent-decoded and sent as basic authentication,
    /// unless you set an `authorization` header. No error or report shows the password.
    ///
    /// # Example: export every ten seconds
    ///
    /// ```no_run
    /// let _profiler = tracing_gpu::builder()
    ///     .otlp_endpoint("http://localhost:4318")
    ///     .otlp_interval(std::time::Duration::from_secs(10))
    ///     .otlp_resource("service.name", "inference")
    ///     .init()?;
    /// # Ok::<(), tracing_gpu::Error>(())
    /// ```
    pub fn otlp_endpoint(mut self, url: impl Into<String>) -> Self {
        self.otlp.endpoint = Some(Given { value: url.into(), setting: "otlp_endpoint" });
        self.otlp.is_whole_url = false;
        self
    }

    /// As [`otlp_endpoint`](Self::otlp_endpoint), but nothing is added to the URL.
    pub fn otlp_metrics_endpoint(mut self, url: impl Into<String>) -> Self {
        self.otlp.endpoint = Some(Given { value: url.into(), setting: "otlp_metrics_endpoint" });
        self.otlp.is_whole_url = true;
        self
    }

    /// With `false`, nothing is exported over OTLP, even if an endpoint is set. Use this in a
    /// program that exports through its own `Meter`, with `otel::register`.
    pub fn otlp_enabled(mut self, on: bool) -> Self {
        self.otlp.enabled = on;
        self
    }

    /// Sets whether to export over gRPC in place of HTTP.
    #[cfg(feature = "otlp-grpc")]
    pub fn otlp_grpc(mut self, on: bool) -> Self {
        self.otlp.grpc = on;
        self
    }

    /// Sends this header with each request. Its value appears in no error or report.
    pub fn otlp_header(mut self, name: &str, value: &str) -> Self {
        match add_header(&mut self.otlp.headers, name, value) {
            Ok(()) => self,
            Err(problem) => self.refuse("otlp_header", problem),
        }
    }

    /// Sets whether requests are compressed with gzip; the default is `false`.
    pub fn otlp_gzip(mut self, on: bool) -> Self {
        self.otlp.gzip = on;
        self
    }

    /// Sets how long one request may take, with its retries; the default is 10 s.
    ///
    /// A request is tried again, with backoff, if it gets no connection or no answer, the HTTP
    /// status 429, 502, 503 or 504, or one of gRPC's retryable codes. A `Retry-After` of up to an
    /// hour is obeyed. A request that hangs holds up later exports until its timeout.
    ///
    /// Any other status, a redirect, rejected points, or a body that is not OTLP fails the request,
    /// which is never sent again. A partial success that only warns is no failure, and its warning
    /// is printed.
    pub fn otlp_timeout(mut self, timeout: Duration) -> Self {
        self.otlp.timeout = timeout.min(LONGEST_WAIT);
        if timeout.is_zero() {
            self.refuse("otlp_timeout", "it must be longer than zero")
        } else {
            self
        }
    }

    /// Sets how long one export may take in all, since a large export is split into several
    /// requests. The default is 30 s, or [`otlp_timeout`](Self::otlp_timeout) if that is longer.
    pub fn otlp_export_timeout(mut self, timeout: Duration) -> Self {
        self.otlp.export_timeout = Some(timeout.min(LONGEST_WAIT));
        if timeout.is_zero() {
            self.refuse("otlp_export_timeout", "it must be longer than zero")
        } else {
            self
        }
    }

    /// Trusts the root certificates in this PEM file, in place of the system's root certificates.
    pub fn otlp_certificate(mut self, path: impl Into<PathBuf>) -> Self {
        self.otlp.tls.roots = Some(Given { value: path.into(), setting: "otlp_certificate" });
        self
    }

    /// Sets the certificate to present to an `https` collector that asks for one (mutual TLS).
    ///
    /// `chain` is a PEM file in which the client's own certificate comes first. `key` is a PEM file
    /// with that certificate's private key, as unencrypted PKCS #8.
    ///
    /// Any intermediate certificates follow the client's own. To convert a key, run
    /// `openssl pkcs8 -topk8 -nocrypt -in old.key -out tls.key`. The files are read again after a
    /// failed export, so a renewed certificate needs no restart.
    pub fn otlp_client_certificate(
        mut self,
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        let setting = "otlp_client_certificate";
        self.otlp.tls.client_certificate = Some(Given { value: chain.into(), setting });
        self.otlp.tls.client_key = Some(Given { value: key.into(), setting });
        self
    }

    /// Sets whether a slow call that has a `trace_id` detail is sent as an exemplar of its
    /// histogram; the default is `true`.
    pub fn otlp_exemplars(mut self, on: bool) -> Self {
        self.otlp.exemplars = on;
        self
    }

    /// Sets the time between exports; the default is 60 s.
    pub fn otlp_interval(mut self, interval: Duration) -> Self {
        self.otlp.interval = interval.min(LONGEST_WAIT);
        if interval.is_zero() {
            self.refuse("otlp_interval", "it must be longer than zero")
        } else {
            self
        }
    }

    /// With `true`, each export has what has changed since the last export (delta temporality), in
    /// place of running totals. Some metrics stores silently drop such points.
    ///
    /// A delta that the collector refuses is dropped, as OTLP requires. A delta that is still
    /// unanswered at its timeout is sent again unchanged, and the next delta covers the rest of the
    /// outage. `Profiler::clear` gives the points a new start time, and discards what was not yet
    /// exported.
    pub fn otlp_delta(mut self, on: bool) -> Self {
        self.otlp.delta = on;
        self
    }

    /// With `true`, histograms are sent with [fixed buckets](Self::buckets), for metrics stores
    /// that cannot take exponential histograms.
    pub fn otlp_explicit_buckets(mut self, on: bool) -> Self {
        self.otlp.explicit_buckets = on;
        self
    }

    /// Sets an attribute of the OpenTelemetry resource, which describes this process, such as
    /// `service.name`.
    pub fn otlp_resource(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.otlp.resource.insert(key.into(), value.into());
        self
    }
}
