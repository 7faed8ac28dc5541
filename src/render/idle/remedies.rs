//! Names the usual remedy for an idle device, where the figures leave little doubt of the cause.
//!
//! Each remedy needs this evidence:
//!
//! - Many short launches: 100 or more gaps under 1 ms have a third of the idle time, and the device
//!   runs for under 100 µs between them.
//! - A synchronisation in a loop: one span waits for the GPU 10 times or more, at least once for
//!   every four gaps, and for a quarter of the device's busy time.
//! - Pageable copies: they take a fifth of the device's time, or staging them takes a third of its
//!   idle time.
//! - Long host work: one span has a third of the idle time, in gaps of 1 ms or more, outside the
//!   driver.

use foldhash::HashSet;

use super::DeviceGaps;
use super::finding::IdlePart;
use crate::render::Report;
use crate::render::driver_calls::waits_for_the_gpu;
use crate::render::human::{count, total};
use crate::snapshot::{DriverCalls, DriverWork, Identity, IdleCause, Series};

/// A kernel counts as short if it runs for less than this, which is little more than a framework
/// needs to launch it.
pub(super) const SHORT_KERNEL_NS: u64 = 100_000;
/// The longest that a device usually takes to start work that has been launched.
pub(super) const LATENCY_NS: u64 = 20_000;
const MANY_LAUNCHES: u64 = 100;
const MANY_WAITS: u64 = 10;

/// The figures from which a remedy is chosen. Each method that returns a sentence checks for one
/// cause of idle time.
struct Evidence<'a> {
    report: &'a Report<'a>,
    gaps: &'a DeviceGaps<'a>,
    /// The idle time by cause and span, the largest first. It is empty for a device that is seldom
    /// idle.
    parts: &'a [IdlePart<'a>],
}

/// A sentence for each remedy that applies.
pub(super) fn remedies(
    report: &Report<'_>,
    gaps: &DeviceGaps<'_>,
    parts: &[IdlePart<'_>],
) -> Vec<String> {
    let evidence = Evidence { report, gaps, parts };
    let found = [
        evidence.unknown_on_a_queue(),
        evidence.long_host_work(),
        evidence.pageable_copies(),
        evidence.waits_in_a_loop().or_else(|| evidence.short_launches()),
    ];
    found.into_iter().flatten().collect()
}

/// Whether a series is of an async span that launches GPU work.
pub(super) fn launches_from_a_task(series: &Series) -> bool {
    series.entries_are_polls() && series.kernels.gpu_operations > 0
}

impl IdlePart<'_> {
    /// The mean idle time per gap.
    pub(super) fn mean_ns(&self) -> u64 {
        self.sums.total_ns / self.sums.gaps.max(1)
    }

    /// The time in gaps that are so short that launching alone can explain them.
    fn short_ns(&self) -> u64 {
        self.sums.total_ns.saturating_sub(self.sums.long_ns)
    }
}

