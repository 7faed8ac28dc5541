//! Works out how far one figure moved between the old and the new runs, with a confidence interval.
//!
//! Whatever slows a run tends to slow all of its calls. So a run counts as one observation, however
//! many calls it has.
//!
//! Changes, margins and limits are all natural logarithms, so that a difference stands for a ratio
//! of times. A *risk* is the chance of calling an unchanged figure slower.

use distrs::{Normal, StudentsT};

use super::{NEW, OLD, Sides};

/// The gate never advises more runs a side than this.
pub(super) const MOST_RUNS: usize = 30;

/// The logarithm of a time. A time under a nanosecond counts as one nanosecond.
pub(super) fn log(ns: f64) -> f64 {
    ns.max(1.0).ln()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The factor that turns the standard deviation between runs into the standard error of the
/// difference between the sides, given each side's number of runs.
fn error_factor([old, new]: Sides<usize>) -> f64 {
    (1.0 / old as f64 + 1.0 / new as f64).sqrt()
}

/// One figure's value in every run.
pub(super) struct Sample {
    logs: Sides<Vec<f64>>,
    known_errors: KnownErrors,
}

/// What is known of a figure's error, apart from the spread between its runs. A few runs may agree
/// closely by chance, and their spread alone would then give too narrow an interval.
#[derive(Clone, Copy, Default)]
pub(super) struct KnownErrors {
    /// The error that comes from the width of the histogram's buckets. More runs do not reduce it.
    pub(super) bucket_error: f64,
    /// The standard error of one run's figure. The runs would vary by this much merely because
    /// their calls differ from each other.
    pub(super) standard_error: f64,
    /// With one run a side there is no spread to measure, so noise is assumed to reach this far.
    pub(super) assumed_noise: f64,
}

/// A figure's change from the old runs to the new ones, with its confidence interval.
#[derive(Clone, Copy)]
pub(super) struct Shift {
    /// The geometric mean of each side's runs.
    pub(super) ns: Sides<f64>,
    pub(super) change: f64,
    /// Half of the interval's width.
    pub(super) margin: f64,
    /// The standard deviation between runs. It is `None` if each side has only one run.
    noise: Option<f64>,
    known_errors: KnownErrors,
    risk: f64,
}

impl Sample {
    pub(super) fn new(ns: Sides<Vec<f64>>, known_errors: KnownErrors) -> Self {
        Self { logs: ns.map(|side| side.into_iter().map(log).collect()), known_errors }
    }

    /// The change with Student's t interval at this risk. The variance is pooled, since unchanged
    /// code is equally noisy on both sides.
    fn shift(&self, risk: f64) -> Shift {
        let means = self.logs.each_ref().map(|side| mean(side));
        let runs = self.logs.each_ref().map(Vec::len);
        let squares = (self.logs.iter().zip(means))
            .flat_map(|(side, mean)| side.iter().map(move |value| (value - mean).powi(2)));
        let freedom = runs[OLD] + runs[NEW] - 2;
        let noise = (freedom > 0).then(|| (squares.sum::<f64>() / freedom as f64).sqrt());
        let (ns, change) = (means.map(f64::exp), means[NEW] - means[OLD]);
        let shift = Shift {
            ns,
            change,
            margin: f64::INFINITY,
            noise,
            known_errors: self.known_errors,
            risk,
        };
        Shift { margin: shift.margin_with(runs), ..shift }
    }

    /// The least risk at which this figure would be found slower, which is its p-value. At that
    /// risk, its margin equals its change. It is infinite if no risk is high enough.
    fn least_risk(&self, limit: f64) -> f64 {
        let Shift { change, noise, known_errors, .. } = self.shift(0.5);
        let runs = self.logs.each_ref().map(Vec::len);
        if change <= limit.max(known_errors.bucket_error) {
            return f64::INFINITY;
        }
        let room = (change.powi(2) - known_errors.bucket_error.powi(2)).sqrt();
        let scores = |deviation: f64| room / (deviation * error_factor(runs)).max(1e-12);
        let seen = match noise {
            Some(noise) => StudentsT::cdf(-scores(noise), (runs[OLD] + runs[NEW] - 2) as f64),
            None if room > known_errors.assumed_noise => 0.0,
            None => f64::INFINITY,
        };
        seen.max(Normal::cdf(-scores(known_errors.standard_error), 0.0, 1.0))
    }

    /// Whether the figure would grow by more than `limit` if the slowest of all its runs were the
    /// new ones.
    fn could_exceed(&self, limit: f64) -> bool {
        let mut all = self.logs.concat();
        all.sort_by(f64::total_cmp);
        let (lowest, highest) = all.split_at(self.logs[OLD].len());
        mean(highest) - mean(lowest) > limit
    }
}

/// The shifts of many figures, with intervals so wide that the chance of a false "slower" among all
/// of them is about `whole_risk`.
///
/// The risk is shared out by the rule of Benjamini and Hochberg: among `m` figures, `k` may be
/// found slower if each of them is so at a risk of `k / m` of the whole. A figure that is too
/// steady ever to cross the limit is not counted in `m`. That does not bias the result, since it is
/// decided without regard to which runs are the new ones.
pub(super) fn shifts(
    samples: &[Option<Sample>],
    limit: f64,
    whole_risk: f64,
) -> Vec<Option<Shift>> {
    let candidates: Vec<&Sample> =
        samples.iter().flatten().filter(|sample| sample.could_exceed(limit)).collect();
    let risk = |failures: usize| whole_risk * failures as f64 / candidates.len() as f64;
    let mut least: Vec<f64> = candidates.iter().map(|sample| sample.least_risk(limit)).collect();
    least.sort_by(f64::total_cmp);
    let allowed = (1..=candidates.len()).rfind(|&k| least[k - 1] < risk(k)).unwrap_or(1);
    let shift = |sample: &Sample| {
        sample.shift(if sample.could_exceed(limit) { risk(allowed) } else { whole_risk })
    };
    samples.iter().map(|sample| sample.as_ref().map(shift)).collect()
}

impl Shift {
    /// The margin that the shift would have with these numbers of runs.
    fn margin_with(&self, runs: Sides<usize>) -> f64 {
        let (factor, freedom) = (error_factor(runs), (runs[OLD] + runs[NEW] - 2) as f64);
        let seen = match self.noise {
            Some(noise) => noise * factor * StudentsT::ppf(1.0 - self.risk, freedom),
            None => self.known_errors.assumed_noise,
        };
        let expected =
            self.known_errors.standard_error * factor * Normal::ppf(1.0 - self.risk, 0.0, 1.0);
        seen.max(expected).hypot(self.known_errors.bucket_error)
    }

    /// Whether each side has only one run, so that the noise is not known.
    pub(super) fn has_one_run_a_side(&self) -> bool {
        self.noise.is_none()
    }

    pub(super) fn low(&self) -> f64 {
        self.change - self.margin
    }

    pub(super) fn high(&self) -> f64 {
        self.change + self.margin
    }

    /// Whether the figure grew by more than the limit, and by more than noise explains.
    pub(super) fn is_slower(&self, limit: f64) -> bool {
        self.change > limit && self.low() > 0.0
    }

    pub(super) fn is_faster(&self, limit: f64) -> bool {
        self.change < -limit && self.high() < 0.0
    }

    /// Whether the whole interval is within the limit, in both directions.
    pub(super) fn is_within(&self, limit: f64) -> bool {
        self.change.abs() + self.margin <= limit
    }

    /// How many runs a side would give a verdict, if the change and the noise stayed as they are.
    /// It is `None` if even [`MOST_RUNS`] would not.
    pub(super) fn runs_needed(&self, limit: f64) -> Option<usize> {
        (3..=MOST_RUNS).find(|&runs| {
            let then = Self { margin: self.margin_with([runs; 2]), ..*self };
            then.is_slower(limit) || then.is_faster(limit) || then.is_within(limit)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sample(old: &[f64], new: &[f64]) -> Option<Sample> {
        Some(Sample { logs: [old.to_vec(), new.to_vec()], known_errors: KnownErrors::default() })
    }

    #[test]
    fn one_figure_has_students_interval() {
        let shift = shifts(&[sample(&[1.0, 2.0, 3.0], &[5.0, 6.0, 7.0])], 0.1, 0.025)[0].unwrap();
        // With four degrees of freedom, tables give 2.776.
        assert_eq!(shift.change, 4.0);
        assert!((shift.margin - 2.776 * (2.0f64 / 3.0).sqrt()).abs() < 1e-3, "{}", shift.margin);
    }

    #[test]
    fn a_figure_is_slower_just_above_its_least_risk() {
        for (old, new, standard_error) in [
            (&[1.0, 1.1, 1.3][..], &[1.6, 1.7, 1.9][..], 0.0),
            (&[1.0, 1.01], &[1.6, 1.62], 0.2),
            (&[1.0], &[1.8], 0.2),
        ] {
            let known_errors =
                KnownErrors { bucket_error: 0.05, standard_error, assumed_noise: 0.5 };
            let sample = Sample { logs: [old.to_vec(), new.to_vec()], known_errors };
            let is_slower = |by: f64| sample.shift(sample.least_risk(0.1) * by).is_slower(0.1);
            assert_eq!([0.98, 1.02].map(is_slower), [false, true], "{old:?}");
        }
    }

    #[test]
    fn only_figures_that_could_fail_widen_the_others() {
        let margin_among = |other: &[f64]| {
            let mut samples = vec![sample(&[1.0, 2.0, 3.0], &[5.0, 6.0, 7.0])];
            samples.extend((0..4).map(|_| sample(other, other)));
            shifts(&samples, 0.1, 0.025)[0].unwrap().margin / (2.0f64 / 3.0).sqrt()
        };
        assert!((margin_among(&[1.0, 1.01, 1.02]) - 2.776).abs() < 1e-3);
        // A fifth of the risk is 0.005, for which tables give 4.604.
        assert!((margin_among(&[1.0, 2.0, 3.0]) - 4.604).abs() < 1e-3);
    }
}
