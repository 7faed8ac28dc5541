//! Turns the call tree into the data of the page's flame graph, in which each node is a *frame*.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use serde_json::{Value, json};

use super::kernel_frames::{self, frame_of_no_span};
use super::key;
use crate::render::gpu::estimate;
use crate::render::human::{count, nanos};
use crate::render::kernels::sums;
use crate::render::tree::{estimated_weight, is_partly_timed};
use crate::render::{ESTIMATED, PARTLY_TIMED, Report, idle};
use crate::snapshot::{Identity, TreeNode};

const WIDENED_ON_HOST: &str = "† Its children ran on other threads, or after it had exited, so its \
    frame is as wide as their time and its own together.";
const WIDENED_ON_GPU: &str = "† Its children ran on other streams, or were timed when it was not, \
    so its frame is as wide as their time.";

const ON_IDLE: &str = "A span's frame is the time for which a device had nothing to run, while the \
    thread that launched its next work was in that span.";

/// A frame's `weight`, which sets its width, if that is clearly more than `own_ns`, the time that
/// is written on it.
fn widened(weight: u64, own_ns: u64) -> Option<u64> {
    (weight > own_ns.saturating_add(own_ns / 20)).then_some(weight)
}

/// What [`widened`] gives for a node by host time, and by GPU time.
fn widened_weights(report: &Report<'_>, at: usize) -> [Option<u64>; 2] {
    let node = &report.snapshot.tree()[at];
    [
        widened(report.tree.weights[at], node.host_ns.saturating_add(node.open_ns)),
        (estimated_weight(report.snapshot, node).or(node.gpu.gpu_ns))
            .and_then(|ns| widened(report.tree.gpu_weights[at], ns)),
    ]
}

/// A GPU time of a node, with a `*` if only some of the node's entries were timed.
fn on_gpu(node: &TreeNode, ns: Option<u64>) -> Option<String> {
    ns.map(|ns| nanos(ns) + if is_partly_timed(node) { "*" } else { "" })
}

/// The time that is written on a frame, for each kind of time that the graph can show. An example
/// is `1.20 s + 9.00 s open`.
fn times(report: &Report<'_>, at: usize, [host_width, gpu_width]: [Option<u64>; 2]) -> Value {
    let node = &report.snapshot.tree()[at];
    let host = match (node.entries, node.open_ns) {
        (_, 0) => nanos(node.host_ns),
        (0, open_ns) => format!("{} open", nanos(open_ns)),
        (_, open_ns) => format!("{} + {} open", nanos(node.host_ns), nanos(open_ns)),
    };
    let estimated = estimated_weight(report.snapshot, node).map(estimate);
    let gpu = estimated.or(on_gpu(node, node.gpu.gpu_ns)).unwrap_or_default();
    let with = |own: String, width: Option<u64>| match width {
        Some(ns) => format!("{own} ({} with children†)", nanos(ns)),
        None => own,
    };
    let kernel = node.kernels.kernel_ns.map(nanos).unwrap_or_default();
    json!({"host": with(host, host_width), "gpu": with(gpu, gpu_width), "kernel": kernel, "idle": nanos(report.tree.idle_weights[at])})
}

/// The lines of a frame's tooltip.
fn facts(node: &TreeNode, entries_are_polls: bool, host_width: Option<u64>) -> Value {
    let once_exited = |text: String| (node.entries > 0).then_some(text);
    let facts = [
        (if entries_are_polls { "Polls" } else { "Entries" }, once_exited(count(node.entries))),
        ("Host time", once_exited(nanos(node.host_ns))),
        ("Host self", once_exited(nanos(node.host_self_ns))),
        ("Still open for", (node.open_ns > 0).then(|| nanos(node.open_ns))),
        ("With children on other threads", host_width.map(nanos)),
        ("GPU time", on_gpu(node, node.gpu.gpu_ns)),
        ("GPU self", on_gpu(node, node.gpu.gpu_self_ns)),
        ("Estimated GPU time", node.gpu.estimated_ns().map(estimate)),
        (
            "GPU idle in its own code",
            (node.gpu_idle_self_ns > 0).then(|| nanos(node.gpu_idle_self_ns)),
        ),
    ];
    let names = ["Kernel time", "Kernel self", "Launches", "Copy time", "Copied"];
    let launched = sums(&node.kernels).map(|cell| Some(cell.text).filter(|text| !text.is_empty()));
    facts
        .into_iter()
        .chain(names.into_iter().zip(launched))
        .filter_map(|(name, text)| Some(json!([name, text?])))
        .collect()
}

/// Returns the frames, the whole names of the kernels among them, and the footnotes.
pub(super) fn graph(report: &Report<'_>, max_kernels: usize) -> (Value, Value, Value) {
    let (tree, spans) = (&report.tree, report.snapshot.spans().iter());
    let polled: HashSet<&Identity> =
        spans.filter(|series| series.entries_are_polls()).map(|series| &series.id).collect();
    // A node's key is a hash of its path from the root. Its index would not do, since that may
    // change at each refresh of the live page.
    let mut keys: Vec<u64> = Vec::new();
    let mut frames: Vec<Value> = Vec::new();
    for (at, node) in report.snapshot.tree().iter().enumerate() {
        keys.push(FixedState::default().hash_one((node.parent.map(|up| keys[up]), &node.id)));
        let widened_weights = widened_weights(report, at);
        frames.push(json!({
            "key": key(keys[at]),
            "parent": node.parent,
            "name": tree.name(&report.names, at),
            "span": key(node.id.key()),
            "span_name": report.names.of(&node.id, None),
            "weights": {"host": tree.weights[at], "gpu": tree.gpu_weights[at], "kernel": tree.kernel_weights[at], "idle": tree.idle_weights[at]},
            "times": times(report, at, widened_weights),
            "facts": facts(node, polled.contains(&node.id), widened_weights[0]),
        }));
    }
    let extras = kernel_frames::add_frames(report, &mut frames, &keys, max_kernels);
    for (name, ns) in idle::frames_outside_spans(report.snapshot) {
        let path = FixedState::default().hash_one(("idle", name));
        frames.push(frame_of_no_span(path, name, ("idle", "Idle time"), ns, nanos(ns)));
    }
    (frames.into(), extras.whole_names.into(), footnotes(report, &extras.footnotes))
}

/// The footnotes that explain the signs on the frames, for each kind of time.
fn footnotes(report: &Report<'_>, on_kernels: &[String]) -> Value {
    let nodes = report.snapshot.tree();
    let [host, gpu] =
        [0, 1].map(|clock| (0..nodes.len()).any(|at| widened_weights(report, at)[clock].is_some()));
    let partly_timed = nodes.iter().any(is_partly_timed).then_some(PARTLY_TIMED);
    let estimated = nodes.iter().find_map(|node| node.gpu.estimated_ns()).map(|_| ESTIMATED);
    json!({
        "host": Vec::from_iter(host.then_some(WIDENED_ON_HOST)),
        "gpu": Vec::from_iter([partly_timed, estimated, gpu.then_some(WIDENED_ON_GPU)].into_iter().flatten()),
        "kernel": on_kernels,
        "idle": [ON_IDLE],
    })
}
