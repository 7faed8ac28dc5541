//! Puts the gate's result into words.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::cause::{Cause, Causes};
use super::findings::{self, Findings, Line};
use super::runs::{self, Runs};
use super::shift::{MOST_RUNS, Shift};
use super::slow_runs::SlowRun;
use super::subjects::{LeftOut, TimedItem};
use super::time_kind::TimeKind;
use super::verdict::{Judged, Verdict};
use super::work::Difference;
use super::{NEW, OLD, Rules};
use crate::render::human::{count, nanos};
use crate::render::names::Names;
use crate::render::table::Table;
use crate::snapshot::Identity;

const HEADINGS: [&str; 7] =
    ["span", "time", "old mean", "new mean", "change in mean", "in fastest quarter", "verdict"];

const HOW_TO_QUIETEN: &str =
    "use a quieter machine, make more calls in each run, or raise --fail-over";

const ALL_SLOWER: &str = "everything is slower, as it would be on a slower machine; take the old \
    and the new runs in turn, on one machine";

const ONE_RUN: &str = "one run a side cannot tell a change from noise here, so give three or more";

const FEW_LONG_CALLS: &str =
    "a few long calls raised the mean, and more runs would show whether they were stalls";

const IF_IT_IS_MEANT: &str = "if the work was meant to change, pass --allow-different-work";

fn difference_line(difference: &Difference) -> Line {
    (if difference.fails() { "different work" } else { "inconclusive" }, difference.text.clone())
}

/// Turns the logarithm of a ratio into a change in percent, with its sign and with no `%`.
fn signed_percent(change: f64, decimals: usize) -> String {
    let scale = 10f64.powi(decimals as i32);
    // Adding zero turns -0.0 into 0.0.
    match (change.exp_m1() * 100.0 * scale).round() / scale + 0.0 {
        percent if percent < 1e6 => format!("{percent:+.decimals$}"),
        percent => format!("{percent:+.0e}"),
    }
}

fn with_interval(shift: Shift) -> String {
    let change = signed_percent(shift.change, 1);
    if shift.has_one_run_a_side() {
        format!("{change}%")
    } else {
        format!(
            "{change}% ({} to {})",
            signed_percent(shift.low(), 0),
            signed_percent(shift.high(), 0)
        )
    }
}

/// Rounds away the floating-point error of scaling an option's value, so that it is printed as the
/// user gave it.
fn as_given(value: f64) -> f64 {
    (value * 1e9).round() / 1e9
}

/// The subjects' indexes, in the order in which to show them. They are sorted by verdict. Among the
/// slower ones, the causes come before the ancestors that they slow. Within each such group, the
/// subject that gained or lost the most time comes first.
fn order(judged: &[Judged<'_>], causes: &Causes<'_>) -> Vec<usize> {
    let rank = |at: usize| match causes.get(&at) {
        Some(Cause::Own(under)) => u8::from(!under.is_empty()),
        Some(Cause::Child(..) | Cause::Waiting) => 2,
        Some(Cause::Unknown) => 3,
        Some(Cause::Through(_)) | None => 4,
    };
    let weights: Vec<f64> = (judged.iter().enumerate())
        .map(|(at, one)| {
            let total_ns = one.subject.typical(|reading| reading.total_ns())[OLD];
            match causes.get(&at) {
                // An ancestor takes longer than its descendants, so this lists the inner spans
                // first.
                Some(Cause::Through(_)) => -total_ns,
                _ => total_ns * one.change().exp_m1().abs(),
            }
        })
        .collect();
    let mut order: Vec<usize> = (0..judged.len()).collect();
    order.sort_by(|&a, &b| {
        let key = |at: usize| (judged[at].verdict, rank(at));
        key(a).cmp(&key(b)).then(weights[b].total_cmp(&weights[a]))
    });
    order
}

/// What is needed to put the judged subjects into words.
pub(super) struct FindingsWriter<'a> {
    pub(super) runs: &'a Runs,
    pub(super) rules: &'a Rules,
    pub(super) names: &'a Names<'a>,
    pub(super) differences: &'a [Difference],
}

