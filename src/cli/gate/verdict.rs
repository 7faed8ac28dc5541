//! Gives each subject a verdict. It goes by two figures: the mean of all calls, and the mean of the
//! fastest quarter of the calls.

use std::f64::consts::SQRT_2;

use super::OLD;
use super::reading::Reading;
use super::shift::{KnownErrors, Sample, Shift, log, shifts};
use super::subjects::Subject;

/// The chance of a false "slower" among all the fastest quarters, if the noise were normally
/// distributed.
///
/// We aim to stay under 5% in all. Real noise is not normal, least of all in a mean, so this and
/// [`MEAN_RISK`] add up to only half of that. They are kept apart so that noisy means do not widen
/// the intervals of the steadier fastest quarters.
const FAST_RISK: f64 = 0.02;
/// The same chance among all the means.
const MEAN_RISK: f64 = 0.005;

/// With one run a side, noise is assumed to explain a change of the fastest quarter by up to this
/// ratio. It is under 2, so that a doubling fails.
const FAST_NOISE_OF_ONE_RUN: f64 = 1.6;
/// The same ratio for the mean, which a busy machine moves far more. It is under 2 as well.
pub(super) const MEAN_NOISE_OF_ONE_RUN: f64 = 1.8;
/// The same ratio for the mean without its two longest calls. Stalls can move a mean much further,
/// but seldom this far once those two are left out.
const TRIMMED_NOISE_OF_ONE_RUN: f64 = 2.5;

/// A fastest quarter is ignored if it is under this fraction of the mean in every run. It is then
/// made of calls that return early, and says nothing about the others.
const LEAST_FAST_PART: f64 = 0.1;

/// The verdict on one subject. The result shows them in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Slower,
    /// The subject was not found slower, but the sides did different work.
    Incomparable,
    Inconclusive,
    Faster,
    Unchanged,
}

impl Verdict {
    pub(super) const ALL: [Self; 5] =
        [Self::Slower, Self::Incomparable, Self::Inconclusive, Self::Faster, Self::Unchanged];

    pub(super) fn name(self) -> &'static str {
        ["slower", "incomparable", "inconclusive", "faster", "unchanged"][self as usize]
    }
}

pub(super) struct Judged<'a> {
    pub(super) subject: Subject<'a>,
    pub(super) fast: Option<Shift>,
    pub(super) mean: Shift,
    pub(super) verdict: Verdict,
    /// For an inconclusive subject, how many runs a side would give a verdict. It is `None` if that
    /// would take too many.
    pub(super) runs_needed: Option<usize>,
}

impl Judged<'_> {
    /// Whether, with one run a side, the mean grew enough to be slower, but a few stalled calls
    /// could explain that.
    pub(super) fn may_have_stalled(&self) -> bool {
        let mean = self.mean;
        mean.has_one_run_a_side() && mean.change > MEAN_NOISE_OF_ONE_RUN.ln() && mean.low() <= 0.0
    }

    /// The change, as a logarithm, of the figure whose interval has the higher lower end.
    pub(super) fn change(&self) -> f64 {
        self.fast.filter(|fast| fast.low() >= self.mean.low()).unwrap_or(self.mean).change
    }
}

/// The subject's mean in every run.
fn means(subject: &Subject<'_>, has_fast: bool) -> Option<Sample> {
    let ns = |side: &Vec<Reading>| side.iter().map(|reading| reading.mean_ns).collect();
    let squares =
        || subject.readings.iter().flatten().map(|reading| reading.standard_error.powi(2));
    let standard_error = (squares().sum::<f64>() / squares().count() as f64).sqrt();
    // A doubling of every call must fail. If there is no fastest quarter to catch it, the mean
    // must, and so cannot allow for stalls.
    let assumed_noise = if has_fast {
        noise_with_stalls(subject, standard_error)
    } else {
        MEAN_NOISE_OF_ONE_RUN.ln()
    };
    let known_errors = KnownErrors { standard_error, bucket_error: 0.0, assumed_noise };
    Some(Sample::new(subject.readings.each_ref().map(ns), known_errors))
}

/// How far noise may move a mean with one run a side, as a logarithm.
///
/// A few stalls can multiply a mean. So to be slower, the mean must either exceed
/// [`MEAN_NOISE_OF_ONE_RUN`] by two standard errors, or exceed [`TRIMMED_NOISE_OF_ONE_RUN`] without
/// the two longest calls of the slower run.
fn noise_with_stalls(subject: &Subject<'_>, standard_error: f64) -> f64 {
    // This is infinite if a few calls took most of the time.
    let two_errors = -(1.0 - 2.0 * SQRT_2 * standard_error).max(0.0).ln();
    let slower = subject.readings.iter().flatten().max_by(|a, b| a.mean_ns.total_cmp(&b.mean_ns));
    let two_longest = slower.map_or(0.0, |run| log(run.mean_ns) - log(run.trimmed_ns));
    (MEAN_NOISE_OF_ONE_RUN.ln() + two_errors).min(TRIMMED_NOISE_OF_ONE_RUN.ln() + two_longest)
}