impl Evidence<'_> {
    /// Whether a remedy for this much of the idle time is worth naming.
    fn matters(&self, ns: u64) -> bool {
        ns > 0 && ns >= self.gaps.idle_ns() / 3
    }

    fn busy_ns(&self) -> u64 {
        self.gaps.searched_ns() - self.gaps.idle_ns()
    }

    /// Whether the devices being judged are all of the snapshot's CUDA devices. The snapshot has
    /// copies and driver calls by span and not by device, so only then are those known to belong to
    /// these devices.
    fn are_all_cuda_devices(&self) -> bool {
        let all =
            self.report.snapshot.kernel_devices.iter().filter(|device| device.queue.is_none());
        let own = self.gaps.devices.iter().filter(|device| device.queue.is_none()).count();
        own > 0 && own == all.count()
    }

    fn driver_calls(&self) -> impl Iterator<Item = &DriverCalls> {
        self.report.snapshot.driver_calls.iter()
    }

    fn in_span(&self, span: Option<&Identity>) -> String {
        super::where_it_went(self.report, IdleCause::Host, span)
    }

    /// Whether a span may belong to an async task that only shares its thread with the task that
    /// launches the GPU's work. Such a span is charged with idle time that it may not have caused.
    fn is_a_bystander(&self, id: &Identity) -> bool {
        let (snapshot, nodes) = (self.report.snapshot, self.report.snapshot.tree());
        let is_under_a_launcher = |at: usize| {
            let mut path = std::iter::successors(Some(at), |&at| nodes[at].parent);
            path.any(|at| nodes[at].kernels.gpu_operations > 0)
        };
        snapshot.spans.iter().any(launches_from_a_task)
            && !(0..nodes.len()).filter(|&at| nodes[at].id == *id).any(is_under_a_launcher)
    }

    /// Applies if much of the idle time of a `GpuQueue` has no known cause.
    fn unknown_on_a_queue(&self) -> Option<String> {
        let has_a_queue = self.gaps.devices.iter().any(|device| device.queue.is_some());
        (has_a_queue && self.matters(self.gaps.with_cause(IdleCause::Unknown))).then(|| {
            "a queue's gaps have no cause if its clock has drifted or its work lacks times: call \
             `calibrate` every few seconds, and `work` before the launch"
                .to_owned()
        })
    }

    /// Applies if the kernels are many and short, and the idle time is in the short gaps between
    /// them.
    fn short_launches(&self) -> Option<String> {
        let with_cause = |cause| self.parts.iter().filter(move |part| part.cause == cause);
        let host_ns = total(with_cause(IdleCause::Host).map(IdlePart::short_ns));
        let latency = with_cause(IdleCause::Launched).filter(|part| part.mean_ns() < LATENCY_NS);
        let latency_ns = total(latency.map(IdlePart::short_ns));
        // One gap can be counted in several parts, so the largest count is taken, and not the sum.
        let gaps = self.parts.iter().map(|part| part.sums.gaps).max()?;
        let are_short = gaps >= MANY_LAUNCHES && self.busy_ns() / gaps < SHORT_KERNEL_NS;
        if !are_short || !self.matters(host_ns.saturating_add(latency_ns)) {
            return None;
        }
        if host_ns < latency_ns / 4 {
            return Some(
                "the kernels are so short that the pauses between them add up: fuse or batch them"
                    .to_owned(),
            );
        }
        let has_cuda = self.gaps.devices.iter().any(|device| device.queue.is_none());
        let graph = if has_cuda { ", or capture them in a CUDA graph" } else { "" };
        Some(format!(
            "the host cannot launch short kernels as fast as they run: fuse or batch them{graph}"
        ))
    }

    /// Applies if the host often waits for the GPU. Each such wait empties the device's queue, so a
    /// gap follows it.
    fn waits_in_a_loop(&self) -> Option<String> {
        if !self.are_all_cuda_devices() {
            return None;
        }
        let waits = self
            .driver_calls()
            .filter(|calls| waits_for_the_gpu(calls) && calls.count >= MANY_WAITS);
        let calls = waits.max_by_key(|calls| calls.total_ns)?;
        let gaps = self.parts.iter().map(|part| part.sums.gaps).max()?;
        if calls.count < gaps / 4 || calls.total_ns < self.busy_ns() / 4 {
            return None;
        }
        Some(format!(
            "the host synchronises in a loop, with {} calls of {} {}: wait less often, or launch the next work first",
            count(calls.count),
            self.report.names.text(&calls.name),
            self.in_span(calls.span.as_ref()),
        ))
    }

    /// Applies if copies from or to memory that is not pinned keep the device busy or idle for
    /// long.
    fn pageable_copies(&self) -> Option<String> {
        if !self.are_all_cuda_devices() {
            return None;
        }
        let copies = self.report.snapshot.kernels.iter().filter(|row| row.is_pageable_copy());
        let largest = copies.clone().max_by_key(|row| row.total_ns)?;
        let spans: HashSet<_> = copies.clone().map(|row| row.span.as_ref()).collect();

        // Before a pageable copy to the device can start, the driver *stages* the data in pinned
        // memory. The device is idle meanwhile.
        let is_staging = |calls: &&DriverCalls| {
            calls.work() == Some(DriverWork::Copying)
                && !waits_for_the_gpu(calls)
                && spans.contains(&calls.span.as_ref())
        };
        let copies_ns = total(copies.map(|row| row.total_ns));
        let in_driver_ns =
            total(self.driver_calls().filter(is_staging).map(|calls| calls.total_ns));
        // A driver call that takes far longer than its copy was waiting for a busy GPU, and not
        // staging.
        let staging_ns = in_driver_ns.min(copies_ns.saturating_mul(10));
        let idle_there = |part: &&IdlePart<'_>| match part.cause {
            IdleCause::Host => spans.contains(&part.span),
            cause => cause == IdleCause::Launched,
        };
        let idle_ns = total(self.parts.iter().filter(idle_there).map(|part| part.sums.total_ns));
        let copies_fill_the_device = copies_ns > self.gaps.searched_ns() / 5;
        (copies_fill_the_device || self.matters(idle_ns.min(staging_ns))).then(|| {
            let place = self.in_span(largest.span.as_ref());
            format!(
                "pageable copies hold it up, most of all {place}: copy from and to pinned memory"
            )
        })
    }

    /// Applies if the device is idle in long gaps while the host runs one span's own code.
    fn long_host_work(&self) -> Option<String> {
        let working = self.parts.iter().filter(|part| part.resting_ns < part.sums.total_ns / 2);
        let in_spans = working.filter_map(|part| Some((part.span?, part.sums.long_ns)));
        let (id, long_ns) = in_spans.max_by_key(|&(_, long_ns)| long_ns)?;
        let calls = || self.driver_calls().filter(|calls| calls.span.as_ref() == Some(id));
        // Time in the driver is not the span's own work, so it is subtracted from the gaps. But a
        // wait for this device ends just as a gap begins, and so is no part of the gap. A wait for
        // another device can be part of it, so the work is also capped by the span's time outside
        // the driver.
        let driver_in_gaps_ns =
            total(calls().filter(|calls| !waits_for_the_gpu(calls)).map(|calls| calls.total_ns));
        let series = self.report.snapshot.spans.iter().find(|series| series.id == *id)?;
        let own_ns = series.host_self_ns.saturating_add(series.open_ns);
        let outside_the_driver_ns =
            own_ns.saturating_sub(total(calls().map(|calls| calls.total_ns)));
        let work_ns = long_ns
            .saturating_sub(driver_in_gaps_ns)
            .min(outside_the_driver_ns.saturating_mul(self.gaps.devices.len() as u64));
        (self.matters(work_ns) && !self.is_a_bystander(id)).then(|| {
            let name = self.report.names.of(id, None);
            format!("{name} does long host work between launches: speed it up, or overlap it with the GPU's work")
        })
    }
}
