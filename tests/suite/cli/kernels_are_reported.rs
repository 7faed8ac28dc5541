//! Kernel time in each format of `report`, over ranks, and in `diff`.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::Desk;
use crate::support::kernel_runs::{GEMM, MS, decoding, kernel};

fn desk_with(run: &Value) -> Desk {
    let desk = Desk::new();
    desk.put("run.json", run.to_string());
    desk
}

/// Requires these lines, one after another, with any spacing.
#[track_caller]
fn assert_lines(report: &str, expected: &[&str]) {
    let squeezed = |line: &str| Vec::from_iter(line.split_whitespace()).join(" ");
    let lines = Vec::from_iter(report.lines().map(squeezed));
    assert!(
        lines.windows(expected.len()).any(|some| some == expected),
        "{expected:#?} in\n{report}"
    );
}

#[test]
fn the_report_has_kernels_by_node_by_series_and_by_name() {
    let desk = desk_with(&decoding(0, 10, 8));
    let report = desk.out("report run.json");
    let tree = [
        "call tree entries total self share kernel kernel self launches copy copied",
        "decode 10 10.0 ms 10.0 ms 100.0% 90.0 ms 10.0 ms 30 5.00 ms 10.0 MiB",
        "└─ linear 80.0 ms 80.0 ms 20",
    ];
    assert_lines(&report, &tree);
    let tables = [
        "span with kernels kernel kernel self launches copy copied",
        "decode 90.0 ms 10.0 ms 30 5.00 ms 10.0 MiB",
        "linear 80.0 ms 80.0 ms 20",
        "",
        "kernels by span runs total mean share bytes",
        "linear",
        "└─ Kernel<cutlass_80_gemm_256x128> 20 80.0 ms 4.00 ms 80.0%",
        "decode",
        "├─ argmax 10 10.0 ms 1.00 ms 10.0%",
        "└─ copy to the host (pageable) 10 5.00 ms 500 µs 5.0% 10.0 MiB",
        "(no span)",
        "├─ warm_up 1 3.00 ms 3.00 ms 3.0%",
        "└─ copy to the host (pageable) 1 2.00 ms 2.00 ms 2.0% 2.00 MiB",
        "",
        "CUDA device busy observed share",
        "device 0 90.0 ms 1.00 s 9.0%",
    ];
    assert_lines(&report, &tables);
    let note = "pageable memory took 7.00 ms for 12.0 MiB, 5.00 ms of that in decode;";
    assert!(report.contains(note) && !report.contains(GEMM), "{report}");

    let whole = format!("kernel: Kernel<cutlass_80_gemm_256x128> is {GEMM}");
    assert_lines(&desk.out("report run.json --all"), &["", &whole, ""]);
    let row = "| └─ Kernel&#60;cutlass_80_gemm_256x128&#62; | 20 | 80.0 ms | 4.00 ms | 80.0% | |";
    assert_lines(&desk.out("report run.json -f md"), &[row]);
}

#[test]
fn devices_that_are_busy_for_over_all_their_time_get_one_warning() {
    let desk = Desk::new();
    for (rank, busy_ms) in [1000, 1100, 1500].into_iter().enumerate() {
        let mut run = decoding(rank as _, 10, 8);
        run["kernel_devices"][0]["busy_ns"] = json!(busy_ms * MS);
        desk.put(&format!("{rank}.json"), run.to_string());
    }
    let full = desk.out("report 0.json");
    assert!(full.contains("100.0%") && !full.contains("warning"), "{full}");

    let warning = "CUDA device 0 of rank 2 (and 1 more): it was busy for 1.50 s of the 1.00 s that";
    for format in ["text", "markdown"] {
        let report =
            desk.out(&format!("report 0.json 1.json 2.json -f {format}")).replace('\\', "");
        assert!(report.contains(warning), "{report}");
        assert_eq!(report.matches("it was busy").count(), 1, "{report}");
    }
}

