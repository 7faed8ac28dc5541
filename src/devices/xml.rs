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

/// The texts that `nvidia-smi` prints in place of a value if the whole GPU has failed.
const LOST: [&str; 2] = ["GPU is lost", "GPU requires reset"];
/// The other texts that it prints in place of a value, or of a whole group of values.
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
    /// The text of the element at `path`, unless that is empty or only says that there is no value.
    fn value(&self, path: &str) -> Option<&str> {
        let text = self.at(path)?.text.trim();
        let without_brackets = text.trim_matches(['[', ']']);
        Some(text).filter(|_| {
            !(without_brackets.is_empty()
                || NO_VALUE.contains(&without_brackets)
                || LOST.contains(&without_brackets))
        })
    }

    fn string(&self, path: &str) -> Option<String> {
        self.value(path).map(str::to_owned)
    }

    /// The number in a text such as `41 C`. It is `None` if the text has any other unit than
    /// `unit`.
    fn number<T: FromStr>(&self, path: &str, unit: &str) -> Option<T> {
        self.value(path)?.strip_suffix(unit)?.trim_end().parse().ok()
    }

    fn finite_number(&self, path: &str, unit: &str) -> Option<f64> {
        self.number(path, unit).filter(|value: &f64| value.is_finite())
    }

    fn fraction(&self, path: &str) -> Option<f64> {
        self.finite_number(path, "%")
            .map(|percent| percent / 100.0)
            .filter(|part| (0.0..=1.0).contains(part))
    }

    fn bytes(&self, path: &str) -> Option<u64> {
        self.number::<u64>(path, "MiB")?.checked_mul(1 << 20)
    }

    /// The items of a list, or `None` if a text such as `N/A` stands in place of the list.
    fn list(&self, path: &str, item: &'static str) -> Option<impl Iterator<Item = &Self>> {
        let list = self.at(path).filter(|list| matches!(list.text.trim(), "" | "None"))?;
        Some(list.children_named(item))
    }
}

pub(super) fn read(reader: impl Read) -> Result<Inventory, String> {
    let log = Element::parse(&crate::base::input::text(reader, MAX_BYTES)?, "nvidia_smi_log")?;
    if log.children_named("gpu").count() > MAX_GPUS {
        return Err(format!("it lists over {MAX_GPUS} GPUs"));
    }
    Ok(Inventory {
        // Driver 610 brings the first tag of each pair, and deprecates the second.
        driver_version: log.string("kmd_version").or(log.string("driver_version")),
        cuda_version: log.string("cuda_umd_version").or(log.string("cuda_version")),
        gpus: log.children_named("gpu").map(gpu).collect(),
    })
}

fn gpu(gpu: &Element) -> Gpu {
    let celsius = |tag: &str| gpu.finite_number(&format!("temperature/gpu_temp{tag}"), "C");
    let watts = |tags: [&str; 3]| {
        let mut groups = ["gpu_power_readings", "power_readings"].into_iter();
        groups.find_map(|group| tags.iter().find_map(|tag| gpu.at(group)?.finite_number(tag, "W")))
    };
    Gpu {
        name: gpu.string("product_name"),
        uuid: gpu.string("uuid"),
        minor_number: gpu.number("minor_number", ""),
        pci_bus_id: gpu.string("pci/pci_bus_id").or(gpu.id.clone().filter(|id| !id.is_empty())),
        error: failure(gpu).map(str::to_owned),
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
        graphics_clock_mhz: gpu.number("clocks/graphics_clock", "MHz"),
        sm_clock_mhz: gpu.number("clocks/sm_clock", "MHz"),
        memory_clock_mhz: gpu.number("clocks/mem_clock", "MHz"),
        max_sm_clock_mhz: gpu.number("max_clocks/sm_clock", "MHz"),
        max_memory_clock_mhz: gpu.number("max_clocks/mem_clock", "MHz"),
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

/// Which of the texts in [`LOST`] appears in this element or below it, if any does.
fn failure(element: &Element) -> Option<&'static str> {
    let text = element.text.trim().trim_matches(['[', ']']);
    LOST.into_iter()
        .find(|&lost| lost == text)
        .or_else(|| element.children.iter().find_map(failure))
}

/// The reasons that are active, or `None` if the driver tells of no reason either way. `word` is a
/// part of the tags' names, which is `event` in newer drivers and `throttle` in older ones.
fn throttle_reasons(gpu: &Element, word: &str) -> Option<Vec<ThrottleReason>> {
    let group = gpu.at(&format!("clocks_{word}_reasons"))?;
    let (mut active, mut is_any_known) = (Vec::new(), false);
    for (reason, tag) in ThrottleReason::ALL {
        let state = group.value(&format!("clocks_{word}_reason_{tag}"));
        is_any_known |= state.is_some();
        if state == Some("Active") {
            active.push(reason);
        }
    }
    is_any_known.then_some(active)
}

/// The tags that count ECC errors. A driver gives either the first tag of each list, or some of the
/// others, whose counts do not overlap. So it is right to add up all that are there.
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
    tags.iter().filter_map(|tag| counts.number(tag, "")).reduce(u64::saturating_add)
}

fn mig_instance(mig: &Element) -> MigInstance {
    MigInstance {
        index: mig.number("index", ""),
        uuid: None,
        gpu_instance_id: mig.number("gpu_instance_id", ""),
        compute_instance_id: mig.number("compute_instance_id", ""),
        multiprocessors: mig.number("device_attributes/shared/multiprocessor_count", ""),
        memory_total_bytes: mig.bytes("fb_memory_usage/total"),
        memory_used_bytes: mig.bytes("fb_memory_usage/used"),
        memory_free_bytes: mig.bytes("fb_memory_usage/free"),
    }
}

fn process(process: &Element) -> Option<GpuProcess> {
    Some(GpuProcess {
        pid: process.number("pid", "")?,
        name: process.string("process_name"),
        memory_used_bytes: process.bytes("used_memory"),
    })
}
