//! Which GPUs are there, and how they are doing.
//!
//! An [`Inventory`] is one reading of every GPU. To follow them through a run, beside the spans,
//! use [`Builder::sample_devices`](crate::Builder::sample_devices).

mod element;
mod inventory;
mod nvidia_smi;
mod nvml;
mod nvml_raw;
mod sampler;
mod samples;
mod xml;

pub use self::inventory::{Gpu, GpuProcess, Inventory, MigInstance, ThrottleReason};
pub(crate) use self::sampler::{Sampler, Settings};

use crate::snapshot::{Error, ErrorKind};

fn error(message: String) -> Error {
    Error::new(ErrorKind::Devices, message)
}
