//! How far one figure moved between the old and the new runs, and how sure that is.
//!
//! The calls of a run share its luck, so a run is one observation, however many calls it has.
//! Everything here is a logarithm, so that a difference is a ratio of times.

use distrs::{Normal, StudentsT};

use super::Sides;

/// No advice asks for more runs a side than this.
pub(super) const MOST_RUNS: usize = 30;

/// A time under a nanosecond counts as one.
pub(super) fn log(ns: f64) -> f64 {
    ns.max(1.0).ln()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// Turns the standard deviation between runs into the standard error of the sides' difference.
fn error_factor([old, new]: Sides<usize>) -> f64 {
    (1.0 / old as f64 + 1.0 / new as f64).sqrt()
}

/// One figure's value in every run.
pub(super) struct Sample {
    logs: Sides<Vec<f64>>,
    doubts: Doubts,
}

/// What the runs' histograms say of a figure's error, which a few runs may agree too well to show.
#[derive(Clone, Copy, Default)]
pub(super) struct Doubts {
    /// An error of measurement, which more runs do not reduce.
    pub(super) blur: f64,
    /// The standard deviation between runs that the luck of their calls alone would give.
    pub(super) luck: f64,
    /// With one run a side there is no noise to measure, so it is taken to reach this far.
    pub(super) assumed: f64,
}

/// A figure's change, with its interval.
#[derive(Clone, Copy)]
pub(super) struct Shift {
    /// The geometric mean of each side's runs.
    pub(super) ns: Sides<f64>,
    pub(super) change: f64,
    /// Half of the interval's width.
    pub(super) margin: f64,
    /// The standard deviation between runs, unless each side has only one.
    noise: Option<f64>,
    doubts: Doubts,
    risk: f64,
}

impl Sample {
    pub(super) fn new(ns: Sides<Vec<f64>>, doubts: Doubts) -> Self {
        Self { logs: ns.map(|side| side.into_iter().map(log).collect()), doubts }
    }

    /// Student's interval. Its variance is pooled, since unchanged code is as noisy on both sides.
    fn shift(&self, risk: f64) -> Shift {
        let means = self.logs.each_ref().map(|side| mean(side));
        let runs = self.logs.each_ref().map(Vec::len);
        let squares = (self.logs.iter().zip(means))
            .flat_map(|(side, mean)| side.iter().map(move |value| (value - mean).powi(2)));
        let freedom = runs[0] + runs[1] - 2;
        let noise = (freedom > 0).then(|| (squares.sum::<f64>() / freedom as f64).sqrt());
        let (ns, change) = (means.map(f64::exp), means[1] - means[0]);
        let shift = Shift { ns, change, margin: f64::INFINITY, noise, doubts: self.doubts, risk };
        Shift { margin: shift.margin_with(runs), ..shift }
    }

    /// The risk above which it is found slower. That is where its margin comes down to its change.
    fn least_risk(&self, limit: f64) -> f64 {
        let Shift { change, noise, doubts, .. } = self.shift(0.5);
        let runs = self.logs.each_ref().map(Vec::len);
        if change <= limit.max(doubts.blur) {
            return f64::INFINITY;
        }
        let room = (change.powi(2) - doubts.blur.powi(2)).sqrt();
        let scores = |deviation: f64| room / (deviation * error_factor(runs)).max(1e-12);
        let seen = match noise {
            Some(noise) => StudentsT::cdf(-scores(noise), (runs[0] + runs[1] - 2) as f64),
            None if room > doubts.assumed => 0.0,
            None => f64::INFINITY,
        };
        seen.max(Normal::cdf(-scores(doubts.luck), 0.0, 1.0))
    }

    /// Whether any way of dealing these runs to the two sides would show a growth over `limit`.
    fn could_exceed(&self, limit: f64) -> bool {
        let mut all = self.logs.concat();
        all.sort_by(f64::total_cmp);
        let (lowest, highest) = all.split_at(self.logs[0].len());
        mean(highest) - mean(lowest) > limit
    }
}

/// The shifts of many figures, with intervals so wide that the chance of a false "slower" among
/// all of them is about `whole_risk`.
///
/// The risk is shared as Benjamini and Hochberg do: among `m` figures, `k` may fail if each does so
/// at a risk of `k / m` of the whole. A figure that is too steady ever to cross the limit takes no
/// share. That is fair, since it is decided without regard to which runs are the new ones.
pub(super) fn shifts(
    samples: &[Option<Sample>],
    limit: f64,
    whole_risk: f64,
) -> Vec<Option<Shift>> {
    let rivals: Vec<&Sample> =
        samples.iter().flatten().filter(|sample| sample.could_exceed(limit)).collect();
    let risk = |failures: usize| whole_risk * failures as f64 / rivals.len() as f64;
    let mut least: Vec<f64> = rivals.iter().map(|sample| sample.least_risk(limit)).collect();
    least.sort_by(f64::total_cmp);
    let allowed = (1..=rivals.len()).rfind(|&k| least[k - 1] < risk(k)).unwrap_or(1);
    let shift = |sample: &Sample| {
        sample.shift(if sample.could_exceed(limit) { risk(allowed) } else { whole_risk })
    };
    samples.iter().map(|sample| sample.as_ref().map(shift)).collect()
}

impl Shift {
    fn margin_with(&self, runs: Sides<usize>) -> f64 {
        let (factor, freedom) = (error_factor(runs), (runs[0] + runs[1] - 2) as f64);
        let seen = match self.noise {
            Some(noise) => noise * factor * StudentsT::ppf(1.0 - self.risk, freedom),
            None => self.doubts.assumed,
        };
        let expected = self.doubts.luck * factor * Normal::ppf(1.0 - self.risk, 0.0, 1.0);
        seen.max(expected).hypot(self.doubts.blur)
    }

    /// Whether each side has only one run, so that the noise is not known.
    pub(super) fn is_lone(&self) -> bool {
        self.noise.is_none()
    }

    pub(super) fn low(&self) -> f64 {
        self.change - self.margin
    }

    pub(super) fn high(&self) -> f64 {
        self.change + self.margin
    }

    /// It grew by more than the limit, and noise does not explain its growth.
    pub(super) fn is_slower(&self, limit: f64) -> bool {
        self.change > limit && self.low() > 0.0
    }

    pub(super) fn is_faster(&self, limit: f64) -> bool {
        self.change < -limit && self.high() < 0.0
    }

    pub(super) fn is_within(&self, limit: f64) -> bool {
        self.change.abs() + self.margin <= limit
    }

    /// How many runs a side would decide it, if the change and the noise stayed as they are.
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
        Some(Sample { logs: [old.to_vec(), new.to_vec()], doubts: Doubts::default() })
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
        for (old, new, luck) in [
            (&[1.0, 1.1, 1.3][..], &[1.6, 1.7, 1.9][..], 0.0),
            (&[1.0, 1.01], &[1.6, 1.62], 0.2),
            (&[1.0], &[1.8], 0.2),
        ] {
            let doubts = Doubts { blur: 0.05, luck, assumed: 0.5 };
            let sample = Sample { logs: [old.to_vec(), new.to_vec()], doubts };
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
