use super::*;

/// A hundred frames, each of which launches a blur that takes this long.
fn frames(profiler: &Profiler, blur_ms: u64) -> Snapshot {
    let queue = profiler.gpu_queue("vulkan:0");
    for _ in 0..100 {
        let work = info_span!("frame").in_scope(|| (queue.work("blur"), advance(1)).0);
        let start_ns = now();
        advance(19);
        work.done(start_ns, start_ns + blur_ms * MS);
    }
    profiler.snapshot()
}

#[track_caller]
fn names_no_vendor(text: &str) {
    let text = text.to_lowercase();
    assert!(!text.contains("cuda") && !text.contains("cupti"), "{text}");
}

#[test]
fn the_report_names_the_queue_and_says_nothing_of_cuda() {
    with_a_queue(|profiler, queue| {
        drop(queue.work("lost"));
        let report = format!("{:#}", frames(profiler, 5));
        let lines = Vec::from_iter(
            report.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")),
        );
        for line in [
            "└─ blur 100 500 ms 5.00 ms 100.0%",
            "GPU queue busy observed share",
            "vulkan:0 500 ms 2.00 s 25.0%",
        ] {
            assert!(lines.iter().any(|found| found == line), "{line}\n{report}");
        }
        assert!(report.contains("warning: kernels_untimed = 1"));
        names_no_vendor(&report);
    });
}

#[test]
fn the_report_gives_the_first_reason_why_a_queue_cannot_be_timed_once() {
    with_a_queue(|profiler, queue| {
        queue.report_error("it has no timestamps");
        queue.report_error("it still has none");
        profiler.clear();
        let snapshot = profiler.snapshot();
        let warnings = Vec::from_iter(
            snapshot
                .to_string()
                .lines()
                .filter(|line| line.starts_with("warning"))
                .map(str::to_owned),
        );
        assert_eq!(warnings, ["warning: GPU queue vulkan:0: it has no timestamps"]);
        #[cfg(feature = "live")]
        {
            assert!(snapshot.to_prometheus().contains("source_down{source=\"queues\"} 1"));
            assert!(
                frames(profiler, 5).to_prometheus().contains("source_down{source=\"queues\"} 0")
            );
        }
    });
}

#[test]
fn snapshots_with_queues_are_stored_merged_and_subtracted() {
    with_a_queue(|profiler, queue| {
        let _pending = queue.work("blur");
        let earlier = frames(profiler, 5);
        let later = frames(profiler, 2);
        assert_eq!(Snapshot::from_json(&later.to_json()).unwrap(), later);
        let interval = later.since(&earlier).unwrap();
        assert_eq!(kernel_rows(&interval), ["frame blur 100 200"]);
        assert_eq!(busy(&interval), ["vulkan:0 200 of 2000"]);

        let other = mocked().rank(1).build().unwrap().1;
        let its_queue = other.gpu_queue("vulkan:0");
        advance(10);
        its_queue.work("blur").done(MS, 4 * MS);
        let _pending = its_queue.work("blur");
        let merged = Snapshot::merge([&later, &other.snapshot()]).unwrap();
        assert_eq!(counts(&merged), (201, 2, 0));
        assert_eq!(busy(&merged), ["vulkan:0 700 of 4000", "vulkan:0 3 of 10"]);
        assert!(merged.to_string().contains("vulkan:0 of rank 1"), "{merged}");
    });
}

#[cfg(feature = "live")]
#[test]
fn the_exporters_have_the_work_by_span_by_name_and_by_queue() {
    with_a_queue(|profiler, queue| {
        let _pending = queue.work("blur");
        let text = frames(profiler, 5).to_prometheus();
        for (start, end) in [
            ("tracing_gpu_span_kernel_time_seconds_total{", "} 0.5"),
            ("tracing_gpu_kernel_time_seconds_total{kernel_name=\"blur\"", "} 0.5"),
            ("tracing_gpu_device_busy_time_seconds_total{gpu_device=\"vulkan:0\"", "} 0.5"),
            ("tracing_gpu_device_observed_time_seconds_total{gpu_device=\"vulkan:0\"", "} 2"),
            ("tracing_gpu_health_kernels_pending", " 1"),
        ] {
            assert!(
                text.lines().any(|line| line.starts_with(start) && line.ends_with(end)),
                "{start}\n{text}"
            );
        }
    });
}

#[cfg(all(feature = "cli", target_os = "linux"))]
#[test]
fn the_program_draws_the_work_and_its_gate_finds_a_slower_pass() {
    isolated(|| {
        let desk = crate::cli::Desk::new();
        for (file, loading_ms, blur_ms) in [("old", 0, 5), ("same", 4000, 5), ("slower", 0, 15)] {
            let (layer, profiler) = mocked().build().unwrap();
            let subscriber =
                tracing_subscriber::Layer::with_subscriber(layer, tracing_subscriber::registry());
            // A queue that is made late has still timed all of its work.
            advance(loading_ms);
            let snapshot =
                tracing::subscriber::with_default(subscriber, || frames(&profiler, blur_ms));
            desk.put(&format!("{file}.json"), snapshot.to_json());
        }
        assert_eq!(desk.out("report old.json -f folded --kernels"), "frame;blur 500000000\n");
        names_no_vendor(&desk.out("report old.json -f markdown"));
        names_no_vendor(&desk.out("report old.json -f html"));
        let same = desk.out("diff --old old.json --new same.json");
        assert!(!same.contains("covers"), "{same}");
        let slower = desk.run("diff --old old.json --new slower.json");
        assert!(
            slower.status == 1 && slower.out.contains("slower: frame (kernel)"),
            "{}",
            slower.out
        );
    });
}
