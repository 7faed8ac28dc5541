//! What the `otlp` feature adds to the builder.

use std::path::PathBuf;
use std::time::Duration;

use super::Builder;
use crate::export::otlp::{Given, LONGEST, add_header};

/// Settings of the `otlp` feature. Each has a standard `OTEL_*` variable, which
/// [`from_env`](Self::from_env) reads.
impl Builder {
    /// Exports to the collector at this base URL, such as `http://localhost:4318`. Over HTTP,
    /// `/v1/metrics` is added to it. With no endpoint there is no thread and no connection, unless
    /// `OTEL_METRICS_EXPORTER=otlp` asks for the standard one on `localhost`.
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
        self.otlp.endpoint = Some(Given { value: url.into(), by: "otlp_endpoint" });
        self.otlp.is_whole_url = false;
        self
    }

    /// As [`otlp_endpoint`](Self::otlp_endpoint), for a URL that is used as it is.
    pub fn otlp_metrics_endpoint(mut self, url: impl Into<String>) -> Self {
        self.otlp.endpoint = Some(Given { value: url.into(), by: "otlp_metrics_endpoint" });
        self.otlp.is_whole_url = true;
        self
    }

    /// With `false`, exports nothing whatever the endpoint, as for a program that uses the bridge.
    pub fn otlp_enabled(mut self, on: bool) -> Self {
        self.otlp.enabled = on;
        self
    }

    /// Uses gRPC in place of HTTP.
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

    /// Compresses requests. Off by default.
    pub fn otlp_gzip(mut self, on: bool) -> Self {
        self.otlp.gzip = on;
        self
    }

    /// How long one request may take, with its retries; the default is 10 s.
    pub fn otlp_timeout(mut self, timeout: Duration) -> Self {
        self.otlp.timeout = timeout.min(LONGEST);
        if timeout.is_zero() {
            self.refuse("otlp_timeout", "it must be longer than zero")
        } else {
            self
        }
    }

    /// How long all the requests of one export may take. The default is 30 s, or
    /// [`otlp_timeout`](Self::otlp_timeout) if that is longer.
    pub fn otlp_export_timeout(mut self, timeout: Duration) -> Self {
        self.otlp.export_timeout = Some(timeout.min(LONGEST));
        if timeout.is_zero() {
            self.refuse("otlp_export_timeout", "it must be longer than zero")
        } else {
            self
        }
    }

    /// Trusts the certificates in this PEM file, in place of the system's.
    pub fn otlp_certificate(mut self, path: impl Into<PathBuf>) -> Self {
        self.otlp.tls.roots = Some(Given { value: path.into(), by: "otlp_certificate" });
        self
    }

    /// Shows a certificate to an `https` collector that asks for one. `chain` is a PEM file that has
    /// the client's own certificate first, and `key` is one that has its key, as unencrypted PKCS #8.
    pub fn otlp_client_certificate(
        mut self,
        chain: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        let by = "otlp_client_certificate";
        self.otlp.tls.client_certificate = Some(Given { value: chain.into(), by });
        self.otlp.tls.client_key = Some(Given { value: key.into(), by });
        self
    }

    /// With `false`, sends no slow call as an exemplar of its histogram.
    pub fn otlp_exemplars(mut self, on: bool) -> Self {
        self.otlp.exemplars = on;
        self
    }

    /// The time between exports; the default is 60 s.
    pub fn otlp_interval(mut self, interval: Duration) -> Self {
        self.otlp.interval = interval.min(LONGEST);
        if interval.is_zero() {
            self.refuse("otlp_interval", "it must be longer than zero")
        } else {
            self
        }
    }

    /// Sends what has changed since the last export, in place of running totals. Some stores drop
    /// such points without a word.
    pub fn otlp_delta(mut self, on: bool) -> Self {
        self.otlp.delta = on;
        self
    }

    /// Sends histograms with [fixed buckets](Self::buckets), for stores that cannot take exponential
    /// ones.
    pub fn otlp_explicit_buckets(mut self, on: bool) -> Self {
        self.otlp.explicit_buckets = on;
        self
    }

    /// Sets an attribute of the resource, such as `service.name`.
    pub fn otlp_resource(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.otlp.resource.insert(key.into(), value.into());
        self
    }
}
