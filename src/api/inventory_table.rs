//! `Display` for an [`Inventory`].

use std::fmt;

use crate::devices::{Gpu, Inventory};
use crate::render::devices::ONLY_MIG_MEMORY;
use crate::render::human::{bytes, celsius, count, percent, watts};
use crate::render::names::shortened;
use crate::render::table::Table;

/// A reading, and its limit where that is known.
fn out_of<T>(value: Option<T>, limit: Option<T>, show: fn(T) -> String) -> String {
    match (value.map(show), limit.map(show)) {
        (Some(value), Some(limit)) => format!("{value} / {limit}"),
        (None, Some(limit)) => format!("? / {limit}"),
        (value, None) => value.unwrap_or_default(),
    }
}

fn warnings(gpu: &Gpu) -> impl Iterator<Item = String> {
    let reasons: Vec<String> = gpu.slowdowns().map(|reason| reason.to_string()).collect();
    let throttled = (!reasons.is_empty()).then(|| format!("throttled: {}", reasons.join(", ")));
    let errors = gpu.ecc_uncorrected.filter(|&errors| errors > 0);
    let errors = errors.map(|errors| format!("uncorrected ECC errors: {}", count(errors)));
    let memory = gpu.visible_memory().is_of_mig_instances.then(|| ONLY_MIG_MEMORY.to_owned());
    [gpu.error.as_deref().map(shortened), throttled, errors, memory].into_iter().flatten()
}

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [driver, cuda] = [&self.driver_version, &self.cuda_version]
            .map(|version| shortened(version.as_deref().unwrap_or("unknown")));
        let plural = if self.gpus.len() == 1 { "" } else { "s" };
        writeln!(f, "driver {driver}, CUDA {cuda}, {} GPU{plural}", self.gpus.len())?;
        let text = |text: &Option<String>| text.as_deref().map(shortened).unwrap_or_default();
        let some = |len: Option<usize>| len.filter(|&len| len > 0).map(|len| len.to_string());
        let mut table =
            Table::new(["GPU", "busy", "memory", "temp", "power", "MIG", "processes", "UUID"]);
        for (index, gpu) in self.gpus.iter().enumerate() {
            let memory = gpu.visible_memory();
            table.row([
                format!("{index} {}", text(&gpu.name)),
                gpu.utilization.map(percent).unwrap_or_default(),
                out_of(memory.used_bytes, memory.total_bytes, bytes),
                gpu.temperature_celsius.map(celsius).unwrap_or_default(),
                out_of(gpu.power_watts, gpu.power_limit_watts, watts),
                some(gpu.mig_instances.as_ref().map(Vec::len)).unwrap_or_default(),
                some(gpu.processes.as_ref().map(Vec::len)).unwrap_or_default(),
                text(&gpu.uuid),
            ]);
        }
        table.fmt(f)?;
        let mut gap = "\n";
        for (index, gpu) in self.gpus.iter().enumerate() {
            for warning in warnings(gpu) {
                writeln!(f, "{}warning: GPU {index}: {warning}", std::mem::take(&mut gap))?;
            }
        }
        Ok(())
    }
}
