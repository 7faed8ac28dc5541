//! Finds calls that ended worse in the new runs: they failed, are stuck, or were left in flight. It
//! also raises a doubt if most of the old runs' calls failed.

use std::collections::{BTreeMap, BTreeSet};

use super::outline::{CallTotals, Outline, SpanName};
use super::{Difference, LARGE_SHARE, Severity, Work};
use crate::cli::gate::{NEW, OLD, Sides};
use crate::render::human::count;
use crate::snapshot::{Identity, Series};

/// A rise in bad endings of over this many standard errors is not chance, and fails the gate.
const SURE: f64 = 3.0;
/// A rise of over this many standard errors raises a doubt.
const LIKELY: f64 = 2.0;
/// A rise in a single series must be larger to fail the gate, since there may be thousands of
/// series.
const SURE_OF_ONE_SERIES: f64 = 4.0;
/// The odds of a bad ending must also grow by this factor. Among millions of calls, even the
/// slightest drift would be many standard errors.
const LEAST_GROWTH: f64 = 1.25;
/// A running service always has a few calls in flight, so they are ignored if they are under this
/// share of a span's calls.
const LEAST_IN_FLIGHT: f64 = 0.05;

/// Some calls, and how many of them ended badly.
#[derive(Clone, Copy, Default)]
struct Tally {
    bad: f64,
    all: f64,
}

impl Tally {
    fn failed(figures: CallTotals) -> Self {
        Self { bad: figures.failed, all: figures.ended }
    }

    fn in_flight(figures: CallTotals) -> Self {
        Self { bad: figures.in_flight, all: figures.ended + figures.in_flight }
    }

    fn sum(tallies: &[Self]) -> Self {
        let add = |sum: Self, one: &Self| Self { bad: sum.bad + one.bad, all: sum.all + one.all };
        tallies.iter().fold(Self::default(), add)
    }

    fn share(self) -> f64 {
        if self.all > 0.0 { self.bad / self.all } else { 0.0 }
    }

    /// The G statistic, which says how unlikely this tally is if each call ends badly with the
    /// probability `chance`.
    fn g_statistic(self, chance: f64) -> f64 {
        let term = |seen: f64, chance: f64| {
            if seen > 0.0 { 2.0 * seen * (seen / (self.all * chance)).ln() } else { 0.0 }
        };
        (term(self.bad, chance) + term(self.all - self.bad, 1.0 - chance)).max(0.0)
    }

    fn words(self) -> String {
        format!("{} of {}", count(self.bad as u64), count(self.all as u64))
    }
}

/// The rise in the share of bad endings, in standard errors. It is zero unless the odds grew by
/// more than [`LEAST_GROWTH`].
fn score(old: Tally, new: Tally) -> f64 {
    let (then, now) = (old.share(), new.share());
    if now * (1.0 - then) <= LEAST_GROWTH * then * (1.0 - now) {
        return 0.0;
    }
    let both = Tally::sum(&[old, new]).share();
    (old.g_statistic(both) + new.g_statistic(both)).sqrt()
}

/// How the share of bad endings moved from the old runs to the new ones.
struct Rise {
    /// The tally of each run that has any calls, from the lowest share of bad endings to the
    /// highest.
    runs: Sides<Vec<Tally>>,
    old: Tally,
    new: Tally,
}

impl Rise {
    fn of<'a>(runs: &Sides<Vec<Outline<'a>>>, tally: impl Fn(&Outline<'a>) -> Tally) -> Self {
        let runs = runs.each_ref().map(|side| {
            let mut tallies = Vec::from_iter(side.iter().map(&tally).filter(|run| run.all > 0.0));
            tallies.sort_by(|a, b| a.share().total_cmp(&b.share()));
            tallies
        });
        Self { old: Tally::sum(&runs[OLD]), new: Tally::sum(&runs[NEW]), runs }
    }

