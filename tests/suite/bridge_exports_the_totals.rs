use std::collections::BTreeMap;

use opentelemetry::KeyValue;
use opentelemetry::metrics::MeterProvider;
use opentelemetry_sdk::metrics::data::{AggregatedMetrics, MetricData};
use opentelemetry_sdk::metrics::{
    InMemoryMetricExporter, InMemoryMetricExporterBuilder, SdkMeterProvider, Temporality,
};
use tracing::info_span;
use tracing_gpu::{Profiler, Unit};
use tracing_subscriber::prelude::*;

use crate::support::*;

pub struct Sdk(SdkMeterProvider, InMemoryMetricExporter);

impl Sdk {
    pub fn new(profiler: &Profiler, temporality: Temporality) -> Self {
        let exporter = InMemoryMetricExporterBuilder::new().with_temporality(temporality).build();
        let provider = SdkMeterProvider::builder().with_periodic_exporter(exporter.clone()).build();
        tracing_gpu::otel::register(profiler, &provider.meter("test"));
        Self(provider, exporter)
    }

    /// Each point by its name without `tracing_gpu.`, its unit, and its attributes but the target.
    pub fn collect(&self) -> BTreeMap<String, f64> {
        self.1.reset();
        self.0.force_flush().unwrap();
        let mut points = BTreeMap::new();
        let batches = self.1.get_finished_metrics().unwrap();
        for metric in
            batches.iter().flat_map(|batch| batch.scope_metrics()).flat_map(|scope| scope.metrics())
        {
            let mut add = |attributes: Vec<&KeyValue>, value| {
                let shown = attributes.iter().filter(|pair| pair.key.as_str() != "span.target");
                let mut pairs: Vec<String> =
                    shown.map(|pair| format!(" {}={}", pair.key, pair.value)).collect();
                pairs.sort();
                let ours = metric.name().strip_prefix("tracing_gpu.");
                let name =
                    ours.or(Some(metric.name()).filter(|name| name.starts_with("hw."))).unwrap();
                let is_up_down = matches!(metric.data(), AggregatedMetrics::F64(MetricData::Sum(sum)) if !sum.is_monotonic());
                let kind = if is_up_down { " (up-down)" } else { "" };
                points.insert(format!("{name}{kind} {}{}", metric.unit(), pairs.concat()), value);
            };
            match metric.data() {
                AggregatedMetrics::U64(MetricData::Sum(sum)) if sum.is_monotonic() => {
                    sum.data_points().for_each(|p| add(p.attributes().collect(), p.value() as f64));
                }
                AggregatedMetrics::F64(MetricData::Sum(sum)) => {
                    sum.data_points().for_each(|p| add(p.attributes().collect(), p.value()));
                }
                AggregatedMetrics::F64(MetricData::Gauge(gauge)) => {
                    gauge.data_points().for_each(|p| add(p.attributes().collect(), p.value()));
                }
                other => panic!("unexpected {other:?}"),
            }
        }
        points
    }
}

const ENTRIES: &str = "span.entries {entry} span.name=work";
const TIME: &str = "span.host.time s span.name=work";
const P99: &str = "span.host.duration.p99 s span.name=work";

fn work(ms: u64) {
    info_span!("work").in_scope(|| advance(ms));
}

#[test]
fn under_their_names_with_nothing_that_was_not_measured() {
    isolated(|| {
        let profiler = install(mocked().label("phase").quantity("bytes", Unit::Bytes));
        let sdk = Sdk::new(&profiler, Temporality::Cumulative);
        let _open = info_span!("open").entered();
        info_span!("copy", phase = "in", bytes = 64).in_scope(|| advance(500));
        let (health, spans): (BTreeMap<_, _>, BTreeMap<_, _>) =
            sdk.collect().into_iter().partition(|(name, _)| name.starts_with("health."));
        let expected = [
            ("entries {entry}", 1.0),
            ("errors {error}", 0.0),
            ("closed {span}", 1.0),
            ("host.time s", 0.5),
            ("host.self_time s", 0.5),
            ("lifetime.time s", 0.5),
            ("quantity.bytes By", 64.0),
            ("host.duration.p50 s", 0.5),
            ("host.duration.p99 s", 0.5),
            ("lifetime.duration.p50 s", 0.5),
            ("lifetime.duration.p99 s", 0.5),
        ];
        let mut expected = BTreeMap::from(
            expected.map(|(name, value)| (format!("span.{name} phase=in span.name=copy"), value)),
        );
        for (name, of_open) in [
            ("failed {call}", 0.0),
            ("in_flight (up-down) {call}", 1.0),
            ("stuck (up-down) {call}", 0.0),
            ("oldest_age s", 0.5),
        ] {
            expected.insert(format!("span.{name} phase=in span.name=copy"), 0.0);
            expected.insert(format!("span.{name} span.name=open"), of_open);
        }
        assert_eq!(spans, expected);
        assert_eq!(health["health.series_overflowed 1"], 0.0);
    });
}

