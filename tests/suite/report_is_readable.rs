use serde_json::{Value, json};
use tracing::{Instrument, info_span, trace_span};
use tracing_gpu::Unit;
use tracing_subscriber::prelude::*;
use unicode_width::UnicodeWidthStr;

use crate::support::*;

#[test]
fn it_shows_the_tree_the_series_calls_and_rates() {
    isolated(|| {
        let builder =
            mocked().label("phase").quantity("tokens", Unit::Count).quantity("bytes", Unit::Bytes);
        let profiler = install(builder.rank(2));
        for (phase, tokens, ms) in
            [("prefill", 30, 20), ("decode", 1, 10), ("decode", 1, 10), ("decode", 1, 10)]
        {
            info_span!("forward", phase, tokens).in_scope(|| {
                info_span!("attn").in_scope(|| advance(ms));
                info_span!("mlp").in_scope(|| info_span!("matmul").in_scope(|| advance(2 * ms)));
            });
        }
        poll_on_changing_threads(three_polls().instrument(info_span!("fetch", bytes = 1536)));
        let report = profiler.snapshot().to_string();
        assert_eq!(report, include_str!("report.txt"), "\n{report}");
    });
}

#[test]
fn the_long_tail_folds_into_one_line() {
    isolated(|| {
        let profiler = install(mocked());
        let _main = info_span!("main").entered();
        (1..=100).for_each(|i| {
            info_span!("kernel", gpu.name = %format_args!("k{i}")).in_scope(|| advance(i))
        });
        let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
        let lines: Vec<String> = profiler.snapshot().to_string().lines().map(squeeze).collect();
        assert_eq!(lines[3..5], ["main 5.05 s 100.0%", "├─ k100 1 100 ms 100 ms 2.0%"]);
        assert!(lines.contains(&"└─ … 69 more 69 2.42 s 2.42 s 47.8%".to_owned()), "{lines:#?}");
        assert_eq!(lines.last().unwrap(), "… 81 more 81 3.32 s 81.0 ms");
        assert_eq!(format!("{:#}", profiler.snapshot()).matches(" k").count(), 100);
    });
}

#[test]
fn one_name_in_two_targets_is_told_apart() {
    isolated(|| {
        let profiler = install(mocked());
        info_span!(target: "gpu", "run").in_scope(|| advance(2));
        info_span!(target: "cpu", "run").in_scope(|| advance(1));
        let report = profiler.snapshot().to_string();
        assert!(report.find("run (gpu)").unwrap() < report.find("run (cpu)").unwrap());
    });
}

#[test]
fn long_names_that_differ_only_in_the_middle_are_told_apart() {
    isolated(|| {
        let profiler = install(mocked());
        let rows = |middles: &[String]| {
            profiler.clear();
            for middle in middles {
                let name = format!("{}{middle}{}", "<".repeat(40), ">".repeat(40));
                info_span!("kernel", gpu.name = name).in_scope(|| advance(1));
            }
            let report = profiler.snapshot().to_string();
            let rows = report.lines().skip(3).take(middles.len());
            Vec::from_iter(rows.map(|row| row.split(' ').next().unwrap().to_owned()))
        };
        assert_eq!(
            rows(&["f16", "f32", "é"].map(String::from)),
            [
                "<<<<<<<<<<<<<<<<…<<<<<<<<<f16>>>>>>>>…>>>>>>>>>>",
                "<<<<<<<<<<<<<<<<…<<<<<<<<<f32>>>>>>>>…>>>>>>>>>>",
                "<<<<<<<<<<<<<<<<…<<<<<<<<<<é>>>>>>>>…>>>>>>>>>>",
            ]
        );
        // No one excerpt can show two differences that are this far apart.
        let middles = ["a1", "a2", "b1", "b2"].map(|ends| {
            let (first, last) = ends.split_at(1);
            format!("{first}{}{last}", "_".repeat(40))
        });
        assert!(rows(&middles).iter().zip(&middles).all(|(row, middle)| row.contains(middle)));
    });
}

