//! The levels of `tracing`, as a snapshot stores them.

use serde::{Deserialize, Serialize};
use tracing_core::LevelFilter;

/// The most verbose level of span that a program was compiled with, if that leaves some out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum StaticMaxLevel {
    Off,
    Error,
    Warn,
    Info,
    Debug,
}

impl StaticMaxLevel {
    /// That of this program, if it leaves out a level that is `wanted`. Cargo builds one `tracing`
    /// for the whole program, so we see the features that any crate has turned on.
    pub(crate) fn below(wanted: LevelFilter) -> Option<Self> {
        match tracing::level_filters::STATIC_MAX_LEVEL {
            compiled if compiled >= wanted => None,
            LevelFilter::OFF => Some(Self::Off),
            LevelFilter::ERROR => Some(Self::Error),
            LevelFilter::WARN => Some(Self::Warn),
            LevelFilter::INFO => Some(Self::Info),
            _ => Some(Self::Debug),
        }
    }
}
