//! `tracing-gpu diff`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use super::compare::{Change, Comparison, Rules, compare};
use super::findings::{self, Findings, Format, Line};
use super::{Fallible, gate, load};
use crate::render::Report;
use crate::render::human::{count, nanos};
use crate::render::names::Names;
use crate::render::table::Table;
use crate::snapshot::{Identity, Series, Snapshot};

const USAGE: &str = "tracing-gpu diff [OPTIONS] --old <FILE>... --new <FILE>...
       tracing-gpu diff [OPTIONS] <OLD> <NEW>";

const ONE_RUN_IS_NOISY: &str = "one run a side cannot tell a regression from noise; to allow for \
    noise, give three runs a side: tracing-gpu diff --old FILES... --new FILES...";

/// Compare the time per call of old and new runs, and exit with 1 if a span has become slower
///
/// With --old and --new, a change is judged against the noise between runs. Give three runs a side
/// or more. With two files alone, their means are compared, and noise can fail the gate.
///
/// For a job with several ranks, merge each run first: tracing-gpu report run/*.json -o run.json
#[derive(clap::Args)]
#[command(override_usage = USAGE)]
pub(super) struct Arguments {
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
    /// Markdown suits a pull request
    #[arg(long, short, default_value = "text")]
    format: Format,
    /// Shorten no names and no lists
    #[arg(long)]
    all: bool,
}

fn number(text: &str) -> Result<f64, &'static str> {
    let number =
        text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or("expected a number that is not negative")
}

/// The sign is required, since 0.1 could mean a tenth or a thousandth.
fn percent(text: &str) -> Result<f64, &'static str> {
    number(text.strip_suffix('%').ok_or("expected a percentage with a % sign, such as 10%")?)
}

fn name(change: &Change<'_>, names: &Names<'_>) -> String {
    match change.series[..] {
        [series] => names.of(&series.id, None),
        ref all => {
            let span = Identity { labels: BTreeMap::new(), ..all[0].id.clone() };
            format!("{} ({} small series)", names.of(&span, None), count(all.len() as u64))
        }
    }
}

fn row(change: &Change<'_>, names: &Names<'_>, rules: &Rules) -> [String; 7] {
    let [old_calls, new_calls] = [change.old.calls, change.new.calls].map(count);
    // Adding zero turns -0.0 into 0.0.
    let growth = (change.growth() * 1000.0).round() / 10.0 + 0.0;
    [
        name(change, names),
        change.measure.name().to_owned(),
        if old_calls == new_calls { new_calls } else { format!("{old_calls} → {new_calls}") },
        nanos(change.old.per_call_ns.round() as u64),
        nanos(change.new.per_call_ns.round() as u64),
        if growth.is_finite() { format!("{growth:+.1}%") } else { "from zero".to_owned() },
        if change.is_regression(rules) { "REGRESSION" } else { "" }.to_owned(),
    ]
}

/// What was not compared, each list under its label.
fn lists(found: &Comparison<'_>, names: &Names<'_>, arguments: &Arguments) -> Vec<Line> {
    let Arguments { min_share, min_ms, all, .. } = arguments;
    let too_small = format!("under {min_share}% of the time or {min_ms} ms in both runs: ");
    let list = |spans: &[&Series]| {
        findings::list(spans.iter().map(|series| names.of(&series.id, None)), *all)
    };
    let lists = [
        ("only in the new run", "", &found.came),
        ("only in the old run", "", &found.went),
        ("left out", &too_small, &found.too_small),
        ("left out", "no finished call in one of the runs: ", &found.unfinished),
        ("left out", "GPU time, which only one of the runs has: ", &found.gpu_in_one),
        ("left out", "kernel time, which only one of the runs has: ", &found.kernels_in_one),
    ];
    let lists = lists.into_iter().filter(|(_, _, spans)| !spans.is_empty());
    lists.map(|(label, reason, spans)| (label, reason.to_owned() + &list(spans))).collect()
}

