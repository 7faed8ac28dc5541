//! Reads the output of `nvidia-smi -q -x`.
//!
//! Tags have changed between drivers, and the DTD's version does not say which are in use, so a
//! reading is taken from the first of its tags that has a value.

use std::io::Read;
use std::str::FromStr;

use super::element::Element;
use super::{Gpu, GpuProcess, Inventory, MigInstance, ThrottleReason};

pub(super) const MAX_BYTES: usize = 16 << 20;
const MAX_GPUS: usize = 1024;

const LOST: [&str; 2] = ["GPU is lost", "GPU requires reset"];
/// With those, what can stand for any value or subtree.
const NO_VALUE: [&str; 7] = [
    "N/A",
    "Not Supported",
    "Not Found",
    "Unknown Error",
    "Insufficient Permissions",
    "Function Not Found",
    "Requested functionality has been deprecated",
];

impl Element {
    fn value(&self, path: &str) -> Option<&str> {
        let text = self.at(path)?.text.trim();
        let bare = text.trim_matches(['[', ']']);
        Some(text)
            .filter(|_| !(bare.is_empty() || NO_VALUE.contains(&bare) || LOST.contains(&bare)))
    }

    fn string(&self, path: &str) -> Option<String> {
        self.value(path).map(str::to_owned)
    }

    /// A value in any other unit is not read as one in this.
    fn whole<T: FromStr>(&self, path: &str, unit: &str) -> Option<T> {
        self.value(path)?.strip_suffix(unit)?.trim_end().parse().ok()
    }

    fn real(&self, path: &str, unit: &str) -> Option<f64> {
        self.whole(path, unit).filter(|value: &f64| value.is_finite())
    }

    fn fraction(&self, path: &str) -> Option<f64> {
        self.real(path, "%")
            .map(|percent| percent / 100.0)
            .filter(|part| (0.0..=1.0).contains(part))
    }

    fn bytes(&self, path: &str) -> Option<u64> {
        self.whole::<u64>(path, "MiB")?.checked_mul(1 << 20)
    }

    /// The items of a list, unless something such as `N/A` stands for it.
    fn list(&self, path: &str, item: &'static str) -> Option<impl Iterator<Item = &Self>> {
        let list = self.at(path).filter(|list| matches!(list.text.trim(), "" | "None"))?;
        Some(list.all(item))
    }
}

pub(super) fn read(reader: impl Read) -> Result<Inventory, String> {
    let log = Element::parse(&crate::base::input::text(reader, MAX_BYTES)?, "nvidia_smi_log")?;
    if log.all("gpu").count() > MAX_GPUS {
        return Err(format!("it lists over {MAX_GPUS} GPUs"));
    }
    Ok(Inventory {
        // Driver 610 brings the first tag of each pair, and deprecates the second.
        driver_version: log.string("kmd_version").or(log.string("driver_version")),
        cuda_version: log.string("cuda_umd_version").or(log.string("cuda_version")),
        gpus: log.all("gpu").map(gpu).collect(),
    })
}

