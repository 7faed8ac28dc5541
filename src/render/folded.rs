//! The call tree as folded stacks, for flame graph tools. A weight is self time in nanoseconds.

use std::io::{self, Write};

use crate::render::kernels::NO_SPAN;
use crate::render::kernels::leaves::Leaves;
use crate::render::{Report, idle};

/// The time by which the stacks are weighed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Weight {
    Host,
    Gpu,
    Kernel,
    Idle,
}

/// A semicolon would start a new frame, and `#` a comment. A last word that is a number would
/// be read as a weight.
fn frame(name: &str) -> String {
    let mut frame = name.trim().replace(';', ":");
    let is_number = |word: &str| word.parse::<f64>().is_ok();
    if let Some((start, number)) = frame.rsplit_once(' ').filter(|(_, last)| is_number(last)) {
        frame = format!("{start}_{number}");
    }
    if frame.is_empty() || frame.starts_with('#') { format!("_{frame}") } else { frame }
}

/// By kernel time, each kernel is a frame under the span that launched it.
pub(crate) fn write(out: &mut dyn Write, report: &Report<'_>, weight: Weight) -> io::Result<()> {
    let (nodes, tree) = (report.snapshot.tree(), &report.tree);
    let weights = match weight {
        Weight::Host => &tree.weights,
        Weight::Gpu => &tree.gpu_weights,
        Weight::Kernel => &tree.kernel_weights,
        Weight::Idle => &tree.idle_weights,
    };
    let leaves = (weight == Weight::Kernel).then(|| Leaves::new(report.snapshot));
    let under = |node| leaves.iter().flat_map(move |leaves| leaves.under(node));
    let frames: Vec<String> =
        (0..nodes.len()).map(|at| frame(&tree.name(&report.names, at))).collect();
    // A stack is shown if any of its frames is.
    let mut is_shown = tree.selected(report);
    for (at, node) in nodes.iter().enumerate() {
        is_shown[at] |= node.parent.is_some_and(|parent| is_shown[parent]);
        let mut own = tree.children[at]
            .iter()
            .fold(weights[at], |own, &child| own.saturating_sub(weights[child]));
        if !is_shown[at] || own == 0 {
            continue;
        }
        let path = std::iter::successors(Some(at), |&at| nodes[at].parent);
        let mut stack: Vec<&str> = path.map(|at| frames[at].as_str()).collect();
        stack.reverse();
        let stack = stack.join(";");
        for leaf in under(Some(node)) {
            writeln!(out, "{stack};{} {}", frame(leaf.name), leaf.ns)?;
            own = own.saturating_sub(leaf.ns);
        }
        if own > 0 {
            writeln!(out, "{stack} {own}")?;
        }
    }
    if weight == Weight::Idle && !report.is_selection() {
        for (name, ns) in idle::frames_outside_spans(report.snapshot) {
            writeln!(out, "{name} {ns}")?;
        }
    }
    let mut outside = under(None).filter(|_| !report.is_selection());
    outside.try_for_each(|leaf| writeln!(out, "{NO_SPAN};{} {}", frame(leaf.name), leaf.ns))
}
