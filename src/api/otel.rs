//! Puts the totals on an application's own OpenTelemetry 0.33 [`Meter`].

use opentelemetry::metrics::Meter;

use super::Profiler;
use crate::export::Sink;
use crate::export::bridge::Bridge;

/// Adds the `tracing_gpu.*` instruments to `meter`. Call it once for a profiler and a provider.
///
/// They are read when the provider collects, so spans cost no more than before. Counters never
/// go down, not even after [`Profiler::clear`]. The SDK cannot take a finished histogram, so
/// each distribution becomes two gauges, `.p50` and `.p99`, over the last minute or two.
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
        let mut bridge = Bridge { meter: meter.clone(), instruments: sources.instruments() };
        // Registering callbacks cannot fail.
        let _ = bridge.start(&sources.snapshots_to_the_end());
    }
}
