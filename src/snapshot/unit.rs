//! The units that a summed span field or a statistic can have.

use serde::{Deserialize, Serialize};

/// The unit of a quantity or a statistic, which decides how it is printed and exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unit {
    /// Printed in KiB, MiB and so on; exported as `By`.
    Bytes,
    /// A number of things, such as tokens or rows; exported as `1`.
    Count,
    /// Printed as a duration; exported as `s`.
    Seconds,
}

impl Unit {
    pub(crate) const ALL: [Self; 3] = [Self::Bytes, Self::Count, Self::Seconds];
}