/// What a reader could wrongly take to be compared, or to be alike.
fn caveats(old: &Snapshot, new: &Snapshot) -> impl Iterator<Item = Line> {
    let has_timers = !(new.metrics.is_empty() && new.timers.is_empty());
    let [then, now] = [old, new].map(|run| count(run.processes.len() as u64));
    let timers = has_timers.then(|| "metrics and timers, which are not compared".to_owned());
    let processes = (then != now)
        .then(|| format!("the runs differ in their number of processes: {then} → {now}"));
    let cut = (old.is_cut || new.is_cut)
        .then(|| "a run was cut by --top or --filter, so spans are missing from it".to_owned());
    [("left out", timers), ("warning", processes), ("warning", cut)]
        .into_iter()
        .filter_map(|(label, text)| Some((label, text?)))
}

pub(super) fn run(arguments: &Arguments) -> Fallible<ExitCode> {
    let rules = Rules {
        fail_over: arguments.fail_over / 100.0,
        min_share: arguments.min_share / 100.0,
        min_ns: arguments.min_ms * 1e6,
    };
    let Some((old, new)) = arguments.old.as_deref().zip(arguments.new.as_deref()) else {
        let sides = [&arguments.old_runs[..], &arguments.new_runs];
        return gate::judge(sides, &rules, arguments.all)?.print(arguments.format);
    };
    let findings = two_files([old, new], &rules, arguments)?;
    let status = findings.print(arguments.format)?;
    if findings.is_regression {
        crate::base::warn(ONE_RUN_IS_NOISY);
    }
    Ok(status)
}

fn two_files(paths: [&Path; 2], rules: &Rules, arguments: &Arguments) -> Fallible<Findings> {
    load::check_standard_input(&paths)?;
    let (old, new) = (load::one(paths[0], None)?, load::one(paths[1], None)?);
    // A gate with nothing to judge must not pass.
    if let Some((path, _)) = paths.iter().zip([&old, &new]).find(|(_, run)| run.spans.is_empty()) {
        return Err(format!("{}: it has no spans to compare", path.display()).into());
    }
    let runs = [&old, &new].map(|run| Report::new(run, arguments.all));
    let found = compare(&runs[0], &runs[1], rules);
    let names =
        Names::among(old.spans.iter().chain(&new.spans).map(|series| &series.id), arguments.all);
    if let (Some(&gone), true) = (found.went.first(), found.went.len() == old.spans.len()) {
        let names = Names::among(std::iter::empty(), arguments.all);
        let [old, new] = [gone, found.came[0]].map(|series| {
            format!("{} in {:?}", names.of(&series.id, None), names.text(series.target()))
        });
        return Err(format!(
            "no span has the same target, name and labels in both runs, so nothing can be \
             compared: the old one has {old}, and the new one {new}"
        )
        .into());
    }

    let mut slower: Vec<_> =
        found.changes.iter().filter(|c| c.is_regression(rules)).map(|c| &c.series[0].id).collect();
    slower.sort();
    slower.dedup();
    let limit = arguments.fail_over;
    let verdict = match slower.len() {
        0 if found.changes.is_empty() => {
            "no regression: no span in both runs is large enough to compare".to_owned()
        }
        0 => format!("no regression: no span is more than {limit}% slower per call"),
        1 => format!("regression: 1 span is more than {limit}% slower per call"),
        spans => format!("regression: {spans} spans are more than {limit}% slower per call"),
    };
    let headings = ["span", "time", "calls", "old per call", "new per call", "change", ""];
    let table = Table::of(headings, &found.changes, true, |change| row(change, &names, rules));
    let mut lines = lists(&found, &names, arguments);
    lines.extend(caveats(&old, &new));
    for (run, report) in ["old", "new"].into_iter().zip(&runs) {
        lines.extend(
            report
                .warnings()
                .into_iter()
                .map(|warning| ("warning", format!("{run} run: {warning}"))),
        );
    }

    Ok(Findings { is_regression: !slower.is_empty(), verdict, table, lines })
}
