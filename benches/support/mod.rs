//! What several benchmarks measure in the same way.

// No benchmark uses all of it.
#![allow(dead_code)]

use std::error::Error;

/// The most that an item may cost among many, as a ratio to its cost among a tenth as many or fewer.
/// Cache misses have made that as high as 1.5. Work that is quadratic would make it 10 or more.
pub const MAX_GROWTH: f64 = 3.0;

/// Fails if `size_ratio` times as many items took out of proportion longer.
pub fn check_growth(items: &str, size_ratio: f64, time_ratio: f64) -> Result<(), String> {
    if time_ratio > MAX_GROWTH * size_ratio {
        return Err(format!("{size_ratio} times the {items} took {time_ratio:.1} times as long"));
    }
    Ok(())
}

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
