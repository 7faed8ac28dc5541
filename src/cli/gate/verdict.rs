//! Gives each subject a verdict, from its fastest quarter and its mean.

use std::f64::consts::SQRT_2;

use super::reading::Reading;
use super::shift::{Doubts, Sample, Shift, log, shifts};
use super::subjects::Subject;

/// The chance of a false "slower" among all the fastest quarters, and among all the means, if the
/// noise were normal. It is not, least of all in a mean, so together they are half of the 5% that
/// we aim to stay under. Each has its own, so that noisy means do not widen the steadier intervals.
const FAST_RISK: f64 = 0.02;
const MEAN_RISK: f64 = 0.005;

/// With one run a side, noise is taken to explain a change by up to these ratios. Both are under 2,
/// so that a doubling fails. A busy machine moves a mean far more than a fastest quarter.
const FAST_NOISE_OF_ONE_RUN: f64 = 1.6;
pub(super) const MEAN_NOISE_OF_ONE_RUN: f64 = 1.8;
/// Stalls can move a mean much further, but seldom this far once its two longest calls are left out.
const TRIMMED_NOISE_OF_ONE_RUN: f64 = 2.5;

/// A fastest quarter under this part of the mean is of calls that leave early, and stands for nothing.
const LEAST_FAST_PART: f64 = 0.1;

/// In the order in which they are shown.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Verdict {
    Slower,
    /// It is not slower, but the sides did different work.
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
    /// For an inconclusive one, how many runs a side would decide it, if a bearable number would.
    pub(super) runs_needed: Option<usize>,
}

impl Judged<'_> {
    /// Whether the mean of one run a side would be slower, but for the chance that a few calls stalled.
    pub(super) fn may_have_stalled(&self) -> bool {
        let mean = self.mean;
        mean.is_lone() && mean.change > MEAN_NOISE_OF_ONE_RUN.ln() && mean.low() <= 0.0
    }

    /// The change of whichever figure has surely grown the most, as a logarithm.
    pub(super) fn change(&self) -> f64 {
        self.fast.filter(|fast| fast.low() >= self.mean.low()).unwrap_or(self.mean).change
    }
}

fn means(subject: &Subject<'_>, has_fast: bool) -> Option<Sample> {
    let ns = |side: &Vec<Reading>| side.iter().map(|reading| reading.mean_ns).collect();
    let squares = || subject.readings.iter().flatten().map(|reading| reading.luck.powi(2));
    let luck = (squares().sum::<f64>() / squares().count() as f64).sqrt();
    // A doubling must fail. If there is no fastest quarter to catch it, the mean cannot allow for stalls.
    let assumed =
        if has_fast { noise_with_stalls(subject, luck) } else { MEAN_NOISE_OF_ONE_RUN.ln() };
    let doubts = Doubts { luck, blur: 0.0, assumed };
    Some(Sample::new(subject.readings.each_ref().map(ns), doubts))
}

/// How far noise may move a mean with one run a side, as a logarithm.
///
/// A few stalls can multiply a mean. So it must either clear the usual bar by two standard errors,
/// or clear a higher bar without the two longest calls of the slower run.
fn noise_with_stalls(subject: &Subject<'_>, luck: f64) -> f64 {
    // This is infinite if a few calls took most of the time.
    let two_errors = -(1.0 - 2.0 * SQRT_2 * luck).max(0.0).ln();
    let slower = subject.readings.iter().flatten().max_by(|a, b| a.mean_ns.total_cmp(&b.mean_ns));
    let two_longest = slower.map_or(0.0, |run| log(run.mean_ns) - log(run.trimmed_ns));
    (MEAN_NOISE_OF_ONE_RUN.ln() + two_errors).min(TRIMMED_NOISE_OF_ONE_RUN.ln() + two_longest)
}

fn fastest_quarters(subject: &Subject<'_>) -> Option<Sample> {
    let [old, new] = (subject.readings.each_ref())
        .map(|side| side.iter().map(|reading| reading.fast).collect::<Option<Vec<_>>>());
    let sides = [old?, new?];
    let blurs = || sides.iter().flatten().map(|fast| fast.blur);
    let blur = blurs().sum::<f64>() / blurs().count() as f64;
    let doubts = Doubts { blur, luck: 0.0, assumed: FAST_NOISE_OF_ONE_RUN.ln() };
    let stands_for_it =
        |reading: &Reading| reading.steadiest_ns() >= LEAST_FAST_PART * reading.mean_ns;
    (subject.readings.iter().flatten().any(stands_for_it))
        .then(|| Sample::new(sides.map(|side| side.iter().map(|fast| fast.ns).collect()), doubts))
}

/// Whether the mean shows that only the fast calls changed, and that they count for little. Had every
/// call changed as they did, the mean would have moved by as many nanoseconds.
fn is_outweighed(fast: Shift, mean: Shift, limit: f64) -> bool {
    if mean.is_lone() {
        return mean.change.abs() <= limit;
    }
    let ns = |shift: Shift| [shift.low(), shift.high()].map(|end| shift.ns[0] * end.exp_m1());
    let ([fast_low, fast_high], [mean_low, mean_high]) = (ns(fast), ns(mean));
    match fast.change > 0.0 {
        true => mean.high() <= limit && mean_high < fast_low,
        false => mean.low() >= -limit && mean_low > fast_high,
    }
}

/// The verdict, and for an inconclusive one the runs that it needs.
fn decide(fast: Option<Shift>, mean: Shift, limit: f64) -> (Verdict, Option<usize>) {
    let fast = fast.filter(|&fast| !is_outweighed(fast, mean, limit));
    let figures = || fast.into_iter().chain([mean]);
    if figures().any(|shift| shift.is_slower(limit)) {
        return (Verdict::Slower, None);
    }
    // A figure that is over the limit, but within the noise, may be a regression.
    let suspects: Vec<Shift> = figures().filter(|shift| shift.change > limit).collect();
    if suspects.is_empty() && figures().any(|shift| shift.is_faster(limit)) {
        (Verdict::Faster, None)
    } else if suspects.is_empty() && figures().any(|shift| shift.is_within(limit)) {
        (Verdict::Unchanged, None)
    } else {
        let open = if suspects.is_empty() { figures().collect() } else { suspects };
        let known = open.iter().filter(|shift| !shift.is_lone());
        (Verdict::Inconclusive, known.filter_map(|shift| shift.runs_needed(limit)).min())
    }
}

/// `fail_over` is 0.1 for a limit of 10%.
pub(super) fn judge(
    subjects: Vec<Subject<'_>>,
    fail_over: f64,
    is_same_work: bool,
) -> Vec<Judged<'_>> {
    // Rounding must not push a growth that is just at the limit over it.
    let limit = fail_over.ln_1p() + 1e-9;
    let fast = shifts(&subjects.iter().map(fastest_quarters).collect::<Vec<_>>(), limit, FAST_RISK);
    let samples = subjects.iter().zip(&fast).map(|(subject, fast)| means(subject, fast.is_some()));
    let mean = shifts(&samples.collect::<Vec<_>>(), limit, MEAN_RISK);
    let judged = subjects.into_iter().zip(fast).zip(mean.into_iter().flatten());
    judged
        .map(|((subject, fast), mean)| {
            let (mut verdict, runs_needed) = decide(fast, mean, limit);
            // A slower span stays so, since it may be the very reason that less was done.
            if !is_same_work && verdict != Verdict::Slower {
                verdict = Verdict::Incomparable;
            }
            Judged { subject, fast, mean, verdict, runs_needed }
        })
        .collect()
}
