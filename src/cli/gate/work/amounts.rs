//! Finds a new run that did less than every old one: fewer calls, or less of a quantity.
//!
//! Times are compared per call, so a longer run is no difference.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::outline::{Outline, Row, Span};
use super::{Difference, LARGE_SHARE, Severity, Work};
use crate::render::human::{amount, count};
use crate::snapshot::Unit;

/// Under this part of the least old run's amount is far less.
const FAR_LESS: f64 = 0.5;
/// A cache can spare a parent some calls of its child, and a run may lack a child by chance. But
/// calls that are under this part in every new run have as good as gone.
const NEXT_TO_NONE: f64 = 0.1;
/// An amount that keeps this part of the least old run's has not fallen. Under it is a doubt.
const KEPT: f64 = 0.9;

pub(super) fn check(work: &Work<'_>) -> Vec<Difference> {
    // Only the first of the worst runs is named, since the new runs are mostly alike.
    let worst = |check: fn(&Work<'_>, usize, Fall) -> Option<Difference>| {
        [Fall::Far, Fall::Slight].into_iter().find_map(|fall| {
            let each = (0..work.runs[1].len()).rev().filter_map(|run| check(work, run, fall));
            each.max_by_key(|difference| difference.severity)
        })
    };
    worst(fewer_calls).into_iter().chain(worst(smaller_quantities)).collect()
}

/// The size of fall that a check looks for. Only a far one can fail the gate.
#[derive(Clone, Copy, PartialEq)]
enum Fall {
    Far,
    Slight,
}

impl Fall {
    fn has_happened(self, then: f64, now: f64) -> bool {
        now < then * if self == Self::Far { FAR_LESS } else { KEPT }
    }

    /// The word that goes before "fewer" or "less".
    fn adverb(self) -> &'static str {
        if self == Self::Far { "far " } else { "" }
    }
}

fn least_old<'a>(work: &Work<'a>, of: impl Fn(&Outline<'a>) -> f64) -> f64 {
    work.runs[0].iter().map(of).fold(f64::INFINITY, f64::min)
}

/// What a row's ancestors say of a fall in its calls.
#[derive(Clone, Copy, Default)]
struct Above {
    /// One has made fewer calls with the same quantities, as when batches are larger.
    is_regrouped: bool,
    /// One has made many calls, and about as many as before.
    is_steady: bool,
}

fn fewer_calls(work: &Work<'_>, run: usize, fall: Fall) -> Option<Difference> {
    let (old, new) = (work.typical(0), &work.runs[1][run]);
    let processes = old.run.snapshot.processes.len().max(1) as f64;
    let (mut passed_down, mut named) = (Vec::<Above>::new(), HashSet::default());
    let (mut fallen, mut surely_fallen): (Vec<&Row<'_>>, Vec<&Row<'_>>) = Default::default();
    let mut items = Vec::new();
    for row in &old.rows {
        let (span, id) = (row.span(), &row.series.id);
        let mut above = row.parent.map(|at| passed_down[at]).unwrap_or_default();
        let (then, now) = (least_old(work, |old| old.of_span(span).calls), new.of_span(span).calls);
        let has_fallen = fall.has_happened(then, now);
        above.is_regrouped |= has_fallen && keeps_quantities(work, new, span);
        // A span or a series that no new run has is left to the check of those.
        if !above.is_regrouped && has_fallen && work.spans[1].contains(&span) {
            fallen.push(row);
            let is_rare = |new: &Outline<'_>| new.of_span(span).calls < then * NEXT_TO_NONE;
            if !above.is_steady || work.runs[1].iter().all(is_rare) {
                surely_fallen.push(row);
            }
            if named.insert(span) {
                items.push((work.name(span), then, now));
            }
        } else if !above.is_regrouped && work.series[1].contains(id) {
            // Its calls may have gone to another label, such as that of a status. Chance moves a few.
            let (then, now) =
                (least_old(work, |old| old.of_series(id).calls), new.of_series(id).calls);
            if fall.has_happened(then, now) && then - now > 3.0 * (then + now).sqrt() {
                fallen.push(row);
                items.push((work.names.of(id, None), then, now));
            }
        }
        // A span around the whole program is called once, however early the program stops.
        above.is_steady |= !has_fallen && then > processes;
        passed_down.push(above);
    }
    if old.share_of(&fallen) < LARGE_SHARE {
        return None;
    }
    let is_sure = fall == Fall::Far && old.share_of(&surely_fallen) >= LARGE_SHARE;
    let item = |(name, then, now): (String, f64, f64)| {
        format!("{name} ({} → {})", count(then as u64), count(now as u64))
    };
    let items = work.list(items.into_iter().map(item));
    Some(Difference {
        severity: if is_sure { Severity::Failure } else { Severity::Doubt },
        text: format!(
            "{} finished {}fewer calls than any old run: {items}",
            new.run.name,
            fall.adverb()
        ),
    })
}

/// Whether the span has quantities, and the new run has about as much of each as the old ones.
fn keeps_quantities<'a>(work: &Work<'a>, new: &Outline<'a>, span: Span<'a>) -> bool {
    let sum = |run: &Outline<'a>, field: &str| {
        run.quantities.get(&span).and_then(|sums| sums.get(field)).copied().unwrap_or(0.0)
    };
    work.runs[0][0].quantities.get(&span).is_some_and(|sums| {
        sums.keys().all(|field| {
            let then = least_old(work, |old| sum(old, field));
            then > 0.0 && sum(new, field) >= then * KEPT
        })
    })
}

/// Each quantity's largest sum in any span that `counts`. A parent and its child may both have it.
fn quantities<'a>(run: &Outline<'a>, counts: impl Fn(Span<'a>) -> bool) -> BTreeMap<&'a str, f64> {
    let mut largest = BTreeMap::new();
    for (_, sums) in run.quantities.iter().filter(|&(&span, _)| counts(span)) {
        for (&field, &sum) in sums {
            let known = largest.entry(field).or_insert(sum);
            *known = sum.max(*known);
        }
    }
    largest
}

fn smaller_quantities(work: &Work<'_>, run: usize, fall: Fall) -> Option<Difference> {
    let (typical, new) = (work.typical(0), &work.runs[1][run]);
    let is_large = |span| typical.share(typical.of_span(span).total_ns) >= LARGE_SHARE;
    let old: Vec<_> = work.runs[0].iter().map(|old| quantities(old, is_large)).collect();
    let sums = quantities(new, |_| true);
    let (mut severity, mut items) = (Severity::Doubt, Vec::new());
    for &field in old[0].keys() {
        let sum = |sums: &BTreeMap<&str, f64>| sums.get(field).copied().unwrap_or(0.0);
        let (then, now) = (old.iter().map(sum).fold(f64::INFINITY, f64::min), sum(&sums));
        let units = [typical, new].map(|run| run.run.snapshot.unit(field));
        // The new program may no longer ask for the quantity.
        if then <= 0.0 || !fall.has_happened(then, now) || units[0] != units[1] {
            continue;
        }
        // Fewer bytes or seconds can be the very aim of a change, as with smaller weights.
        let unit = units[0].unwrap_or(Unit::Count);
        if unit == Unit::Count && fall == Fall::Far {
            severity = Severity::Failure;
        }
        let [then, now] = [then, now].map(|sum| amount(sum, unit));
        items.push(format!("{} ({then} → {now})", work.names.text(field)));
    }
    let is_any = !items.is_empty();
    let items = work.list(items.into_iter());
    let (name, far) = (&new.run.name, fall.adverb());
    let text = format!("{name} has {far}less of a quantity than any old run: {items}");
    is_any.then_some(Difference { severity, text })
}
