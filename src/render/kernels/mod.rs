//! The tables and the sentences on kernels, copies and sets.

#[cfg(feature = "html")]
pub(super) mod flat;
#[cfg(feature = "html")]
pub(super) mod leaves;
pub(crate) mod names;

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};

use self::names::{IN_TABLES, KernelNames};
use super::human::{bytes, count, nanos, ratio, several, share, total};
use super::table::{Cell, Table, split};
use super::{Report, more};
use crate::base::text::{MAX_BYTES, within};
use crate::snapshot::{Health, KernelDevice, Process, SlowCall, Snapshot};
use crate::snapshot::{Identity, KernelSums, KernelTotals, Series};

/// What stands for the span of work that was launched outside any, or whose launch was not seen.
pub(super) const NO_SPAN: &str = "(no span)";
/// The headings of [`sums`].
pub(super) const SUM_HEADINGS: [&str; 5] = ["kernel", "kernel self", "launches", "copy", "copied"];
const ROW_HEADINGS: [&str; 5] = ["runs", "total", "mean", "share", "bytes"];
/// Enough for the longest that is recorded.
const MAX_WHOLE_NAME: usize = 4200;
const MAX_IN_A_SLOW_CALL: usize = 2;

/// The short names of all the kernels in a snapshot.
pub(super) fn short_names(snapshot: &Snapshot) -> KernelNames<'_> {
    let in_calls = snapshot.slow_calls.iter().flat_map(|call| &call.kernels);
    KernelNames::among(snapshot.kernels.iter().chain(in_calls).map(KernelTotals::name), IN_TABLES)
}

/// The figures of a series or a node. Those of a kind of work that it never launched are blank.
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

/// A row for each series that launched something.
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

/// The rows of the spans that are shown and of no span, the largest first.
fn rows<'a>(report: &Report<'a>) -> Vec<&'a KernelTotals> {
    let is_shown = report.shows();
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

fn row_cells(row: &KernelTotals, all_ns: u64) -> [Cell; 5] {
    [
        Cell::count(row.count),
        Cell::nanos(row.total_ns),
        Cell::mean_nanos(row.total_ns, row.count),
        share_cell(row.total_ns, all_ns),
        row.bytes.map(Cell::bytes).unwrap_or_default(),
    ]
}

/// The cells of the rows that are folded into one line.
fn tail_cells(tail: &[&KernelTotals], all_ns: u64) -> [String; 4] {
    let (runs, ns) = (total(tail.iter().map(|row| row.count)), time_of(tail.iter().copied()));
    [count(runs), nanos(ns), String::new(), share(ns, all_ns)]
}

pub(super) fn span_name(report: &Report<'_>, span: Option<&Identity>) -> String {
    span.map_or(NO_SPAN.to_owned(), |id| report.names.of(id, None))
}

/// The largest rows, each under the span that launched it.
pub(super) fn by_span(report: &Report<'_>) -> Table {
    let (rows, all_ns) = (rows(report), time_of(&report.snapshot.kernels));
    let (shown, tail) = split(&rows, report.full);
    let mut groups: HashMap<Option<&Identity>, Vec<&KernelTotals>> = HashMap::default();
    shown.iter().for_each(|&row| groups.entry(row.span.as_ref()).or_default().push(row));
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

/// The name of a queue, or else of the CUDA device of that number. `process` is for a merged snapshot.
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

/// How busy each process kept each CUDA device, and each of its own queues.
pub(super) fn devices(report: &Report<'_>) -> Table {
    let snapshot = report.snapshot;
    let queues = snapshot.kernel_devices.iter().filter(|device| device.queue.is_some()).count();
    let heading = match queues {
        0 => "CUDA device",
        _ if queues == snapshot.kernel_devices.len() => "GPU queue",
        _ => "device or queue",
    };
    let headings = [heading, "busy", "observed", "share"];
    Table::of(headings, &snapshot.kernel_devices, report.full, |device| {
        let name = name_in_snapshot(snapshot, device);
        let [busy, observed] = [device.busy_ns, device.observed_ns].map(Cell::nanos);
        [name.into(), busy, observed, share_cell(device.busy_ns, device.observed_ns)]
    })
}

/// Warns of the devices and queues that were busy for longer than they can have been.
pub(super) fn clock_warnings(snapshot: &Snapshot) -> impl Iterator<Item = String> {
    overfull_queues(snapshot).chain(busy_beyond_observed(snapshot))
}

/// Whether a queue was given far more work than fits in the run.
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

/// Names the device or queue whose share is furthest over 100%. The others are only counted, since
/// a thousand ranks may have the same fault.
fn busy_beyond_observed(snapshot: &Snapshot) -> Option<String> {
    /// The table rounds a smaller share to 100.0%.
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

/// Says why most of the work may be in no span, unless that is because its launches were not seen.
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
    /// Points out the copies from or to memory that is not pinned, in the whole run.
    pub(super) fn pageable_note(&self) -> Option<String> {
        let rows = || self.snapshot.kernels.iter().filter(|row| row.is_pageable_copy());
        let mut by_span: HashMap<Option<&Identity>, Vec<&KernelTotals>> = HashMap::default();
        rows().for_each(|row| by_span.entry(row.span.as_ref()).or_default().push(row));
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

    /// In a report that shortens no names, what each short name in the table of kernels stands for.
    pub(crate) fn whole_kernel_names(&self) -> Vec<String> {
        let mut seen = HashSet::default();
        let rows = if self.names.is_full() { rows(self) } else { Vec::new() };
        let names = rows.into_iter().map(KernelTotals::name).filter(|&name| seen.insert(name));
        let forms = names.map(|name| (self.kernel_names.of(name), within(name, MAX_WHOLE_NAME)));
        let shortened = forms.filter(|(short, whole)| short != whole);
        shortened.map(|(short, whole)| format!("{short} is {whole}")).collect()
    }

    /// Such as ` under attention`, if the span is not the slow call's own.
    pub(super) fn under(&self, span: Option<&Identity>, call: &SlowCall) -> String {
        let other = span.filter(|&id| *id != call.id);
        other.map(|id| format!(" under {}", self.names.of(id, Some(&call.id)))).unwrap_or_default()
    }

    /// A slow call's clause on what it launched.
    pub(super) fn kernels_of(&self, call: &SlowCall) -> Option<String> {
        let row = |row: &KernelTotals| {
            let runs = several(row.count, "runs");
            let place = self.under(row.span.as_ref(), call);
            let (time, name) = (nanos(row.total_ns), self.kernel_names.of(&row.name));
            format!("{time} in {runs}{name}{place}")
        };
        let longest = Vec::from_iter(call.kernels.iter().take(MAX_IN_A_SLOW_CALL).map(row));
        let longest =
            (!longest.is_empty()).then(|| format!("the GPU spent {}", longest.join(", and ")));
        let all = call.kernel_ns.map(|ns| format!("its kernels ran for {}", nanos(ns)));
        all.into_iter().chain(longest).reduce(|all, longest| format!("{all}; {longest}"))
    }
}
