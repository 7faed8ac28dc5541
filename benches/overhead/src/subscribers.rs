//! The subscribers that are compared.

use std::hint::black_box;
use std::time::Duration;

use nvtx::tracing::NvtxLayer;
use opentelemetry::metrics::MeterProvider;
use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::metrics::data::ResourceMetrics;
use opentelemetry_sdk::metrics::exporter::PushMetricExporter;
use opentelemetry_sdk::metrics::{SdkMeterProvider, Temporality};
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing::span::Attributes;
use tracing::{Dispatch, Event, Id, Subscriber};
use tracing_gpu::{Builder, ProfilerGuard, Unit};
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::{Context, Filter, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{EnvFilter, registry};

use crate::Fallible;
use crate::sdk_histogram::{HistogramLayer, label_of};
use crate::work::{LABEL, QUANTITY};

/// Reads a subscriber's totals once.
pub type Reader = Box<dyn Fn() + Sync>;

pub fn builder() -> Builder {
    tracing_gpu::builder().label(LABEL).quantity(QUANTITY, Unit::Bytes)
}

/// Sets the global subscriber, and returns a reader if it keeps totals.
pub fn install(name: &str) -> Fallible<Option<Reader>> {
    match name {
        "empty" => registry().with(Empty).init(),
        "clock" => registry().with(ReadsClock(quanta::Clock::new())).init(),
        "ours" | "ours-bare" | "ours+timeline" | "ours-bare+timeline" => {
            let profiler = install_ours(name, builder())?;
            return Ok(Some(Box::new(move || drop(black_box(profiler.snapshot())))));
        }
        "ours-disabled" => drop(install_ours("ours", builder().enabled(false))?),
        "ours-bare-disabled" => drop(install_ours("ours-bare", builder().enabled(false))?),
        "ours-refiltered" => install_ours("ours", builder())?.set_filter("debug")?,
        "ours-bare-refiltered" => install_ours("ours-bare", builder())?.set_filter("debug")?,
        "logs-empty" => {
            registry().with(logger_at("warn")).with(Empty.with_filter(spans_only())).init()
        }
        "logs-ours" => {
            let (layer, profiler) = builder().build()?;
            registry().with(logger_at("warn")).with(layer.with_filter(profiler.filter())).init();
        }
        "logs-wanted-empty" => {
            registry().with(logger_at("info")).with(Empty.with_filter(spans_only())).init();
        }
        "logs-wanted-init-with" => drop(builder().init_with(logger_at("info"))?),
        "logs-init-with" => drop(builder().init_with(logger_at("warn"))?),
        "nvtx" => registry().with(NvtxLayer::default()).init(),
        "nvtx-histogram" => return Ok(Some(nvtx_and_histogram())),
        "timing" => return timing().map(Some),
        "otel" => {
            let provider = SdkTracerProvider::builder().with_batch_exporter(Discard).build();
            let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("bench"));
            registry().with(layer.with_location(false).with_threads(false)).init();
        }
        #[cfg(feature = "timeline")]
        other if crate::timeline::install_peer(other) => {}
        other => return Err(format!("no subscriber is called {other}").into()),
    }
    Ok(None)
}

/// The spans are at `info`, so a logger at `warn` wants none of them.
fn logger_at<S: Subscriber + for<'a> LookupSpan<'a>>(level: &str) -> impl Layer<S> {
    tracing_subscriber::fmt::layer().with_writer(std::io::sink).with_filter(EnvFilter::new(level))
}

/// The cheapest filter that turns on what ours does.
fn spans_only<S>() -> impl Filter<S> {
    filter_fn(|metadata| metadata.is_span())
}

/// By `init` for `ours`, and otherwise as a layer on a Registry.
pub fn install_ours(name: &str, builder: Builder) -> Fallible<ProfilerGuard> {
    #[cfg(feature = "timeline")]
    if let Some(name) = name.strip_suffix("+timeline") {
        return install_ours(name, builder.timeline("on").detail("request_id"));
    }
    if name == "ours" {
        return Ok(builder.init()?);
    }
    let (layer, profiler) = builder.build()?;
    registry().with(layer).init();
    Ok(profiler.finish_on_drop())
}

fn nvtx_and_histogram() -> Reader {
    let provider = SdkMeterProvider::builder().with_periodic_exporter(Discard).build();
    let histogram = HistogramLayer::new(&provider.meter("bench"));
    registry().with(NvtxLayer::default()).with(histogram).init();
    Box::new(move || provider.force_flush().expect("a flush"))
}

/// It times the gaps between events, so the close is made an event, and charged to no ancestor.
fn timing() -> Fallible<Reader> {
    let layer = tracing_timing::Builder::default()
        .spans(|attrs: &Attributes<'_>| (attrs.metadata().name(), label_of(attrs)))
        .events(|_: &Event<'_>| ())
        .span_close_events()
        .no_span_recursion()
        .layer(|| tracing_timing::Histogram::new_with_max(60_000_000_000, 1).expect("bounds"));
    let (find, dispatch) = (layer.downcaster(), Dispatch::new(registry().with(layer)));
    tracing::dispatcher::set_global_default(dispatch.clone())?;
    Ok(Box::new(move || find.downcast(&dispatch).expect("the layer").force_synchronize()))
}

struct Empty;

impl<S: Subscriber> Layer<S> for Empty {}

/// The least that any layer which times entries has to do.
struct ReadsClock(quanta::Clock);

impl<S: Subscriber> Layer<S> for ReadsClock {
    fn on_enter(&self, _: &Id, _: Context<'_, S>) {
        black_box(self.0.raw());
    }

    fn on_exit(&self, _: &Id, _: Context<'_, S>) {
        black_box(self.0.raw());
    }
}

/// An exporter that costs nothing, so that only the SDK is timed.
#[derive(Debug)]
struct Discard;

impl SpanExporter for Discard {
    async fn export(&self, _: Vec<SpanData>) -> OTelSdkResult {
        Ok(())
    }
}

impl PushMetricExporter for Discard {
    async fn export(&self, _: &ResourceMetrics) -> OTelSdkResult {
        Ok(())
    }

    fn force_flush(&self) -> OTelSdkResult {
        Ok(())
    }

    fn shutdown_with_timeout(&self, _: Duration) -> OTelSdkResult {
        Ok(())
    }

    fn temporality(&self) -> Temporality {
        Temporality::Cumulative
    }
}
