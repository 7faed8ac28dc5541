use serde_json::json;

use super::*;

/// A kernel of 1 ms, which waits for `load/decode`, for no span and for its launch.
fn step(decode_us: u64) {
    info_span!("load").in_scope(|| {
        info_span!("decode").in_scope(|| call_with(c"cuMemAlloc_v2", 0, || pass(decode_us)));
    });
    pass(50);
    run_through(kernel(1000).after(20 * US));
}

fn two_steps(profiler: &Profiler, decode_us: u64) -> Snapshot {
    step(decode_us);
    step(decode_us);
    flushed(profiler)
}

#[test]
fn the_json_has_the_documented_keys_and_reads_back() {
    plainly(|profiler| {
        let snapshot = two_steps(profiler, 300);
        let stored: serde_json::Value = serde_json::from_str(&snapshot.to_json()).unwrap();
        let span = json!({"name": "decode", "target": module_path!(), "labels": {}});
        assert_eq!(
            stored["gpu_idle"],
            json!([
                {"device": 0, "cause": "host", "span": span, "total_ns": 300_000, "gaps": 1},
                {"device": 0, "cause": "host", "span": null, "total_ns": 50_000, "gaps": 1},
                {"device": 0, "cause": "launched", "span": null, "total_ns": 20_000, "gaps": 1},
            ])
        );
        assert_eq!(
            stored["driver_calls"],
            json!([{"name": "cuMemAlloc", "span": span, "count": 2, "total_ns": 600_000}])
        );
        assert_eq!(Snapshot::from_json(&snapshot.to_json()).unwrap(), snapshot);

        let later = snapshot.to_json().replace(r#""launched""#, r#""a cause of a later release""#);
        assert_eq!(idle(&Snapshot::from_json(&later).unwrap())[1], "0 Unknown 20");
    });
}

#[test]
fn an_interval_has_the_gaps_that_ended_in_it() {
    plainly(|profiler| {
        let earlier = two_steps(profiler, 300);
        step(7);
        let interval = flushed(profiler).since(&earlier).unwrap();
        assert_eq!(idle(&interval), ["0 - 50", "0 Launched 20", "0 decode 7"]);
        let [calls] = interval.driver_calls() else { panic!("{interval:?}") };
        assert_eq!((calls.count(), calls.time().as_micros()), (1, 7));
        assert!(
            interval.to_string().contains("device 0 was busy for 93% of the time"),
            "{interval}"
        );
    });
}

#[test]
fn a_merge_keeps_each_ranks_device_apart_so_that_a_starved_one_is_named() {
    let child = Child::new(|| {
        load_doubles();
        let rank = std::env::var("NUMBER").unwrap().parse().unwrap();
        let profiler = install(timing_kernels().rank(rank));
        two_steps(&profiler, if rank == 1 { 8000 } else { 10 });
        eprint!("{}", finish(&profiler).to_json());
    });
    let rank = |number| child.run(&[("LD_LIBRARY_PATH", doubles()), ("NUMBER", Path::new(number))]);
    let ranks = ["0", "1", "2"].map(|number| Snapshot::from_json(&rank(number)).unwrap());
    let merged = Snapshot::merge(&ranks).unwrap();
    let in_steps = Snapshot::merge([&ranks[2], &Snapshot::merge(&ranks[..2]).unwrap()]).unwrap();
    assert_eq!(
        (merged.gpu_idle(), merged.driver_calls()),
        (in_steps.gpu_idle(), in_steps.driver_calls())
    );
    assert_eq!(Snapshot::merge(&ranks[..1]).unwrap().gpu_idle(), ranks[0].gpu_idle());

    let (largest, calls) = (&merged.gpu_idle()[0], &merged.driver_calls()[0]);
    assert_eq!((largest.process().unwrap().rank(), largest.time().as_micros()), (Some(1), 8000));
    assert_eq!((calls.count(), calls.time().as_micros()), (6, 16_040));
    let report = merged.to_string();
    assert!(report.contains("device 0 of rank 1 was idle for 80%"), "{report}");
    assert!(
        report.contains("device 0 of rank 0 and device 0 of rank 2 were busy for 96%"),
        "{report}"
    );
}

#[cfg(feature = "live")]
#[test]
fn the_exporters_have_counters_that_start_at_zero_and_never_fall() {
    plainly(|profiler| {
        let unannounced = Work { id: 999_999, ..kernel(100).after(1370 * US) };
        let text = two_steps(profiler, 300).to_prometheus();
        let span = format!(r#"span_name="decode",span_target="{}""#, module_path!());
        let host = r#"device_idle_time_seconds_total{gpu_device="0",idle_cause="host"} 0.00035"#;
        for line in [
            host,
            r#"device_idle_time_seconds_total{gpu_device="0",idle_cause="unknown"} 0"#,
            &format!("span_gpu_idle_time_seconds_total{{{span}}} 0.0003"),
            r#"driver_time_seconds_total{driver_function="cuMemAlloc"} 0.0006"#,
            r#"driver_calls_total{driver_function="cuMemAlloc"} 2"#,
            &format!(r#"span_driver_time_seconds_total{{{span},driver_work="memory"}} 0.0006"#),
        ] {
            assert!(text.contains(&format!("\ntracing_gpu_{line}\n")), "{line} in\n{text}");
        }
        unannounced.record();
        let snapshot = flushed(profiler);
        assert_eq!(idle(&snapshot)[2], "0 decode 200");
        assert!(snapshot.to_prometheus().contains(host));
    });
}

#[cfg(feature = "timeline")]
#[test]
fn the_timeline_has_a_track_of_gaps_and_the_driver_calls_inside_their_spans() {
    strictly(
        |builder| builder.timeline("on"),
        |profiler| {
            two_steps(profiler, 300);
            // A second dump must not draw a gap again.
            profiler.to_pftrace().unwrap();
            let trace = crate::timeline::pftrace::read(&profiler.to_pftrace().unwrap());
            let decode = trace.named("decode")[1];
            let gaps = trace.slices.iter().filter(|slice| slice.track == "GPU 0, idle");
            let gaps = gaps.map(|slice| {
                (
                    &*slice.name,
                    slice.depth,
                    (slice.start - decode.start) / US,
                    slice.ns.unwrap() / US,
                )
            });
            assert_eq!(
                Vec::from_iter(gaps),
                [
                    ("idle, waiting for the host", 0, 0, 350),
                    ("idle in decode", 1, 0, 300),
                    ("idle after the launch", 0, 350, 20)
                ]
            );
            let call = trace.named("cuMemAlloc")[1];
            assert_eq!(
                (call.lane, call.depth, call.start, call.ns),
                (decode.lane, 2, decode.start, decode.ns)
            );
        },
    );
}

#[cfg(feature = "cli")]
#[test]
fn the_program_folds_stacks_by_idle_time_and_lists_the_verdict_in_markdown() {
    plainly(|profiler| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, two_steps(profiler, 3000).to_json()).unwrap();
        let report = |arguments: &[&str]| {
            let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_tracing-gpu"));
            let output = command.arg("report").arg(file.path()).args(arguments).output().unwrap();
            String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
        };
        assert_eq!(
            report(&["-f", "folded", "--idle"]),
            "load;decode 3000000\n(no span) 50000\n(after the launch) 20000\n"
        );
        assert!(report(&["--idle"]).contains("--idle goes only with --format folded"));
        assert!(report(&["-f", "md"]).contains("waiting for the host: 3.00 ms in decode\n"));
    });
}
