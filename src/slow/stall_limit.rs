//! Works out a series' *limit*: the length from which one of its calls is a stall.
//!
//! Take a series whose calls all last 4 to 6 ms: one of 50 ms is a stall. In a series whose calls
//! last anything from 1 to 40 ms it is not. So the limit follows from how widely the ordinary calls
//! are spread. The *ordinary* calls are all but the few longest, which may be stalls themselves.
//!
//! The constants were tuned on `tests/suite/timeline/stalls_are_told_from_noise.rs`.

use crate::record::timeline::{LEAST_STALL_FACTOR, LEAST_STALL_NS};
use crate::snapshot::Distribution;

/// With fewer calls, a series has no limit.
const FEWEST_CALLS: u64 = 5;
/// The largest share of a series' calls that can be stalls. Long calls that are more common than
/// this, such as the misses of a cache, are ordinary.
const RARE_SHARE: f64 = 0.02;
/// The longest ordinary call is multiplied this many times by the *spread*, which is the ratio of
/// two high quantiles. For log-normal lengths, that puts the limit at about six standard
/// deviations.
const SPREAD_POWER: i32 = 5;
/// However wide the spread is, a call is a stall if it is this many times as long as the next
/// shorter call.
const GAP_FACTOR: f64 = 8.0;
/// A few calls say little about how long the next may be, so a series with few calls gets a higher
/// limit. This number, divided by the number of calls, is added to `LEAST_STALL_FACTOR`. Ten times
/// as much is added to `GAP_FACTOR`.
const CAUTION: f64 = 60.0;

/// The limit of a series, or `None` if it has too few calls.
///
/// `recent` has the series' latest lengths, and `all` has every length since the start. `calls` is
/// the number of whole calls that the recent lengths come from. It is less than their count if the
/// lengths are those of polls, of which each call has several.
pub(super) fn limit_ns(recent: &Distribution, all: &Distribution, calls: u64) -> Option<u64> {
    let count = recent.count();
    if count < FEWEST_CALLS {
        return None;
    }
    // The longest length that is left when this many of the longest are set aside.
    let longest_without = |set_aside: u64| Some(recent.nth_ns(count - set_aside)?.max(1) as f64);
    let rare = rare_calls(calls).min(count / 4);
    let caution = CAUTION / count as f64;
    let longest_ordinary_ns = longest_without(rare)?;

    // In a long series these two are about the p94 and the p76. Stalls hardly move either.
    let high_ns = longest_without((2 * rare).min(count / 4))?;
    let low_ns = longest_without((8 * rare).min(count * 3 / 4))?;
    let by_spread_ns = longest_ordinary_ns * (high_ns / low_ns).powi(SPREAD_POWER);
    // If the lengths form two clusters, such as a cache's hits and misses, the two quantiles may
    // lie in different clusters. The spread is then huge, and only a gap in the lengths reveals a
    // stall.
    let by_gap_ns = end_of_first_gap_ns(all, longest_ordinary_ns, GAP_FACTOR + 10.0 * caution);
    let least_ns = longest_ordinary_ns * (LEAST_STALL_FACTOR as f64 + caution);

    let limit_ns = by_spread_ns.min(by_gap_ns).max(least_ns) as u64;
    Some(limit_ns.max(recent.median_ns()?.saturating_add(LEAST_STALL_NS)))
}

/// How many of the longest among this many calls are set aside as possible stalls. It is their
/// `RARE_SHARE`, plus a margin because a sample may by chance hold more than its share.
fn rare_calls(calls: u64) -> u64 {
    let expected = RARE_SHARE * calls as f64;
    ((expected + 2.5 * expected.sqrt()) as u64 + 1).max(3)
}

/// Climbs through the lengths from `from_ns` for as long as each step is less than `factor` times,
/// and returns `factor` times the length at which it stops.
///
/// With lengths of 10, 30 and 900 ms and a factor of 8, a climb from 10 ms stops at 30 ms, and the
/// result is 240 ms.
fn end_of_first_gap_ns(lengths: &Distribution, from_ns: f64, factor: f64) -> f64 {
    let mut reached_ns = from_ns;
    for ns in lengths.middles_ns() {
        if ns < reached_ns * factor {
            reached_ns = reached_ns.max(ns);
        }
    }
    reached_ns * factor
}
