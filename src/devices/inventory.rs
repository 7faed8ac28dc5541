//! The public types for one reading of every GPU, which may come from NVML or from `nvidia-smi`.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::{error, nvidia_smi, nvml, xml};
use crate::snapshot::Error;

/// The driver and its GPUs. `Display` prints a short table.
///
/// # Example: read a saved `nvidia-smi -q -x`
///
/// ```
/// use tracing_gpu::devices::Inventory;
///
/// let xml = "<nvidia_smi_log><gpu><temperature><gpu_temp>41 C</gpu_temp></temperature></gpu></nvidia_smi_log>";
/// let inventory = Inventory::from_xml(xml.as_bytes())?;
/// assert_eq!(inventory.gpus[0].temperature_celsius, Some(41.0));
/// assert_eq!(inventory.gpus[0].power_watts, None);
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Inventory {
    /// The driver's version, such as `580.65.06`.
    pub driver_version: Option<String>,
    /// The newest CUDA that the driver runs, such as `13.0`.
    pub cuda_version: Option<String>,
    /// The GPUs, in the order of NVML or `nvidia-smi`, which is not CUDA's order. Tell them apart
    /// by UUID or PCI id.
    pub gpus: Vec<Gpu>,
}

/// One GPU. A reading that it does not give is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Gpu {
    /// The product's name.
    pub name: Option<String>,
    /// Its UUID, such as `GPU-513536b6-7d19-9063-b049-1e69664bb298`. On Jetson that has no `GPU-`.
    pub uuid: Option<String>,
    /// The `N` of `/dev/nvidiaN`.
    pub minor_number: Option<u32>,
    /// Its address on the PCI bus, such as `00000000:01:00.0`.
    pub pci_bus_id: Option<String>,
    /// Why it cannot be read at all, as when it has fallen off the bus.
    pub error: Option<String>,
    /// The share of the driver's latest sampling period in which a kernel was running, from 0 to 1.
    pub utilization: Option<f64>,
    /// The share of that period in which memory was being read or written. It is not how full the
    /// memory is.
    pub memory_busy: Option<f64>,
    /// All of its memory: used, free and reserved.
    pub memory_total_bytes: Option<u64>,
    /// The memory that is allocated.
    pub memory_used_bytes: Option<u64>,
    /// The memory that can still be allocated.
    pub memory_free_bytes: Option<u64>,
    /// The memory that the driver and the firmware keep for themselves.
    pub memory_reserved_bytes: Option<u64>,
    /// The size of the window through which other devices reach its memory.
    pub bar1_total_bytes: Option<u64>,
    /// The part of that window which is mapped.
    pub bar1_used_bytes: Option<u64>,
    /// The part of that window which is not mapped.
    pub bar1_free_bytes: Option<u64>,
    /// The die's temperature.
    pub temperature_celsius: Option<f64>,
    /// Above this temperature, the driver lowers the clocks.
    pub max_operating_celsius: Option<f64>,
    /// Above this temperature, the hardware slows down.
    pub slowdown_celsius: Option<f64>,
    /// Above this temperature, the GPU shuts down.
    pub shutdown_celsius: Option<f64>,
    /// How far it is under its thermal limit. Newer cards give margins in place of thresholds.
    /// The three margins below are read only from `nvidia-smi`.
    pub margin_celsius: Option<f64>,
    /// The margin at which the driver lowers the clocks.
    pub max_operating_margin_celsius: Option<f64>,
    /// The margin at which the hardware slows down. It can be negative.
    pub slowdown_margin_celsius: Option<f64>,
    /// The margin at which it shuts down. It can be negative.
    pub shutdown_margin_celsius: Option<f64>,
    /// The power that it draws. That is the mean over a second if the card gives such a mean, and
    /// otherwise the value at this instant.
    pub power_watts: Option<f64>,
    /// The limit on its power that is enforced.
    pub power_limit_watts: Option<f64>,
    /// The energy that it has used since the driver was loaded. Only NVML gives it.
    pub energy_joules: Option<f64>,
    /// The graphics clock.
    pub graphics_clock_mhz: Option<u32>,
    /// The clock of the multiprocessors.
    pub sm_clock_mhz: Option<u32>,
    /// The memory clock.
    pub memory_clock_mhz: Option<u32>,
    /// The highest that the multiprocessors' clock can be.
    pub max_sm_clock_mhz: Option<u32>,
    /// The highest that the memory clock can be.
    pub max_memory_clock_mhz: Option<u32>,
    /// Why the clocks are under their highest.
    pub throttle_reasons: Option<Vec<ThrottleReason>>,
    /// ECC errors that were corrected, since the driver was loaded.
    pub ecc_corrected: Option<u64>,
    /// ECC errors that were not corrected, since the driver was loaded.
    pub ecc_uncorrected: Option<u64>,
    /// ECC errors that were corrected, in the card's life.
    pub ecc_corrected_lifetime: Option<u64>,
    /// ECC errors that were not corrected, in the card's life.
    pub ecc_uncorrected_lifetime: Option<u64>,
    /// The MIG instances that this process can see. It is empty if MIG is off, and `None` on a card
    /// that does not have MIG.
    pub mig_instances: Option<Vec<MigInstance>>,
    /// The compute and graphics processes that use it.
    pub processes: Option<Vec<GpuProcess>>,
}

