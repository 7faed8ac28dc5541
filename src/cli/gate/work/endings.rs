//! Finds calls that ended worse in the new runs: they failed, are stuck, or were left in flight.

use std::collections::{BTreeMap, BTreeSet};

use super::outline::{Figures, Outline, Span};
use super::{Difference, Severity, Work};
use crate::cli::gate::Sides;
use crate::render::human::count;
use crate::snapshot::Identity;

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

/// How the share of bad endings moved from the old runs to the new ones.
struct Rise {
    old: Tally,
    new: Tally,
    /// The rise, in standard errors. It is zero if the share hardly grew.
    score: f64,
}

impl Rise {
    fn of<'a>(runs: &Sides<Vec<Outline<'a>>>, tally: impl Fn(&Outline<'a>) -> Tally) -> Self {
        let [each_old, each_new] =
            runs.each_ref().map(|side| Vec::from_iter(side.iter().map(&tally)));
        let (old, new) = (Tally::sum(&each_old), Tally::sum(&each_new));
        let (then, now) = (old.share(), new.share());
        if now * (1.0 - then) <= LEAST_GROWTH * then * (1.0 - now) {
            return Self { old, new, score: 0.0 };
        }
        // Failures come in bursts, so the old runs may differ by more than chance alone would make them.
        let scatter: f64 = each_old.iter().map(|run| run.surprise(then)).sum();
        let burstiness = (scatter / (each_old.len() - 1).max(1) as f64).max(1.0);
        let both = Tally::sum(&[old, new]).share();
        Self { old, new, score: ((old.surprise(both) + new.surprise(both)) / burstiness).sqrt() }
    }

    /// Whether the old calls all ended well, and so many new ones did not that no statistics are needed.
    fn is_plain(&self) -> bool {
        let is_many = self.new.share() >= 0.5 || self.new.share() >= 0.1 && self.new.bad >= 3.0;
        self.old.all > 0.0 && self.old.bad == 0.0 && is_many
    }

    fn severity(&self) -> Option<Severity> {
        if self.is_plain() || self.score > SURE {
            Some(Severity::Failure)
        } else if self.score > LIKELY || self.old.bad == 0.0 && self.new.bad > 0.0 {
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
    found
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
        if rise.score > SURE_OF_ONE_SERIES {
            let item = (Severity::Failure, rise.words(&work.names.of(id, None)));
            found.entry(Span::of(id)).or_default().push(item);
        }
    }
    found.into_values().flatten().collect()
}

fn stuck<'a>(work: &Work<'a>, span: Span<'a>) -> Option<(Severity, String)> {
    let most =
        |side: &Vec<Outline<'a>>| side.iter().map(|run| run.of_span(span).stuck as u64).max();
    let [old, new] = work.runs.each_ref().map(|side| most(side).unwrap_or(0));
    let words = || format!("{} ({} → {})", work.name(span), count(old), count(new));
    (new > old.saturating_mul(2)).then(|| (Severity::Failure, words()))
}

fn left_in_flight<'a>(work: &Work<'a>, span: Span<'a>) -> Option<(Severity, String)> {
    let rise = Rise::of(&work.runs, |run| Tally::in_flight(run.of_span(span)));
    // Earlier releases did not count calls in flight, so their runs may have had as many.
    let is_counted = work.runs[0]
        .iter()
        .flat_map(|run| run.rows.first())
        .all(|row| row.series.in_flight.is_some());
    let is_many = rise.old.all > 0.0 && rise.new.share() >= LEAST_IN_FLIGHT;
    let severity = rise.severity().filter(|_| is_many)?;
    Some((if is_counted { severity } else { Severity::Doubt }, rise.words(&work.name(span))))
}
