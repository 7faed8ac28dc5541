//! Adds up the samples of each device that this process reports on. Those are the devices on which
//! it has attached a stream, or all devices if it has attached none or the settings ask for all.

use super::Gpu;
use crate::record::Control;
use crate::snapshot::{CudaDeviceIds, DeviceTotals, Snapshot};

#[derive(Default)]
pub(super) struct Samples {
    /// Whether the settings ask for all devices.
    all: bool,
    /// The devices on which the process has attached a stream, as CUDA describes them.
    attached: Vec<CudaDeviceIds>,
    /// All the devices, in NVML's order. It is `None` until NVML has listed them.
    devices: Option<Vec<SampledDevice>>,
    /// Why NVML gives nothing at all.
    failure: Option<String>,
}

struct SampledDevice {
    /// Only the name, the UUID and the PCI id of this are used.
    identity: Gpu,
    /// How many times the profiler had been cleared when `totals` and `missed` began.
    clears: u64,
    totals: DeviceTotals,
    /// How many samples have failed.
    missed: u64,
    /// Why the latest of those failed.
    error: Option<String>,
    /// The last readings of the driver's running counters: the energy, and the corrected and the
    /// uncorrected ECC errors. It is `None` while the device is not being sampled, so that what the
    /// counters gain in that time is not added to the totals.
    counters: Option<[Option<u64>; 3]>,
}

/// Whether two PCI ids are the same. CUDA writes the first part of an id with four digits, whereas
/// NVML writes it with eight, and uses upper case.
fn is_same_pci_id(a: &str, b: &str) -> bool {
    a.trim_start_matches('0').eq_ignore_ascii_case(b.trim_start_matches('0'))
}

/// Whether two UUIDs name one device. NVML puts `GPU-` before a UUID on most machines, but not on
/// Jetson.
fn is_same_uuid(a: &str, b: &str) -> bool {
    a.trim_start_matches("GPU-").eq_ignore_ascii_case(b.trim_start_matches("GPU-"))
}

/// Whether CUDA's `placement` and NVML's `gpu` are the same device. Their indices cannot tell,
/// since NVML's order is not CUDA's. The PCI id is needed under MIG, where CUDA may give the
/// instance's UUID.
fn is_same_device(placement: &CudaDeviceIds, gpu: &Gpu) -> bool {
    if let (Some(a), Some(b)) = (&placement.uuid, &gpu.uuid)
        && is_same_uuid(a, b)
    {
        return true;
    }
    matches!((&placement.pci_bus_id, &gpu.pci_bus_id), (Some(a), Some(b)) if is_same_pci_id(a, b))
}

impl Samples {
    pub(super) fn new(all: bool) -> Self {
        Self { all, ..Self::default() }
    }

    /// Notes that the process has a stream on this device, and returns whether the device is new.
    #[cfg(feature = "cuda-raw")]
    pub(super) fn attach(&mut self, placement: CudaDeviceIds) -> bool {
        let is_new = !self.attached.contains(&placement);
        if is_new {
            self.attached.push(placement);
        }
        is_new
    }

    pub(super) fn set_devices(&mut self, identities: Vec<Gpu>) {
        if identities.is_empty() {
            self.fail("NVML: it lists no GPU".to_owned());
        }
        let new = |identity: Gpu| {
            let (clears, totals, missed, error, counters) = Default::default();
            SampledDevice { identity, clears, totals, missed, error, counters }
        };
        self.devices = Some(identities.into_iter().map(new).collect());
    }

    pub(super) fn fail(&mut self, cause: String) {
        self.failure = Some(cause);
    }

    /// The devices that this process reports on, each with its index in NVML.
    fn reported_devices(&self) -> impl Iterator<Item = (usize, &SampledDevice)> {
        self.devices.iter().flatten().enumerate().filter(|(_, device)| {
            self.all
                || self.attached.is_empty()
                || self.attached.iter().any(|placement| is_same_device(placement, &device.identity))
        })
    }

    /// The indices of the devices to read for the next sample. After a `disable` each is read once
    /// more, so that its counters are added up to that moment. The other devices forget their
    /// counters.
    pub(super) fn devices_to_read(&mut self, enabled: bool) -> Vec<usize> {
        let due =
            self.reported_devices().filter(|(_, device)| enabled || device.counters.is_some());
        let wanted: Vec<usize> = due.map(|(index, _)| index).collect();
        for (index, device) in self.devices.iter_mut().flatten().enumerate() {
            if !wanted.contains(&index) {
                device.counters = None;
            }
        }
        wanted
    }