/// A part of a GPU that MIG has split.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct MigInstance {
    /// Its number on its GPU.
    pub index: Option<u32>,
    /// The instance's own UUID. Only NVML gives it.
    pub uuid: Option<String>,
    /// The GPU instance that it is a part of. Instances with the same one share their memory.
    pub gpu_instance_id: Option<u32>,
    /// Its number in that GPU instance. It is read only from `nvidia-smi`.
    pub compute_instance_id: Option<u32>,
    /// How many multiprocessors it has.
    pub multiprocessors: Option<u32>,
    /// Its share of the memory.
    pub memory_total_bytes: Option<u64>,
    /// The part of its memory that is allocated.
    pub memory_used_bytes: Option<u64>,
    /// The part of its memory that can still be allocated.
    pub memory_free_bytes: Option<u64>,
}

/// A process that uses a GPU.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct GpuProcess {
    /// Its id on the host, which is not its id inside a container.
    pub pid: u32,
    /// The name of its program.
    pub name: Option<String>,
    /// The GPU memory that it holds.
    pub memory_used_bytes: Option<u64>,
}

/// Why a GPU's clocks are under their highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ThrottleReason {
    /// Nothing is running.
    Idle,
    /// Someone has set the clocks.
    ApplicationClocks,
    /// The driver keeps it under its power limit.
    PowerCap,
    /// The hardware has halved the clocks or more, for heat or for power.
    HardwareSlowdown,
    /// It is held to the pace of the others in its group.
    SyncBoost,
    /// The driver keeps it under its operating temperature.
    SoftwareThermal,
    /// The hardware slowdown is for heat.
    HardwareThermal,
    /// The hardware slowdown was asked for by the power supply.
    PowerBrake,
    /// A display's clock sets the pace.
    DisplayClocks,
    /// The board's policy on its operating limits caps the clocks.
    BoardLimit,
    /// The policy that keeps the chip reliable caps the clocks.
    Reliability,
}

impl ThrottleReason {
    /// Every reason, in the order of the bits in NVML's mask. Each comes with the text with which
    /// its tag ends in `nvidia-smi`'s XML.
    pub(super) const ALL: [(Self, &str); 11] = [
        (Self::Idle, "gpu_idle"),
        (Self::ApplicationClocks, "applications_clocks_setting"),
        (Self::PowerCap, "sw_power_cap"),
        (Self::HardwareSlowdown, "hw_slowdown"),
        (Self::SyncBoost, "sync_boost"),
        (Self::SoftwareThermal, "sw_thermal_slowdown"),
        (Self::HardwareThermal, "hw_thermal_slowdown"),
        (Self::PowerBrake, "hw_power_brake_slowdown"),
        (Self::DisplayClocks, "display_clocks_setting"),
        (Self::BoardLimit, "board_limit"),
        (Self::Reliability, "reliability"),
    ];

    /// Whether heat or power is holding work back, as opposed to idleness, a setting or a policy.
    pub fn is_slowdown(self) -> bool {
        !matches!(
            self,
            Self::Idle
                | Self::ApplicationClocks
                | Self::SyncBoost
                | Self::DisplayClocks
                | Self::BoardLimit
                | Self::Reliability
        )
    }
}

impl fmt::Display for ThrottleReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Idle => "idle",
            Self::ApplicationClocks => "application clocks",
            Self::PowerCap => "power cap",
            Self::HardwareSlowdown => "hardware slowdown",
            Self::SyncBoost => "sync boost",
            Self::SoftwareThermal => "software thermal",
            Self::HardwareThermal => "hardware thermal",
            Self::PowerBrake => "power brake",
            Self::DisplayClocks => "display clocks",
            Self::BoardLimit => "board limit",
            Self::Reliability => "reliability",
        })
    }
}

