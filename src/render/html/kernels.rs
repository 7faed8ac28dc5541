//! The frames that the flame graph has only by kernel time: each kernel, under the span that launched it.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use serde_json::{Value, json};

use super::key;
use crate::render::Report;
use crate::render::human::{count, nanos, total};
use crate::render::kernels::NO_SPAN;
use crate::render::kernels::leaves::{Leaf, Leaves};

/// A kernel gets a frame if it has at least one part in this many of all kernel time.
const MAX_FRAMES: u64 = 10_000;

const SHARED: &str = "~ Its span launches kernels from several places in the tree, which share \
    each kernel in proportion to their kernel self time.";

/// Adds to the frames of the tree's nodes, which have these keys. It returns the footnote, if one is needed.
pub(super) fn add_frames(
    report: &Report<'_>,
    frames: &mut Vec<Value>,
    keys: &[u64],
) -> Option<&'static str> {
    let (nodes, leaves) = (report.snapshot.tree(), Leaves::new(report.snapshot));
    let outside_ns = total(leaves.under(None).map(|leaf| leaf.ns));
    let own_times = nodes.iter().filter_map(|node| node.kernels.kernel_self_ns);
    let least_ns = total(own_times.chain([outside_ns])).div_ceil(MAX_FRAMES);

    let mut parents = Vec::from_iter(nodes.iter().enumerate().map(|(at, node)| (at, Some(node))));
    if outside_ns > 0 {
        parents.push((frames.len(), None));
        frames.push(frame(0, NO_SPAN, outside_ns, nanos(outside_ns)));
    }
    let mut footnote = None;
    for (at, node) in parents {
        for leaf in leaves.under(node).take_while(|leaf| leaf.ns >= least_ns) {
            footnote = footnote.or(leaf.is_shared.then_some(SHARED));
            let mut frame = leaf_frame(keys.get(at).copied(), &leaf);
            frame["parent"] = at.into();
            frame["span"] = node.map(|node| key(node.id.key())).into();
            frames.push(frame);
        }
    }
    footnote
}

fn frame(path: u64, name: &str, ns: u64, time: String) -> Value {
    json!({
        "key": key(path),
        "parent": null,
        "name": name,
        "span": null,
        "span_name": name,
        "weights": {"host": 0, "gpu": 0, "kernel": ns},
        "times": {"host": "", "gpu": "", "kernel": time},
        "facts": [["Kernel time", time]],
    })
}

fn leaf_frame(parent: Option<u64>, leaf: &Leaf<'_>) -> Value {
    let path = FixedState::default().hash_one((parent, leaf.row.name()));
    if leaf.is_shared {
        return frame(path, leaf.name, leaf.ns, format!("~{}", nanos(leaf.ns)));
    }
    let mut frame = frame(path, leaf.name, leaf.ns, nanos(leaf.ns));
    frame["facts"] = json!([["Kernel time", nanos(leaf.ns)], ["Runs", count(leaf.row.count)]]);
    frame
}