    pub(super) fn record(&mut self, index: usize, reading: &Gpu, control: Control) {
        if let Some(device) = self.devices.as_mut().and_then(|devices| devices.get_mut(index)) {
            device.record(reading, control);
        }
    }

    pub(super) fn add_to(&self, snapshot: &mut Snapshot) {
        let (health, clears) = (&mut snapshot.health, snapshot.clears);
        if let Some(failure) = &self.failure {
            health.miss_device_samples(1, failure);
            return;
        }
        for (index, device) in self.reported_devices().filter(|(_, device)| device.clears == clears)
        {
            let Gpu { name, uuid, pci_bus_id, .. } = device.identity.clone();
            let Some(uuid) = uuid.or(pci_bus_id.clone()) else {
                let cause = device.error.as_deref().unwrap_or("it has no UUID");
                health.miss_device_samples(1, &format!("NVML's device {index}: {cause}"));
                continue;
            };
            if let Some(error) = &device.error {
                health.miss_device_samples(device.missed, &format!("{uuid}: {error}"));
            }
            let placement =
                self.attached.iter().find(|given| is_same_device(given, &device.identity));
            let cuda_device = placement.and_then(|placement| placement.ordinal);
            let totals =
                DeviceTotals { uuid, name, pci_bus_id, cuda_device, ..device.totals.clone() };
            if totals.samples > 0 {
                snapshot.devices.push(totals);
            }
        }
        let is_unknown = |placement: &&CudaDeviceIds| {
            (self.devices.as_ref()).is_some_and(|all| {
                !all.iter().any(|device| is_same_device(placement, &device.identity))
            })
        };
        if let Some(placement) = self.attached.iter().find(is_unknown) {
            let id = placement.uuid.as_ref().or(placement.pci_bus_id.as_ref());
            let id = id.map_or("CUDA gives no UUID or PCI id", String::as_str);
            health
                .miss_device_samples(1, &format!("NVML lacks an attached stream's device ({id})"));
        }
    }
}

impl SampledDevice {
    /// Adds one sample to the totals.
    fn record(&mut self, gpu: &Gpu, control: Control) {
        if std::mem::replace(&mut self.clears, control.clears) != control.clears {
            (self.totals, self.missed, self.error, self.counters) = Default::default();
        }
        let totals = &mut self.totals;
        let millijoules = gpu.energy_joules.map(|joules| (joules * 1e3).round() as u64);
        let now = [millijoules, gpu.ecc_corrected, gpu.ecc_uncorrected];
        let mut last = self.counters.unwrap_or_default();
        let sums = [&mut totals.energy_mj, &mut totals.ecc_corrected, &mut totals.ecc_uncorrected];
        for ((sum, now), last) in sums.into_iter().zip(now).zip(&mut last) {
            // A counter starts again from zero when the driver is reloaded, so it may have fallen.
            if let Some((now, then)) = now.zip(*last) {
                *sum = Some(sum.unwrap_or(0).saturating_add(now.saturating_sub(then)));
            }
            *last = now.or(*last);
        }
        self.counters = control.enabled.then_some(last);

        let is_counted = control.enabled && gpu.error.is_none();
        let memory = gpu.visible_memory();
        for (readings, value) in [
            (&mut totals.utilization, gpu.utilization),
            (&mut totals.memory_used_bytes, memory.used_bytes.map(|bytes| bytes as f64)),
            (&mut totals.power_watts, gpu.power_watts),
            (&mut totals.temperature_celsius, gpu.temperature_celsius),
        ] {
            readings.record(value.filter(|_| is_counted));
        }
        if is_counted {
            totals.samples += 1;
            totals.memory_total_bytes = memory.total_bytes.or(totals.memory_total_bytes);
            totals.memory_is_of_mig_instances |= memory.is_of_mig_instances;
            totals.throttled_samples += u64::from(gpu.slowdowns().next().is_some());
            for reason in gpu.slowdowns() {
                *totals.throttle_reasons.entry(reason.to_string()).or_default() += 1;
            }
        } else if control.enabled {
            self.missed += 1;
            self.error.clone_from(&gpu.error);
        }
    }
}
