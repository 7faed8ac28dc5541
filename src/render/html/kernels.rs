//! The frames that the flame graph has only by kernel time: each kernel, under the span that launched it.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use serde_json::{Value, json};

use super::key;
use crate::render::Report;
use crate::render::human::{count, nanos, share, total};
use crate::render::kernels::NO_SPAN;
use crate::render::kernels::flat::{NO_SPAN_KEY, whole_name};
use crate::render::kernels::leaves::{Leaf, Leaves};

/// Among very many kernels, one gets a frame if it has at least one part in this many of all kernel time.
const MAX_FRAMES: u64 = 10_000;

const SHARED: &str = "~ Its span launches kernels from several places in the tree, which share \
    each kernel in proportion to their kernel self time.";

/// What goes with the frames of kernels.
#[derive(Default)]
pub(super) struct Added {
    /// The frames refer to these by their places, since a long name can be in many frames.
    pub(super) whole_names: Vec<String>,
    pub(super) footnotes: Vec<String>,
}

/// Adds to the frames of the tree's nodes, which have these keys. If that takes no more than
/// `max_kernels` frames, even the shortest kernel gets one.
pub(super) fn add_frames(
    report: &Report<'_>,
    frames: &mut Vec<Value>,
    keys: &[u64],
    max_kernels: usize,
) -> Added {
    let (nodes, leaves) = (report.snapshot.tree(), Leaves::new(report.snapshot));
    let outside_ns = leaves.time_under(None);
    let own_times = nodes.iter().filter_map(|node| node.kernels.kernel_self_ns);
    let all_ns = total(own_times.chain([outside_ns]));

    let mut parents = Vec::from_iter(nodes.iter().enumerate().map(|(at, node)| (at, Some(node))));
    if outside_ns > 0 {
        parents.push((frames.len(), None));
        frames.push(frame(NO_SPAN_KEY, NO_SPAN, outside_ns, nanos(outside_ns)));
    }
    let mut all_leaves = parents.iter().flat_map(|&(_, node)| leaves.under(node));
    let has_too_many = all_leaves.nth(max_kernels).is_some();
    let least_ns = if has_too_many { all_ns.div_ceil(MAX_FRAMES) } else { 0 };

    let mut added = Added::default();
    let mut places: HashMap<&str, usize> = HashMap::default();
    let (mut has_shared, mut left_out_ns) = (false, 0_u64);
    for &(at, node) in &parents {
        let mut drawn_ns = 0_u64;
        for leaf in leaves.under(node) {
            if leaf.ns < least_ns {
                let rest_ns = leaves.time_under(node).saturating_sub(drawn_ns);
                left_out_ns = left_out_ns.saturating_add(rest_ns);
                break;
            }
            drawn_ns = drawn_ns.saturating_add(leaf.ns);
            has_shared |= leaf.is_shared;
            let place = *places.entry(leaf.row.name()).or_insert_with(|| {
                added.whole_names.push(whole_name(leaf.row));
                added.whole_names.len() - 1
            });
            let mut frame = leaf_frame(keys.get(at).copied(), &leaf);
            frame["parent"] = at.into();
            frame["span"] = frames[at]["span"].clone();
            frame["kernel"] = place.into();
            frames.push(frame);
        }
    }
    if has_shared {
        added.footnotes.push(SHARED.to_owned());
    }
    if left_out_ns > 0 {
        added.footnotes.push(format!(
            "Kernels of under 0.01% each have no frame, so the search misses them. Together they \
             have {} of kernel time.",
            share(left_out_ns, all_ns),
        ));
    }
    added
}

/// A top-level frame that has time on only one clock. `fact` is what its tooltip calls that time.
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

fn frame(path: u64, name: &str, ns: u64, time: String) -> Value {
    frame_of_no_span(path, name, ("kernel", "Kernel time"), ns, time)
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
