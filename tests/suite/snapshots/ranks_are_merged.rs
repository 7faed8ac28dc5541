use serde_json::json;
use tracing_gpu::Unit;

use super::*;
use crate::support::{isolated, ms, tree};

fn stragglers(snapshots: &[Snapshot]) -> Vec<String> {
    let report = Snapshot::merge(snapshots).unwrap().to_string();
    report.lines().filter(|line| line.contains("straggler")).map(String::from).collect()
}

#[test]
fn the_report_has_the_spread_and_names_the_straggler() {
    isolated(|| {
        let merged = Snapshot::merge(ranks(&[100, 100, 400, 100]).iter().rev()).unwrap();
        assert_eq!(tree(&merged), ["step 4 700 0", "step/compute 4 700 700"]);
        let times: Vec<_> =
            merged.spans()[0].by_process().iter().map(|s| (s.process(), s.host_time())).collect();
        assert_eq!(times, [(0, ms(100)), (1, ms(100)), (2, ms(400)), (3, ms(100))]);
        assert_eq!((merged.rank(), merged.processes()[2].rank()), (None, Some(2)));
        let report = merged.to_string();
        let start = "tracing-gpu, 4 ranks: 700 ms in spans, 400 ms elapsed\n\n\
                     straggler: rank 2 spends 4.0 times the median in step\n";
        let end = "span by rank  ranks     min    mean     max  highest\n\
                   compute           4  100 ms  175 ms  400 ms   rank 2\n\
                   step              4  100 ms  175 ms  400 ms   rank 2\n";
        assert!(report.starts_with(start) && report.ends_with(end), "{report}");
    });
}

#[test]
fn even_ranks_have_no_straggler() {
    isolated(|| {
        for times in [&[100, 100, 100][..], &[95, 100, 110, 120], &[100, 100, 10], &[100]] {
            assert_eq!(stragglers(&ranks(times)), [""; 0], "{times:?}");
        }
        assert_eq!(
            stragglers(&ranks(&[100, 300])),
            ["straggler: rank 1 spends 3.0 times the median in step"]
        );
    });
}

#[test]
fn noise_does_not_choose_between_a_span_and_its_slow_child() {
    isolated(|| {
        for (slow_ranks_load, expected) in [(99, "in step"), (101, "in step"), (50, "in compute")] {
            let rank = |rank: u32| {
                let (load, compute) = if rank == 2 { (slow_ranks_load, 300) } else { (100, 100) };
                record(mocked().rank(rank), |_| {
                    tracing::info_span!("step")
                        .in_scope(|| (span("load", load), span("compute", compute)));
                })
            };
            let lines = stragglers(&[0, 1, 2].map(rank));
            assert!(lines.len() == 1 && lines[0].ends_with(expected), "{lines:?}");
        }
    });
}

#[test]
fn a_small_span_or_another_job_makes_no_straggler() {
    isolated(|| {
        let rank = |rank: u32| {
            record(mocked().rank(rank), |_| {
                span("step", 1000);
                span("log", if rank == 1 { 20 } else { 1 });
                if rank == 0 {
                    span("checkpoint", 500);
                }
            })
        };
        assert_eq!(stragglers(&[0, 1, 2].map(rank)), [""; 0]);
    });
}

#[test]
fn the_ranks_that_wait_for_a_straggler_are_not_blamed() {
    isolated(|| {
        let rank = |rank: u32| {
            let compute = if rank == 3 { 400 } else { 100 };
            record(mocked().rank(rank), |_| {
                tracing::info_span!("step")
                    .in_scope(|| (span("compute", compute), span("all_reduce", 405 - compute)));
            })
        };
        assert_eq!(
            stragglers(&[0, 1, 2, 3].map(rank)),
            ["straggler: rank 3 spends 4.0 times the median in compute"]
        );
    });
}

#[test]
fn a_slow_gpu_is_found_however_the_ranks_sampled() {
    isolated(|| {
        let timed = |(snapshot, (timed, ms)): (&Snapshot, (u64, u64))| {
            edited(snapshot, |json| {
                let series = &mut json["spans"][0];
                (series["entries"], series["gpu_entries"]) = (10.into(), timed.into());
                series["gpu_ns"] = (ms * 1_000_000).into();
            })
        };
        let all: Vec<_> =
            ranks(&[1, 1, 1]).iter().zip([(10, 100), (1, 10), (2, 50)]).map(timed).collect();
        assert_eq!(
            stragglers(&all),
            ["straggler: rank 2 spends 2.5 times the median in compute on the GPU"]
        );
    });
}

#[test]
fn a_process_given_twice_is_an_error_even_at_another_time_or_inside_a_merge() {
    isolated(|| {
        let mut earlier = None;
        let later = record(mocked().rank(7), |profiler| {
            earlier = Some(profiler.snapshot());
            span("step", 1);
        });
        let merged = Snapshot::merge([&later, &ranks(&[1])[0]]).unwrap();
        for other in [&later, &earlier.unwrap(), &merged] {
            let error = Snapshot::merge([&later, other]).unwrap_err().to_string();
            assert_eq!(
                error,
                "snapshot 1: the same process (rank 7) is in snapshot 0, and would count twice"
            );
        }
        // Two runs have the same ranks, and in containers the same pids.
        assert_eq!(
            Snapshot::merge([ranks(&[1]), ranks(&[1])].concat()).unwrap().spans()[0].entries(),
            2
        );
    });
}

