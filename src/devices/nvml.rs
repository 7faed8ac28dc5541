//! Reads GPUs through NVML, the management library that comes with NVIDIA's driver.
//!
//! A reading may be unsupported, need a permission that we lack, or be missing from the library, as
//! happens under MIG or WSL. Only that one reading is then `None`. Likewise, a GPU that is lost
//! does not keep us from reading the other GPUs.

use std::error::Error as _;
use std::mem::ManuallyDrop;

use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::{Gpu, GpuProcess, Inventory, MigInstance, ThrottleReason, nvml_raw};

/// Starts NVML, calls `read` with it and with the number of devices, and shuts NVML down again.
pub(super) fn with_library<T>(read: impl FnOnce(&Nvml, u32) -> T) -> Result<T, String> {
    let describe = |error: NvmlError| match &error {
        NvmlError::LibloadingError(error) => {
            let cause = error.source().map_or(error.to_string(), ToString::to_string);
            format!("NVML: cannot load it: {cause}")
        }
        _ => format!("NVML: it does not start: {error}"),
    };
    // Dropping an `Nvml` panics if the library has no `nvmlShutdown`, so it is leaked in that case.
    let nvml = ManuallyDrop::new(Nvml::init().map_err(describe)?);
    let result = nvml.device_count().map(|count| read(&nvml, count)).map_err(describe);
    if nvml.lib().nvmlShutdown.is_ok() {
        drop(ManuallyDrop::into_inner(nvml));
    }
    result
}

pub(super) fn inventory() -> Result<Inventory, String> {
    with_library(|nvml, count| {
        let cuda = nvml.sys_cuda_driver_version().ok();
        let gpu = |index: u32| match nvml.device_by_index(index) {
            Ok(device) => all_readings(&device),
            Err(error) => unreadable(&error),
        };
        Inventory {
            driver_version: nvml.sys_driver_version().ok(),
            cuda_version: cuda.map(|number| format!("{}.{}", number / 1000, number % 1000 / 10)),
            gpus: (0..count).map(gpu).collect(),
        }
    })
}

/// A GPU with no readings, which only says why it cannot be read.
pub(super) fn unreadable(error: &NvmlError) -> Gpu {
    let cause = match error {
        NvmlError::GpuLost => "GPU is lost".to_owned(),
        NvmlError::ResetRequired => "GPU requires reset".to_owned(),
        _ => error.to_string(),
    };
    Gpu { error: Some(cause), ..Gpu::default() }
}

/// Remembers the first error which says that the whole device has failed, and not just one reading.
#[derive(Default)]
struct DeviceFailure(Option<NvmlError>);

impl DeviceFailure {
    /// Like `Result::ok`, but it remembers an error of that kind.
    fn ok<T>(&mut self, reading: Result<T, NvmlError>) -> Option<T> {
        match reading {
            Ok(value) => Some(value),
            Err(error @ (NvmlError::GpuLost | NvmlError::ResetRequired)) => {
                self.0.get_or_insert(error);
                None
            }
            Err(_) => None,
        }
    }
}

/// Reads what the sampler needs: the device's identity and the readings that change, all of which
/// are quick to take. The MIG instances are read only if the device does not tell its own memory,
/// so that their memory can be shown instead.
pub(super) fn sample(device: &Device<'_>) -> Gpu {
    let mut failure = DeviceFailure::default();
    let (rates, memory) =
        (failure.ok(device.utilization_rates()), failure.ok(device.memory_info()));
    let mut ecc =
        |kind: MemoryError| failure.ok(device.total_ecc_errors(kind, EccCounter::Volatile));
    let reasons = |bits: u64| {
        let all = ThrottleReason::ALL.into_iter().enumerate();
        all.filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, (reason, _))| reason).collect()
    };
    Gpu {
        mig_instances: if memory.is_none() { mig_instances(device) } else { None },
        ecc_corrected: ecc(MemoryError::Corrected),
        ecc_uncorrected: ecc(MemoryError::Uncorrected),
        utilization: rates.as_ref().map(|rates| f64::from(rates.gpu) / 100.0),
        memory_busy: rates.map(|rates| f64::from(rates.memory) / 100.0),
        memory_total_bytes: memory.as_ref().map(|memory| memory.total),
        memory_used_bytes: memory.as_ref().map(|memory| memory.used),
        memory_free_bytes: memory.as_ref().map(|memory| memory.free),
        memory_reserved_bytes: memory.map(|memory| memory.reserved),
        temperature_celsius: failure.ok(device.temperature(TemperatureSensor::Gpu)).map(f64::from),
        power_watts: failure.ok(device.power_usage()).map(thousandths),
        energy_joules: failure.ok(device.total_energy_consumption()).map(|mj| mj as f64 / 1e3),
        throttle_reasons: failure.ok(nvml_raw::throttle_bits(device)).map(reasons),
        error: failure.0.and_then(|error| unreadable(&error).error),
        ..identity(device)
    }
}

