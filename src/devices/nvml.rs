//! Reads GPUs through NVML.
//!
//! An unsupported reading, a lack of permission and a missing symbol each lose one reading, as
//! under MIG or WSL. A lost GPU loses only its own.

use std::error::Error as _;
use std::mem::ManuallyDrop;

use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};

use super::{Gpu, GpuProcess, Inventory, MigInstance, ThrottleReason, raw};

/// Runs `read` on NVML and the number of its devices.
pub(super) fn with<T>(read: impl FnOnce(&Nvml, u32) -> T) -> Result<T, String> {
    let describe = |error: NvmlError| match &error {
        NvmlError::LibloadingError(error) => {
            let cause = error.source().map_or(error.to_string(), ToString::to_string);
            format!("NVML: cannot load it: {cause}")
        }
        _ => format!("NVML: it does not start: {error}"),
    };
    // The wrapper's `Drop` panics if `nvmlShutdown` is missing.
    let nvml = ManuallyDrop::new(Nvml::init().map_err(describe)?);
    let result = nvml.device_count().map(|count| read(&nvml, count)).map_err(describe);
    if nvml.lib().nvmlShutdown.is_ok() {
        drop(ManuallyDrop::into_inner(nvml));
    }
    result
}

pub(super) fn inventory() -> Result<Inventory, String> {
    with(|nvml, count| {
        let cuda = nvml.sys_cuda_driver_version().ok();
        let gpu = |index: u32| match nvml.device_by_index(index) {
            Ok(device) => everything(&device),
            Err(error) => unreadable(&error),
        };
        Inventory {
            driver_version: nvml.sys_driver_version().ok(),
            cuda_version: cuda.map(|number| format!("{}.{}", number / 1000, number % 1000 / 10)),
            gpus: (0..count).map(gpu).collect(),
        }
    })
}

pub(super) fn unreadable(error: &NvmlError) -> Gpu {
    let cause = match error {
        NvmlError::GpuLost => "GPU is lost".to_owned(),
        NvmlError::ResetRequired => "GPU requires reset".to_owned(),
        _ => error.to_string(),
    };
    Gpu { error: Some(cause), ..Gpu::default() }
}

/// The first error that is of the whole device.
#[derive(Default)]
struct Loss(Option<NvmlError>);

impl Loss {
    fn or<T>(&mut self, reading: Result<T, NvmlError>) -> Option<T> {
        let note = |error: NvmlError| {
            if matches!(error, NvmlError::GpuLost | NvmlError::ResetRequired) {
                self.0.get_or_insert(error);
            }
        };
        reading.map_err(note).ok()
    }
}

/// Who it is, and the readings that change. All are quick to take. Its MIG instances are read only
/// if it does not tell its own memory, so that theirs can stand in.
pub(super) fn sample(device: &Device<'_>) -> Gpu {
    let mut loss = Loss::default();
    let (rates, memory) = (loss.or(device.utilization_rates()), loss.or(device.memory_info()));
    let mut ecc = |kind: MemoryError| loss.or(device.total_ecc_errors(kind, EccCounter::Volatile));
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
        temperature_celsius: loss.or(device.temperature(TemperatureSensor::Gpu)).map(f64::from),
        power_watts: loss.or(device.power_usage()).map(thousandths),
        energy_joules: loss.or(device.total_energy_consumption()).map(|mj| mj as f64 / 1e3),
        throttle_reasons: loss.or(raw::throttle_bits(device)).map(reasons),
        error: loss.0.and_then(|error| unreadable(&error).error),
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

fn everything(device: &Device<'_>) -> Gpu {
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
        margin_celsius: raw::margin_celsius(device).ok(),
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

fn mig_instances(device: &Device<'_>) -> Option<Vec<MigInstance>> {
    if device.mig_mode().ok()?.current == 0 {
        return Some(Vec::new());
    }
    let instance = |index: u32| {
        let mig = match device.mig_device_by_index(index) {
            // The count is of the places for instances, and some are empty or another container's.
            Err(NvmlError::NotFound | NvmlError::NoPermission) => return None,
            Err(_) => return Some(None),
            Ok(mig) => mig,
        };
        let memory = mig.memory_info().ok();
        Some(Some(MigInstance {
            index: Some(index),
            uuid: mig.uuid().ok(),
            gpu_instance_id: raw::gpu_instance_id(&mig).ok(),
            multiprocessors: mig.attributes().ok().map(|given| given.multiprocessor_count),
            memory_total_bytes: memory.as_ref().map(|memory| memory.total),
            memory_used_bytes: memory.as_ref().map(|memory| memory.used),
            memory_free_bytes: memory.map(|memory| memory.free),
            ..MigInstance::default()
        }))
    };
    (0..device.mig_device_count().ok()?).filter_map(instance).collect()
}

fn processes(device: &Device<'_>) -> Option<Vec<GpuProcess>> {
    let lists = [device.running_compute_processes(), device.running_graphics_processes()];
    let mut all = lists.into_iter().flatten().reduce(|a, b| [a, b].concat())?;
    all.sort_by_key(|process| process.pid);
    all.dedup_by_key(|process| process.pid);
    let describe = all.into_iter().map(|process| GpuProcess {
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
    Some(describe.collect())
}
