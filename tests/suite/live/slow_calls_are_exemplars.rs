use std::collections::BTreeMap;

use tracing::{Instrument, info_span};
use tracing_gpu::Snapshot;
use tracing_subscriber::prelude::*;

use super::protobuf::{Sample, decode};
use super::*;
use crate::support::isolated;
use crate::timeline::{drive, polls};

const HOST: &str = "tracing_gpu_span_host_duration_seconds";
const LIFETIME: &str = "tracing_gpu_span_lifetime_duration_seconds";

fn id(number: u64) -> String {
    format!("{number:032x}")
}

fn traced() -> Builder {
    mocked().timeline("1MiB").detail("trace_id").detail("user")
}

fn request(trace_id: &str, ms: u64) {
    info_span!("request", trace_id, user = "a secret").in_scope(|| advance(ms));
}

fn scrape(snapshot: &Snapshot) -> Vec<Sample> {
    decode(&snapshot.to_prometheus_protobuf())
}

/// The trace id and the seconds of each exemplar of a metric.
fn exemplars(samples: &[Sample], name: &str) -> Vec<(String, f64)> {
    let of_metric = samples.iter().filter(|sample| sample.name == name);
    let all = of_metric.flat_map(|sample| &sample.exemplars);
    all.map(|exemplar| (exemplar.labels["trace_id"].clone(), exemplar.value)).collect()
}

#[test]
fn a_plain_call_is_in_both_histograms_with_its_id_its_end_and_no_other_detail() {
    isolated(|| {
        let (profiler, client) = serve(traced().listen("0"));
        request(&id(1), 400);
        request(&id(0xabc).to_uppercase(), 500);
        let body = client.protobuf().body;
        let samples = decode(&body);
        for name in [HOST, LIFETIME] {
            assert_eq!(exemplars(&samples, name), [(id(1), 0.4), (id(0xabc), 0.5)]);
        }
        let sample = samples.iter().find(|sample| sample.name == LIFETIME).unwrap();
        let (latest, call) = (&sample.exemplars[1], profiler.snapshot().slow_calls()[0].clone());
        assert_eq!((latest.labels.len(), latest.time), (1, call.start() + call.duration()));
        let [(bound, in_bucket)] = &sample.classic_exemplars[..] else { panic!("{sample:?}") };
        assert_eq!((*bound, in_bucket), (0.5, latest));
        assert!(!body.windows(6).any(|text| text == b"secret"));
        assert!(!client.text("/metrics").contains(&id(1)));
    });
}

#[test]
fn a_value_that_is_no_trace_id_makes_none() {
    isolated(|| {
        let profiler = install(traced());
        let (short, long) = ("1".repeat(31), "1".repeat(33));
        let (signed, not_hex) = (format!("+{short}"), format!("g{short}"));
        for value in ["", &id(0), &short, &long, &signed, &not_hex, &"é".repeat(16)] {
            profiler.clear();
            request(value, 400);
            let snapshot = profiler.snapshot();
            assert_eq!(snapshot.slow_calls()[0].details()["trace_id"], value);
            assert_eq!(exemplars(&scrape(&snapshot), LIFETIME), [], "{value}");
        }
        request(&format!("1{short}"), 500);
        assert_eq!(exemplars(&scrape(&profiler.snapshot()), LIFETIME).len(), 1);
    });
}

#[test]
fn an_async_call_is_only_a_lifetime_and_an_entry_of_a_stored_span_only_a_host_time() {
    isolated(|| {
        let profiler = install(traced());
        drive(polls(|_| {}).instrument(info_span!("request", trace_id = id(1))), 250);
        let stored = info_span!("layer", trace_id = id(2));
        stored.in_scope(|| advance(100));
        (0..3).for_each(|_| info_span!("layer").in_scope(|| advance(1)));
        let samples = scrape(&profiler.snapshot());
        assert_eq!(exemplars(&samples, LIFETIME), [(id(1), 0.5)]);
        assert_eq!(exemplars(&samples, HOST), [(id(2), 0.1)]);
    });
}

#[test]
fn each_goes_to_its_own_series_whether_that_is_renamed_empty_or_the_overflow_row() {
    isolated(|| {
        let profiler = install(traced().label("job").max_series(2).histograms("lifetime"));
        let call = |job: &str, trace_id: &str| {
            info_span!("request", job, trace_id).in_scope(|| advance(100));
        };
        call("a", &id(1));
        call("", &id(2));
        // A callsite always gets 16 series.
        (0..14).for_each(|job| call(&job.to_string(), ""));
        call("past the limit", &id(3));
        let mut found = BTreeMap::new();
        for sample in scrape(&profiler.snapshot()) {
            for exemplar in &sample.exemplars {
                let label =
                    sample.labels.get("job_2").or(sample.labels.get("otel_metric_overflow"));
                found
                    .insert(format!("{} {}", sample.name, label.unwrap()), exemplar.labels.clone());
            }
        }
        let expected = (1..).zip(["a", "(empty)", "true"]).map(|(number, label)| {
            (format!("{LIFETIME} {label}"), BTreeMap::from([("trace_id".to_owned(), id(number))]))
        });
        assert_eq!(found, BTreeMap::from_iter(expected));
    });
}

#[test]
fn a_merged_snapshot_has_the_ten_longest_of_all_ranks_in_the_order_of_time() {
    isolated(|| {
        let run = |rank: u32| {
            let (layer, profiler) = traced().rank(rank).build().unwrap();
            let work = || request(&id(rank.into()), 1000 * u64::from(rank));
            tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), work);
            Snapshot::from_json(&profiler.snapshot().to_json()).unwrap()
        };
        let samples = scrape(&Snapshot::merge((1..=12).map(run)).unwrap());
        let expected = Vec::from_iter((3..=12).map(|rank| (id(rank), rank as f64)));
        assert_eq!(exemplars(&samples, LIFETIME), expected);
    });
}

#[test]
fn a_series_whose_latest_has_made_way_sends_none_until_it_has_a_newer_one() {
    isolated(|| {
        let profiler = install(traced());
        let of_requests = || {
            let mut samples = scrape(&profiler.snapshot());
            samples.retain(|sample| sample.labels.values().any(|name| name == "request"));
            Vec::from_iter(exemplars(&samples, HOST).into_iter().map(|(id, _)| id))
        };
        (0..10).for_each(|_| info_span!("session").in_scope(|| request("", 1)));
        request(&id(1), 400);
        info_span!("session").in_scope(|| {
            request(&id(2), 500);
            assert_eq!(of_requests(), [id(1), id(2)]);
        });
        assert_eq!(of_requests(), [""; 0]);
        request(&id(3), 600);
        assert_eq!(of_requests(), [id(1), id(3)]);
    });
}
