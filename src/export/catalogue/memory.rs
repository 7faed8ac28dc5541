//! The metrics of memory: what each span allocated, the totals of each kind of memory, and the CUDA
//! driver's memory pools.

use std::sync::Arc;

use super::clashes::{ExportedNames, span_attributes};
use super::metric::{ExportedMetric, MetricGroup, Rows, with_attributes};
use super::point::{Attributes, MEMORY_KIND, to_attributes};
use crate::snapshot::{MemoryKind, MemoryPool, MemoryTotals, MemoryUse};

fn memory_attributes(kind: MemoryKind) -> Attributes {
    to_attributes([(MEMORY_KIND, kind.name())])
}

pub(super) fn add(all: &mut Vec<ExportedMetric>, label_names: Arc<ExportedNames>) {
    let of_spans: Rows<MemoryUse> = Arc::new(move |snapshot| {
        let pairs = snapshot
            .spans()
            .iter()
            .flat_map(|series| series.memory.iter().map(move |used| (series, used)));
        pairs
            .map(|(series, (&kind, used))| {
                (
                    [span_attributes(&series.id, &label_names), memory_attributes(kind)].concat(),
                    used,
                )
            })
            .collect()
    });
    MetricGroup::<MemoryUse> { all, prefix: "tracing_gpu.span.memory", rows: of_spans }
        .count("allocations", "{allocation}", "Allocations in a span and its children", |m| {
            m.allocations
        })
        .count("allocated", "By", "Bytes allocated in a span and its children", |m| m.total_bytes)
        .gauge("peak", "By", "The most that one span has held", |m| Some(m.peak_bytes as f64));
    MetricGroup::<MemoryTotals> {
        all,
        prefix: "tracing_gpu.memory",
        rows: Arc::new(|s| with_attributes(s.memory(), |m| memory_attributes(m.kind))),
    }
    .count("allocations", "{allocation}", "Allocations reported", |m| m.used.allocations)
    .count("allocated", "By", "Bytes allocated", |m| m.used.total_bytes)
    .gauge("usage", "By", "Bytes held", |m| Some(m.current_bytes as f64))
    .gauge("peak", "By", "The most that was held", |m| Some(m.used.peak_bytes as f64));
    MetricGroup::<MemoryPool> {
        all,
        prefix: "tracing_gpu.memory.pool",
        rows: Arc::new(|s| {
            with_attributes(s.memory_pools(), |pool| {
                to_attributes([("gpu.device", pool.device.to_string().as_str())])
            })
        }),
    }
    .gauge("used", "By", "Bytes held from a device's pool", |pool| Some(pool.used_bytes as f64))
    .gauge("reserved", "By", "Bytes that the pool has taken", |pool| {
        Some(pool.reserved_bytes as f64)
    });
}
