//! Sums that do not depend on the order of their terms.

use crate::snapshot::finite;

/// The terms of a sum of floats. Those round at each addition, so they are added in order of size.
#[derive(Default)]
pub(super) struct Terms(Vec<f64>);

impl Terms {
    pub(super) fn push(&mut self, term: f64) {
        self.0.push(term);
    }

    pub(super) fn sum(mut self) -> f64 {
        self.0.sort_by(|a, b| a.abs().total_cmp(&b.abs()).then(a.total_cmp(b)));
        self.0.into_iter().fold(0.0, |sum, term| finite(sum + term))
    }
}

/// Combines two values, of which either may be missing.
pub(super) fn either<T>(a: Option<T>, b: Option<T>, both: impl FnMut(T, T) -> T) -> Option<T> {
    a.into_iter().chain(b).reduce(both)
}
