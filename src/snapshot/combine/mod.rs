//! Snapshots made from other snapshots: the sum of several processes, or one interval of a run.

mod instruments;
mod merge;
mod since;
mod terms;

#[cfg(feature = "cli")]
pub(crate) use self::merge::Merger;
use crate::snapshot::Error;
use crate::snapshot::ErrorKind;

fn error(message: String) -> Error {
    Error::new(ErrorKind::Snapshot, message)
}
