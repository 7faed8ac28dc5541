//! The call tree as folded stacks, for flame graph tools. A weight is self time in nanoseconds.

use std::io::{self, Write};

use crate::render::kernels::NO_SPAN;
use crate::render::kernels::leaves::Leaves;
use crate::render::{Clock, Report};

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
pub(crate) fn write(out: &mut dyn Write, report: &Report<'_>, clock: Clock) -> io::Result<()> {
    let (nodes, tree) = (report.snapshot.tree(), &report.tree);
    let weights = match clock {
        Clock::Host => &tree.weights,
        Clock::Gpu => &tree.gpu_weights,
        Clock::Kernel => &tree.kernel_weights,
    };
    let leaves = (clock == Clock::Kernel).then(|| Leaves::new(report.snapshot));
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
    let mut outside = under(None).filter(|_| !report.is_selection());
    outside.try_for_each(|leaf| writeln!(out, "{NO_SPAN};{} {}", frame(leaf.name), leaf.ns))
}
