//! Adds a frame for each kernel to the flame graph, under the span that launched it. These frames
//! show only when the graph is drawn by kernel time.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use serde_json::{Value, json};

use super::key;
use crate::render::Report;
use crate::render::human::{count, nanos, share, total};
use crate::render::kernels::NO_SPAN;
use crate::render::kernels::by_node::{KernelsByNode, NodeKernel};
use crate::render::kernels::sortable_table::{NO_SPAN_KEY, whole_name};

/// If there are too many kernels to draw them all, a kernel gets a frame only if it has at least 1
/// / `MAX_FRAMES` of all kernel time.
const MAX_FRAMES: u64 = 10_000;

const SHARED: &str = "~ Its span launches kernels from several places in the tree, which share \
    each kernel in proportion to their kernel self time.";

/// The further data that the frames of kernels need.
#[derive(Default)]
pub(super) struct KernelFrameExtras {
    /// The kernels' whole names. A frame has an index into this list, since one long name can be in
    /// many frames.
    pub(super) whole_names: Vec<String>,
    pub(super) footnotes: Vec<String>,
}

/// Appends the kernels' frames to `frames`, which has a frame for each node of the call tree.
/// `keys` has the keys of those nodes. If the kernels need no more than `max_kernels` frames, even
/// the shortest gets one.
pub(super) fn add_frames(
    report: &Report<'_>,
    frames: &mut Vec<Value>,
    keys: &[u64],
    max_kernels: usize,
) -> KernelFrameExtras {
    let (nodes, kernels) = (report.snapshot.tree(), KernelsByNode::new(report.snapshot));
    let outside_ns = kernels.time_under(None);
    let own_times = nodes.iter().filter_map(|node| node.kernels.kernel_self_ns);
    let all_ns = total(own_times.chain([outside_ns]));

    let mut parents = Vec::from_iter(nodes.iter().enumerate().map(|(at, node)| (at, Some(node))));
    if outside_ns > 0 {
        parents.push((frames.len(), None));
        frames.push(kernel_time_frame(NO_SPAN_KEY, NO_SPAN, outside_ns, nanos(outside_ns)));
    }
    let mut all_kernels = parents.iter().flat_map(|&(_, node)| kernels.under(node));
    let has_too_many = all_kernels.nth(max_kernels).is_some();
    let least_ns = if has_too_many { all_ns.div_ceil(MAX_FRAMES) } else { 0 };

    let mut extras = KernelFrameExtras::default();
    let mut name_indexes: HashMap<&str, usize> = HashMap::default();
    let (mut has_shared, mut left_out_ns) = (false, 0_u64);
    for &(at, node) in &parents {
        let mut drawn_ns = 0_u64;
        for kernel in kernels.under(node) {
            if kernel.ns < least_ns {
                let rest_ns = kernels.time_under(node).saturating_sub(drawn_ns);
                left_out_ns = left_out_ns.saturating_add(rest_ns);
                break;
            }
            drawn_ns = drawn_ns.saturating_add(kernel.ns);
            has_shared |= kernel.is_shared;
            let name_index = *name_indexes.entry(kernel.row.name()).or_insert_with(|| {
                extras.whole_names.push(whole_name(kernel.row));
                extras.whole_names.len() - 1
            });
            let mut frame = kernel_frame(keys.get(at).copied(), &kernel);
            frame["parent"] = at.into();
            frame["span"] = frames[at]["span"].clone();
            frame["kernel"] = name_index.into();
            frames.push(frame);
        }
    }
    if has_shared {
        extras.footnotes.push(SHARED.to_owned());
    }
    if left_out_ns > 0 {
        extras.footnotes.push(format!(
            "Kernels of under 0.01% each have no frame, so the search misses them. Together they \
             have {} of kernel time.",
            share(left_out_ns, all_ns),
        ));
    }
    extras
}

/// A top-level frame that belongs to no span, and has only the kind of time that `clock` names.
/// `fact` is what its tooltip calls that time, and `path` is its key.
pub(super) fn frame_of_no_span(
    path: u64,
    name: &str,
    (clock, fact): (&str, &str),
    ns: u64,
    time: String,
) -> Value {
    let mut frame = json!({
        "key": key(path),
        "parent": null,
        "name": name,
        "span": key(NO_SPAN_KEY),
        "span_name": name,
        "weights": {"host": 0, "gpu": 0, "kernel": 0, "idle": 0},
        "times": {"host": "", "gpu": "", "kernel": "", "idle": ""},
        "facts": [[fact, time]],
    });
    (frame["weights"][clock], frame["times"][clock]) = (ns.into(), time.into());
    frame
}

fn kernel_time_frame(path: u64, name: &str, ns: u64, time: String) -> Value {
    frame_of_no_span(path, name, ("kernel", "Kernel time"), ns, time)
}

fn kernel_frame(parent: Option<u64>, kernel: &NodeKernel<'_>) -> Value {
    let path = FixedState::default().hash_one((parent, kernel.row.name()));
    if kernel.is_shared {
        return kernel_time_frame(path, kernel.name, kernel.ns, format!("~{}", nanos(kernel.ns)));
    }
    let mut frame = kernel_time_frame(path, kernel.name, kernel.ns, nanos(kernel.ns));
    frame["facts"] = json!([["Kernel time", nanos(kernel.ns)], ["Runs", count(kernel.row.count)]]);
    frame
}