    fn median_runs(&self) -> Sides<Tally> {
        let median = |side: &Vec<Tally>| side.get(side.len().saturating_sub(1) / 2).copied();
        self.runs.each_ref().map(|side| median(side).unwrap_or_default())
    }

    /// Whether the share rose by over `errors` standard errors, either over all runs or between the
    /// median runs. The median runs show a rise that one bad old run would hide.
    fn exceeds(&self, errors: f64) -> bool {
        let [old, new] = self.median_runs();
        score(self.old, self.new).max(score(old, new)) > errors
    }

    /// Whether the share rose by over `errors` standard errors, and a burst of failures does not
    /// explain that.
    ///
    /// Failures come in bursts. So if the old runs differ from each other by more than chance
    /// explains, the standard error is widened by as much.
    fn is_sure(&self, errors: f64) -> bool {
        let scatter: f64 = self.runs[OLD].iter().map(|run| run.g_statistic(self.old.share())).sum();
        let burstiness = (scatter / (self.runs[OLD].len() as f64 - 1.0).max(1.0)).max(1.0);
        score(self.old, self.new) > errors * burstiness.sqrt()
            || self.exceeds(errors) && self.is_collapse()
    }

    /// Whether the new runs went so badly that no burst explains it. Either the median run's share
    /// has more than doubled and is at least half, or a larger part of the runs have no call that
    /// ended well.
    fn is_collapse(&self) -> bool {
        let [then, now] = self.median_runs().map(Tally::share);
        let [old_ruined, new_ruined] = self.runs.each_ref().map(|side| {
            side.iter().filter(|run| run.bad == run.all).count() as f64 / side.len().max(1) as f64
        });
        now >= 0.5 && now > 2.0 * then || new_ruined > old_ruined
    }

    /// Whether all the old calls ended well, and so many new ones did not that no statistics are
    /// needed. One or two bad calls in each run are too few, since they may be retries.
    fn is_obvious(&self) -> bool {
        let is_many = self.new.share() >= 0.1 && self.runs[NEW].iter().any(|run| run.bad >= 3.0);
        self.old.all > 0.0 && self.old.bad == 0.0 && (is_many || self.new.share() == 1.0)
    }

    fn severity(&self) -> Option<Severity> {
        if self.is_obvious() || self.is_sure(SURE) {
            Some(Severity::Failure)
        } else if self.exceeds(LIKELY) || self.old.bad == 0.0 && self.new.bad > 0.0 {
            Some(Severity::Doubt)
        } else {
            None
        }
    }

    fn words(&self, name: &str) -> String {
        format!("{name} ({} → {})", self.old.words(), self.new.words())
    }
}

pub(super) fn check(work: &Work<'_>) -> Vec<Difference> {
    let spans: BTreeSet<SpanName<'_>> = work.spans[NEW].iter().copied().collect();
    let mut found = work.grouped("more calls failed in the new runs", &failures(work, &spans));
    let stuck = Vec::from_iter(spans.iter().filter_map(|&span| stuck(work, span)));
    found.extend(work.grouped("more calls are stuck in the new runs", &stuck));
    let left = Vec::from_iter(spans.iter().filter_map(|&span| left_in_flight(work, span)));
    found.extend(work.grouped("more calls were left in flight in the new runs", &left));
    let poor = Vec::from_iter(spans.iter().filter_map(|&span| failed_before(work, span)));
    found.extend(work.grouped("most calls failed in the old runs, so they are no baseline", &poor));
    found
}

/// Raises a doubt if most calls of a large span failed in the old runs. Calls that fail are often
/// quick, so against such runs both a mended program and a broken one would be misjudged.
fn failed_before<'a>(work: &Work<'a>, span: SpanName<'a>) -> Option<(Severity, String)> {
    let old = work.typical(OLD);
    if old.share(old.of_span(span).total_ns) < LARGE_SHARE {
        return None;
    }
    let rise = Rise::of(&work.runs, |run| Tally::failed(run.of_span(span)));
    (rise.old.share() > 0.5).then(|| (Severity::Doubt, rise.words(&work.name(span))))
}

