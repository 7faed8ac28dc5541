//! Prints an [`Inventory`] of GPUs as a table.
//!
//! This is here because it needs both `devices/` and `render/`, and neither may import the other.

use std::fmt;

use crate::devices::{Gpu, Inventory};
use crate::render::devices::ONLY_MIG_MEMORY;
use crate::render::human::{bytes, celsius, count, percent, watts};
use crate::render::names::shortened;
use crate::render::table::Table;

/// Formats a reading with its limit, as in `70 W / 300 W`, or alone if the limit is not known.
fn out_of<T>(value: Option<T>, limit: Option<T>, show: fn(T) -> String) -> String {
    match (value.map(show), limit.map(show)) {
        (Some(value), Some(limit)) => format!("{value} / {limit}"),
        (None, Some(limit)) => format!("? / {limit}"),
        (value, None) => value.unwrap_or_default(),
    }
}

/// Lists what is wrong with a GPU, for the lines under the table.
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
        let unless_zero =
            |len: Option<usize>| len.filter(|&len| len > 0).map(|len| len.to_string());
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
                unless_zero(gpu.mig_instances.as_ref().map(Vec::len)).unwrap_or_default(),
                unless_zero(gpu.processes.as_ref().map(Vec::len)).unwrap_or_default(),
                text(&gpu.uuid),
            ]);
        }
        table.fmt(f)?;
        let mut is_first_warning = true;
        for (index, gpu) in self.gpus.iter().enumerate() {
            for warning in warnings(gpu) {
                if is_first_warning {
                    writeln!(f)?;
                    is_first_warning = false;
                }
                writeln!(f, "warning: GPU {index}: {warning}")?;
            }
        }
        Ok(())
    }
}
