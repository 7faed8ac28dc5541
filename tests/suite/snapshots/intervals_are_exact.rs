use serde_json::json;
use tracing_gpu::{MemoryKind, Unit};

use super::*;
use crate::support::{Worker, enter, install, isolated, ms, tree};

fn interval(before: impl FnOnce(&Profiler), during: impl FnOnce(&Profiler)) -> Snapshot {
    let mut earlier = None;
    let later = record(mocked(), |profiler| {
        before(profiler);
        earlier = Some(profiler.snapshot());
        during(profiler);
    });
    later.since(&earlier.unwrap()).unwrap()
}

#[test]
fn an_epoch_has_only_its_own_rows() {
    isolated(|| {
        let epoch = interval(
            |_| (span("warm_up", 500), span("step", 10)).0,
            |_| (span("step", 20), span("step", 30)).0,
        );
        assert_eq!(
            (tree(&epoch), epoch.spans().len(), epoch.elapsed()),
            (vec!["step 2 50 50".to_owned()], 1, ms(50))
        );
        assert!(epoch.is_interval() && epoch.to_string().contains("note: this is one interval"));
    });
}

#[test]
fn bounds_are_known_only_if_they_are_new_records_or_the_only_value() {
    isolated(|| {
        let add = |values: &'static [u64]| {
            move |profiler: &Profiler| {
                for &value in values {
                    span("step", value);
                    profiler.stat("size", Unit::Count).unwrap().add(value as f64);
                }
            }
        };
        let cases: [(&[u64], _, _); 4] = [
            (&[20, 30], None, None),
            (&[5, 30], Some(5), None),
            (&[20, 50], None, Some(50)),
            (&[25], Some(25), Some(25)),
        ];
        for (values, min, max) in cases {
            let epoch = interval(add(&[10, 40]), add(values));
            let (times, stat) = (epoch.spans()[0].host_distribution(), epoch.stat("size").unwrap());
            assert_eq!((times.min(), times.max()), (min.map(ms), max.map(ms)));
            assert_eq!((stat.min, stat.max), (min.map(|n| n as f64), max.map(|n| n as f64)));
            assert!(times.quantile(1.0).unwrap().abs_diff(ms(*values.last().unwrap())) < ms(2));

            let merged = Snapshot::merge([&epoch, &record(mocked(), add(&[22]))]).unwrap();
            assert_eq!(merged.spans()[0].host_distribution().max(), max.map(ms));
            assert_eq!(merged.stat("size").unwrap().min, min.map(|n| n.min(22) as f64));
        }
    });
}

#[test]
fn levels_stay_and_totals_are_subtracted() {
    isolated(|| {
        let work = |gpus: i64, bytes: u64| {
            move |profiler: &Profiler| {
                profiler.ledger("root").unwrap().set("allocated", &[("gpus", gpus)]).unwrap();
                let _held = profiler.memory().hold(MemoryKind::Device, bytes);
                advance(1000);
            }
        };
        let epoch = interval(work(8, 4096), work(2, 100));
        let (ledger, memory) = (&epoch.resources()[0], epoch.memory()[0].used);
        assert_eq!((ledger.value, ledger.peak, ledger.resource_seconds), (2, 8, 2.0));
        assert_eq!((memory.allocations, memory.total_bytes, memory.peak_bytes), (1, 100, 4096));
    });
}

#[test]
fn gpu_time_devices_and_health_are_subtracted() {
    let earlier = edited(&fixture(), |json| {
        json["elapsed_ns"] = 1.into();
        for key in ["gpu_entries", "gpu_ns"] {
            let half = json["spans"][0][key].as_u64().unwrap() / 2;
            json["spans"][0][key] = half.into();
        }
        let device = &mut json["devices"][0];
        (device["samples"], device["energy_mj"]) = (1.into(), 1000.into());
        device["power_watts"] = json!({"count": 1, "sum": 300.0});
        json["health"]["values_refused"] = 1.into();
    });
    let (whole, epoch) = (fixture(), fixture().since(&earlier).unwrap());
    let [series] = epoch.spans() else { panic!("{epoch}") };
    assert_eq!((series.entries(), series.gpu_entries()), (0, 1));
    assert_eq!(
        series.gpu_time().unwrap().as_micros(),
        whole.spans()[0].gpu_time().unwrap().as_micros() / 2
    );
    let device = &epoch.devices()[0];
    assert_eq!((device.energy_joules(), device.power_watts.mean()), (Some(700.0), Some(400.0)));
    assert_eq!((whole.health().values_refused, epoch.health().values_refused), (2, 1));
}

#[test]
fn any_part_of_an_exit_that_a_snapshot_has_caught_is_kept() {
    for key in ["entries", "host_ns", "host_self_ns", "lifetime_ns"] {
        let earlier = edited(&fixture(), |json| {
            json["spans"][0][key] = (json["spans"][0][key].as_u64().unwrap() - 1).into();
        });
        assert_eq!(value(&fixture().since(&earlier).unwrap())["spans"][0][key], 1, "{key}");
    }
}

#[test]
fn snapshots_that_do_not_belong_together_are_refused() {
    isolated(|| {
        let mut taken = Vec::new();
        let cleared = record(mocked(), |profiler| {
            for _ in 0..2 {
                span("step", 1);
                taken.push(profiler.snapshot());
            }
            profiler.clear();
        });
        let error = |later: &Snapshot, earlier| later.since(earlier).unwrap_err().to_string();
        assert!(error(&taken[0], &taken[1]).contains("is the later"));
        assert!(error(&cleared, &taken[0]).contains("cleared between"));
        assert!(error(&fixture(), &taken[0]).contains("different processes"));
    });
}

#[test]
fn a_span_that_stays_open_on_several_threads_weighs_the_interval_on_each() {
    isolated(|| {
        let (profiler, worker) = (install(mocked()), tracing::info_span!("worker"));
        let threads = [(); 4].map(|()| Worker::new(&worker));
        threads.iter().for_each(|thread| thread.run(enter));
        advance(3_600_000);
        let earlier = profiler.snapshot();
        threads.iter().for_each(|thread| thread.run(|_| span("step", 1000)));
        advance(6000);
        let interval = profiler.snapshot().since(&earlier).unwrap();
        let report = Snapshot::from_json(&interval.to_json()).unwrap().to_string();
        assert!(report.contains("40.0 s in spans, 10.0 s elapsed"), "{report}");
    });
}
