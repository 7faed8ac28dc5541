//! The API that an application calls: the builder, the profiler and the handles of the instruments.
//!
//! This folder also puts the crate's other parts together at start-up (`start.rs`), and stops them
//! at the end (`outputs.rs`). A file that is named after a Cargo feature, such as `live.rs`, adds
//! the methods of that feature to `Builder` and `Profiler`.

mod builder;
#[cfg(feature = "devices")]
mod devices;
mod env;
#[cfg(feature = "cuda-raw")]
mod gpu;
pub(crate) mod handles;
#[cfg(feature = "devices")]
mod inventory_table;
#[cfg(feature = "kernels")]
mod kernels;
#[cfg(feature = "live")]
mod live;
#[cfg(feature = "nvtx")]
mod nvtx;
#[cfg(feature = "otel")]
pub mod otel;
#[cfg(feature = "otlp")]
mod otlp;
mod outputs;
mod profiler;
mod sources;
mod start;
#[cfg(feature = "timeline")]
mod timeline;
mod variables;

pub use self::builder::Builder;
pub use self::profiler::{HasProfiler, Profiler, ProfilerGuard};
