//! The tables and the sentences about the work that the GPU ran: kernels, copies and memory sets.

#[cfg(feature = "html")]
pub(super) mod by_node;
pub(crate) mod names;
#[cfg(feature = "html")]
pub(super) mod sortable_table;

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use self::names::{IN_TABLES, KernelNames};
use super::human::{bytes, count, nanos, ratio, several, share, total};
use super::table::{Cell, Table, split_tail};
use super::{Report, more};
use crate::base::text::{MAX_BYTES, within};
use crate::snapshot::{Health, KernelDevice, Process, SlowCall, Snapshot};
use crate::snapshot::{Identity, KernelSums, KernelTotals, Series};

/// The name that is shown in place of a span's, for work that was launched in no span or whose
/// launch was not seen.
pub(super) const NO_SPAN: &str = "(no span)";
/// The headings of [`sums`].
pub(super) const SUM_HEADINGS: [&str; 5] = ["kernel", "kernel self", "launches", "copy", "copied"];
const ROW_HEADINGS: [&str; 5] = ["runs", "total", "mean", "share", "bytes"];
/// The limit on a kernel's unshortened name. It has room for the longest that the profiler records.
const MAX_WHOLE_NAME: usize = 4200;
/// The most kernels that the explanation of one slow call names.
const MAX_IN_A_SLOW_CALL: usize = 2;

/// The short names of all the kernels in a snapshot.
pub(super) fn short_names(snapshot: &Snapshot) -> KernelNames<'_> {
    let in_calls = snapshot.slow_calls.iter().flat_map(|call| &call.kernels);
    KernelNames::among(snapshot.kernels.iter().chain(in_calls).map(KernelTotals::name), IN_TABLES)
}

/// The cells of the kernel and copy figures of a series or a node. If it never launched a kernel,
/// or never a copy, the cells for that kind of work are blank.
pub(super) fn sums(sums: &KernelSums) -> [Cell; 5] {
    let has_kernels = sums.launches > Some(0) || sums.kernel_ns > Some(0);
    let has_copies = sums.copy_bytes > Some(0) || sums.copy_ns > Some(0);
    [
        sums.kernel_ns.filter(|_| has_kernels).map(Cell::nanos),
        sums.kernel_self_ns.filter(|_| has_kernels).map(Cell::nanos),
        sums.launches.filter(|_| has_kernels).map(Cell::count),
        sums.copy_ns.filter(|_| has_copies).map(Cell::nanos),
        sums.copy_bytes.filter(|_| has_copies).map(Cell::bytes),
    ]
    .map(Option::unwrap_or_default)
}

/// The table with a row for each series that launched any work.
pub(super) fn times(report: &Report<'_>) -> Table {
    let has_work = |series: &&Series| series.kernels.kernel_ns.is_some();
    let mut rows: Vec<&Series> = report.spans.iter().copied().filter(has_work).collect();
    rows.sort_by_key(|series| Reverse((series.kernels.kernel_ns, series.kernels.copy_ns)));
    let [kernel, own, launches, copy, copied] = SUM_HEADINGS;
    let headings = ["span with kernels", kernel, own, launches, copy, copied];
    Table::of(headings, &rows, report.full, |series| {
        let [kernel, own, launches, copy, copied] = sums(&series.kernels);
        [Cell::span(&report.names, &series.id), kernel, own, launches, copy, copied]
    })
    .ordered_by(kernel)
}

/// The kernels, copies and sets that the report shows, the largest first. That includes those that
/// were launched in no span.
fn rows<'a>(report: &Report<'a>) -> Vec<&'a KernelTotals> {
    let is_shown = report.series_filter();
    let all = report.snapshot.kernels.iter();
    let mut rows = Vec::from_iter(all.filter(|row| row.span.as_ref().is_none_or(&is_shown)));
    rows.sort_by_key(|row| Reverse(row.total_ns));
    rows
}

fn time_of<'a>(rows: impl IntoIterator<Item = &'a KernelTotals>) -> u64 {
    total(rows.into_iter().map(|row| row.total_ns))
}

pub(super) fn share_cell(part_ns: u64, whole_ns: u64) -> Cell {
    Cell::number(share(part_ns, whole_ns), ratio(part_ns, whole_ns))
}

/// A row's cell under each of [`ROW_HEADINGS`].
fn row_cells(row: &KernelTotals, all_ns: u64) -> [Cell; 5] {
    [
        Cell::count(row.count),
        Cell::nanos(row.total_ns),
        Cell::mean_nanos(row.total_ns, row.count),
        share_cell(row.total_ns, all_ns),
        row.bytes.map(Cell::bytes).unwrap_or_default(),
    ]
}

/// The cells of the `… 7 more` line, which sums the rows in `tail`.
fn tail_cells(tail: &[&KernelTotals], all_ns: u64) -> [String; 4] {
    let (runs, ns) = (total(tail.iter().map(|row| row.count)), time_of(tail.iter().copied()));
    [count(runs), nanos(ns), String::new(), share(ns, all_ns)]
}

