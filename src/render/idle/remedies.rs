//! Names the usual remedy for an idle device, where the figures leave little doubt of the cause.

use foldhash::HashSet;

use super::Gaps;
use super::verdict::Part;
use crate::render::Report;
use crate::render::driver_calls::waits_for_the_gpu;
use crate::render::human::{count, nanos, total};
use crate::snapshot::{DriverCalls, DriverWork, Identity, IdleCause};

/// A kernel that is shorter than this takes little longer than a framework does to launch it.
pub(super) const SHORT_KERNEL_NS: u64 = 100_000;
/// The longest that a launch is taken to hold up a device, before the launch and after it.
pub(super) const LAUNCHING_NS: u64 = 500_000;
const LATENCY_NS: u64 = 20_000;
/// A span that keeps a device waiting for this long at a time does more than launch.
const LONG_WORK_NS: u64 = 1_000_000;
const MANY_LAUNCHES: u64 = 100;
const MANY_WAITS: u64 = 10;

struct Evidence<'a> {
    report: &'a Report<'a>,
    gaps: &'a Gaps<'a>,
    /// The parts of the idle time, the largest first. There are none for a device that is seldom idle.
    parts: &'a [Part<'a>],
}

/// A sentence for each remedy that applies.
pub(super) fn remedies(report: &Report<'_>, gaps: &Gaps<'_>, parts: &[Part<'_>]) -> Vec<String> {
    let evidence = Evidence { report, gaps, parts };
    let found = [
        evidence.long_host_work(),
        evidence.pageable_copies(),
        evidence.waits_in_a_loop().or_else(|| evidence.short_launches()),
    ];
    found.into_iter().flatten().collect()
}

impl Part<'_> {
    fn mean_ns(&self) -> Option<u64> {
        self.ns.checked_div(self.gaps)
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

    /// Driver calls and pageable copies say nothing of a program's own queue.
    fn has_cuda(&self) -> bool {
        self.gaps.devices.iter().any(|device| device.queue.is_none())
    }

    fn driver_calls(&self) -> impl Iterator<Item = &DriverCalls> {
        self.report.snapshot.driver_calls.iter().filter(|_| self.has_cuda())
    }

    fn in_span(&self, span: Option<&Identity>) -> String {
        super::place(self.report, IdleCause::Host, span)
    }

    fn short_launches(&self) -> Option<String> {
        let short = self.parts.iter().filter(|part| {
            let longest_ns = match part.cause {
                IdleCause::Host => LAUNCHING_NS,
                IdleCause::Launched => LATENCY_NS,
                IdleCause::Unknown => 0,
            };
            part.mean_ns().is_some_and(|ns| ns < longest_ns)
        });
        // A gap that has several parts is in the count of each.
        let (ns, gaps) =
            (total(short.clone().map(|part| part.ns)), short.map(|part| part.gaps).max()?);
        let is_clear =
            self.matters(ns) && gaps >= MANY_LAUNCHES && self.busy_ns() / gaps < SHORT_KERNEL_NS;
        let graph = if self.has_cuda() { ", or capture them in a CUDA graph" } else { "" };
        is_clear.then(|| {
            format!("the host cannot launch short kernels as fast as they run: fuse or batch them{graph}")
        })
    }

    /// Each such wait empties the device's queue, so a gap follows it.
    fn waits_in_a_loop(&self) -> Option<String> {
        let calls = self
            .driver_calls()
            .filter(|calls| waits_for_the_gpu(calls) && calls.count >= MANY_WAITS);
        let calls = calls.max_by_key(|calls| calls.total_ns)?;
        let gaps = self.parts.iter().map(|part| part.gaps).max()?;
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
        let copies = all.filter(|row| row.is_pageable_copy() && self.has_cuda());
        let largest = copies.clone().max_by_key(|row| row.total_ns)?;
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
        let idle_ns = total(self.parts.iter().filter(idle_there).map(|part| part.ns));
        let fill_the_device = copies_ns > self.gaps.searched_ns() / 5;
        (fill_the_device || self.matters(idle_ns.min(staging_ns))).then(|| {
            let place = self.in_span(largest.span.as_ref());
            format!(
                "pageable copies hold it up, most of all {place}: copy from and to pinned memory"
            )
        })
    }

    fn long_host_work(&self) -> Option<String> {
        let working = self.parts.iter().filter(|part| part.resting_ns < part.ns / 2);
        let (part, id) = working.filter_map(|part| Some((part, part.span?))).next()?;
        // A wait for the GPU ends as the gap begins, so it is no part of the gap.
        let in_driver = self
            .driver_calls()
            .filter(|calls| calls.span.as_ref() == Some(id) && !waits_for_the_gpu(calls));
        let own_ns = part.ns.saturating_sub(total(in_driver.map(|calls| calls.total_ns)));
        let mean_ns = part.mean_ns().filter(|&ns| ns >= LONG_WORK_NS && self.matters(own_ns))?;
        Some(format!(
            "{} does long host work between launches, {} at a time: speed it up, or overlap it with the GPU's work",
            self.report.names.of(id, None),
            nanos(mean_ns),
        ))
    }
}
