//! A thread's cells for one metric, one statistic, or one series' memory.

use crate::record::cell::Cell;
use crate::snapshot::{Figures, MemoryUse, StatTotals, finite};

#[derive(Default)]
pub(crate) struct MetricCells {
    pub(crate) entries: Cell,
    pub(crate) host_ns: Cell,
    pub(crate) self_ns: Cell,
    /// The part of `self_ns` that was outside waits.
    pub(crate) active_ns: Cell,
}

impl MetricCells {
    pub(in crate::record) fn reset(&self) {
        for cell in [&self.entries, &self.host_ns, &self.self_ns, &self.active_ns] {
            cell.set(0);
        }
    }
}

/// One thread's values of a statistic. `sum`, `min` and `max` hold the bits of floats, and mean
/// nothing while `count` is zero.
#[derive(Default)]
pub(crate) struct StatCells {
    count: Cell,
    sum: Cell,
    min: Cell,
    max: Cell,
}

fn float(cell: &Cell) -> f64 {
    f64::from_bits(cell.get())
}

impl StatCells {
    pub(crate) fn add(&self, value: f64) {
        let is_first = self.count.get() == 0;
        let update = |cell: &Cell, with: fn(f64, f64) -> f64| {
            cell.set(if is_first { value } else { with(float(cell), value) }.to_bits());
        };
        update(&self.sum, |sum, value| finite(sum + value));
        update(&self.min, f64::min);
        update(&self.max, f64::max);
        self.count.add(1);
    }

    pub(crate) fn add_to(&self, totals: &mut StatTotals) {
        let count = self.count.get();
        if count > 0 {
            totals.count += count;
            totals.sum.add(&float(&self.sum));
            let (min, max) = (float(&self.min), float(&self.max));
            totals.min = Some(totals.min.map_or(min, |so_far| so_far.min(min)));
            totals.max = Some(totals.max.map_or(max, |so_far| so_far.max(max)));
        }
    }

    pub(in crate::record) fn reset(&self) {
        self.count.set(0);
    }
}

#[derive(Default)]
pub(crate) struct MemoryCells {
    allocations: Cell,
    total_bytes: Cell,
    peak_bytes: Cell,
}

impl MemoryCells {
    pub(in crate::record) fn get(&self) -> MemoryUse {
        MemoryUse {
            allocations: self.allocations.get(),
            total_bytes: self.total_bytes.get(),
            peak_bytes: self.peak_bytes.get(),
        }
    }

    pub(in crate::record) fn set(&self, used: MemoryUse) {
        self.total_bytes.set(used.total_bytes);
        self.peak_bytes.set(used.peak_bytes);
        // The count is written last and read first, so a reader never sees an allocation without
        // its bytes.
        self.allocations.set(used.allocations);
    }

    pub(crate) fn add(&self, more: MemoryUse) {
        let mut used = self.get();
        used.add(&more);
        self.set(used);
    }
}
