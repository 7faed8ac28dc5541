//! What an application calls: the builder, the profiler and the instruments' handles.
//!
//! This is also where the other parts are put together at start-up, and stopped at the end.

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

pub use self::builder::Builder;
pub use self::profiler::{HasProfiler, Profiler, ProfilerGuard};
