//! Reports the time in which a device had nothing to run.
//!
//! That time is made of *gaps*. A gap lasts from the end of all of a device's earlier work to the
//! start of its next piece of work. This file has the table of idle time. `finding` decides what
//! limits each device, `verdict` puts that into words, and `remedies` says what usually helps.

mod finding;
mod remedies;
mod verdict;

use foldhash::HashMap;

use super::Report;
use super::human::total;
use super::kernels::{device_name, share_cell};
use super::table::{Cell, Table};
use crate::snapshot::{GpuIdle, Identity, IdleCause, KernelDevice, Snapshot};

/// The idle time of one device, or of several devices that share a verdict.
#[derive(Default)]
struct DeviceGaps<'a> {
    devices: Vec<&'a KernelDevice>,
    rows: Vec<&'a GpuIdle>,
}

impl<'a> DeviceGaps<'a> {
    /// The idle time of each device that has been searched for gaps.
    fn of_each_device(snapshot: &'a Snapshot) -> Vec<Self> {
        let is_merged = snapshot.processes.len() > 1;
        let mut rows: HashMap<_, Vec<&GpuIdle>> = HashMap::default();
        for row in &snapshot.gpu_idle {
            rows.entry((row.process().filter(|_| is_merged), row.queue(), row.device))
                .or_default()
                .push(row);
        }
        let searched = snapshot.kernel_devices.iter().filter(|device| device.searched_ns.is_some());
        let gaps = searched.map(|device| {
            let key =
                (is_merged.then_some(&device.process), device.queue.as_deref(), device.device);
            Self { devices: vec![device], rows: rows.remove(&key).unwrap_or_default() }
        });
        gaps.collect()
    }

    fn idle_ns(&self) -> u64 {
        self.sum(|row| row.total_ns)
    }

    fn sum(&self, of: impl Fn(&GpuIdle) -> u64) -> u64 {
        total(self.rows.iter().map(|row| of(row)))
    }

    /// The time that was searched for gaps, from the first work to the last. It is the busy time
    /// and the idle time together.
    fn searched_ns(&self) -> u64 {
        total(self.devices.iter().filter_map(|device| device.searched_ns)).max(self.idle_ns())
    }
}

/// Words that say where some idle time went, such as `in forward` or `after the launch`. They are
/// written after the length of that time.
fn where_it_went(report: &Report<'_>, cause: IdleCause, span: Option<&Identity>) -> String {
    match (cause, span) {
        (IdleCause::Host, Some(id)) => format!("in {}", report.names.of(id, None)),
        (IdleCause::Host, None) => "in no span".to_owned(),
        (IdleCause::Launched, _) => "after the launch".to_owned(),
        (IdleCause::Unknown, _) => "for an unknown cause".to_owned(),
    }
}

/// The idle time that belongs to no span, by its cause. Each name and time becomes a top-level
/// frame of a flame graph.
#[cfg(feature = "html")]
pub(super) fn frames_outside_spans(
    snapshot: &Snapshot,
) -> impl Iterator<Item = (&'static str, u64)> {
    let names = [
        (IdleCause::Host, super::kernels::NO_SPAN),
        (IdleCause::Launched, "(after the launch)"),
        (IdleCause::Unknown, "(unknown cause)"),
    ];
    let frames = names.map(|(cause, name)| {
        let rows = snapshot.gpu_idle.iter().filter(|row| row.cause == cause && row.span.is_none());
        (name, total(rows.map(|row| row.total_ns)))
    });
    frames.into_iter().filter(|&(_, ns)| ns > 0)
}

pub(super) fn table(report: &Report<'_>) -> Table {
    let (snapshot, is_shown) = (report.snapshot, report.series_filter());
    let all_ns = total(snapshot.gpu_idle.iter().map(|row| row.total_ns));
    let all = snapshot.gpu_idle.iter();
    let rows = Vec::from_iter(all.filter(|row| row.span.as_ref().is_none_or(&is_shown)));
    Table::of(["idle device", "gaps", "total", "mean", "share"], &rows, report.full, |row| {
        let device = device_name(row.queue(), row.device, row.process());
        [
            format!("{device}, {}", where_it_went(report, row.cause, row.span.as_ref())).into(),
            Cell::unless_zero(row.gaps),
            Cell::nanos(row.total_ns),
            Cell::mean_nanos(row.total_ns, row.gaps),
            share_cell(row.total_ns, all_ns),
        ]
    })
    .ordered_by("total")
}