pub(super) fn identity(device: &Device<'_>) -> Gpu {
    Gpu {
        name: device.name().ok(),
        uuid: device.uuid().ok(),
        pci_bus_id: device.pci_info().ok().map(|pci| pci.bus_id),
        ..Gpu::default()
    }
}

fn thousandths(amount: u32) -> f64 {
    f64::from(amount) / 1e3
}

/// Takes every reading of a device, for an inventory.
fn all_readings(device: &Device<'_>) -> Gpu {
    let bar1 = device.bar1_memory_info().ok();
    let threshold = |which| device.temperature_threshold(which).ok().map(f64::from);
    let ecc = |kind: MemoryError| device.total_ecc_errors(kind, EccCounter::Aggregate).ok();
    Gpu {
        minor_number: minor_number(device),
        bar1_total_bytes: bar1.as_ref().map(|bar1| bar1.total),
        bar1_used_bytes: bar1.as_ref().map(|bar1| bar1.used),
        bar1_free_bytes: bar1.map(|bar1| bar1.free),
        max_operating_celsius: threshold(TemperatureThreshold::GpuMax),
        slowdown_celsius: threshold(TemperatureThreshold::Slowdown),
        shutdown_celsius: threshold(TemperatureThreshold::Shutdown),
        margin_celsius: nvml_raw::margin_celsius(device).ok(),
        power_limit_watts: device.enforced_power_limit().ok().map(thousandths),
        graphics_clock_mhz: device.clock_info(Clock::Graphics).ok(),
        sm_clock_mhz: device.clock_info(Clock::SM).ok(),
        memory_clock_mhz: device.clock_info(Clock::Memory).ok(),
        max_sm_clock_mhz: device.max_clock_info(Clock::SM).ok(),
        max_memory_clock_mhz: device.max_clock_info(Clock::Memory).ok(),
        ecc_corrected_lifetime: ecc(MemoryError::Corrected),
        ecc_uncorrected_lifetime: ecc(MemoryError::Uncorrected),
        mig_instances: mig_instances(device),
        processes: processes(device),
        ..sample(device)
    }
}

#[cfg(target_os = "linux")]
fn minor_number(device: &Device<'_>) -> Option<u32> {
    device.minor_number().ok()
}

#[cfg(not(target_os = "linux"))]
fn minor_number(_: &Device<'_>) -> Option<u32> {
    None
}

/// The device's MIG instances. It gives `None` if the device has no MIG, or if any instance cannot
/// be read.
fn mig_instances(device: &Device<'_>) -> Option<Vec<MigInstance>> {
    let mut instances = Vec::new();
    if device.mig_mode().ok()?.current == 0 {
        return Some(instances);
    }
    for index in 0..device.mig_device_count().ok()? {
        let mig = match device.mig_device_by_index(index) {
            Ok(mig) => mig,
            // The count is how many instances there can be. Some of those do not exist, and some
            // belong to another container.
            Err(NvmlError::NotFound | NvmlError::NoPermission) => continue,
            Err(_) => return None,
        };
        let memory = mig.memory_info().ok();
        instances.push(MigInstance {
            index: Some(index),
            uuid: mig.uuid().ok(),
            gpu_instance_id: nvml_raw::gpu_instance_id(&mig).ok(),
            multiprocessors: mig.attributes().ok().map(|given| given.multiprocessor_count),
            memory_total_bytes: memory.as_ref().map(|memory| memory.total),
            memory_used_bytes: memory.as_ref().map(|memory| memory.used),
            memory_free_bytes: memory.map(|memory| memory.free),
            ..MigInstance::default()
        });
    }
    Some(instances)
}

/// The compute and graphics processes, each once. It gives `None` if neither list can be read.
fn processes(device: &Device<'_>) -> Option<Vec<GpuProcess>> {
    let lists = [device.running_compute_processes(), device.running_graphics_processes()];
    let mut all = lists.into_iter().flatten().reduce(|a, b| [a, b].concat())?;
    all.sort_by_key(|process| process.pid);
    all.dedup_by_key(|process| process.pid);
    let processes = all.into_iter().map(|process| GpuProcess {
        pid: process.pid,
        name: device
            .nvml()
            .sys_process_name(process.pid, 1024)
            .ok()
            .filter(|name| !name.is_empty()),
        memory_used_bytes: match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        },
    });
    Some(processes.collect())
}