#[test]
fn short_names_stay_distinct_and_harmless() {
    let long = |first: &str, second: &str| {
        let filler = "lib::Wide<float>, ".repeat(45);
        format!("void lib::each<{filler}lib::{first}, {filler}lib::{second}>(int, float*)")
    };
    let mut names = vec![
        "void a::(anonymous namespace)::fill<c10::Half>(void (*)(int))".to_owned(),
        "void one::scan(int)".to_owned(),
        "void two::scan(int)".to_owned(),
        "void map<neg()::{lambda()#2}::operator()() const::{lambda(float)#1}>(int)".to_owned(),
        "sum(int)".to_owned(),
        "sum(float)".to_owned(),
        "\u{1b}[2J\n)".to_owned(),
        "é".repeat(300),
        "é".repeat(301),
    ];
    names.extend(["add", "mul"].iter().flat_map(|op| ["Half", "Float"].map(|of| long(op, of))));
    names.extend([long("neg", "Int"), long("cos", "Int")]);
    let rows = Vec::from_iter(names.iter().map(|name| kernel(name, None, 1, MS)));
    let report =
        desk_with(&json!({"version": 1, "spans": [], "kernels": rows})).out("report run.json");

    let lines = report.lines().filter_map(|line| line.split_once("─ "));
    let shown = BTreeSet::from_iter(lines.map(|(_, rest)| rest.split("  ").next().unwrap()));
    assert_eq!(shown.len(), names.len(), "{report}");
    assert!(shown.iter().all(|name| name.chars().count() <= 64), "{report}");
    for name in ["fill<Half>", "one::scan", "two::scan", "sum(int)", "sum(float)", "\\u{1b}[2J\\n)"]
    {
        assert!(shown.contains(name), "{name} in\n{report}");
    }
    assert!(shown.contains("map<neg()::{lambda(float)#1}>"), "{report}");
    assert!(report.contains("…neg, ") && report.contains("…cos, "), "{report}");
}

#[test]
fn a_selection_keeps_only_its_own_kernels_and_slow_calls() {
    let mut run = decoding(0, 10, 8);
    run["slow_calls"] = json!([{
        "name": "decode", "target": "app", "duration_ns": 9 * MS, "usual_ns": MS, "kernel_ns": 9 * MS,
        "kernels": [kernel(GEMM, Some("linear"), 2, 8 * MS), kernel("argmax", Some("decode"), 1, MS)],
    }]);
    let desk = desk_with(&run);
    let clause = "its kernels ran for 9.00 ms; the GPU spent 8.00 ms in 2 runs of \
        Kernel<cutlass_80_gemm_256x128> under linear, and 1.00 ms in argmax";
    assert_lines(&desk.out("report run.json"), &[clause]);

    for selection in ["--filter linear", "--sort kernel-self --top 1"] {
        let report = desk.out(&format!("report run.json {selection}"));
        assert!(report.contains("gemm") && !report.contains("argmax"), "{report}");
        let json = desk.out(&format!("report run.json -f json {selection}"));
        assert!(json.contains("gemm") && json.contains("warm_up"), "{json}");
        assert!(!json.contains("argmax") && !json.contains("duration_ns"), "{json}");
    }
    assert!(desk.out("report run.json -f json --sort kernel --top 1").contains("duration_ns"));
}

#[test]
fn a_sort_by_the_mean_goes_by_a_waits_latency() {
    let times = |ns: u64| {
        let bucket = ((ns as f64 / 1e9).log2() * 8.0).ceil() as i32 - 1;
        json!({"count": 1, "sum_ns": ns, "min_ns": ns, "max_ns": ns, "scale": 3, "zero_count": 0, "buckets": [[bucket, 1]]})
    };
    let desk = desk_with(&json!({"version": 1, "spans": [
        {"name": "work", "entries": 1, "host_ns": MS, "host_distribution": times(MS)},
        {"name": "queue", "entries": 0, "host_ns": 0, "closed": 1, "lifetime_ns": 9 * MS,
         "lifetime_distribution": times(9 * MS)},
    ]}));
    for (key, first) in [("total", "work"), ("mean", "queue"), ("p99", "queue"), ("max", "queue")] {
        let csv = desk.out(&format!("report run.json -f csv --sort {key}"));
        assert!(csv.lines().nth(1).unwrap().starts_with(&format!("\"{first}\"")), "{key}: {csv}");
    }
}

#[test]
fn folded_stacks_end_in_kernels() {
    let mut run = decoding(0, 10, 8);
    let stacks = [
        "decode;argmax 10000000",
        "decode;linear;Kernel<cutlass_80_gemm_256x128> 80000000",
        "(no span);warm_up 3000000",
    ];
    let desk = desk_with(&run);
    assert_eq!(desk.out("report run.json -f folded --kernels"), stacks.join("\n") + "\n");
    assert!(desk.error("report run.json --kernels").contains("only with --format folded"));

    // A quarter of the time of `linear` is now at the top level.
    let mut top = run["tree"][1].clone();
    (top["parent"], top["kernel_ns"], top["kernel_self_ns"]) =
        (Value::Null, (20 * MS).into(), (20 * MS).into());
    for key in ["kernel_ns", "kernel_self_ns"] {
        run["tree"][1][key] = (60 * MS).into();
    }
    run["tree"][0]["kernel_ns"] = (70 * MS).into();
    run["tree"].as_array_mut().unwrap().push(top);
    let shared = [
        "decode;argmax 10000000",
        "decode;linear;Kernel<cutlass_80_gemm_256x128> 60000000",
        "linear;Kernel<cutlass_80_gemm_256x128> 20000000",
    ];
    assert_lines(&desk_with(&run).out("report run.json -f folded --kernels"), &shared);

    let plain = desk_with(&json!({"version": 1, "spans": []}));
    assert!(plain.error("report run.json -f folded --kernels").contains("TRACING_GPU_KERNELS"));
}

