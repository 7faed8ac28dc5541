//! The service's logger, and the fields that its profiler reads.

use tracing_gpu::{Builder, Error, Unit};
use tracing_subscriber::{EnvFilter, Layer, Registry, fmt};

pub fn logs() -> impl Layer<Registry> {
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    fmt::layer().json().with_writer(std::io::stderr).with_filter(filter)
}

pub fn profiler() -> Result<Builder, Error> {
    Ok(Builder::from_env()?
        .label("model")
        .label("outcome")
        .quantity("tokens", Unit::Count)
        .quantity("requests", Unit::Count)
        .detail("batch_id")
        .detail("request_id")
        .detail("trace_id")
        .on_slow_call(|call| tracing::warn!("slow call: {call}")))
}