/// The spans and the single series of which more calls failed in the new runs.
fn failures<'a>(work: &Work<'a>, spans: &BTreeSet<SpanName<'a>>) -> Vec<(Severity, String)> {
    // Release 0.1 counted no errors, and its files read as if there had been none.
    let counts_failures = |side: &Vec<Outline<'_>>| {
        let mut rows = side.iter().flat_map(|run| &run.rows);
        rows.any(|row| row.series.failed.is_some() || row.series.errors > 0)
    };
    let is_old_unknown = !counts_failures(&work.runs[OLD])
        && work.runs[NEW].iter().flat_map(|run| &run.rows).any(|row| row.series.failed.is_some());
    let mut found: BTreeMap<SpanName<'_>, Vec<(Severity, String)>> = BTreeMap::new();
    for &span in spans {
        let rise = Rise::of(&work.runs, |run| Tally::failed(run.of_span(span)));
        let Some(severity) = rise.severity() else { continue };
        let severity =
            if is_old_unknown && !rise.is_obvious() { Severity::Doubt } else { severity };
        found.insert(span, vec![(severity, rise.words(&work.name(span)))]);
    }
    // All calls of one series, such as one route of a server, can fail and still be lost among the
    // usual failures of the span's other series. So each series is checked too.
    let has_failed = |span| found.get(&span).is_some_and(|items| items[0].0 == Severity::Failure);
    let others = work.series[NEW].iter().copied().filter(|id| !has_failed(SpanName::of(id)));
    for id in others.filter(|_| !is_old_unknown).collect::<BTreeSet<&Identity>>() {
        let rise = Rise::of(&work.runs, |run| Tally::failed(run.of_series(id)));
        let severity = if rise.is_sure(SURE_OF_ONE_SERIES) {
            Severity::Failure
        } else if rise.exceeds(SURE_OF_ONE_SERIES) && !found.contains_key(&SpanName::of(id)) {
            Severity::Doubt
        } else {
            continue;
        };
        let item = (severity, rise.words(&work.names.of(id, None)));
        found.entry(SpanName::of(id)).or_default().push(item);
    }
    found.into_values().flatten().collect()
}

/// Whether the old runs' snapshots have this figure. Earlier releases did not count the calls that
/// are in flight or stuck, so their runs may have had any number.
fn old_runs_have(work: &Work<'_>, figure: fn(&Series) -> Option<u64>) -> bool {
    work.runs[OLD].iter().flat_map(|run| run.rows.first()).all(|row| figure(row.series).is_some())
}

fn stuck<'a>(work: &Work<'a>, span: SpanName<'a>) -> Option<(Severity, String)> {
    let most =
        |side: &Vec<Outline<'a>>| side.iter().map(|run| run.of_span(span).stuck as u64).max();
    let [old, new] = work.runs.each_ref().map(|side| most(side).unwrap_or(0));
    if new <= old.saturating_mul(2) {
        return None;
    }
    let (severity, old) = if old_runs_have(work, |series| series.stuck) {
        (Severity::Failure, count(old))
    } else {
        (Severity::Doubt, "not counted".to_owned())
    };
    Some((severity, format!("{} ({old} → {})", work.name(span), count(new))))
}

fn left_in_flight<'a>(work: &Work<'a>, span: SpanName<'a>) -> Option<(Severity, String)> {
    let rise = Rise::of(&work.runs, |run| Tally::in_flight(run.of_span(span)));
    let is_many = rise.old.all > 0.0 && rise.new.share() >= LEAST_IN_FLIGHT;
    let severity = rise.severity().filter(|_| is_many)?;
    let name = work.name(span);
    if old_runs_have(work, |series| series.in_flight) {
        Some((severity, rise.words(&name)))
    } else {
        Some((Severity::Doubt, format!("{name} (not counted → {})", rise.new.words())))
    }
}
