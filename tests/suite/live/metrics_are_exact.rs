use std::collections::BTreeSet;
use std::time::SystemTime;

use tracing::info_span;
use tracing_gpu::{Snapshot, Unit};

use super::protobuf::{COUNTER, GAUGE, HISTOGRAM, Native, Sample, decode};
use super::*;
use crate::snapshots::record;
use crate::support::{advance_ns, isolated};

const HOST: &str = "tracing_gpu_span_host_duration_seconds";
const OF_WORK: &str = r#"span_name="work",span_target="app""#;

fn named<'a>(samples: &'a [Sample], name: &'a str) -> impl Iterator<Item = &'a Sample> {
    samples.iter().filter(move |sample| sample.name == name)
}

fn families(text: &str, kind: &str) -> Vec<String> {
    let name = |line: &str| Some(line.strip_prefix("# TYPE ")?.strip_suffix(kind)?.trim().into());
    text.lines().filter_map(name).collect()
}

#[test]
fn native_histograms_have_the_exact_buckets() {
    isolated(|| {
        let (_profiler, client) = serve(listening().rank(5));
        [0, 250, 1000, 1000, 1000, 1001, 1150, 1150, 4000].into_iter().for_each(work);
        let samples = decode(&client.protobuf().body);
        let [host] = Vec::from_iter(named(&samples, HOST))[..] else { panic!("{samples:?}") };
        // Bucket `i` is above 2^((i-1)/8) seconds, and up to 2^(i/8).
        let buckets = vec![(-16, 1), (0, 3), (1, 1), (2, 2), (16, 1)];
        let expected = Native { count: 9, sum: 10.551, schema: 3, zero_count: 1, buckets };
        assert_eq!((host.kind, host.histogram.as_ref()), (HISTOGRAM, Some(&expected)));
        for (name, kind, value) in [
            ("tracing_gpu_span_entries_total", COUNTER, 9.0),
            ("tracing_gpu_span_errors_total", COUNTER, 0.0),
            ("tracing_gpu_span_host_time_seconds_total", COUNTER, 10.551),
            ("tracing_gpu_health_gpu_pending", GAUGE, 0.0),
            ("target_info", GAUGE, 1.0),
        ] {
            let found = Vec::from_iter(named(&samples, name).map(|one| (one.kind, one.value)));
            assert_eq!(found, [(kind, Some(value))], "{name}");
        }
        assert_eq!(named(&samples, "target_info").next().unwrap().labels["process_rank"], "5");
        let of_the_row = samples.iter().filter(|sample| sample.labels.contains_key("span_name"));
        assert!((1..=12).contains(&of_the_row.count()));
    });
}

#[test]
fn classic_buckets_are_exact_at_their_bounds() {
    isolated(|| {
        let (_profiler, client) = serve(listening());
        [0, 250, 1000, 100_000].into_iter().for_each(work);
        info_span!(target: "app", "work").in_scope(|| advance_ns(1_000_000_001));
        let text = client.text("/metrics");
        let bounds = [("0.000003814697265625", 1), ("0.0625", 1), ("0.25", 2), ("1", 3), ("4", 4)];
        for (le, count) in bounds.into_iter().chain([("64", 4), ("256", 5), ("+Inf", 5)]) {
            assert!(text.contains(&format!("\n{HOST}_bucket{{{OF_WORK},le=\"{le}\"}} {count}\n")));
        }
        let end = format!("\n{HOST}_sum{{{OF_WORK}}} 102.250000001\n{HOST}_count{{{OF_WORK}}} 5\n");
        assert!(text.contains(&end), "{text}");
    });
}

#[test]
fn protobuf_has_the_classic_buckets_of_the_text() {
    isolated(|| {
        for builder in [mocked(), mocked().buckets("0.3,2")] {
            let snapshot =
                record(builder, |_| [0, 250, 348, 480_000, 5_000_000].into_iter().for_each(work));
            let mut lines = Vec::new();
            for sample in decode(&snapshot.to_prometheus_protobuf()) {
                lines.extend(sample.classic.iter().map(|(bound, count)| {
                    let le = bound.to_string().replace("inf", "+Inf");
                    format!("{}_bucket{{{OF_WORK},le=\"{le}\"}} {count}", sample.name)
                }));
            }
            let text = snapshot.to_prometheus();
            assert_eq!(lines, Vec::from_iter(text.lines().filter(|line| line.contains(",le="))));
            assert!(lines.len() >= 6);
        }
    });
}

