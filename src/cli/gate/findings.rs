//! What `diff` prints: a verdict, a table, and labelled lines.

use std::process::ExitCode;

use crate::cli::{Fallible, print};
use crate::render::human::count;
use crate::render::markdown;
use crate::render::table::Table;

/// How many spans a list names.
const MAX_NAMED: usize = 20;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(in crate::cli) enum Format {
    Text,
    #[value(alias = "md")]
    Markdown,
}

/// A label, such as `warning`, and its text.
pub(super) type Line = (&'static str, String);

pub(in crate::cli) struct Findings {
    pub(super) fails: bool,
    pub(super) verdict: String,
    pub(super) table: Table,
    pub(super) lines: Vec<Line>,
}

impl Findings {
    /// Prints them, and gives the program's exit status.
    pub(in crate::cli) fn print(&self, format: Format) -> Fallible<ExitCode> {
        let Self { fails, verdict, table, lines } = self;
        let gap = if lines.is_empty() { "" } else { "\n" };
        print(|out| match format {
            Format::Text => {
                write!(out, "{verdict}\n{table}{gap}")?;
                lines.iter().try_for_each(|(label, text)| writeln!(out, "{label}: {text}"))
            }
            Format::Markdown => {
                writeln!(out, "### tracing-gpu: {verdict}")?;
                markdown::table(out, table)?;
                write!(out, "{gap}")?;
                lines.iter().try_for_each(|(label, text)| markdown::item(out, label, text))
            }
        })?;
        Ok(ExitCode::from(u8::from(*fails)))
    }
}

/// The names with commas between them. Unless `all` is set, a long list ends with "and 7 more".
pub(super) fn list(names: impl ExactSizeIterator<Item = String>, all: bool) -> String {
    let named = if all { names.len() } else { names.len().min(MAX_NAMED) };
    let others = names.len() - named;
    let others = (others > 0).then(|| format!("and {} more", count(others as u64)));
    names.take(named).chain(others).collect::<Vec<_>>().join(", ")
}
