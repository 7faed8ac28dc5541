//! A sum of floats that does not depend on the order of its terms.

use crate::snapshot::finite;

/// The terms of a sum of floats.
///
/// Each addition of floats rounds, so their order would change the last bits of the sum. The terms
/// are therefore collected first, and added at the end in order of size.
#[derive(Default)]
pub(super) struct FloatSum(Vec<f64>);

impl FloatSum {
    pub(super) fn push(&mut self, term: f64) {
        self.0.push(term);
    }

    pub(super) fn sum(mut self) -> f64 {
        self.0.sort_by(|a, b| a.abs().total_cmp(&b.abs()).then(a.total_cmp(b)));
        self.0.into_iter().fold(0.0, |sum, term| finite(sum + term))
    }
}
