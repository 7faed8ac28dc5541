//! The arguments of the `diff` command, which compares old runs with new ones. `gate` does the
//! work.

use std::path::PathBuf;
use std::process::ExitCode;

use super::Fallible;
use super::gate::{self, DiffFormat, Rules};

const USAGE: &str = "tracing-gpu diff [OPTIONS] --old <FILE>... --new <FILE>...
       tracing-gpu diff [OPTIONS] <OLD> <NEW>";

/// Compare old and new runs, and exit with 1 if a span is slower or the runs did different work
///
/// A change is judged against the noise between runs, so give three runs a side or more. With one
/// run a side, a doubling fails, and a small change is inconclusive.
///
/// For a job with several ranks, merge each run first: tracing-gpu report run/*.json -o run.json
#[derive(clap::Args)]
#[command(override_usage = USAGE)]
pub(super) struct DiffArguments {
    /// The snapshot of the one run to compare with
    #[arg(required_unless_present_any = ["old_runs", "new_runs"])]
    #[arg(conflicts_with_all = ["old_runs", "new_runs"])]
    old: Option<PathBuf>,
    /// The snapshot of the one run to judge
    #[arg(required_unless_present_any = ["old_runs", "new_runs"])]
    new: Option<PathBuf>,
    /// The runs to compare with, one snapshot each
    #[arg(long = "old", value_name = "FILE", num_args = 1.., requires = "new_runs")]
    old_runs: Vec<PathBuf>,
    /// The runs to judge, one snapshot each
    #[arg(long = "new", value_name = "FILE", num_args = 1.., requires = "old_runs")]
    new_runs: Vec<PathBuf>,
    /// Fail if a span's time per call has grown by more than this
    #[arg(long, value_name = "PERCENT", default_value = "10%", value_parser = percent)]
    fail_over: f64,
    /// Leave out spans that have less than this share of the time in both runs
    #[arg(long, value_name = "PERCENT", default_value = "1%", value_parser = percent)]
    min_share: f64,
    /// Leave out spans that take fewer milliseconds than this in all, in both runs
    #[arg(long, value_name = "MS", default_value = "1", value_parser = number)]
    min_ms: f64,
    /// Do not fail because the sides did different work, as after a change to the benchmark itself
    #[arg(long)]
    allow_different_work: bool,
    /// Markdown suits a pull request
    #[arg(long, short, default_value = "text")]
    format: DiffFormat,
    /// Shorten no names and no lists
    #[arg(long)]
    all: bool,
}

fn number(text: &str) -> Result<f64, &'static str> {
    let number =
        text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("expected a number that is not negative")
}

/// Parses a percentage. The `%` is required, since `0.1` could mean either 10% or 0.1%.
fn percent(text: &str) -> Result<f64, &'static str> {
    number(text.strip_suffix('%').ok_or("expected a percentage with a % sign, such as 10%")?)
}

pub(super) fn run(arguments: &DiffArguments) -> Fallible<ExitCode> {
    let rules = Rules {
        fail_over: arguments.fail_over / 100.0,
        min_share: arguments.min_share / 100.0,
        min_ns: arguments.min_ms * 1e6,
        allow_different_work: arguments.allow_different_work,
        allow_cut: arguments.old.is_some(),
        show_all: arguments.all,
    };
    let sides = match arguments.old {
        Some(_) => [arguments.old.as_slice(), arguments.new.as_slice()],
        None => [&arguments.old_runs[..], &arguments.new_runs],
    };
    gate::judge(sides, &rules)?.print(arguments.format)
}
