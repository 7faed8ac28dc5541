//! What several benchmarks measure in the same way.

// No benchmark uses all of it.
#![allow(dead_code)]

use std::error::Error;

pub fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn resident_mib() -> Result<f64, Box<dyn Error>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"));
    Ok(kib.ok_or("/proc/self/status has no VmRSS")?.trim().parse::<f64>()? / 1024.0)
}
