//! The totals of the samples that were taken of each GPU: its utilization, memory, power and
//! temperature.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::number::{float, float_or_null};

/// The totals of the samples that `Builder::sample_devices` took of one GPU. They describe the
/// whole GPU, and so include the work of every process that used it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeviceTotals {
    /// The GPU's UUID, or its PCI id if it reports no UUID.
    pub uuid: String,
    /// The product's name.
    pub name: Option<String>,
    /// The GPU's PCI id.
    pub pci_bus_id: Option<String>,
    /// The GPU's CUDA ordinal, as in the label `gpu.device`. It is known only if a stream on this
    /// GPU was attached.
    pub cuda_device: Option<i32>,
    /// How many samples were taken.
    pub samples: u64,
    /// The share of the time in which a kernel was running, from 0 to 1.
    pub utilization: Readings,
    /// The memory that was allocated on the GPU. Under MIG, a process with no privileges can read
    /// only the memory of the instances that it can see, and the report then says so.
    pub memory_used_bytes: Readings,
    /// The size of the GPU's memory, or of the visible MIG instances' if only those could be read.
    pub memory_total_bytes: Option<u64>,
    /// Whether the memory is that of MIG instances, because the whole GPU's could not be read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) memory_is_of_mig_instances: bool,
    /// The GPU's power draw.
    pub power_watts: Readings,
    /// The die's temperature.
    pub temperature_celsius: Readings,
    /// It is in millijoules.
    pub(crate) energy_mj: Option<u64>,
    /// ECC errors that were corrected, between the first sample and the last.
    pub ecc_corrected: Option<u64>,
    /// ECC errors that could not be corrected, between the first sample and the last.
    pub ecc_uncorrected: Option<u64>,
    /// The number of samples in which the GPU was slowed down because of heat or power. The reasons
    /// that count are `power cap`, `power brake`, `hardware slowdown`, `hardware thermal` and
    /// `software thermal`.
    pub throttled_samples: u64,
    /// The number of throttled samples for each reason, such as `power cap`. One sample can have
    /// several reasons.
    pub throttle_reasons: BTreeMap<String, u64>,
}

impl DeviceTotals {
    /// The energy used between the first sample and the last, from the device's own counter.
    pub fn energy_joules(&self) -> Option<f64> {
        self.energy_mj.map(|millijoules| millijoules as f64 / 1e3)
    }

    pub(crate) fn readings(&self) -> [Readings; 4] {
        [self.utilization, self.memory_used_bytes, self.power_watts, self.temperature_celsius]
    }

    pub(crate) fn readings_mut(&mut self) -> [&mut Readings; 4] {
        [
            &mut self.utilization,
            &mut self.memory_used_bytes,
            &mut self.power_watts,
            &mut self.temperature_celsius,
        ]
    }

    /// The sort key, which puts the GPUs that have attached streams first.
    pub(crate) fn order(&self) -> impl Ord {
        (self.cuda_device.is_none(), self.cuda_device, &self.pci_bus_id, &self.uuid)
    }
}

/// A summary of one of a GPU's values, such as its temperature, over all the samples that had that
/// value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Readings {
    pub(crate) count: u64,
    #[serde(deserialize_with = "float")]
    pub(crate) sum: f64,
    #[serde(deserialize_with = "float_or_null")]
    pub(crate) peak: Option<f64>,
    #[serde(deserialize_with = "float_or_null")]
    pub(crate) latest: Option<f64>,
}

impl Readings {
    /// The mean value, or `None` if no sample had one.
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }

    /// The highest value, or `None` if no sample had one.
    pub fn peak(&self) -> Option<f64> {
        self.peak
    }

    /// The value in the latest sample. It is `None` if that sample had no such value, or if
    /// sampling has been disabled since.
    pub fn latest(&self) -> Option<f64> {
        self.latest
    }

    #[cfg(feature = "devices")]
    pub(crate) fn record(&mut self, value: Option<f64>) {
        self.latest = value;
        if let Some(value) = value {
            self.count += 1;
            self.sum += value;
            self.peak = Some(self.peak.map_or(value, |peak| peak.max(value)));
        }
    }
}

/// The ids by which CUDA knows the GPU that a stream is on. They match the stream with a sampled
/// GPU.
#[cfg(any(feature = "cuda-raw", feature = "devices"))]
#[derive(Default, PartialEq)]
pub(crate) struct CudaDeviceIds {
    pub(crate) ordinal: Option<i32>,
    pub(crate) uuid: Option<String>,
    pub(crate) pci_bus_id: Option<String>,
}
