//! Reads figures from snapshots, and compares them. Each is printed, whether it passes or not.

use std::time::Duration;

use tracing_gpu::{Series, Snapshot};

pub const ROUNDS: usize = 11;

pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

pub const fn us(microseconds: u64) -> Duration {
    Duration::from_micros(microseconds)
}

pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times[times.len() / 2]
}

#[track_caller]
pub fn series<'a>(snapshot: &'a Snapshot, name: &str) -> &'a Series {
    snapshot.find(name, &[]).unwrap_or_else(|| panic!("{name} has no row in:\n{snapshot}"))
}

#[track_caller]
pub fn kernel_time(snapshot: &Snapshot, span: &str) -> Duration {
    let time = series(snapshot, span).kernel_time();
    time.unwrap_or_else(|| panic!("{span} has no kernels in:\n{snapshot}"))
}

/// It is zero for a span that has no row.
pub fn launches(snapshot: &Snapshot, span: &str) -> u64 {
    snapshot.find(span, &[]).and_then(Series::launches).unwrap_or(0)
}

/// A snapshot for each round. Their median is exact, which a distribution's is not, and it
/// outvotes a round in which the host or the GPU was taken away.
pub struct Rounds(pub Vec<Snapshot>);

impl Rounds {
    #[track_caller]
    fn median(&self, name: &str, figure: fn(&Series) -> Option<Duration>) -> Duration {
        let rows: Vec<&Series> = self.0.iter().map(|round| series(round, name)).collect();
        assert!(rows.iter().all(|row| row.gpu_entries() == 1), "{name} was not timed: {rows:?}");
        // A queue delay may be unknown now and then, for want of a tight anchor.
        let known: Vec<Duration> = rows.into_iter().filter_map(figure).collect();
        assert!(known.len() > ROUNDS / 2, "{name} has a figure in only {} rounds", known.len());
        median(known)
    }

    #[track_caller]
    pub fn time(&self, name: &str) -> Duration {
        self.median(name, Series::gpu_time)
    }

    #[track_caller]
    pub fn self_time(&self, name: &str) -> Duration {
        self.median(name, Series::gpu_self_time)
    }

    #[track_caller]
    pub fn queue_delay(&self, name: &str) -> Duration {
        self.median(name, Series::mean_queue_delay)
    }
}

/// Whether `ours` is within 2% or 5 µs of `expected`, which may itself be off by `error`.
#[must_use]
pub fn is_close(what: &str, ours: Duration, expected: Duration, error: Duration) -> bool {
    let allowed = (expected / 50).max(us(5)) + error;
    let is_close = ours.abs_diff(expected) <= allowed;
    let verdict = if is_close { "" } else { "  <- outside" };
    println!("  {what}: {ours:.3?}, expected {expected:.3?} ± {allowed:.1?}{verdict}");
    is_close
}

#[must_use]
pub fn is_under(what: &str, ours: Duration, limit: Duration) -> bool {
    let verdict = if ours < limit { "" } else { "  <- outside" };
    println!("  {what}: {ours:.3?}, expected under {limit:?}{verdict}");
    ours < limit
}

#[must_use]
pub fn is_over(what: &str, ours: Duration, limit: Duration) -> bool {
    let verdict = if ours > limit { "" } else { "  <- outside" };
    println!("  {what}: {ours:.3?}, expected over {limit:?}{verdict}");
    ours > limit
}

#[must_use]
pub fn is_equal(what: &str, ours: u64, expected: u64) -> bool {
    let verdict = if ours == expected { "" } else { "  <- outside" };
    println!("  {what}: {ours}, expected {expected}{verdict}");
    ours == expected
}

/// Whether `span` has exactly `count` kernels, whose mean length is close to `mean`.
#[must_use]
pub fn has_kernels(
    snapshot: &Snapshot,
    span: &str,
    count: u32,
    mean: Duration,
    error: Duration,
) -> bool {
    let time = snapshot.find(span, &[]).and_then(Series::kernel_time).unwrap_or_default();
    let has_count = is_equal(&format!("kernels in {span}"), launches(snapshot, span), count.into());
    let has_time = is_close("their mean time", time / count, mean, error);
    has_count && has_time
}

/// It takes them all at once, so that one miss does not hide the figures after it.
#[track_caller]
pub fn assert_all(comparisons: &[bool]) {
    assert!(comparisons.iter().all(|&passed| passed), "a figure above is outside its bounds");
}
