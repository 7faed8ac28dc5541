//! Snapshots made from other snapshots: the sum of several processes, or one interval of a run.

mod float_sum;
mod instruments;
mod merge;
mod since;

#[cfg(feature = "cli")]
pub(crate) use self::merge::Merger;
use crate::snapshot::Error;
use crate::snapshot::ErrorKind;

fn error(message: String) -> Error {
    Error::new(ErrorKind::Snapshot, message)
}

/// Combines two optional values with `both`. If only one of them is there, that one is the result.
fn combine_options<T>(a: Option<T>, b: Option<T>, both: impl FnOnce(T, T) -> T) -> Option<T> {
    match (a, b) {
        (Some(a), Some(b)) => Some(both(a, b)),
        (a, b) => a.or(b),
    }
}
