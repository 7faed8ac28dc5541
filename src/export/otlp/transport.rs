//! What the HTTP and gRPC clients have in common: the trait that both implement, and the ways in
//! which sending one request can end.

use std::time::{Duration, Instant};

use opentelemetry_proto::tonic::collector::metrics::v1::{
    ExportMetricsServiceRequest, ExportMetricsServiceResponse,
};

pub(super) const USER_AGENT: &str = concat!("tracing-gpu/", env!("CARGO_PKG_VERSION"));
pub(super) const MAX_RESPONSE_BYTES: usize = 4 << 20;

/// A client that can send requests to the collector.
pub(super) trait Transport {
    /// Makes one attempt to send `request`, with no retry.
    fn send(
        &mut self,
        request: &ExportMetricsServiceRequest,
        deadline: Instant,
    ) -> Result<Receipt, SendError>;
}

/// Why one attempt to send a request failed.
pub(super) enum SendError {
    /// The request may be sent again, but not before any `delay` that the server asked for.
    Retryable { reason: String, delay: Option<Duration> },
    /// The request never left, and trying again at once would not help. An example is a certificate
    /// that is not trusted.
    Unsent(String),
    /// The request must not be sent again, though the server may have kept some or all of it.
    Refused(String),
}

/// The server's final answer to a request. Whatever it is, the request must not be sent again.
pub(super) enum Receipt {
    /// The server took every point.
    Accepted,
    /// The server took every point, and sent this warning.
    Warned(String),
    /// The server rejected this many points. If its answer could not be read, the count is zero.
    Faulty { rejected: u64, reason: String },
}

impl From<ExportMetricsServiceResponse> for Receipt {
    fn from(answer: ExportMetricsServiceResponse) -> Self {
        let partial = answer.partial_success.unwrap_or_default();
        let message = partial.error_message;
        match u64::try_from(partial.rejected_data_points).unwrap_or(0) {
            0 if message.is_empty() => Self::Accepted,
            0 => Self::Warned(message),
            rejected => Self::Faulty {
                rejected,
                reason: format!("it rejected {rejected} points: {message}"),
            },
        }
    }
}
