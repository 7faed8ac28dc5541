//! The three ways in which `tracing` reaches the hooks.
//!
//! - [`GpuLayer`] is a layer on the application's own subscriber.
//! - [`Standalone`] is the subscriber of `init`, for a program that has no other layer.
//! - [`Beside`] is the subscriber of `init_with`, which keeps our spans apart from the logger's.

mod beside;
mod entered;
mod gpu_layer;
mod ids;
mod last_child;
mod renumber;
mod standalone;

pub(crate) use self::beside::Beside;
pub use self::gpu_layer::GpuLayer;
pub(crate) use self::standalone::Standalone;