#[test]
fn counters_and_histograms_were_created_at_the_start_or_at_the_latest_clear() {
    isolated(|| {
        let profiler = install(mocked());
        let created = || {
            work(1);
            let samples = decode(&profiler.snapshot().to_prometheus_protobuf());
            let start = named(&samples, HOST).next().unwrap().created.unwrap();
            assert!(samples.iter().all(|one| one.created == (one.kind != GAUGE).then_some(start)));
            start
        };
        let (first, second, before_clear) = (created(), created(), SystemTime::now());
        profiler.clear();
        assert!(first == second && first <= before_clear);
        assert!((before_clear..=SystemTime::now()).contains(&created()));
    });
}

#[test]
fn only_the_listener_takes_the_name_target_info() {
    isolated(|| {
        let (profiler, client) = serve(listening().rank(5));
        assert!(client.text("/metrics").ends_with("\ntarget_info{process_rank=\"5\"} 1\n"));
        let snapshot = profiler.snapshot();
        let samples = decode(&snapshot.to_prometheus_protobuf());
        assert!(samples.iter().all(|sample| sample.name.starts_with("tracing_gpu_")));
        assert_eq!(named(&samples, "tracing_gpu_target_info").count(), 1);
        let text = snapshot.to_prometheus();
        assert!(families(&text, "gauge").iter().all(|name| name.starts_with("tracing_gpu_")));
        assert!(text.ends_with("\ntracing_gpu_target_info{process_rank=\"5\"} 1\n"));
    });
}

#[test]
fn control_characters_are_spelled_out_and_no_two_values_become_one() {
    isolated(|| {
        let cases = [
            ("\x1b[2J\r\0\t\x7f\u{9b}\u{202e}", r"\u{1b}[2J\u{d}\u{0}\u{9}\u{7f}\u{9b}\u{202e}"),
            ("\r", r"\u{d}"),
            (r"\u{d}", r"\u{5c}u{d}"),
            (r"C:\runs\user (é)", r"C:\runs\user (é)"),
            ("", "(empty)"),
            ("(empty)", r"\u{28}empty)"),
        ];
        let snapshot = record(mocked().label("model"), |_| {
            cases.iter().for_each(|(model, _)| info_span!("work", model).in_scope(|| advance(1)));
        });
        let (text, samples) =
            (snapshot.to_prometheus(), decode(&snapshot.to_prometheus_protobuf()));
        assert_eq!(
            BTreeSet::from_iter(named(&samples, HOST).map(|sample| &*sample.labels["model"])),
            BTreeSet::from(cases.map(|(_, spelled)| spelled))
        );
        assert!(!text.contains(|character: char| character.is_control() && character != '\n'));
        for (_, spelled) in cases {
            assert!(text.contains(&format!("model=\"{}\"}} 1\n", spelled.replace('\\', r"\\"))));
        }
    });
}