#[test]
fn deltas_never_repeat_or_go_negative_through_idleness_and_clear() {
    isolated(|| {
        let profiler = install(mocked());
        let (delta, cumulative) =
            (Sdk::new(&profiler, Temporality::Delta), Sdk::new(&profiler, Temporality::Cumulative));
        let collect = || {
            [&delta, &cumulative].map(Sdk::collect).map(|points| (points[ENTRIES], points[TIME]))
        };
        (0..3).for_each(|_| work(1000));
        assert_eq!(collect(), [(3.0, 3.0), (3.0, 3.0)]);
        assert_eq!(collect(), [(0.0, 0.0), (3.0, 3.0)]);
        profiler.clear();
        assert_eq!(collect(), [(0.0, 0.0), (3.0, 3.0)]);
        work(2000);
        assert_eq!(collect(), [(1.0, 2.0), (4.0, 5.0)]);
    });
}

#[test]
fn quantiles_follow_a_recent_window() {
    isolated(|| {
        let profiler = install(mocked());
        let sdk = Sdk::new(&profiler, Temporality::Cumulative);
        work(60_000);
        assert_eq!(sdk.collect()[P99], 60.0);
        work(100);
        assert!(sdk.collect()[P99] > 57.0, "a second reader does not empty the window");
        advance(60_000);
        assert!((sdk.collect()[P99] - 0.1).abs() < 0.005);
        advance(60_000);
        assert_eq!(sdk.collect().get(P99), None);
    });
}

#[test]
fn overflow_rows_are_marked_as_the_sdk_marks_its_own() {
    isolated(|| {
        let profiler = install(mocked().label("id").max_series(0));
        let sdk = Sdk::new(&profiler, Temporality::Cumulative);
        (0..20).for_each(|id| info_span!("work", id).in_scope(|| {}));
        let points = sdk.collect();
        assert_eq!(points["span.entries {entry} otel.metric.overflow=true span.name=work"], 4.0);
        assert_eq!(points["health.series_overflowed 1"], 4.0);
    });
}

#[test]
fn the_meter_may_outlive_the_profiler() {
    isolated(|| {
        let (layer, profiler) = mocked().build().unwrap();
        let sdk = Sdk::new(&profiler, Temporality::Cumulative);
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || work(1));
        drop(profiler);
        assert_eq!(sdk.collect()[ENTRIES], 1.0, "totals that were not exported yet are kept");
    });
}

#[test]
fn names_that_would_clash_get_a_number() {
    isolated(|| {
        let builder = mocked().label("job").label("memory.kind");
        let profiler = install(builder.quantity("a_b", Unit::Count).quantity("a.b", Unit::Count));
        let sdk = Sdk::new(&profiler, Temporality::Cumulative);
        info_span!("work", job = "a", memory.kind = "b", a_b = 1, a.b = 2)
            .in_scope(|| profiler.memory().allocated(tracing_gpu::MemoryKind::Host, 1, 64));
        let points = sdk.collect();
        let names = [
            "span.memory.allocated By job_2=a memory.kind=host memory.kind_2=b span.name=work",
            "span.quantity.a_b_2 1 job_2=a memory.kind_2=b span.name=work",
            "span.quantity.a.b 1 job_2=a memory.kind_2=b span.name=work",
        ];
        assert_eq!(
            names.map(|name| points.get(name).copied()),
            [64.0, 1.0, 2.0].map(Some),
            "{points:#?}"
        );
    });
}

#[test]
fn pending_gpu_entries_are_no_ratio() {
    isolated(|| {
        let sdk = Sdk::new(&install(mocked()), Temporality::Cumulative);
        assert_eq!(sdk.collect().get("health.gpu_pending {entry}"), Some(&0.0));
    });
}
