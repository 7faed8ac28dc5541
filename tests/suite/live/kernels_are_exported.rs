//! Kernels' series are few, and none falls or changes its name.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tracing_gpu::Snapshot;

use crate::support::kernel_runs::{MS, decoding, kernel};

fn stored(run: &Value) -> Snapshot {
    Snapshot::from_json(&run.to_string()).unwrap()
}

fn of_kernels(rank: u32, kernels: impl IntoIterator<Item = (String, u64)>) -> Snapshot {
    let rows = Vec::from_iter(kernels.into_iter().map(|(name, ns)| kernel(&name, None, 1, ns)));
    stored(&json!({"version": 1, "processes": [{"rank": rank}], "spans": [], "kernels": rows}))
}

/// The series whose names begin with this, after `tracing_gpu_`.
fn series(snapshot: &Snapshot, prefix: &str) -> BTreeMap<String, f64> {
    let text = snapshot.to_prometheus();
    let lines = text.lines().filter_map(|line| line.strip_prefix("tracing_gpu_")?.rsplit_once(' '));
    let lines = lines.filter(|(name, _)| name.starts_with(prefix));
    lines.map(|(name, value)| (name.to_owned(), value.parse().unwrap())).collect()
}

#[test]
fn spans_kernels_and_devices_have_counters() {
    let all = series(&stored(&decoding(0, 10, 8)), "");
    let (decode, linear) =
        (r#"{span_name="decode",span_target="app"}"#, r#"{span_name="linear",span_target="app"}"#);
    let gemm = r#"{kernel_name="Kernel<cutlass_80_gemm_256x128> #063fe7f8",kernel_kind="kernel"}"#;
    let copy = r#"{kernel_name="copy to the host (pageable)",kernel_kind="copy"}"#;
    for (name, labels, value) in [
        ("span_kernel_time_seconds_total", decode, 0.09),
        ("span_kernel_self_time_seconds_total", decode, 0.01),
        ("span_kernel_launches_total", linear, 20.0),
        ("span_copy_time_seconds_total", decode, 0.005),
        ("span_copy_size_bytes_total", decode, f64::from(10 << 20)),
        ("kernel_time_seconds_total", gemm, 0.08),
        ("kernel_runs_total", gemm, 20.0),
        ("kernel_size_bytes_total", copy, f64::from(12 << 20)),
        ("kernel_all_time_seconds_total", r#"{kernel_kind="kernel"}"#, 0.093),
        ("kernel_all_runs_total", r#"{kernel_kind="copy"}"#, 11.0),
        ("kernel_all_size_bytes_total", r#"{kernel_kind="copy"}"#, f64::from(12 << 20)),
        ("device_busy_time_seconds_total", r#"{gpu_device="0"}"#, 0.09),
        ("device_observed_time_seconds_total", r#"{gpu_device="0"}"#, 1.0),
    ] {
        assert_eq!(all.get(&format!("{name}{labels}")), Some(&value), "{name} in {all:#?}");
    }
}

#[test]
fn a_chosen_kernel_stays_and_there_are_at_most_a_hundred() {
    let times = |snapshot: &Snapshot| series(snapshot, "kernel_time");
    let small = (0..500).map(|at| (format!("tune_{at}"), 1000));
    let mut now = of_kernels(0, small.chain([("first".to_owned(), 10 * MS)]));
    let mut before = times(&now);
    assert_eq!(Vec::from_iter(before.values()), [&0.01]);

    // A merged snapshot keeps the choice of its first part, as a profiler's next snapshot does.
    for (rank, expected) in [(1, 61), (2, 100), (3, 100)] {
        let name = |at| format!("void each<{}, {rank}, {at}>(int)", "Wide, ".repeat(300));
        let later = of_kernels(rank, (0..60).map(|at| (name(at), 1000 * MS * u64::from(rank))));
        now = Snapshot::merge([now, later]).unwrap();
        let after = times(&now);
        assert_eq!(after.len(), expected);
        assert!(before.iter().all(|(name, value)| after.get(name) == Some(value)));
        assert!(after.keys().all(|name| name.split('"').nth(1).unwrap().len() <= 120));
        before = after;
    }
    assert_eq!(Vec::from_iter(series(&now, "kernel_all_time").into_values()), [360.0105]);
}
