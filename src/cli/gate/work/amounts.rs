//! Finds a new run that did less than every old run: it made fewer calls, or has less of a
//! quantity.
//!
//! A new run that did more is no problem, since times are compared per call.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::outline::{Outline, Row, SpanName};
use super::{Difference, LARGE_SHARE, Severity, Work};
use crate::cli::gate::{NEW, OLD};
use crate::render::human::{amount, count};
use crate::snapshot::Unit;

/// An amount has fallen far if it is under this fraction of the least that any old run has.
const FAR_LESS: f64 = 0.5;
/// A child may be called less often for a good reason: a cache can spare its parent some calls, and
/// one run may lack it by chance. But if its calls are under this fraction in every new run, they
/// have as good as gone.
const NEXT_TO_NONE: f64 = 0.1;
/// An amount has not fallen if it is at least this fraction of the least that any old run has.
/// Anything less raises a doubt.
const KEPT: f64 = 0.9;

pub(super) fn check(work: &Work<'_>) -> Vec<Difference> {
    // The new runs are mostly alike, so only one is named: the first of those with the worst
    // result.
    let worst = |check: fn(&Work<'_>, usize, Fall) -> Option<Difference>| {
        [Fall::Far, Fall::Slight].into_iter().find_map(|fall| {
            let each = (0..work.runs[NEW].len()).rev().filter_map(|run| check(work, run, fall));
            each.max_by_key(|difference| difference.severity)
        })
    };
    worst(fewer_calls).into_iter().chain(worst(smaller_quantities)).collect()
}

/// The size of the fall that a check looks for. Only a far fall can fail the gate.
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

/// The least value of a figure in any old run.
fn least_old<'a>(work: &Work<'a>, of: impl Fn(&Outline<'a>) -> f64) -> f64 {
    work.runs[OLD].iter().map(of).fold(f64::INFINITY, f64::min)
}

/// What the ancestors of a row suggest about a fall in the row's calls.
#[derive(Clone, Copy, Default)]
struct Ancestors {
    /// An ancestor made fewer calls but has the same quantities, as when batches are larger. A fall
    /// under it is no difference.
    is_regrouped: bool,
    /// An ancestor was called repeatedly, and about as often as before. So the run did not stop
    /// early, and a fall under that ancestor is less sure to be lost work.
    is_steady: bool,
}

/// Checks whether the new run at the index `run` made fewer calls of spans that have much of the
/// old runs' time.
fn fewer_calls(work: &Work<'_>, run: usize, fall: Fall) -> Option<Difference> {
    let (old, new) = (work.typical(OLD), &work.runs[NEW][run]);
    let processes = old.run.snapshot.processes.len().max(1) as f64;
    let (mut passed_down, mut named) = (Vec::<Ancestors>::new(), HashSet::default());
    let (mut fallen, mut surely_fallen): (Vec<&Row<'_>>, Vec<&Row<'_>>) = Default::default();
    let mut items = Vec::new();
    for row in &old.rows {
        let (span, id) = (row.span(), &row.series.id);
        let mut ancestors = row.parent.map(|at| passed_down[at]).unwrap_or_default();
        let (then, now) = (least_old(work, |old| old.of_span(span).calls), new.of_span(span).calls);
        let has_fallen = fall.has_happened(then, now);
        ancestors.is_regrouped |= has_fallen && keeps_quantities(work, new, span);
        // A span or a series that no new run has at all is left to the checks in `unmatched.rs`.
        if !ancestors.is_regrouped && has_fallen && work.spans[NEW].contains(&span) {
            fallen.push(row);
            let is_rare = |new: &Outline<'_>| new.of_span(span).calls < then * NEXT_TO_NONE;
            if !ancestors.is_steady || work.runs[NEW].iter().all(is_rare) {
                surely_fallen.push(row);
            }
            if named.insert(span) {
                items.push((work.name(span), then, now));
            }
        } else if !ancestors.is_regrouped && work.series[NEW].contains(id) {
            // The span has kept its calls, but this series' calls may have moved to another label,
            // such as another status. A fall of up to three standard deviations may be chance.
            let (then, now) =
                (least_old(work, |old| old.of_series(id).calls), new.of_series(id).calls);
            if fall.has_happened(then, now) && then - now > 3.0 * (then + now).sqrt() {
                fallen.push(row);
                items.push((work.names.of(id, None), then, now));
            }
        }
        // A span around the whole program is called once in each process, however early the program
        // stops, so it does not count as steady.
        ancestors.is_steady |= !has_fallen && then > processes;
        passed_down.push(ancestors);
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
fn keeps_quantities<'a>(work: &Work<'a>, new: &Outline<'a>, span: SpanName<'a>) -> bool {
    let sum = |run: &Outline<'a>, field: &str| {
        run.quantities.get(&span).and_then(|sums| sums.get(field)).copied().unwrap_or(0.0)
    };
    work.runs[OLD][0].quantities.get(&span).is_some_and(|sums| {
        sums.keys().all(|field| {
            let then = least_old(work, |old| sum(old, field));
            then > 0.0 && sum(new, field) >= then * KEPT
        })
    })
}

/// For each quantity, its largest sum in any span for which `counts` is true. The spans' sums are
/// not added up, since a parent and its child may both record the same quantity.
fn quantities<'a>(
    run: &Outline<'a>,
    counts: impl Fn(SpanName<'a>) -> bool,
) -> BTreeMap<&'a str, f64> {
    let mut largest = BTreeMap::new();
    for (_, sums) in run.quantities.iter().filter(|&(&span, _)| counts(span)) {
        for (&field, &sum) in sums {
            let known = largest.entry(field).or_insert(sum);
            *known = sum.max(*known);
        }
    }
    largest
}

/// Checks whether the new run at the index `run` has less of a quantity that a large span has in
/// the old runs.
fn smaller_quantities(work: &Work<'_>, run: usize, fall: Fall) -> Option<Difference> {
    let (typical, new) = (work.typical(OLD), &work.runs[NEW][run]);
    let is_large = |span| typical.share(typical.of_span(span).total_ns) >= LARGE_SHARE;
    let old: Vec<_> = work.runs[OLD].iter().map(|old| quantities(old, is_large)).collect();
    let sums = quantities(new, |_| true);
    let (mut severity, mut items) = (Severity::Doubt, Vec::new());
    for &field in old[0].keys() {
        let sum = |sums: &BTreeMap<&str, f64>| sums.get(field).copied().unwrap_or(0.0);
        let (then, now) = (old.iter().map(sum).fold(f64::INFINITY, f64::min), sum(&sums));
        let units = [typical, new].map(|run| run.run.snapshot.unit(field));
        // If the units differ, the new program may no longer be set up to record the quantity.
        if then <= 0.0 || !fall.has_happened(then, now) || units[0] != units[1] {
            continue;
        }
        // Only a fall in a count can fail the gate. Fewer bytes or seconds can be the very aim of a
        // change, as with smaller weights.
        let unit = units[0].unwrap_or(Unit::Count);
        if unit == Unit::Count && fall == Fall::Far {
            severity = Severity::Failure;
        }
        let [then, now] = [then, now].map(|sum| amount(sum, unit));
        items.push(format!("{} ({then} → {now})", work.names.text(field)));
    }
    if items.is_empty() {
        return None;
    }
    let items = work.list(items.into_iter());
    let (name, far) = (&new.run.name, fall.adverb());
    let text = format!("{name} has {far}less of a quantity than any old run: {items}");
    Some(Difference { severity, text })
}
