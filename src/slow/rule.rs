//! The length from which a call is a stall.
//!
//! Take a series whose calls all last 4 to 6 ms: one of 50 ms is a stall. In a series whose calls
//! last anything from 1 to 40 ms it is not. So the limit follows from how far the longer ordinary
//! calls are spread. The constants were set on `tests/suite/timeline/stalls_are_told_from_noise.rs`.

use crate::record::timeline::{LEAST_STALL_FACTOR, LEAST_STALL_NS};
use crate::snapshot::Distribution;

/// With fewer calls, a series has no limit.
const FEWEST_CALLS: u64 = 5;
/// A length that more than this share of the calls have is ordinary, as a cache's misses are.
const RARE_SHARE: f64 = 0.02;
/// How many times the spread of the ordinary calls is carried on past the longest of them. For
/// log-normal lengths that leads to about six standard deviations.
const SPREADS: i32 = 5;
/// A call is a stall whatever the spread if it is this many times as long as the next shorter one.
const GAP: f64 = 8.0;
/// A few calls say little about how long the next may be. This, divided by their number, is added to
/// the factor that a stall needs, and ten times as much to the gap.
const CAUTION: f64 = 60.0;

/// `recent` has the latest lengths of a series and `ever` all of them. `calls` is how many calls
/// the recent ones come from. It is less than their count if a call has many entries.
pub(super) fn limit_ns(recent: &Distribution, ever: &Distribution, calls: u64) -> Option<u64> {
    let count = Some(recent.count()).filter(|&count| count >= FEWEST_CALLS)?;
    let length_below = |longer_calls: u64| Some(recent.nth_ns(count - longer_calls)?.max(1) as f64);
    let (rare, caution) = (rare_calls(calls).min(count / 4), CAUTION / count as f64);
    let longest_ordinary_ns = length_below(rare)?;

    // In a long series these two are about the p94 and the p76. Stalls hardly move either.
    let (high_ns, low_ns) =
        (length_below((2 * rare).min(count / 4))?, length_below((8 * rare).min(count * 3 / 4))?);
    let by_spread_ns = longest_ordinary_ns * (high_ns / low_ns).powi(SPREADS);
    // If the two lie on different humps, the spread is huge, and only a gap can tell.
    let by_gap_ns = end_of_first_gap_ns(ever, longest_ordinary_ns, GAP + 10.0 * caution);
    let least_ns = longest_ordinary_ns * (LEAST_STALL_FACTOR as f64 + caution);

    let limit_ns = by_spread_ns.min(by_gap_ns).max(least_ns) as u64;
    Some(limit_ns.max(recent.median_ns()?.saturating_add(LEAST_STALL_NS)))
}

/// How many of the longest of these calls are set aside, since they may be stalls. It allows for the
/// chance that the calls hold more than their share.
fn rare_calls(calls: u64) -> u64 {
    let expected = RARE_SHARE * calls as f64;
    ((expected + 2.5 * expected.sqrt()) as u64 + 1).max(3)
}

/// Goes up from `from_ns` to the first length that has no other within `factor` times above it, and
/// returns that many times it.
fn end_of_first_gap_ns(lengths: &Distribution, from_ns: f64, factor: f64) -> f64 {
    let step = |reached_ns: f64, ns: f64| {
        if ns < reached_ns * factor { reached_ns.max(ns) } else { reached_ns }
    };
    lengths.middles_ns().fold(from_ns, step) * factor
}