fn gpu(gpu: &Element) -> Gpu {
    let celsius = |tag: &str| gpu.real(&format!("temperature/gpu_temp{tag}"), "C");
    let watts = |tags: [&str; 3]| {
        let mut groups = ["gpu_power_readings", "power_readings"].into_iter();
        groups.find_map(|group| tags.iter().find_map(|tag| gpu.at(group)?.real(tag, "W")))
    };
    Gpu {
        name: gpu.string("product_name"),
        uuid: gpu.string("uuid"),
        minor_number: gpu.whole("minor_number", ""),
        pci_bus_id: gpu.string("pci/pci_bus_id").or(gpu.id.clone().filter(|id| !id.is_empty())),
        error: loss(gpu).map(str::to_owned),
        utilization: gpu.fraction("utilization/gpu_util"),
        memory_busy: gpu.fraction("utilization/memory_util"),
        memory_total_bytes: gpu.bytes("fb_memory_usage/total"),
        memory_used_bytes: gpu.bytes("fb_memory_usage/used"),
        memory_free_bytes: gpu.bytes("fb_memory_usage/free"),
        memory_reserved_bytes: gpu.bytes("fb_memory_usage/reserved"),
        bar1_total_bytes: gpu.bytes("bar1_memory_usage/total"),
        bar1_used_bytes: gpu.bytes("bar1_memory_usage/used"),
        bar1_free_bytes: gpu.bytes("bar1_memory_usage/free"),
        temperature_celsius: celsius(""),
        max_operating_celsius: celsius("_max_gpu_threshold"),
        slowdown_celsius: celsius("_slow_threshold"),
        shutdown_celsius: celsius("_max_threshold"),
        margin_celsius: celsius("_tlimit"),
        max_operating_margin_celsius: celsius("_max_gpu_tlimit_threshold"),
        slowdown_margin_celsius: celsius("_slow_tlimit_threshold"),
        shutdown_margin_celsius: celsius("_max_tlimit_threshold"),
        power_watts: watts(["power_draw", "average_power_draw", "instant_power_draw"]),
        power_limit_watts: watts(["current_power_limit", "enforced_power_limit", "power_limit"]),
        energy_joules: None,
        graphics_clock_mhz: gpu.whole("clocks/graphics_clock", "MHz"),
        sm_clock_mhz: gpu.whole("clocks/sm_clock", "MHz"),
        memory_clock_mhz: gpu.whole("clocks/mem_clock", "MHz"),
        max_sm_clock_mhz: gpu.whole("max_clocks/sm_clock", "MHz"),
        max_memory_clock_mhz: gpu.whole("max_clocks/mem_clock", "MHz"),
        throttle_reasons: throttle_reasons(gpu, "event").or(throttle_reasons(gpu, "throttle")),
        ecc_corrected: ecc(gpu, "volatile", CORRECTED),
        ecc_uncorrected: ecc(gpu, "volatile", UNCORRECTED),
        ecc_corrected_lifetime: ecc(gpu, "aggregate", CORRECTED),
        ecc_uncorrected_lifetime: ecc(gpu, "aggregate", UNCORRECTED),
        mig_instances: (gpu.value("mig_mode/current_mig"))
            .and_then(|_| Some(gpu.list("mig_devices", "mig_device")?.map(mig_instance).collect())),
        processes: gpu
            .list("processes", "process_info")
            .map(|all| all.filter_map(process).collect()),
    }
}

fn loss(element: &Element) -> Option<&'static str> {
    let text = element.text.trim().trim_matches(['[', ']']);
    LOST.into_iter().find(|&lost| lost == text).or_else(|| element.children.iter().find_map(loss))
}

fn throttle_reasons(gpu: &Element, word: &str) -> Option<Vec<ThrottleReason>> {
    let group = gpu.at(&format!("clocks_{word}_reasons"))?;
    let states = ThrottleReason::ALL
        .map(|(reason, tag)| (reason, group.value(&format!("clocks_{word}_reason_{tag}"))));
    states.iter().find(|(_, state)| state.is_some())?;
    Some(states.iter().filter(|(_, state)| *state == Some("Active")).map(|state| state.0).collect())
}

/// A driver gives either the first, or some of the others, which do not overlap.
const CORRECTED: &[&str] = &["single_bit/total", "sram_correctable", "dram_correctable"];
const UNCORRECTED: &[&str] = &[
    "double_bit/total",
    "sram_uncorrectable",
    "sram_uncorrectable_parity",
    "sram_uncorrectable_secded",
    "dram_uncorrectable",
];

fn ecc(gpu: &Element, period: &str, tags: &[&str]) -> Option<u64> {
    let counts = gpu.at("ecc_errors")?.at(period)?;
    tags.iter().filter_map(|tag| counts.whole(tag, "")).reduce(u64::saturating_add)
}

fn mig_instance(mig: &Element) -> MigInstance {
    MigInstance {
        index: mig.whole("index", ""),
        uuid: None,
        gpu_instance_id: mig.whole("gpu_instance_id", ""),
        compute_instance_id: mig.whole("compute_instance_id", ""),
        multiprocessors: mig.whole("device_attributes/shared/multiprocessor_count", ""),
        memory_total_bytes: mig.bytes("fb_memory_usage/total"),
        memory_used_bytes: mig.bytes("fb_memory_usage/used"),
        memory_free_bytes: mig.bytes("fb_memory_usage/free"),
    }
}

fn process(process: &Element) -> Option<GpuProcess> {
    Some(GpuProcess {
        pid: process.whole("pid", "")?,
        name: process.string("process_name"),
        memory_used_bytes: process.bytes("used_memory"),
    })
}
