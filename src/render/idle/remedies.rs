//! Names the usual remedy for an idle device, where the figures leave little doubt of the cause.

use foldhash::HashSet;

use super::DeviceGaps;
use super::finding::Part;
use crate::render::Report;
use crate::render::driver_calls::waits_for_the_gpu;
use crate::render::human::{count, total};
use crate::snapshot::{DriverCalls, DriverWork, Identity, IdleCause, Series};

/// A kernel that is shorter than this takes little longer than a framework does to launch it.
pub(super) const SHORT_KERNEL_NS: u64 = 100_000;
/// The longest that a device usually takes to start work that has been launched.
pub(super) const LATENCY_NS: u64 = 20_000;
const MANY_LAUNCHES: u64 = 100;
const MANY_WAITS: u64 = 10;

struct Evidence<'a> {
    report: &'a Report<'a>,
    gaps: &'a DeviceGaps<'a>,
    /// The parts of the idle time, the largest first. There are none for a device that is seldom idle.
    parts: &'a [Part<'a>],
}

/// A sentence for each remedy that applies.
pub(super) fn remedies(
    report: &Report<'_>,
    gaps: &DeviceGaps<'_>,
    parts: &[Part<'_>],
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

pub(super) fn launches_from_a_task(series: &Series) -> bool {
    series.entries_are_polls() && series.kernels.gpu_operations > 0
}

impl Part<'_> {
    pub(super) fn mean_ns(&self) -> u64 {
        self.sums.total_ns / self.sums.gaps.max(1)
    }

    /// Its time in gaps that are so short that launching alone can explain them.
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

    /// Whether the snapshot's copies and driver calls are of these devices. It has them only by span, so
    /// that is known only if these are all the CUDA devices.
    fn has_all_of_cuda(&self) -> bool {
        let all =
            self.report.snapshot.kernel_devices.iter().filter(|device| device.queue.is_none());
        let own = self.gaps.devices.iter().filter(|device| device.queue.is_none()).count();
        own > 0 && own == all.count()
    }

    fn driver_calls(&self) -> impl Iterator<Item = &DriverCalls> {
        self.report.snapshot.driver_calls.iter()
    }

    fn in_span(&self, span: Option<&Identity>) -> String {
        super::place(self.report, IdleCause::Host, span)
    }

    /// Whether a span may be of a task that only shares its thread with the task that launches.
    fn is_a_bystander(&self, id: &Identity) -> bool {
        let (snapshot, nodes) = (self.report.snapshot, self.report.snapshot.tree());
        let is_under_a_launcher = |at: usize| {
            let mut path = std::iter::successors(Some(at), |&at| nodes[at].parent);
            path.any(|at| nodes[at].kernels.gpu_operations > 0)
        };
        snapshot.spans.iter().any(launches_from_a_task)
            && !(0..nodes.len()).filter(|&at| nodes[at].id == *id).any(is_under_a_launcher)
    }

    fn unknown_on_a_queue(&self) -> Option<String> {
        let has_a_queue = self.gaps.devices.iter().any(|device| device.queue.is_some());
        (has_a_queue && self.matters(self.gaps.with_cause(IdleCause::Unknown))).then(|| {
            "a queue's gaps have no cause if its clock has drifted or its work lacks times: call \
             `calibrate` every few seconds, and `work` before the launch"
                .to_owned()
        })
    }

    fn short_launches(&self) -> Option<String> {
        let with_cause = |cause| self.parts.iter().filter(move |part| part.cause == cause);
        let host_ns = total(with_cause(IdleCause::Host).map(Part::short_ns));
        let latency = with_cause(IdleCause::Launched).filter(|part| part.mean_ns() < LATENCY_NS);
        let latency_ns = total(latency.map(Part::short_ns));
        // A gap that has several parts is in the count of each.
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

    /// Each such wait empties the device's queue, so a gap follows it.
    fn waits_in_a_loop(&self) -> Option<String> {
        let calls = self
            .driver_calls()
            .filter(|calls| waits_for_the_gpu(calls) && calls.count >= MANY_WAITS);
        let calls = calls.max_by_key(|calls| calls.total_ns).filter(|_| self.has_all_of_cuda())?;
        let gaps = self.parts.iter().map(|part| part.sums.gaps).max()?;
        (calls.count >= gaps / 4 && calls.total_ns >= self.busy_ns() / 4).then(|| {
            format!(
                "the host synchronises in a loop, with {} calls of {} {}: wait less often, or launch the next work first",
                count(calls.count),
                self.report.names.text(&calls.name),
                self.in_span(calls.span.as_ref()),
            )
        })
    }

    fn pageable_copies(&self) -> Option<String> {
        let all = self.report.snapshot.kernels.iter();
        let copies = all.filter(|row| row.is_pageable_copy());
        let largest =
            copies.clone().max_by_key(|row| row.total_ns).filter(|_| self.has_all_of_cuda())?;
        let spans: HashSet<_> = copies.clone().map(|row| row.span.as_ref()).collect();

        // The driver stages a copy to the device before it starts, and the device is idle meanwhile.
        let is_staging = |calls: &&DriverCalls| {
            calls.work() == Some(DriverWork::Copying)
                && !waits_for_the_gpu(calls)
                && spans.contains(&calls.span.as_ref())
        };
        let copies_ns = total(copies.map(|row| row.total_ns));
        let in_driver_ns =
            total(self.driver_calls().filter(is_staging).map(|calls| calls.total_ns));
        // A call that takes far longer than its copy has waited for the GPU, which was busy then.
        let staging_ns = in_driver_ns.min(copies_ns.saturating_mul(10));
        let idle_there = |part: &&Part<'_>| match part.cause {
            IdleCause::Host => spans.contains(&part.span),
            cause => cause == IdleCause::Launched,
        };
        let idle_ns = total(self.parts.iter().filter(idle_there).map(|part| part.sums.total_ns));
        let fill_the_device = copies_ns > self.gaps.searched_ns() / 5;
        (fill_the_device || self.matters(idle_ns.min(staging_ns))).then(|| {
            let place = self.in_span(largest.span.as_ref());
            format!(
                "pageable copies hold it up, most of all {place}: copy from and to pinned memory"
            )
        })
    }

    fn long_host_work(&self) -> Option<String> {
        let working = self.parts.iter().filter(|part| part.resting_ns < part.sums.total_ns / 2);
        let in_spans = working.filter_map(|part| Some((part.span?, part.sums.long_ns)));
        let (id, long_ns) = in_spans.max_by_key(|&(_, long_ns)| long_ns)?;
        let calls = || self.driver_calls().filter(|calls| calls.span.as_ref() == Some(id));
        // A wait for this device ends as the gap begins, so it is no part of the gap. A wait for another
        // device can be, and then the span has little time outside the driver.
        let in_gaps_ns =
            total(calls().filter(|calls| !waits_for_the_gpu(calls)).map(|calls| calls.total_ns));
        let series = self.report.snapshot.spans.iter().find(|series| series.id == *id)?;
        let own_ns = series.host_self_ns.saturating_add(series.open_ns);
        let outside_the_driver_ns =
            own_ns.saturating_sub(total(calls().map(|calls| calls.total_ns)));
        let work_ns = long_ns
            .saturating_sub(in_gaps_ns)
            .min(outside_the_driver_ns.saturating_mul(self.gaps.devices.len() as u64));
        (self.matters(work_ns) && !self.is_a_bystander(id)).then(|| {
            let name = self.report.names.of(id, None);
            format!("{name} does long host work between launches: speed it up, or overlap it with the GPU's work")
        })
    }
}
