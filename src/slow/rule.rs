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
/// A call is a stall in any case if no rare call comes within this factor of it from below.
const GAP: f64 = 8.0;

/// `recent` has the latest lengths of a series and `ever` all of them. `calls` is how many calls
/// the recent ones come from. It is less than their count if a call has many entries.
pub(super) fn limit_ns(recent: &Distribution, ever: &Distribution, calls: u64) -> Option<u64> {
    let count = Some(recent.count()).filter(|&count| count >= FEWEST_CALLS)?;
    // So many may be stalls, which allows three standard deviations for chance.
    let expected = RARE_SHARE * calls as f64;
    let rare = ((expected + 3.0 * expected.sqrt()) as u64 + 2).min(count / 4);
    let with_longer = |longer: u64| Some(recent.nth_ns(count - longer)?.max(1) as f64);
    let ordinary_ns = with_longer(rare)?;

    let spread =
        with_longer((2 * rare).min(count / 4))? / with_longer((8 * rare).min(count * 3 / 4))?;
    let by_spread_ns = ordinary_ns * spread.powi(SPREADS);
    // A few calls say little about how long the next may be.
    let caution = 60.0 / count as f64;
    let gap = GAP + 10.0 * caution;
    let mut reached_ns = ordinary_ns;
    for ns in ever.middles_ns().filter(|&ns| ns > ordinary_ns) {
        if ns < reached_ns * gap {
            reached_ns = ns;
        }
    }
    let least_ns = ordinary_ns * (LEAST_STALL_FACTOR as f64 + caution);
    let limit_ns = by_spread_ns.min(reached_ns * gap).max(least_ns) as u64;
    Some(limit_ns.max(recent.median_ns()?.saturating_add(LEAST_STALL_NS)))
}
