//! What sampling has shown of each device.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::number::{float, float_or_null};

/// The samples of one GPU, from `Builder::sample_devices`. They cover every process that used it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct DeviceTotals {
    /// Its UUID, or its PCI id if it gives none.
    pub uuid: String,
    /// The product's name.
    pub name: Option<String>,
    /// Its PCI id.
    pub pci_bus_id: Option<String>,
    /// Its CUDA ordinal, as in the label `gpu.device`, if a stream on it was attached.
    pub cuda_device: Option<i32>,
    /// How many samples were taken.
    pub samples: u64,
    /// The part of the time in which a kernel was running, from 0 to 1.
    pub utilization: Readings,
    /// The memory that was allocated. Under MIG, a process with no privileges gets only that of the
    /// instances that it can see, and the report says so.
    pub memory_used_bytes: Readings,
    /// The memory that it has, or that those instances have.
    pub memory_total_bytes: Option<u64>,
    /// Whether the memory is that of MIG instances, because the whole GPU's could not be read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub(crate) memory_is_of_mig_instances: bool,
    /// Its power draw.
    pub power_watts: Readings,
    /// The die's temperature.
    pub temperature_celsius: Readings,
    pub(crate) energy_mj: Option<u64>,
    /// ECC errors that were corrected, between the first sample and the last.
    pub ecc_corrected: Option<u64>,
    /// ECC errors that were not.
    pub ecc_uncorrected: Option<u64>,
    /// The samples in which heat or power held it back.
    pub throttled_samples: u64,
    /// The same by reason, such as `power cap`. A sample can have several.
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

    pub(crate) fn order(&self) -> impl Ord {
        (self.cuda_device.is_none(), self.cuda_device, &self.pci_bus_id, &self.uuid)
    }
}

/// One reading of a device, over the samples that gave it.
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
    /// The mean.
    pub fn mean(&self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }

    /// The highest.
    pub fn peak(&self) -> Option<f64> {
        self.peak
    }

    /// That of the latest sample, if it gave one and sampling has not been disabled since.
    pub fn latest(&self) -> Option<f64> {
        self.latest
    }

    #[cfg(feature = "devices")]
    pub(crate) fn record(&mut self, value: Option<f64>) {
        self.latest = value;
        if let Some(value) = value {
            (self.count, self.sum) = (self.count + 1, self.sum + value);
            self.peak = Some(self.peak.map_or(value, |peak| peak.max(value)));
        }
    }
}

/// The device of a stream, as CUDA names it.
#[cfg(any(feature = "cuda-raw", feature = "devices"))]
#[derive(Default, PartialEq)]
pub(crate) struct Placement {
    pub(crate) ordinal: Option<i32>,
    pub(crate) uuid: Option<String>,
    pub(crate) pci_bus_id: Option<String>,
}
