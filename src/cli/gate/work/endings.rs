//! Finds calls that ended worse in the new runs: they failed, are stuck, or were left in flight.
//! It also doubts old runs whose own calls failed.

use std::collections::{BTreeMap, BTreeSet};

use super::outline::{Figures, Outline, Span};
use super::{Difference, LARGE_SHARE, Severity, Work};
use crate::cli::gate::Sides;
use crate::render::human::count;
use crate::snapshot::{Identity, Series};

/// A rise of this many standard errors is no chance,
const SURE: f64 = 3.0;
/// and one of this many is a doubt.
const LIKELY: f64 = 2.0;
/// One series must rise by more to fail the gate alone, since there may be thousands.
const SURE_OF_ONE_SERIES: f64 = 4.0;
/// The odds must grow by this factor too. Among millions of calls, the least drift is no chance.
const LEAST_GROWTH: f64 = 1.25;
/// A running service always has a few calls in flight, so under this share they do not count.
const LEAST_IN_FLIGHT: f64 = 0.05;

/// Some calls, and how many of them ended badly.
#[derive(Clone, Copy, Default)]
struct Tally {
    bad: f64,
    all: f64,
}

impl Tally {
    fn failed(figures: Figures) -> Self {
        Self { bad: figures.failed, all: figures.ended }
    }

    fn in_flight(figures: Figures) -> Self {
        Self { bad: figures.in_flight, all: figures.ended + figures.in_flight }
    }

    fn sum(tallies: &[Self]) -> Self {
        let add = |sum: Self, one: &Self| Self { bad: sum.bad + one.bad, all: sum.all + one.all };
        tallies.iter().fold(Self::default(), add)
    }

    fn share(self) -> f64 {
        if self.all > 0.0 { self.bad / self.all } else { 0.0 }
    }

    /// The G statistic: how unlike these calls are to ones that each end badly by this chance.
    fn surprise(self, chance: f64) -> f64 {
        let term = |seen: f64, chance: f64| {
            if seen > 0.0 { 2.0 * seen * (seen / (self.all * chance)).ln() } else { 0.0 }
        };
        (term(self.bad, chance) + term(self.all - self.bad, 1.0 - chance)).max(0.0)
    }

    fn words(self) -> String {
        format!("{} of {}", count(self.bad as u64), count(self.all as u64))
    }
}

/// The rise in the share of bad endings, in standard errors. It is zero if the share hardly grew.
fn score(old: Tally, new: Tally) -> f64 {
    let (then, now) = (old.share(), new.share());
    if now * (1.0 - then) <= LEAST_GROWTH * then * (1.0 - now) {
        return 0.0;
    }
    let both = Tally::sum(&[old, new]).share();
    (old.surprise(both) + new.surprise(both)).sqrt()
}

/// How the share of bad endings moved from the old runs to the new ones.
struct Rise {
    /// The runs that have any calls, from the lowest share to the highest.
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
        Self { old: Tally::sum(&runs[0]), new: Tally::sum(&runs[1]), runs }
    }

    fn median_runs(&self) -> Sides<Tally> {
        let median = |side: &Vec<Tally>| side.get(side.len().saturating_sub(1) / 2).copied();
        self.runs.each_ref().map(|side| median(side).unwrap_or_default())
    }

    /// Whether the share rose by this many standard errors, in all or in the median run. The median
    /// shows a rise that one bad old run would hide.
    fn exceeds(&self, errors: f64) -> bool {
        let [old, new] = self.median_runs();
        score(self.old, self.new).max(score(old, new)) > errors
    }

    /// Whether it rose by this many standard errors, and bursts do not explain that.
    ///
    /// Failures come in bursts, so the error is widened by as much as the old runs differ beyond chance.
    fn is_sure(&self, errors: f64) -> bool {
        let scatter: f64 = self.runs[0].iter().map(|run| run.surprise(self.old.share())).sum();
        let burstiness = (scatter / (self.runs[0].len() as f64 - 1.0).max(1.0)).max(1.0);
        score(self.old, self.new) > errors * burstiness.sqrt()
            || self.exceeds(errors) && self.is_collapse()
    }

    /// Whether the new runs went so badly that no burst excuses them: the median run's share has
    /// doubled to half or more, or more of the runs have no call that ended well.
    fn is_collapse(&self) -> bool {
        let [then, now] = self.median_runs().map(Tally::share);
        let [old_ruined, new_ruined] = self.runs.each_ref().map(|side| {
            side.iter().filter(|run| run.bad == run.all).count() as f64 / side.len().max(1) as f64
        });
        now >= 0.5 && now > 2.0 * then || new_ruined > old_ruined
    }

    /// Whether the old calls all ended well, and so many new ones did not that no statistics are
    /// needed. A call or two in each run are too few, since they may be retries.
    fn is_plain(&self) -> bool {
        let is_many = self.new.share() >= 0.1 && self.runs[1].iter().any(|run| run.bad >= 3.0);
        self.old.all > 0.0 && self.old.bad == 0.0 && (is_many || self.new.share() == 1.0)
    }

    fn severity(&self) -> Option<Severity> {
        if self.is_plain() || self.is_sure(SURE) {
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
    let spans: BTreeSet<Span<'_>> = work.spans[1].iter().copied().collect();
    let mut found = work.grouped("more calls failed in the new runs", &failures(work, &spans));
    let stuck = Vec::from_iter(spans.iter().filter_map(|&span| stuck(work, span)));
    found.extend(work.grouped("more calls are stuck in the new runs", &stuck));
    let left = Vec::from_iter(spans.iter().filter_map(|&span| left_in_flight(work, span)));
    found.extend(work.grouped("more calls were left in flight in the new runs", &left));
    let poor = Vec::from_iter(spans.iter().filter_map(|&span| failed_before(work, span)));
    found.extend(work.grouped("most calls failed in the old runs, so they are no baseline", &poor));
    found
}

/// Calls that fail are often quick, so both a mended program and a broken one would be misjudged.
fn failed_before<'a>(work: &Work<'a>, span: Span<'a>) -> Option<(Severity, String)> {
    let old = work.typical(0);
    if old.share(old.of_span(span).total_ns) < LARGE_SHARE {
        return None;
    }
    let rise = Rise::of(&work.runs, |run| Tally::failed(run.of_span(span)));
    (rise.old.share() > 0.5).then(|| (Severity::Doubt, rise.words(&work.name(span))))
}