pub(super) fn span_name(report: &Report<'_>, span: Option<&Identity>) -> String {
    span.map_or(NO_SPAN.to_owned(), |id| report.names.of(id, None))
}

/// The table of the largest kernels, copies and sets, each under the span that launched it.
pub(super) fn by_span(report: &Report<'_>) -> Table {
    let (rows, all_ns) = (rows(report), time_of(&report.snapshot.kernels));
    let (shown, tail) = split_tail(&rows, report.full);
    let mut groups: HashMap<Option<&Identity>, Vec<&KernelTotals>> = HashMap::default();
    for &row in shown {
        groups.entry(row.span.as_ref()).or_default().push(row);
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_cached_key(|(span, rows)| (Reverse(time_of(rows.iter().copied())), *span));

    let mut table = Table::new(["kernels by span"].into_iter().chain(ROW_HEADINGS));
    for (span, rows) in groups {
        table.row([span_name(report, span)]);
        for (at, row) in rows.iter().enumerate() {
            let branch = if at + 1 == rows.len() { "└─" } else { "├─" };
            let name = format!("{branch} {}", report.kernel_names.of(&row.name));
            table.row([name.into()].into_iter().chain(row_cells(row, all_ns)));
        }
    }
    if !tail.is_empty() {
        table.row([more(tail.len())].into_iter().chain(tail_cells(tail, all_ns)));
    }
    table
}

/// The name of a `GpuQueue`, or else of the CUDA device that has this number. Pass `process` if the
/// snapshot has several processes.
pub(super) fn device_name(queue: Option<&str>, number: u32, process: Option<&Process>) -> String {
    let name = queue.map_or_else(|| format!("device {number}"), |queue| within(queue, MAX_BYTES));
    match process {
        Some(process) => format!("{name} of {process}"),
        None => name,
    }
}

/// The name of one of a snapshot's devices, with its process if there are several.
pub(super) fn name_in_snapshot(snapshot: &Snapshot, device: &KernelDevice) -> String {
    let process = (snapshot.processes.len() > 1).then_some(&device.process);
    device_name(device.queue.as_deref(), device.device, process)
}

/// The table of how busy each process kept each CUDA device and each `GpuQueue`.
pub(super) fn devices(report: &Report<'_>) -> Table {
    let snapshot = report.snapshot;
    let queues = snapshot.kernel_devices.iter().filter(|device| device.queue.is_some()).count();
    let heading = if queues == 0 {
        "CUDA device"
    } else if queues == snapshot.kernel_devices.len() {
        "GPU queue"
    } else {
        "device or queue"
    };
    let headings = [heading, "busy", "observed", "share"];
    Table::of(headings, &snapshot.kernel_devices, report.full, |device| {
        let name = name_in_snapshot(snapshot, device);
        let [busy, observed] = [device.busy_ns, device.observed_ns].map(Cell::nanos);
        [name.into(), busy, observed, share_cell(device.busy_ns, device.observed_ns)]
    })
}

/// Warnings about the devices and queues whose busy time is longer than is possible, which suggests
/// that their timestamps are wrong.
pub(super) fn clock_warnings(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    overfull_queues(snapshot).chain(busy_beyond_observed(snapshot))
}

/// Whether a queue's busy time is far longer than the whole run.
fn is_overfull_queue(snapshot: &Snapshot, device: &KernelDevice) -> bool {
    const MARGIN_NS: u64 = 100_000_000;
    let most_ns = snapshot.elapsed_ns.saturating_mul(2).saturating_add(MARGIN_NS);
    device.queue.is_some() && device.busy_ns > most_ns
}

fn overfull_queues(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    let devices = snapshot.kernel_devices.iter();
    devices.filter(|device| is_overfull_queue(snapshot, device)).map(|device| {
        format!(
            "{}: it was busy for {} of {}, which cannot be; check that its timestamps are \
             nanoseconds of one clock",
            name_in_a_warning(snapshot, device),
            nanos(device.busy_ns),
            nanos(snapshot.elapsed_ns),
        )
    })
}

/// A warning if any device or queue was busy for longer than it was observed. It names the worst,
/// and only counts the others, since a thousand ranks may have the same fault.
fn busy_beyond_observed(snapshot: &Snapshot) -> Option<String> {
    /// A share up to this is shown as 100.0% in the table, and so needs no warning.
    const MOST_SHARE: f64 = 1.0005;
    let share_of = |device: &KernelDevice| ratio(device.busy_ns, device.observed_ns);
    let is_over = |device: &&KernelDevice| {
        share_of(device) > MOST_SHARE && !is_overfull_queue(snapshot, device)
    };
    let over = Vec::from_iter(snapshot.kernel_devices.iter().filter(is_over));
    let worst = over.iter().max_by(|a, b| share_of(a).total_cmp(&share_of(b)))?;
    let others = match over.len() - 1 {
        0 => String::new(),
        others => format!(" (and {} more)", count(others as u64)),
    };
    Some(format!(
        "{}{others}: it was busy for {} of the {} that were observed, which is over 100%; either \
         its work ran on after timing had stopped, or its timestamps are wrong",
        name_in_a_warning(snapshot, worst),
        nanos(worst.busy_ns),
        nanos(worst.observed_ns),
    ))
}

fn name_in_a_warning(snapshot: &Snapshot, device: &KernelDevice) -> String {
    let name = match &device.queue {
        Some(queue) => format!("GPU queue {}", within(queue, MAX_BYTES)),
        None => format!("CUDA device {}", device.device),
    };
    if snapshot.processes.len() > 1 { format!("{name} of {}", device.process) } else { name }
}

pub(super) fn pending_note(health: &Health) -> Option<String> {
    let pieces = match health.kernels_pending {
        0 => return None,
        1 => "1 piece".to_owned(),
        pieces => format!("{} pieces", count(pieces)),
    };
    Some(format!("the kernel times lack {pieces} of work whose times had not come yet"))
}

/// If most of the GPU's work was launched in no span, a note that gives the likely reason. There is
/// no note if that work lacks a span mainly because its launches were not seen.
pub(super) fn no_span_note(snapshot: &Snapshot) -> Option<String> {
    let outside = || snapshot.kernels.iter().filter(|row| row.span.is_none());
    let (outside_ns, all_ns) = (time_of(outside()), time_of(&snapshot.kernels));
    let were_seen =
        snapshot.health.kernels_launch_unseen < total(outside().map(|row| row.count)).div_ceil(2);
    (outside_ns > all_ns / 2 && were_seen && !snapshot.spans.is_empty()).then(|| {
        format!(
            "{} of the GPU's work was launched by threads that were in no span; a library that \
             launches from a thread of its own, as burn does, leaves the caller's spans behind",
            share(outside_ns, all_ns)
        )
    })
}

impl Report<'_> {
    /// A note on the copies from or to memory that is not pinned. It covers all spans, including
    /// those that the report leaves out.
    pub(super) fn pageable_note(&self) -> Option<String> {
        let rows = || self.snapshot.kernels.iter().filter(|row| row.is_pageable_copy());
        let mut by_span: HashMap<Option<&Identity>, Vec<&KernelTotals>> = HashMap::default();
        for row in rows() {
            by_span.entry(row.span.as_ref()).or_default().push(row);
        }
        let (most_ns, span) =
            by_span.into_iter().map(|(span, rows)| (time_of(rows), span)).max()?;
        let place = match span {
            Some(id) => format!("in {}", self.names.of(id, None)),
            None => "outside any span".to_owned(),
        };
        Some(format!(
            "copies from or to pageable memory took {} for {}, {} of that {place}; they hold up \
             the host, and copies with pinned memory need not",
            nanos(time_of(rows())),
            bytes(total(rows().filter_map(|row| row.bytes))),
            nanos(most_ns),
        ))
    }

    /// A line for each shortened name in the table of kernels, which gives the whole name. There
    /// are none unless the report was asked to show names whole.
    pub(crate) fn whole_kernel_names(&self) -> Vec<String> {
        if !self.names.is_full() {
            return Vec::new();
        }
        let mut seen = HashSet::default();
        let names =
            rows(self).into_iter().map(KernelTotals::name).filter(|&name| seen.insert(name));
        let forms = names.map(|name| (self.kernel_names.of(name), within(name, MAX_WHOLE_NAME)));
        let shortened = forms.filter(|(short, whole)| short != whole);
        shortened.map(|(short, whole)| format!("{short} is {whole}")).collect()
    }

    /// Words that name the span inside a slow call in which something happened, such as
    /// ` under attention`. They are empty if that is the call's own span, or no span.
    pub(super) fn under_span(&self, span: Option<&Identity>, call: &SlowCall) -> String {
        let other = span.filter(|&id| *id != call.id);
        other.map(|id| format!(" under {}", self.names.of(id, Some(&call.id)))).unwrap_or_default()
    }

    /// The clause on the kernels that a slow call launched.
    pub(super) fn kernel_clause(&self, call: &SlowCall) -> Option<String> {
        let row = |row: &KernelTotals| {
            let runs = several(row.count, "runs");
            let place = self.under_span(row.span.as_ref(), call);
            let (time, name) = (nanos(row.total_ns), self.kernel_names.of(&row.name));
            format!("{time} in {runs}{name}{place}")
        };
        let longest = Vec::from_iter(call.kernels.iter().take(MAX_IN_A_SLOW_CALL).map(row));
        let mut parts = Vec::new();
        if let Some(ns) = call.kernel_ns {
            parts.push(format!("its kernels ran for {}", nanos(ns)));
        }
        if !longest.is_empty() {
            parts.push(format!("the GPU spent {}", longest.join(", and ")));
        }
        (!parts.is_empty()).then(|| parts.join("; "))
    }
}