/// The memory that the tables show for a GPU.
pub(crate) struct VisibleMemory {
    pub(crate) used_bytes: Option<u64>,
    pub(crate) total_bytes: Option<u64>,
    /// Whether these are sums over MIG instances, and not the whole GPU's figures.
    pub(crate) is_of_mig_instances: bool,
}

impl Gpu {
    /// The GPU's own memory, or else that of its MIG instances. Under MIG, the driver tells the
    /// whole GPU's memory only to a process with privileges.
    pub(crate) fn visible_memory(&self) -> VisibleMemory {
        // The compute instances of one GPU instance share its memory, and each reports all of it.
        let mut seen = std::collections::BTreeSet::new();
        let instances: Vec<&MigInstance> = (self.mig_instances.iter().flatten())
            .filter(|instance| instance.gpu_instance_id.is_none_or(|id| seen.insert(id)))
            .collect();
        let sum = |bytes: fn(&MigInstance) -> Option<u64>| {
            instances.iter().copied().filter_map(bytes).reduce(u64::saturating_add)
        };
        match (self.memory_used_bytes, sum(|instance| instance.memory_used_bytes)) {
            (None, used_bytes @ Some(_)) => VisibleMemory {
                used_bytes,
                total_bytes: sum(|instance| instance.memory_total_bytes),
                is_of_mig_instances: true,
            },
            (used_bytes, _) => VisibleMemory {
                used_bytes,
                total_bytes: self.memory_total_bytes,
                is_of_mig_instances: false,
            },
        }
    }

    /// The reasons for which heat or power is holding the GPU back.
    pub(crate) fn slowdowns(&self) -> impl Iterator<Item = ThrottleReason> {
        self.throttle_reasons.iter().flatten().copied().filter(|reason| reason.is_slowdown())
    }
}

impl Inventory {
    /// Reads this machine's GPUs through NVML, or failing that through `nvidia-smi`, which gets 30
    /// s.
    ///
    /// # Errors
    ///
    /// If neither works. The message says why for each. A GPU that is lost is no error: see
    /// [`Gpu::error`].
    ///
    /// ```
    /// match tracing_gpu::devices::Inventory::read() {
    ///     Ok(inventory) => assert!(inventory.to_string().starts_with("driver")),
    ///     Err(error) => assert!(error.to_string().contains("nvidia-smi")),
    /// }
    /// ```
    pub fn read() -> Result<Self, Error> {
        Self::from_nvml().or_else(|first| {
            Self::from_nvidia_smi(Duration::from_secs(30))
                .map_err(|second| error(format!("cannot read the GPUs: {first}; {second}")))
        })
    }

    /// Reads this machine's GPUs through NVIDIA's management library, which comes with the driver.
    ///
    /// # Errors
    ///
    /// If the library is missing, or does not start.
    pub fn from_nvml() -> Result<Self, Error> {
        nvml::inventory().map_err(error)
    }

    /// Runs the `nvidia-smi` on `PATH`, and ends it if it takes longer than `timeout`.
    ///
    /// # Errors
    ///
    /// If it is missing, fails or takes too long, or as [`from_xml`](Self::from_xml).
    pub fn from_nvidia_smi(timeout: Duration) -> Result<Self, Error> {
        nvidia_smi::inventory(timeout).map_err(|problem| error(format!("nvidia-smi: {problem}")))
    }

    /// Reads the output of `nvidia-smi -q -x`, in UTF-8 or, with a byte order mark, in UTF-16.
    /// It never fetches the DTD or expands entities.
    ///
    /// The input may have up to 1,024 GPUs and a million elements.
    ///
    /// # Errors
    ///
    /// If the input is empty, cut short, over 16 MiB, nested over 32 deep, in another encoding, or
    /// not the output of that command.
    pub fn from_xml(reader: impl Read) -> Result<Self, Error> {
        xml::read(reader).map_err(error)
    }

    /// As [`from_xml`](Self::from_xml), for a file.
    ///
    /// # Errors
    ///
    /// As for `from_xml`, or if the file cannot be opened. The message names the file.
    pub fn from_xml_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let naming_the_file = |problem: String| error(format!("{}: {problem}", path.display()));
        let file = File::open(path)
            .map_err(|cause| naming_the_file(cause.to_string()).with_source(cause))?;
        xml::read(file).map_err(naming_the_file)
    }

    /// The inventory as JSON, with the fields' names as keys, and `null` for what is unknown.
    pub fn to_json(&self) -> String {
        crate::base::text::printable_json(
            serde_json::to_string_pretty(self).expect("an inventory has no maps"),
        )
    }
}