#[test]
fn a_rank_straggles_by_kernel_time_when_merged_again_and_in_an_interval() {
    let desk = Desk::new();
    for rank in 0..3 {
        desk.put(&format!("early-{rank}"), decoding(rank, 10, 8).to_string());
        desk.put(
            &format!("{rank}"),
            decoding(rank, 20, if rank == 1 { 26 } else { 8 }).to_string(),
        );
    }
    let report = desk.out("report 0 1 2");
    assert_lines(
        &report,
        &["straggler: rank 1 spends 3.0 times the median in decode, by kernel time"],
    );
    let spread = [
        "kernel time by rank ranks min mean max highest",
        "decode 3 180 ms 300 ms 540 ms rank 1",
        "linear 3 160 ms 280 ms 520 ms rank 1",
    ];
    assert_lines(&report, &spread);
    assert_lines(&report, &["device 0 of rank 1 540 ms 2.00 s 27.0%"]);

    desk.out("report 2 1 -o some.json");
    let merged = desk.out("report some.json 0 -f json");
    assert_eq!(merged, desk.out("report 0 1 2 -f json"));
    let shares = r#""kernel_ns_by_process":[[0,160000000],[1,520000000],[2,160000000]]"#;
    assert!(merged.contains(shares), "{merged}");
    assert!(!desk.out("report 0 -f json").contains("by_process"));
    desk.put("bad", merged.replace("[2,160000000]", "[3,160000000]"));
    assert!(desk.error("report bad").contains("`kernel_ns_by_process` of \"linear\""));

    let interval = desk.out("report 0 1 2 --since early-0 --since early-1 --since early-2");
    assert_lines(&interval, &["linear 3 80.0 ms 200 ms 440 ms rank 1"]);

    let csv = desk.out("report 0 1 2 -f csv").replace('"', "");
    let [headings, decode] =
        [0, 1].map(|at| Vec::from_iter(csv.lines().nth(at).unwrap().split(',')));
    assert_eq!((headings[2], headings[25]), ("entries", "rank_max_host_ns"));
    let last = "kernel_ns,kernel_self_ns,launches,copy_ns,copy_bytes,\
        rank_min_kernel_ns,rank_mean_kernel_ns,rank_max_kernel_ns,failed,in_flight,stuck,oldest_ns,\
        gpu_estimated_ns,gpu_estimated_self_ns";
    assert_eq!(headings[headings.len() - 14..].join(","), last);
    let figures = "900000000,60000000,180,30000000,62914560,180000000,300000000,540000000,,,,,,";
    assert_eq!(decode[decode.len() - 14..].join(","), figures);
}

#[test]
fn diff_finds_slower_kernels_and_is_not_fooled_by_a_longer_run() {
    let desk = Desk::new();
    let sides = [("old", 10, 8), ("longer", 40, 8), ("slower", 10, 12), ("doubled", 10, 16)];
    for (side, (name, steps, linear_ms)) in (0..).zip(sides) {
        for at in 0..3 {
            let mut run = decoding(3 * side + at, steps, linear_ms);
            // It was entered once, as the graph was captured.
            run["spans"][1]["entries"] = 1.into();
            desk.put(&format!("{name}{at}"), run.to_string());
        }
    }
    let doubled = desk.run("diff old0 doubled0");
    assert_eq!(doubled.status, 1, "{}", doubled.out);
    assert_lines(&doubled.out, &["linear kernel 8.00 ms 16.0 ms +100.0% slower"]);
    let longer = desk.out("diff old0 longer0");
    assert_lines(&longer, &["linear kernel 8.00 ms 8.00 ms +0.0% inconclusive"]);

    let slower = desk.run("diff --old old0 old1 old2 --new slower0 slower1 slower2");
    assert_eq!(slower.status, 1, "{}{}", slower.out, slower.errors);
    assert!(slower.out.contains("through linear (kernel)"), "{}", slower.out);
    desk.out("diff --old old0 old1 old2 --new longer0 longer1 longer2");

    let decode = json!({"name": "decode", "target": "app", "entries": 10, "host_ns": 10 * MS});
    for at in 0..3 {
        let run = json!({"version": 1, "elapsed_ns": at, "spans": [decode]});
        desk.put(&format!("plain{at}"), run.to_string());
    }
    let several = desk.out("diff --old plain0 plain1 plain2 --new slower0 slower1 slower2");
    assert!(several.starts_with("inconclusive: "), "{several}");
    assert_lines(&several, &["left out: kernel time, which only one side has: decode"]);
}
