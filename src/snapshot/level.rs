//! Notes whether a Cargo feature of `tracing`, such as `release_max_level_info`, has compiled out
//! spans that the profiler was asked to record. The report can then say why they are missing.

use serde::{Deserialize, Serialize};
use tracing_core::LevelFilter;

/// The most verbose level of span that was compiled into a program. There is no `Trace`, since that
/// level leaves no span out.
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
    /// This program's level, or `None` if every level up to `wanted` was compiled in. Cargo builds
    /// one `tracing` for the whole program, so this reflects the features that any crate has turned
    /// on.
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