#[test]
fn odd_text_stays_text_and_the_table_stays_aligned() {
    isolated(|| {
        let profiler = install(mocked().label("v"));
        let huge = "é".repeat(500_000);
        let values = [
            "nul\0",
            "line\r\nbreak\u{2028}",
            "\x1b[2J\u{9b}1m",
            "行列積🚀",
            "\u{202e}bidi",
            "\"q\\",
            &huge,
        ];
        for value in values {
            info_span!("s", gpu.name = value, v = %value).in_scope(|| advance(1));
        }
        let snapshot = profiler.snapshot();
        for report in [snapshot.to_string(), format!("{snapshot:#}")] {
            assert!(
                !report
                    .chars()
                    .any(|c| c != '\n' && c.is_control() || "\u{2028}\u{202e}".contains(c))
            );
            assert!(
                report.contains("行列積🚀")
                    && report.contains("\"q\\ ")
                    && report.contains("nul\\0")
            );
            for table in report.split("\n\n").skip(1).take(2) {
                let widths: Vec<usize> = table.lines().map(UnicodeWidthStr::width).collect();
                assert_eq!(widths, [widths[0]; 8], "{table}");
            }
            assert!(report.contains("warning: text_cut = 2: names and labels cut to 256 bytes"));
        }
        let json: Value = serde_json::from_str(&snapshot.to_json()).unwrap();
        for value in values.map(|value| value.get(..256).unwrap_or(value)) {
            let is_it = |span: &Value| span["name"] == value && span["labels"]["v"] == value;
            assert!(json["spans"].as_array().unwrap().iter().any(is_it), "{value:?}");
        }
    });
}

#[test]
fn an_empty_report_says_what_to_check() {
    isolated(|| {
        let stored_too_early = info_span!("stored");
        let (layer, profiler) = mocked().build().unwrap();
        let global = tracing_subscriber::EnvFilter::new("info");
        tracing_subscriber::registry().with(layer).with(global).init();
        trace_span!("attn").in_scope(|| stored_too_early.in_scope(|| {}));
        let report = profiler.snapshot().to_string();
        for advice in ["no spans recorded", "global filter", "TRACE", "installed before"] {
            assert!(report.contains(advice), "{report}");
        }
        profiler.disable();
        assert!(profiler.snapshot().to_string().contains("is disabled"));
    });
}

#[test]
fn the_json_has_its_documented_keys() {
    isolated(|| {
        let profiler = install(mocked().label("phase").quantity("bytes", Unit::Bytes));
        info_span!(target: "app::ops", "matmul", phase = "decode", bytes = 4096)
            .in_scope(|| advance(1000));
        let json: Value = serde_json::from_str(&profiler.snapshot().to_json()).unwrap();
        let second = 1_000_000_000;
        let distribution = json!({"count": 1, "sum_ns": second, "min_ns": second, "max_ns": second,
            "scale": 3, "zero_count": 0, "buckets": [[-1, 1]]});
        assert_eq!(
            json["spans"],
            json!([{"name": "matmul", "target": "app::ops", "labels": {"phase": "decode"}, "entries": 1,
                "host_ns": second, "host_self_ns": second, "open_ns": 0, "errors": 0,
                "gpu_entries": 0, "gpu_ns": null, "gpu_self_ns": null, "gpu_queue_ns": null,
                "gpu_queue_entries": 0, "gpu_backlog_ns": null,
                "closed": 1, "failed": 0, "in_flight": 0, "stuck": 0, "oldest_ns": null,
                "lifetime_ns": second, "quantities": {"bytes": 4096},
                "host_distribution": distribution, "lifetime_distribution": distribution}])
        );
        assert_eq!((&json["version"], &json["metrics"]), (&json!(1), &json!([])));
        assert_eq!(
            (&json["units"]["bytes"], &json["tree"][0]["parent"]),
            (&json!("bytes"), &Value::Null)
        );
        for key in ["series_overflowed", "gpu_dropped", "gpu_skipped_in_capture", "gpu_pending"] {
            assert_eq!(json["health"][key], 0);
        }
    });
}

#[test]
fn a_stolen_job_is_not_counted_twice_and_a_stored_span_is_no_async_call() {
    isolated(|| {
        let profiler = install(mocked());
        let stored = info_span!("stored");
        info_span!("outer").in_scope(|| {
            (0..3).for_each(|_| stored.in_scope(|| advance(2)));
            info_span!(parent: None, "job").in_scope(|| advance(4));
        });
        drop(stored);
        let report = profiler.snapshot().to_string();
        assert!(report.contains("10.0 ms in spans") && report.contains("40.0%"), "{report}");
        assert!(!report.contains("latency"), "{report}");
    });
}

#[test]
fn a_task_is_async_though_it_ends_on_a_thread_that_saw_only_its_short_polls() {
    isolated(|| {
        let profiler = install(mocked());
        let task = info_span!("task");
        std::thread::scope(|scope| {
            task.in_scope(|| advance(5));
            advance(500);
            scope.spawn(move || [29_000, 12_000].map(|ns| task.in_scope(|| advance_ns(ns))));
        });
        let report = profiler.snapshot().to_string();
        assert!(report.contains("task (polls)"), "{report}");
    });
}
