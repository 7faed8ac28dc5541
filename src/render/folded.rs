//! Writes the call tree as folded stacks, the input format of flame graph tools.
//!
//! Each line is a path of spans followed by its self time in nanoseconds, such as
//! `step;forward;attention 1500`.

use std::io::{self, Write};

use crate::render::human::total;
use crate::render::kernels::NO_SPAN;
use crate::render::kernels::by_node::KernelsByNode;
use crate::render::{Report, idle};

/// Which kind of time gives the stacks their weights.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Weight {
    Host,
    Gpu,
    Kernel,
    Idle,
}

/// Changes a name so that the tools read it as one frame. They would take a semicolon as the start
/// of a new frame, a leading `#` as a comment, and a last word that is a number as a weight.
fn frame_name(name: &str) -> String {
    let mut name = name.trim().replace(';', ":");
    let is_number = |word: &str| word.parse::<f64>().is_ok();
    if let Some((start, number)) = name.rsplit_once(' ').filter(|(_, last)| is_number(last)) {
        name = format!("{start}_{number}");
    }
    if name.is_empty() || name.starts_with('#') { format!("_{name}") } else { name }
}

/// Writes the stacks. With [`Weight::Kernel`], each kernel is a further frame under the span that
/// launched it.
pub(crate) fn write(out: &mut dyn Write, report: &Report<'_>, weight: Weight) -> io::Result<()> {
    let (nodes, tree) = (report.snapshot.tree(), &report.tree);
    let weights = match weight {
        Weight::Host => &tree.weights,
        Weight::Gpu => &tree.gpu_weights,
        Weight::Kernel => &tree.kernel_weights,
        Weight::Idle => &tree.idle_weights,
    };
    let by_node = (weight == Weight::Kernel).then(|| KernelsByNode::new(report.snapshot));
    let kernels_under = |node| by_node.iter().flat_map(move |by_node| by_node.under(node));
    let frames: Vec<String> =
        (0..nodes.len()).map(|at| frame_name(&tree.name(&report.names, at))).collect();
    // A stack is written if the report shows any of the spans in it.
    let mut is_shown = tree.selected(report);
    for (at, node) in nodes.iter().enumerate() {
        is_shown[at] |= node.parent.is_some_and(|parent| is_shown[parent]);
        let children_ns = total(tree.children[at].iter().map(|&child| weights[child]));
        let mut self_ns = weights[at].saturating_sub(children_ns);
        if !is_shown[at] || self_ns == 0 {
            continue;
        }
        let path = std::iter::successors(Some(at), |&at| nodes[at].parent);
        let mut stack: Vec<&str> = path.map(|at| frames[at].as_str()).collect();
        stack.reverse();
        let stack = stack.join(";");
        for kernel in kernels_under(Some(node)) {
            writeln!(out, "{stack};{} {}", frame_name(kernel.name), kernel.ns)?;
            self_ns = self_ns.saturating_sub(kernel.ns);
        }
        if self_ns > 0 {
            writeln!(out, "{stack} {self_ns}")?;
        }
    }
    if weight == Weight::Idle && !report.is_selection() {
        for (name, ns) in idle::frames_outside_spans(report.snapshot) {
            writeln!(out, "{name} {ns}")?;
        }
    }
    if !report.is_selection() {
        for kernel in kernels_under(None) {
            writeln!(out, "{NO_SPAN};{} {}", frame_name(kernel.name), kernel.ns)?;
        }
    }
    Ok(())
}