fn failures<'a>(work: &Work<'a>, spans: &BTreeSet<Span<'a>>) -> Vec<(Severity, String)> {
    // Release 0.1 counted no errors, and its files read as if there had been none.
    let counts_failures = |side: &Vec<Outline<'_>>| {
        let mut rows = side.iter().flat_map(|run| &run.rows);
        rows.any(|row| row.series.failed.is_some() || row.series.errors > 0)
    };
    let is_old_unknown = !counts_failures(&work.runs[0])
        && work.runs[1].iter().flat_map(|run| &run.rows).any(|row| row.series.failed.is_some());
    let mut found: BTreeMap<Span<'_>, Vec<(Severity, String)>> = BTreeMap::new();
    for &span in spans {
        let rise = Rise::of(&work.runs, |run| Tally::failed(run.of_span(span)));
        let Some(severity) = rise.severity() else { continue };
        let severity = if is_old_unknown && !rise.is_plain() { Severity::Doubt } else { severity };
        found.insert(span, vec![(severity, rise.words(&work.name(span)))]);
    }
    // One route can fail altogether, and be lost among the usual failures of the others.
    let has_failed = |span| found.get(&span).is_some_and(|items| items[0].0 == Severity::Failure);
    let others = work.series[1].iter().copied().filter(|id| !has_failed(Span::of(id)));
    for id in others.filter(|_| !is_old_unknown).collect::<BTreeSet<&Identity>>() {
        let rise = Rise::of(&work.runs, |run| Tally::failed(run.of_series(id)));
        let severity = if rise.is_sure(SURE_OF_ONE_SERIES) {
            Severity::Failure
        } else if rise.exceeds(SURE_OF_ONE_SERIES) && !found.contains_key(&Span::of(id)) {
            Severity::Doubt
        } else {
            continue;
        };
        let item = (severity, rise.words(&work.names.of(id, None)));
        found.entry(Span::of(id)).or_default().push(item);
    }
    found.into_values().flatten().collect()
}

/// Whether the old runs have this figure. Earlier releases did not count calls that are in flight or
/// stuck, so their runs may have had any number.
fn old_runs_count(work: &Work<'_>, figure: fn(&Series) -> Option<u64>) -> bool {
    work.runs[0].iter().flat_map(|run| run.rows.first()).all(|row| figure(row.series).is_some())
}

fn stuck<'a>(work: &Work<'a>, span: Span<'a>) -> Option<(Severity, String)> {
    let most =
        |side: &Vec<Outline<'a>>| side.iter().map(|run| run.of_span(span).stuck as u64).max();
    let [old, new] = work.runs.each_ref().map(|side| most(side).unwrap_or(0));
    if new <= old.saturating_mul(2) {
        return None;
    }
    let (severity, old) = match old_runs_count(work, |series| series.stuck) {
        true => (Severity::Failure, count(old)),
        false => (Severity::Doubt, "not counted".to_owned()),
    };
    Some((severity, format!("{} ({old} → {})", work.name(span), count(new))))
}

fn left_in_flight<'a>(work: &Work<'a>, span: Span<'a>) -> Option<(Severity, String)> {
    let rise = Rise::of(&work.runs, |run| Tally::in_flight(run.of_span(span)));
    let is_many = rise.old.all > 0.0 && rise.new.share() >= LEAST_IN_FLIGHT;
    let severity = rise.severity().filter(|_| is_many)?;
    let name = work.name(span);
    Some(match old_runs_count(work, |series| series.in_flight) {
        true => (severity, rise.words(&name)),
        false => (Severity::Doubt, format!("{name} (not counted → {})", rise.new.words())),
    })
}
