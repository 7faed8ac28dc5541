//! Exports the totals through an application's own OpenTelemetry 0.33 [`Meter`].

use opentelemetry::metrics::Meter;

use super::Profiler;
use crate::export::bridge;

/// Adds the profiler's metrics, such as `tracing_gpu.span.host.time`, to `meter`. Call it only once
/// for each pair of a profiler and a meter provider.
///
/// The metrics are read when the provider collects, so spans cost no more than before. Counters
/// never go down, not even after [`Profiler::clear`]. The SDK cannot take a histogram that is
/// already aggregated, so each histogram becomes two gauges, `.p50` and `.p99`, which cover the
/// last one to two minutes.
///
/// If the previous collection was longer ago than that, the gauges cover the time since then.
///
/// # Example: collect through the SDK
///
/// ```
/// use opentelemetry::metrics::MeterProvider;
/// use opentelemetry_sdk::metrics::{InMemoryMetricExporter, SdkMeterProvider};
///
/// let exporter = InMemoryMetricExporter::default();
/// let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build();
/// let profiler = tracing_gpu::builder().init()?;
/// tracing_gpu::otel::register(&profiler, &provider.meter("app"));
///
/// tracing::info_span!("matmul").in_scope(|| {});
/// provider.force_flush()?;
/// let exported = format!("{:?}", exporter.get_finished_metrics()?);
/// assert!(exported.contains("tracing_gpu.span.host.time") && exported.contains("matmul"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn register(profiler: &Profiler, meter: &Meter) {
    if let Some(sources) = profiler.sources() {
        bridge::register(
            meter,
            sources.exported_metrics(),
            sources.snapshot_taker_with_final_totals(),
        );
    }
}