#[test]
fn statistics_merge_and_two_units_are_an_error() {
    isolated(|| {
        let with = |unit, values: &[f64]| {
            record(mocked().quantity("size", unit), |profiler| {
                values.iter().for_each(|&value| profiler.stat("s", unit).unwrap().add(value));
            })
        };
        let merged =
            Snapshot::merge([with(Unit::Count, &[10.0, 3.0]), with(Unit::Count, &[7.0])]).unwrap();
        let stat = merged.stat("s").unwrap();
        assert_eq!((stat.count, stat.sum, stat.min, stat.max), (3, 20.0, Some(3.0), Some(10.0)));

        let bytes = with(Unit::Bytes, &[1.0]);
        let error = |other: &Snapshot| Snapshot::merge([&merged, other]).unwrap_err().to_string();
        assert!(
            error(&bytes).ends_with("quantity \"size\" is in Bytes here, and in Count elsewhere")
        );
        let bytes = edited(&bytes, |json| json["units"] = json!({}));
        assert!(
            error(&bytes).ends_with("statistic \"s\" is in Bytes here, and in Count elsewhere")
        );
    });
}

#[test]
fn every_total_doubles_and_every_peak_stays() {
    let (one, two) =
        (value(&fixture()), value(&Snapshot::merge([fixture(), fixture_of(1, |_| {})]).unwrap()));
    let lists =
        ["spans", "metrics", "timers", "stats", "resources", "memory", "memory_pools", "health"];
    let numbers =
        leaves(&one).into_iter().filter(|leaf| lists.contains(&leaf.split('/').nth(1).unwrap()));
    let mut checked = 0;
    for (leaf, number) in
        numbers.filter_map(|leaf| Some((leaf.clone(), one.pointer(&leaf)?.as_f64()?)))
    {
        let key = leaf.rsplit('/').next().unwrap();
        let stays =
            ["peak", "min", "max", "scale", "device"].iter().any(|word| key.starts_with(word))
                || leaf.contains("/buckets/") && key == "0";
        assert_eq!(
            two.pointer(&leaf).unwrap().as_f64(),
            Some(number * if stays { 1.0 } else { 2.0 }),
            "{leaf}"
        );
        checked += usize::from(number != 0.0);
    }
    assert!(checked > 100);
}

#[test]
fn a_device_that_several_ranks_saw_counts_once() {
    let longer = fixture_of(1, |json| {
        let device = &mut json["devices"][0];
        (device["samples"], device["energy_mj"]) = (9.into(), 900_000.into());
        device["power_watts"] = json!({"count": 9, "sum": 900.0, "peak": 100.0, "latest": 100.0});
    });
    let elsewhere = fixture_of(2, |json| json["devices"][0]["uuid"] = "GPU-other".into());
    let merged = Snapshot::merge([&fixture(), &longer, &elsewhere]).unwrap();
    assert_eq!(merged, Snapshot::merge([&elsewhere, &longer, &fixture()]).unwrap());
    let [shared, other] = merged.devices() else { panic!("{merged}") };
    assert_eq!(
        (shared.samples, shared.energy_joules(), other.energy_joules()),
        (9, Some(900.0), Some(701.0))
    );
    assert_eq!((shared.power_watts.mean(), shared.power_watts.peak()), (Some(100.0), Some(400.0)));
}

#[test]
fn the_highest_rank_is_that_of_the_longer_time() {
    isolated(|| {
        let ranks = ranks(&[11, 10]).into_iter().zip([20, 80]).map(|(rank, gpu_ms)| {
            edited(&rank, |json| {
                json["spans"][0]["gpu_entries"] = 1.into();
                json["spans"][0]["gpu_ns"] = (gpu_ms * 1_000_000).into();
            })
        });
        let report = Snapshot::merge(ranks).unwrap().to_string();
        assert!(report.contains("11.0 ms   rank 1  20.0 ms"), "{report}");
    });
}

#[test]
fn the_report_says_what_a_merge_has_mixed() {
    let again = fixture_of(0, |json| json["processes"][0]["id"] = "another run".into());
    let report = Snapshot::merge([fixture(), again]).unwrap().to_string();
    assert!(report.contains("note: several processes are rank 0"), "{report}");
    assert!(report.contains("device 0 of each process"), "{report}");
}

#[test]
fn the_report_names_a_missing_rank() {
    let note = |ranks: &[u32]| {
        let merged = Snapshot::merge(ranks.iter().map(|&rank| fixture_of(rank, |_| {}))).unwrap();
        merged.to_string().lines().find(|line| line.ends_with("missing")).map(str::to_owned)
    };
    assert_eq!([note(&[2]), note(&[1, 0, 2])], [None, None]);
    assert_eq!(note(&[0, 1, 3]).unwrap(), "note: rank 2 is missing");
    assert_eq!(note(&[1, u32::MAX]).unwrap(), "note: rank 0 and 4,294,967,293 more are missing");
}

#[test]
fn the_sign_of_zero_does_not_depend_on_the_order() {
    let [a, b] = [(0, 0.0), (1, -0.0)].map(|(rank, zero)| {
        fixture_of(rank, |json| {
            (json["stats"][0]["min"], json["stats"][0]["max"]) = (zero.into(), zero.into())
        })
    });
    let [one, other] = [[&a, &b], [&b, &a]].map(|pair| Snapshot::merge(pair).unwrap().to_json());
    assert_eq!(one, other);
}

#[test]
fn the_note_on_spans_that_were_compiled_out_is_of_the_strictest_build() {
    let built_with =
        |rank, level: &str| fixture_of(rank, |json| json["static_max_level"] = level.into());
    assert!(!fixture().to_string().contains("compiled out"));
    let merged =
        Snapshot::merge([fixture(), built_with(1, "debug"), built_with(2, "warn")]).unwrap();
    let note = "note: spans below WARN are compiled out, by the feature `max_level_warn` or";
    assert!(merged.since(&merged).unwrap().to_string().contains(note), "{merged}");
}
