//! Stored snapshots with kernel time.

use serde_json::{Value, json};

pub const MS: u64 = 1_000_000;
pub const GEMM: &str =
    "void cutlass::Kernel<cutlass_80_gemm_256x128>(cutlass_80_gemm_256x128::Params)";

pub fn kernel(name: &str, span: Option<&str>, count: u64, total_ns: u64) -> Value {
    let span = span.map(|name| json!({"name": name, "target": "app"}));
    json!({"name": name, "count": count, "total_ns": total_ns, "span": span})
}

/// A run of `steps` calls of `decode`. Each takes the host 1 ms, runs `argmax` for 1 ms, and copies
/// 1 MiB. It also replays a graph, whose `linear` runs [`GEMM`] twice, for `linear_ms` in all. A
/// kernel of 3 ms and a small copy are outside any span.
pub fn decoding(rank: u32, steps: u64, linear_ms: u64) -> Value {
    let (own_ns, linear_ns, copy_ns) = (steps * MS, steps * linear_ms * MS, steps * MS / 2);
    let decode = json!({
        "name": "decode", "target": "app", "entries": steps, "host_ns": own_ns, "host_self_ns": own_ns,
        "gpu_operations": 4 * steps, "kernel_ns": own_ns + linear_ns, "kernel_self_ns": own_ns,
        "launches": 3 * steps, "copy_ns": copy_ns, "copy_bytes": steps << 20,
    });
    let linear = json!({
        "name": "linear", "target": "app", "parent": 0, "entries": 0, "host_ns": 0,
        "gpu_operations": 2 * steps, "kernel_ns": linear_ns, "kernel_self_ns": linear_ns,
        "launches": 2 * steps, "copy_ns": 0, "copy_bytes": 0,
    });
    let copy = |span, count, ns, bytes: u64| {
        let mut row = kernel("copy to the host (pageable)", span, count, ns);
        (row["kind"], row["bytes"]) = ("copy".into(), bytes.into());
        row
    };
    let process = json!({"rank": rank, "pid": 100 + rank, "id": format!("process-{rank}")});
    json!({
        "version": 1, "enabled": true, "processes": [process], "elapsed_ns": steps * 100 * MS,
        "spans": [decode, linear], "tree": [decode, linear],
        "kernels": [
            kernel(GEMM, Some("linear"), 2 * steps, linear_ns),
            kernel("argmax", Some("decode"), steps, own_ns),
            copy(Some("decode"), steps, copy_ns, steps << 20),
            kernel("warm_up", None, 1, 3 * MS),
            copy(None, 1, 2 * MS, 2 << 20),
        ],
        "kernel_devices": [
            {"process": process, "device": 0, "busy_ns": own_ns + linear_ns, "observed_ns": steps * 100 * MS},
        ],
    })
}