impl FindingsWriter<'_> {
    pub(super) fn findings(
        &self,
        judged: &[Judged<'_>],
        causes: &Causes<'_>,
        left_out: &LeftOut<'_>,
        slow_runs: &[SlowRun],
    ) -> Findings {
        let order = order(judged, causes);
        let rows: Vec<&Judged<'_>> = order.iter().map(|&at| &judged[at]).collect();
        let mut lines: Vec<Line> = self.differences.iter().map(difference_line).collect();
        lines.extend(self.blame(&order, judged, causes));
        lines.extend(self.advice(&rows));
        lines.extend(slow_runs.iter().map(|slow| self.slow_run(slow)));
        lines.extend(self.lists(left_out));
        if self.is_different_work() {
            lines.push(("note", IF_IT_IS_MEANT.to_owned()));
        }
        if self.is_all_slower(judged) {
            lines.push(("note", ALL_SLOWER.to_owned()));
        }
        lines.extend(runs::warnings(self.runs).into_iter().map(|warning| ("warning", warning)));
        Findings {
            fails: !causes.is_empty() || self.is_different_work(),
            verdict: self.verdict(judged),
            table: Table::of(HEADINGS, &rows, self.rules.show_all, |row| self.row(row)),
            lines,
        }
    }

    fn name(&self, item: &TimedItem<'_>) -> String {
        match item {
            TimedItem::Metric(name) => format!("{} (metric)", self.names.text(name)),
            TimedItem::Timer(name) => format!("{} (timer)", self.names.text(name)),
            TimedItem::Span(series) if series.len() == 1 => self.names.of(series[0], None),
            TimedItem::Span(series) => {
                let span = Identity { labels: BTreeMap::new(), ..series[0].clone() };
                let span = self.names.of(&span, None);
                format!("{span} ({} small series)", count(series.len() as u64))
            }
        }
    }

    /// A subject's name in a sentence. It includes the kind of time, unless that is host time.
    fn title(&self, judged: &Judged<'_>) -> String {
        let name = self.name(&judged.subject.item);
        match judged.subject.time_kind {
            TimeKind::Host => name,
            other => format!("{name} ({})", other.name()),
        }
    }

    fn titles(&self, rows: &[&Judged<'_>]) -> String {
        findings::list(rows.iter().map(|row| self.title(row)), self.rules.show_all)
    }

    fn has_one_run_a_side(&self) -> bool {
        self.runs.iter().all(|side| side.len() == 1)
    }

    fn is_different_work(&self) -> bool {
        self.differences.iter().any(Difference::fails)
    }

    /// The first words of the result, such as `regression`.
    fn outcome(&self, judged: &[Judged<'_>]) -> &'static str {
        let inconclusive = || judged.iter().filter(|one| one.verdict == Verdict::Inconclusive);
        if judged.iter().any(|one| one.verdict == Verdict::Slower) {
            "regression"
        } else if self.is_different_work() {
            "different work"
        } else if !self.differences.is_empty() || inconclusive().count() == judged.len() {
            "inconclusive"
        } else if inconclusive().count() == 0 {
            "no regression"
        } else if self.has_one_run_a_side() {
            "inconclusive"
        } else {
            "no regression found"
        }
    }

    /// The first line of the result. It must have no name from a snapshot in it, since it is
    /// written to Markdown without escaping.
    fn verdict(&self, judged: &[Judged<'_>]) -> String {
        let outcome = self.outcome(judged);
        if judged.is_empty() {
            return format!("{outcome}: nothing on both sides is large enough to compare");
        }
        let tally = |verdict| judged.iter().filter(|one| one.verdict == verdict).count();
        let tallies = Verdict::ALL.into_iter().filter(|&verdict| tally(verdict) > 0);
        let tallies: Vec<String> = tallies
            .map(|verdict| format!("{} {}", count(tally(verdict) as u64), verdict.name()))
            .collect();
        let [old, new] = self.runs.each_ref().map(Vec::len);
        let (tallies, limit) = (tallies.join(", "), as_given(self.rules.fail_over * 100.0));
        let runs = if new == 1 { "run" } else { "runs" };
        let doubt = if outcome == "inconclusive" && !self.differences.is_empty() {
            "the sides may not have done the same work; "
        } else {
            ""
        };
        format!(
            "{outcome}: {doubt}{tallies}, in {old} old and {new} new {runs}, at a limit of {limit}%"
        )
    }

    fn row(&self, judged: &Judged<'_>) -> [String; 7] {
        let [old, new] = judged.mean.ns.map(|ns| nanos(ns.round() as u64));
        [
            self.name(&judged.subject.item),
            judged.subject.time_kind.name().to_owned(),
            if judged.subject.readings[OLD][0].is_gpu_for_host { old + " (GPU)" } else { old },
            new,
            with_interval(judged.mean),
            judged.fast.map(with_interval).unwrap_or_default(),
            judged.verdict.name().to_owned(),
        ]
    }

    /// The `slower:` lines. Each gives one cause, and names the subjects that are slower because of
    /// it.
    fn blame(&self, order: &[usize], judged: &[Judged<'_>], causes: &Causes<'_>) -> Vec<Line> {
        let titles = |indexes: &[usize]| {
            self.titles(&indexes.iter().map(|&at| &judged[at]).collect::<Vec<_>>())
        };
        let mut groups: Vec<(String, Vec<usize>)> = Vec::new();
        let mut group_of: HashMap<String, usize> = HashMap::default();
        for (at, cause) in order.iter().filter_map(|at| Some((*at, causes.get(at)?))) {
            let how = match cause {
                Cause::Own(under) if under.is_empty() => ", in own time".to_owned(),
                Cause::Own(under) => format!(", in own time and through {}", titles(under)),
                Cause::Child(child, [old, new]) => {
                    let child = self.names.of(child, None);
                    if *new > old * 1.05 {
                        format!(", by entering {child} more: {old:.1} → {new:.1} times a call")
                    } else {
                        format!(", in time spent in {child}")
                    }
                }
                Cause::Waiting => ", in time spent waiting".to_owned(),
                Cause::Through(under) if !under.is_empty() => {
                    format!(", through {}", titles(under))
                }
                Cause::Through(_) | Cause::Unknown => String::new(),
            };
            let group = *group_of.entry(how).or_insert_with_key(|how| {
                groups.push((how.clone(), Vec::new()));
                groups.len() - 1
            });
            groups[group].1.push(at);
        }
        groups.into_iter().map(|(how, indexes)| ("slower", titles(&indexes) + &how)).collect()
    }

    /// The lines that say how to get a verdict for the inconclusive rows.
    fn advice(&self, rows: &[&Judged<'_>]) -> Vec<Line> {
        let inconclusive =
            || rows.iter().copied().filter(|row| row.verdict == Verdict::Inconclusive);
        let stalled = Vec::from_iter(inconclusive().filter(|row| row.may_have_stalled()));
        let mut lines = Vec::new();
        if !stalled.is_empty() {
            lines.push(("inconclusive", format!("{FEW_LONG_CALLS}: {}", self.titles(&stalled))));
        }
        if self.has_one_run_a_side() {
            if inconclusive().next().is_some() {
                lines.push(("inconclusive", ONE_RUN.to_owned()));
            }
            return lines;
        }
        let (single_runs, several_runs): (Vec<_>, Vec<_>) =
            inconclusive().partition(|row| row.mean.has_one_run_a_side());
        let (decidable, undecidable): (Vec<_>, Vec<_>) =
            several_runs.into_iter().partition(|row| row.runs_needed.is_some());
        let given = self.runs[OLD].len().min(self.runs[NEW].len());
        let needs = |row: &&Judged<'_>| {
            format!("{} (about {})", self.title(row), row.runs_needed.unwrap_or(0).max(given + 1))
        };
        let needs = findings::list(decidable.iter().map(needs), self.rules.show_all);
        let advice = [
            (self.titles(&single_runs), ONE_RUN.to_owned()),
            (needs, "more runs a side should decide".to_owned()),
            (
                self.titles(&undecidable),
                format!("even {MOST_RUNS} runs a side may not decide, so {HOW_TO_QUIETEN}"),
            ),
        ];
        let advice = advice.into_iter().filter(|(rows, _)| !rows.is_empty());
        lines.extend(advice.map(|(rows, how)| ("inconclusive", format!("{how}: {rows}"))));
        lines
    }

    fn slow_run(&self, slow: &SlowRun) -> Line {
        let (name, side) = (&self.runs[slow.side][slow.run].name, super::SIDE_NAMES[slow.side]);
        let (clock, excess) = (if slow.is_gpu { "GPU" } else { "host" }, slow.excess * 100.0);
        let how = format!("{excess:.0}% slower throughout than the other {side} runs");
        ("set aside", format!("the {clock} times of {name}, which are {how}"))
    }

    /// The lines that list what was not judged, and why.
    fn lists(&self, left_out: &LeftOut<'_>) -> Vec<Line> {
        let [share, ms] = [self.rules.min_share * 100.0, self.rules.min_ns / 1e6].map(as_given);
        let too_small = format!("under {share}% of the time or {ms} ms on both sides: ");
        let lists = [
            ("only in the new runs", "", &left_out.only_new),
            ("only in the old runs", "", &left_out.only_old),
            ("left out", &too_small, &left_out.too_small),
            ("left out", "no finished call on one side: ", &left_out.unfinished),
            ("left out", "GPU time, which only one side has: ", &left_out.gpu_on_one_side),
            ("left out", "kernel time, which only one side has: ", &left_out.kernels_on_one_side),
            ("note", "missing from some runs, and judged by the others: ", &left_out.in_some_runs),
        ];
        let line = |(label, reason, items): (_, &str, &Vec<TimedItem<'_>>)| {
            let names = items.iter().map(|item| self.name(item));
            (label, reason.to_owned() + &findings::list(names, self.rules.show_all))
        };
        lists.into_iter().filter(|(_, _, items)| !items.is_empty()).map(line).collect()
    }

    /// Whether a slower machine could explain the failure: every row is slower, and the old and new
    /// runs were not taken in turn. It needs at least three rows, since one or two may all contain
    /// the same slower span.
    fn is_all_slower(&self, judged: &[Judged<'_>]) -> bool {
        let starts = |side: usize| self.runs[side].iter().map(|run| run.snapshot.start_unix_ns);
        let is_in_turn =
            starts(OLD).max() > starts(NEW).min() && starts(NEW).max() > starts(OLD).min();
        !is_in_turn
            && judged.len() >= 3
            && judged.iter().any(|one| one.verdict == Verdict::Slower)
            && judged.iter().all(|one| one.change().exp_m1() > self.rules.fail_over / 2.0)
    }
}
