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
}

/// A figure's change, with its interval. With one run a side, that is endless.
#[derive(Clone, Copy)]
pub(super) struct Shift {
    /// The geometric mean of each side's runs.
    pub(super) ns: Sides<f64>,
    pub(super) change: f64,
    /// Half of the interval's width.
    pub(super) margin: f64,
    /// The standard deviation between runs.
    noise: f64,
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
        let noise = match runs[0] + runs[1] - 2 {
            0 => f64::INFINITY,
            freedom => (squares.sum::<f64>() / freedom as f64).sqrt(),
        };
        let (ns, change) = (means.map(f64::exp), means[1] - means[0]);
        let shift = Shift { ns, change, margin: f64::INFINITY, noise, doubts: self.doubts, risk };
        Shift { margin: shift.margin_with(runs), ..shift }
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
    // Fewer fail at a lower risk, so this comes down to the greatest number that bears itself out.
    let mut allowed = rivals.len();
    while allowed > 1 {
        let fails = |sample: &&&Sample| sample.shift(risk(allowed)).is_slower(limit);
        match rivals.iter().filter(fails).count() {
            failures if failures >= allowed => break,
            failures => allowed = failures.max(1),
        }
    }
    let shift = |sample: &Sample| {
        sample.shift(if sample.could_exceed(limit) { risk(allowed) } else { whole_risk })
    };
    samples.iter().map(|sample| sample.as_ref().map(shift)).collect()
}

impl Shift {
    fn margin_with(&self, [old, new]: Sides<usize>) -> f64 {
        if self.noise.is_infinite() {
            return f64::INFINITY;
        }
        let seen = self.noise * StudentsT::ppf(1.0 - self.risk, (old + new - 2) as f64);
        let expected = self.doubts.luck * Normal::ppf(1.0 - self.risk, 0.0, 1.0);
        let per_run = seen.max(expected);
        (per_run * (1.0 / old as f64 + 1.0 / new as f64).sqrt()).hypot(self.doubts.blur)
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
