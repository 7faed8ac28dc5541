//! The calls to NVML for which `nvml_wrapper` has no fitting method. They go through that crate's
//! table of functions, so a symbol that the driver lacks is an error like any other.

#![allow(unsafe_code)]

use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};

/// The id of the GPU instance that a MIG device is a part of.
pub(super) fn gpu_instance_id(mig: &Device<'_>) -> Result<u32, NvmlError> {
    let get = nvml_sym(mig.nvml().lib().nvmlDeviceGetGpuInstanceId.as_ref())?;
    let mut id = 0;
    // SAFETY: the handle is valid while `mig` lives, and NVML writes one integer.
    nvml_try(unsafe { get(mig.handle(), &mut id) })?;
    Ok(id)
}

/// A mask with one bit for each reason why the clocks are under their highest. The method in
/// `nvml_wrapper` drops the bits that are newer than that crate.
pub(super) fn throttle_bits(device: &Device<'_>) -> Result<u64, NvmlError> {
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetCurrentClocksThrottleReasons.as_ref())?;
    let mut bits = 0;
    // SAFETY: the handle is valid while `device` lives, and NVML writes one integer.
    nvml_try(unsafe { get(device.handle(), &mut bits) })?;
    Ok(bits)
}

/// How far the GPU is under its nearest slowdown threshold.
pub(super) fn margin_celsius(device: &Device<'_>) -> Result<f64, NvmlError> {
    /// NVML's `nvmlMarginTemperature_v1_t`, which `nvml_wrapper` does not export.
    #[repr(C)]
    struct Margin {
        /// The version in the top byte, and the structure's size below it.
        version: u32,
        celsius: i32,
    }
    let get = nvml_sym(device.nvml().lib().nvmlDeviceGetMarginTemperature.as_ref())?;
    let mut margin = Margin { version: 1 << 24 | size_of::<Margin>() as u32, celsius: 0 };
    // SAFETY: the handle is valid while `device` lives, and `Margin` has the layout of its version.
    nvml_try(unsafe { get(device.handle(), (&raw mut margin).cast()) })?;
    Ok(margin.celsius.into())
}