#[test]
fn errors_are_counted_from_zero() {
    isolated(|| {
        let (_profiler, client) = serve(listening());
        info_span!(target: "app", "work").in_scope(|| tracing::error!("failed"));
        info_span!(target: "app", "rest").in_scope(|| advance(1));
        let text = client.text("/metrics");
        for (name, errors) in [("work", 1), ("rest", 0)] {
            let labels = format!(r#"span_name="{name}",span_target="app""#);
            assert!(text.contains(&format!("_span_errors_total{{{labels}}} {errors}\n")), "{text}");
        }
    });
}

#[test]
fn label_values_stay_text_in_every_format() {
    isolated(|| {
        const VALUE: &str = "a\"} 1\nup{b=\"\\n</script><img src=x>\x1b[2Jé";
        let (_profiler, client) = serve(listening().label("model.id").label("le"));
        info_span!(target: "app", "work", model.id = VALUE, le = "").in_scope(|| advance(1));

        let text = client.text("/metrics");
        let escaped = concat!(r#"a\"} 1\nup{b=\"\\n</script><img src=x>"#, r"\\u{1b}[2Jé");
        let labels = format!(r#"{OF_WORK},le_2="(empty)",model_id="{escaped}""#);
        assert!(
            text.contains(&format!("tracing_gpu_span_entries_total{{{labels}}} 1\n")),
            "{text}"
        );
        assert!(
            text.lines().all(|line| line.starts_with("# ") || line.starts_with("tracing_gpu_"))
        );
        let samples = decode(&client.protobuf().body);
        assert_eq!(
            named(&samples, HOST).next().unwrap().labels["model_id"],
            VALUE.replace('\x1b', r"\u{1b}")
        );
        assert_eq!(client.snapshot("").spans()[0].label("model.id"), Some(VALUE));
        let (report, page) = (client.text("/report.txt"), client.text("/"));
        assert!(report.contains(r"\nup{") && !report.contains(['\x1b']), "{report}");
        assert!(page.contains("img src=x") && !page.contains("<img") && !page.contains('\x1b'));
    });
}

/// A span with a label and quantities, and one of each instrument.
fn use_everything(profiler: &Profiler) {
    let span = info_span!("work", job = "a", bytes = 10, tokens = 2, gpu.metrics = "op");
    span.in_scope(|| {
        let _held = profiler.memory().hold(tracing_gpu::MemoryKind::Host, 64);
        let _timer = profiler.timers().guard("plan").unwrap();
        profiler.stat("spill", Unit::Bytes).unwrap().add(1.0);
        profiler.ledger("root").unwrap().increase("held", &[("gpus", 1)]).unwrap();
        advance(5);
    });
}

fn with_fields(builder: Builder) -> Builder {
    builder.label("job").quantity("bytes", Unit::Bytes).quantity("tokens", Unit::Count)
}

#[test]
fn both_formats_and_a_stored_snapshot_have_the_same_families() {
    isolated(|| {
        let snapshot = record(with_fields(mocked()), use_everything);
        let (text, samples) =
            (snapshot.to_prometheus(), decode(&snapshot.to_prometheus_protobuf()));
        for (word, kind) in [("counter", COUNTER), ("gauge", GAUGE), ("histogram", HISTOGRAM)] {
            let of_kind = samples.iter().filter(|sample| sample.kind == kind);
            let names = BTreeSet::from_iter(of_kind.map(|sample| sample.name.clone()));
            assert_eq!(BTreeSet::from_iter(families(&text, word)), names);
            assert!(names.len() >= 3);
        }
        assert_eq!(Snapshot::from_json(&snapshot.to_json()).unwrap().to_prometheus(), text);
    });
}

#[test]
fn only_the_chosen_histograms_are_scraped() {
    isolated(|| {
        let lifetime = "tracing_gpu_span_lifetime_duration_seconds";
        let timer = "tracing_gpu_timer_duration_seconds";
        for (choice, expected) in [
            ("all", &[HOST, lifetime, timer][..]),
            ("lifetime, timer", &[lifetime, timer]),
            ("none", &[]),
        ] {
            let snapshot = record(mocked().histograms(choice), use_everything);
            assert_eq!(families(&snapshot.to_prometheus(), "histogram"), expected);
            let samples = decode(&snapshot.to_prometheus_protobuf());
            let native = samples.iter().filter(|sample| sample.kind == HISTOGRAM);
            assert_eq!(Vec::from_iter(native.map(|sample| &sample.name)), expected);
        }
    });
}

/// The test spells out Prometheus's translation of an OTLP name for itself.
#[cfg(feature = "otlp")]
#[test]
fn names_and_labels_are_those_of_the_otlp_export() {
    use opentelemetry_proto::tonic::metrics::v1::metric::Data;

    isolated(|| {
        let collector = crate::otlp::collector::Collector::start();
        let (profiler, client) = serve(with_fields(listening()).otlp_endpoint(&collector.url));
        use_everything(&profiler);
        profiler.flush().unwrap();
        let export = collector.only().export;
        let pushed = crate::otlp::metrics(&export).iter().map(|metric| {
            let (ending, attributes) = match metric.data.as_ref().unwrap() {
                Data::Sum(sum) if sum.is_monotonic => ("_total", &sum.data_points[0].attributes),
                Data::Sum(sum) => ("", &sum.data_points[0].attributes),
                Data::Gauge(gauge) => ("", &gauge.data_points[0].attributes),
                Data::ExponentialHistogram(times) => ("", &times.data_points[0].attributes),
                other => panic!("{other:?}"),
            };
            let unit = match metric.unit.as_str() {
                "s" => "_seconds",
                "By" if !metric.name.ends_with("bytes") => "_bytes",
                _ => "",
            };
            let keys = BTreeSet::from_iter(attributes.iter().map(|one| one.key.replace('.', "_")));
            (format!("{}{unit}{ending}", metric.name.replace('.', "_")), keys)
        });
        let scraped = decode(&client.protobuf().body).into_iter();
        let scraped =
            BTreeSet::from_iter(scraped.map(|one| (one.name, one.labels.into_keys().collect())));
        assert_eq!(scraped, BTreeSet::from_iter(pushed));
        assert!(scraped.len() > 40);
    });
}
