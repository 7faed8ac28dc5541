//! The result of `diff`, and how it is printed: a line with the overall verdict, a table, and
//! further lines that each have a label.

use std::process::ExitCode;

use crate::cli::{Fallible, print};
use crate::render::human::count;
use crate::render::markdown;
use crate::render::table::Table;

/// The most names in one list, unless `--all` is given.
const MAX_NAMED: usize = 20;

#[derive(Clone, Copy, clap::ValueEnum)]
pub(in crate::cli) enum DiffFormat {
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
    /// Prints the findings, and returns the program's exit status.
    pub(in crate::cli) fn print(&self, format: DiffFormat) -> Fallible<ExitCode> {
        let Self { fails, verdict, table, lines } = self;
        let gap = if lines.is_empty() { "" } else { "\n" };
        print(|out| match format {
            DiffFormat::Text => {
                write!(out, "{verdict}\n{table}{gap}")?;
                for (label, text) in lines {
                    writeln!(out, "{label}: {text}")?;
                }
                Ok(())
            }
            DiffFormat::Markdown => {
                writeln!(out, "### tracing-gpu: {verdict}")?;
                markdown::table(out, table)?;
                write!(out, "{gap}")?;
                for (label, text) in lines {
                    markdown::item(out, label, text)?;
                }
                Ok(())
            }
        })?;
        Ok(ExitCode::from(u8::from(*fails)))
    }
}

/// Joins the names with commas. Unless `all` is set, a long list is cut, and ends with words such
/// as "and 7 more".
pub(super) fn list(names: impl ExactSizeIterator<Item = String>, all: bool) -> String {
    let named = if all { names.len() } else { names.len().min(MAX_NAMED) };
    let others = names.len() - named;
    let others = (others > 0).then(|| format!("and {} more", count(others as u64)));
    names.take(named).chain(others).collect::<Vec<_>>().join(", ")
}
