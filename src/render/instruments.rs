//! The tables of metrics, timers, statistics, resources and memory.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::human::count;
use super::series::distribution_cells;
use super::table::{Cell, Table};
use super::{Report, Tables, gpu};
use crate::snapshot::{MemoryKind, MemoryUse, Series, StatTotals, Unit};

fn signed(value: i64) -> Cell {
    let sign = if value < 0 { "-" } else { "" };
    Cell::number(format!("{sign}{}", count(value.unsigned_abs())), value as f64)
}

pub(super) fn tables(report: &Report<'_>) -> Tables {
    vec![
        ("Metrics", metrics(report).ordered_by("total")),
        ("Timers", timers(report).ordered_by("total")),
        ("Statistics", statistics(report)),
        ("Throughput", throughputs(report)),
        ("Ledgers", ledgers(report)),
        ("Memory", memory_by_kind(report)),
        ("Memory by span", memory_by_span(report).ordered_by("peak")),
        ("Memory pools", memory_pools(report)),
    ]
}

fn metrics(report: &Report<'_>) -> Table {
    let (snapshot, names, full) = (report.snapshot, &report.names, report.full);
    let headings = ["metric", "entries", "total", "self", "active", "waiting", "gpu", "timed"];
    Table::of(headings, &snapshot.metrics, full, |metric| {
        let waiting = metric.host_self_time.saturating_sub(metric.host_active_time);
        let is_partly_timed = (1..metric.entries).contains(&metric.gpu_entries);
        [
            names.text(&metric.name).into(),
            Cell::count(metric.entries),
            Cell::time(metric.host_time),
            Cell::time(metric.host_self_time),
            Cell::time(metric.host_active_time),
            Cell::measured(Some(waiting).filter(|waiting| !waiting.is_zero())),
            Cell::measured(metric.gpu_time),
            if is_partly_timed {
                gpu::timed(metric.gpu_entries, metric.entries)
            } else {
                Cell::default()
            },
        ]
    })
}

fn timers(report: &Report<'_>) -> Table {
    let (snapshot, names, full) = (report.snapshot, &report.names, report.full);
    let headings = ["timer", "intervals", "total", "mean", "p50", "p99", "max", "running for"];
    Table::of(headings, &snapshot.timers, full, |timer| {
        let (intervals, [mean, p50, p99, max]) =
            (&timer.intervals, distribution_cells(&timer.intervals));
        let total = Cell::measured(intervals.mean().map(|_| intervals.sum()));
        let running = Cell::measured((timer.running > 0).then_some(timer.open_time));
        [
            names.text(&timer.name).into(),
            Cell::count(intervals.count()),
            total,
            mean,
            p50,
            p99,
            max,
            running,
        ]
    })
}

fn statistics(report: &Report<'_>) -> Table {
    let (snapshot, names, full) = (report.snapshot, &report.names, report.full);
    Table::of(["statistic", "count", "sum", "mean", "min", "max"], &snapshot.stats, full, |stat| {
        let [sum, mean, min, max] = [Some(stat.sum), stat.mean(), stat.min, stat.max]
            .map(|value| value.map(|value| Cell::amount(value, stat.unit)).unwrap_or_default());
        [names.text(&stat.name).into(), Cell::count(stat.count), sum, mean, min, max]
    })
}

/// Each throughput is the sum of one statistic, an amount, over the sum of another, a time.
fn throughputs(report: &Report<'_>) -> Table {
    let (snapshot, names, full) = (report.snapshot, &report.names, report.full);
    let by_name: HashMap<&String, &StatTotals> =
        snapshot.stats.iter().map(|stat| (&stat.name, stat)).collect();
    let throughputs: Vec<[Cell; 2]> = (snapshot.throughputs.iter())
        .filter_map(|pair| {
            let (amount, time) = (by_name.get(&pair.amount)?, by_name.get(&pair.time)?);
            let title = format!("{} over {}", names.text(&pair.amount), names.text(&pair.time));
            (time.sum > 0.0).then(|| [title.into(), Cell::rate(amount.sum / time.sum, amount.unit)])
        })
        .collect();
    Table::of(["throughput", "rate"], &throughputs, full, Clone::clone)
}

fn ledgers(report: &Report<'_>) -> Table {
    let (snapshot, names, full) = (report.snapshot, &report.names, report.full);
    let headings = ["ledger", "state", "resource", "now", "peak", "resource-seconds"];
    Table::of(headings, &snapshot.resources, full, |row| {
        let [scope, state, resource] =
            [&row.scope, &row.state, &row.resource].map(|name| names.text(name).into());
        [
            scope,
            state,
            resource,
            signed(row.value),
            signed(row.peak),
            Cell::amount(row.resource_seconds, Unit::Count),
        ]
    })
}

fn memory_by_kind(report: &Report<'_>) -> Table {
    let (snapshot, full) = (report.snapshot, report.full);
    Table::of(["memory", "allocations", "total", "peak", "now"], &snapshot.memory, full, |memory| {
        let MemoryUse { allocations, total_bytes, peak_bytes } = memory.used;
        [
            memory.kind.name().to_owned().into(),
            Cell::count(allocations),
            Cell::bytes(total_bytes),
            Cell::bytes(peak_bytes),
            Cell::bytes(memory.current_bytes),
        ]
    })
}

fn memory_by_span(report: &Report<'_>) -> Table {
    let (names, full) = (&report.names, report.full);
    let mut rows: Vec<(&Series, MemoryKind, MemoryUse)> = (report.spans.iter().copied())
        .flat_map(|series| series.memory.iter().map(move |(&kind, &used)| (series, kind, used)))
        .collect();
    rows.sort_by_key(|&(_, kind, used)| (Reverse(used.peak_bytes), kind));
    Table::of(
        ["span", "memory", "allocations", "total", "peak"],
        &rows,
        full,
        |(series, kind, used)| {
            let name = Cell::span(names, &series.id);
            [
                name,
                kind.name().to_owned().into(),
                Cell::count(used.allocations),
                Cell::bytes(used.total_bytes),
                Cell::bytes(used.peak_bytes),
            ]
        },
    )
}

fn memory_pools(report: &Report<'_>) -> Table {
    let (snapshot, full) = (report.snapshot, report.full);
    let headings = ["memory pool", "used", "peak used", "reserved", "peak reserved"];
    // In a merged snapshot, `device 0` may be a different card in each process.
    let whose = if snapshot.processes.len() > 1 { " of each process" } else { "" };
    Table::of(headings, &snapshot.memory_pools, full, |pool| {
        let [used, peak_used, reserved, peak_reserved] =
            [pool.used_bytes, pool.peak_used_bytes, pool.reserved_bytes, pool.peak_reserved_bytes]
                .map(Cell::bytes);
        [format!("device {}{whose}", pool.device).into(), used, peak_used, reserved, peak_reserved]
    })
}
