//! Writes a report in GitHub's Markdown. `tracing-gpu diff` uses the tables and list items too.

use std::io::{self, Write};

use crate::render::table::Table;
use crate::render::{Report, Verdict};

/// Escapes everything in a printable text that Markdown or HTML would act on.
fn escape(text: &str) -> String {
    let characters: Vec<char> = text.chars().collect();
    let is_word = |at: Option<usize>| {
        at.and_then(|at| characters.get(at)).is_some_and(|c| c.is_alphanumeric())
    };
    let mut escaped = String::new();
    for (at, &character) in characters.iter().enumerate() {
        match character {
            // Parsers disagree on what a backslash before a pipe means, but they all read numeric
            // character references alike.
            '|' | '<' | '>' | '&' | '\\' => escaped += &format!("&#{};", u32::from(character)),
            // GitHub would notify the user that `@name` names, however the sign is escaped. A
            // zero-width space after the sign prevents that.
            '@' => escaped += "@&#8203;",
            '_' if is_word(at.checked_sub(1)) && is_word(Some(at + 1)) => escaped.push('_'),
            '_' | '*' | '`' | '[' | ']' | '~' | '$' | '#' => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
    }
    escaped
}

pub(crate) fn table(out: &mut dyn Write, table: &Table) -> io::Result<()> {
    for (at, row) in table.cells().into_iter().enumerate() {
        let cells: Vec<String> = row.into_iter().map(escape).collect();
        writeln!(out, "{}| {} |", if at == 0 { "\n" } else { "" }, cells.join(" | "))?;
        if at == 0 {
            writeln!(out, "|---|{}", "--:|".repeat(cells.len() - 1))?;
        }
    }
    Ok(())
}

/// Writes one item of a list. The label comes first, so that the text cannot start a Markdown block
/// of its own, such as a heading.
pub(crate) fn item(out: &mut dyn Write, label: &str, text: &str) -> io::Result<()> {
    writeln!(out, "- **{label}:** {}", escape(text))
}

fn in_one_line(Verdict { sentence, points }: &Verdict) -> String {
    let points = Vec::from_iter(points.iter().map(|point| point.trim_start())).join("; ");
    if points.is_empty() { sentence.clone() } else { format!("{sentence}: {points}") }
}

pub(crate) fn report(out: &mut dyn Write, report: &Report<'_>) -> io::Result<()> {
    if let Some(header) = report.header() {
        writeln!(out, "## {}\n", escape(&header))?;
    }
    writeln!(out, "**{}**", report.first_line())?;
    if let Some(help) = report.help() {
        write!(out, "\n{help}")?;
    }
    let lists = [
        ("stuck", report.stuck_calls().iter().map(|clauses| clauses.join("; ")).collect()),
        ("straggler", report.stragglers()),
        ("limit", report.verdicts().iter().map(in_one_line).collect()),
        (
            "slow call",
            report.stalls_to_show().iter().map(|call| report.explain(call).join("; ")).collect(),
        ),
        ("warning", report.warnings()),
        ("note", report.notes()),
    ];
    if lists.iter().any(|(_, lines)| !lines.is_empty()) {
        writeln!(out)?;
    }
    for (label, lines) in &lists {
        for line in lines {
            item(out, label, line)?;
        }
    }
    let tree = report.call_tree();
    if !tree.is_empty() {
        // The tree is an indented code block, since a span's name could close a fenced one.
        writeln!(out, "\n### Call tree\n")?;
        for line in tree.lines().skip(1) {
            writeln!(out, "    {line}")?;
        }
    }
    for (title, rows) in report.span_tables().into_iter().chain(report.other_tables()) {
        if !rows.cells().is_empty() {
            writeln!(out, "\n### {title}")?;
            table(out, &rows)?;
        }
    }
    let names = report.whole_kernel_names();
    if !names.is_empty() {
        writeln!(out, "\n### Kernels' whole names\n")?;
        for name in &names {
            item(out, "kernel", name)?;
        }
    }
    Ok(())
}