/// The subject's fastest quarter in every run. It is `None` if a run has none, or if it is ignored
/// because of [`LEAST_FAST_PART`].
fn fastest_quarters(subject: &Subject<'_>) -> Option<Sample> {
    let [old, new] = (subject.readings.each_ref())
        .map(|side| side.iter().map(|reading| reading.fast).collect::<Option<Vec<_>>>());
    let sides = [old?, new?];
    let bucket_errors = || sides.iter().flatten().map(|fast| fast.bucket_error);
    let bucket_error = bucket_errors().sum::<f64>() / bucket_errors().count() as f64;
    let known_errors = KnownErrors {
        bucket_error,
        standard_error: 0.0,
        assumed_noise: FAST_NOISE_OF_ONE_RUN.ln(),
    };
    let is_representative =
        |reading: &Reading| reading.steadiest_ns() >= LEAST_FAST_PART * reading.mean_ns;
    (subject.readings.iter().flatten().any(is_representative)).then(|| {
        Sample::new(sides.map(|side| side.iter().map(|fast| fast.ns).collect()), known_errors)
    })
}

/// Whether the mean overrules a change in the fastest quarter.
///
/// If every call had changed as the fast ones did, the mean would have moved by as many
/// nanoseconds. So if the mean surely moved by less, and is surely within the limit, then only the
/// fast calls changed, and they count for little.
fn is_outweighed(fast: Shift, mean: Shift, limit: f64) -> bool {
    if mean.has_one_run_a_side() {
        return mean.change.abs() <= limit;
    }
    let ns = |shift: Shift| [shift.low(), shift.high()].map(|end| shift.ns[OLD] * end.exp_m1());
    let ([fast_low, fast_high], [mean_low, mean_high]) = (ns(fast), ns(mean));
    if fast.change > 0.0 {
        mean.high() <= limit && mean_high < fast_low
    } else {
        mean.low() >= -limit && mean_low > fast_high
    }
}

/// Returns the verdict, and if that is inconclusive, how many runs a side would decide it.
fn decide(fast: Option<Shift>, mean: Shift, limit: f64) -> (Verdict, Option<usize>) {
    let fast = fast.filter(|&fast| !is_outweighed(fast, mean, limit));
    let figures = || fast.into_iter().chain([mean]);
    if figures().any(|shift| shift.is_slower(limit)) {
        return (Verdict::Slower, None);
    }
    // A figure that grew by more than the limit may be a regression, even if noise could explain
    // it.
    let over_the_limit: Vec<Shift> = figures().filter(|shift| shift.change > limit).collect();
    if over_the_limit.is_empty() && figures().any(|shift| shift.is_faster(limit)) {
        (Verdict::Faster, None)
    } else if over_the_limit.is_empty() && figures().any(|shift| shift.is_within(limit)) {
        (Verdict::Unchanged, None)
    } else {
        let undecided =
            if over_the_limit.is_empty() { figures().collect() } else { over_the_limit };
        let known = undecided.iter().filter(|shift| !shift.has_one_run_a_side());
        (Verdict::Inconclusive, known.filter_map(|shift| shift.runs_needed(limit)).min())
    }
}

/// Judges every subject. `fail_over` is 0.1 for a limit of 10%.
pub(super) fn judge(
    subjects: Vec<Subject<'_>>,
    fail_over: f64,
    is_same_work: bool,
) -> Vec<Judged<'_>> {
    // The small addition keeps rounding from pushing a growth that is exactly at the limit over it.
    let limit = fail_over.ln_1p() + 1e-9;
    let fast = shifts(&subjects.iter().map(fastest_quarters).collect::<Vec<_>>(), limit, FAST_RISK);
    let samples = subjects.iter().zip(&fast).map(|(subject, fast)| means(subject, fast.is_some()));
    let mean = shifts(&samples.collect::<Vec<_>>(), limit, MEAN_RISK);
    let judged = subjects.into_iter().zip(fast).zip(mean.into_iter().flatten());
    judged
        .map(|((subject, fast), mean)| {
            let (mut verdict, runs_needed) = decide(fast, mean, limit);
            // A slower subject keeps its verdict, since it may be the very reason that less work
            // was done.
            if !is_same_work && verdict != Verdict::Slower {
                verdict = Verdict::Incomparable;
            }
            Judged { subject, fast, mean, verdict, runs_needed }
        })
        .collect()
}
