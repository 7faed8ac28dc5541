//! Says what limits each device.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use super::remedies::{LAUNCHING_NS, SHORT_KERNEL_NS, remedies};
use super::{Gaps, place};
use crate::render::human::{count, nanos, percent, total};
use crate::render::kernels::device_name;
use crate::render::{Report, Verdict};
use crate::snapshot::{Figures, GpuIdle, Identity, IdleCause, KernelKind, Snapshot, TreeNode};

/// A device that is idle for less than this share of the time is what limits the program.
const LEAST_IDLE: f64 = 0.1;
const MAX_NAMED_DEVICES: usize = 3;
/// The most parts of the idle time that are listed. Each must have a twentieth of it.
const MAX_PARTS: usize = 4;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Finding {
    /// It is often idle, and this cause has the most of that time.
    Idle(IdleCause),
    Busy,
    /// It is often idle, but the program seems to have had nothing for it to do.
    Resting,
}

/// The idle time that has one cause and one span, summed over devices.
pub(super) struct Part<'a> {
    pub(super) cause: IdleCause,
    pub(super) span: Option<&'a Identity>,
    pub(super) ns: u64,
    pub(super) gaps: u64,
    /// How much of it shows no sign that the host was at work.
    pub(super) resting_ns: u64,
}

/// The spans that are entered once and stay open around repeated work, as a server's loop does. To be in
/// such a span's own code says as little as to be in no span.
fn loops(snapshot: &Snapshot) -> HashSet<&Identity> {
    let (nodes, processes) = (snapshot.tree(), snapshot.processes.len() as u64);
    let mut has_repeated_work = vec![false; nodes.len()];
    for (at, node) in nodes.iter().enumerate().rev() {
        if let Some(parent) = node.parent {
            has_repeated_work[parent] |= has_repeated_work[at]
                || node.entries > processes && node.kernels.gpu_operations > 0;
        }
    }
    let longest_ns = snapshot.kernel_devices.iter().filter_map(|device| device.searched_ns).max();
    let is_loop = |node: &&TreeNode| {
        let open_ns = node.host_ns.saturating_add(node.open_ns);
        node.entries <= processes && ratio(open_ns, longest_ns.unwrap_or(0)) >= 0.9
    };
    let around = nodes
        .iter()
        .zip(has_repeated_work)
        .filter_map(|(node, is_around)| is_around.then_some(node));
    around.filter(is_loop).map(|node| &node.id).collect()
}

/// How much of a row shows no sign that the host was at work.
fn resting_ns(row: &GpuIdle, loops: &HashSet<&Identity>) -> u64 {
    let is_outside = row.span.as_ref().is_none_or(|id| loops.contains(id));
    // Many short gaps are those between the launches of code that has no spans.
    let are_long = row.total_ns / row.gaps.max(1) >= LAUNCHING_NS;
    match row.cause {
        IdleCause::Host if is_outside && are_long => row.total_ns,
        IdleCause::Host => row.waiting_ns.min(row.total_ns),
        IdleCause::Launched | IdleCause::Unknown => 0,
    }
}

fn ratio(part_ns: u64, whole_ns: u64) -> f64 {
    part_ns as f64 / whole_ns.max(1) as f64
}

impl<'a> Gaps<'a> {
    fn with_cause(&self, cause: IdleCause) -> u64 {
        self.sum(|row| if row.cause == cause { row.total_ns } else { 0 })
    }

    fn finding(&self, loops: &HashSet<&Identity>) -> Finding {
        let idle_ns = self.idle_ns();
        if ratio(idle_ns, self.searched_ns()) < LEAST_IDLE {
            return Finding::Busy;
        }
        if self.sum(|row| resting_ns(row, loops)) >= idle_ns - idle_ns / 3 {
            return Finding::Resting;
        }
        let causes = [IdleCause::Unknown, IdleCause::Launched, IdleCause::Host];
        Finding::Idle(
            causes.into_iter().max_by_key(|&cause| self.with_cause(cause)).unwrap_or_default(),
        )
    }

    /// The largest comes first.
    fn parts(&self, loops: &HashSet<&Identity>) -> Vec<Part<'a>> {
        let mut parts: HashMap<_, Part<'a>> = HashMap::default();
        for row in &self.rows {
            let (cause, span) = (row.cause, row.span.as_ref());
            let part = parts.entry((cause, span)).or_insert(Part {
                cause,
                span,
                ns: 0,
                gaps: 0,
                resting_ns: 0,
            });
            part.ns.add(&row.total_ns);
            part.gaps.add(&row.gaps);
            part.resting_ns.add(&resting_ns(row, loops));
        }
        let mut parts = Vec::from_iter(parts.into_values());
        parts.sort_by_key(|part| (Reverse(part.ns), part.cause, part.span));
        parts
    }

    /// Such as `device 0 and device 1 were`.
    fn subject(&self, snapshot: &Snapshot) -> String {
        let mut names = Vec::from_iter(self.devices.iter().take(MAX_NAMED_DEVICES).map(|device| {
            let process = (snapshot.processes.len() > 1).then_some(&device.process);
            device_name(device.queue.as_deref(), device.device, process)
        }));
        if self.devices.len() > MAX_NAMED_DEVICES {
            names.truncate(1);
            names.push(format!("{} more", count(self.devices.len() as u64 - 1)));
        }
        let last = names.pop().unwrap_or_default();
        if names.is_empty() {
            format!("{last} was")
        } else {
            format!("{} and {last} were", names.join(", "))
        }
    }

    /// What the shares are of. The time before the first work and after the last is no gap, and that
    /// is said if it is much of the time that was observed.
    fn whole(&self) -> Option<String> {
        let observed_ns = total(self.devices.iter().map(|device| device.observed_ns));
        let each_ns = self.searched_ns() / self.devices.len() as u64;
        (ratio(self.searched_ns(), observed_ns) < 0.9)
            .then(|| format!("the {} from the first work to the last", nanos(each_ns)))
    }
}

impl Report<'_> {
    /// One verdict for all the devices that have the same finding.
    pub(in crate::render) fn idle_verdicts(&self) -> Vec<Verdict> {
        let devices = Gaps::of_each_device(self.snapshot);
        let loops = if devices.is_empty() { HashSet::default() } else { loops(self.snapshot) };
        let mut groups: BTreeMap<Finding, Gaps<'_>> = BTreeMap::new();
        for device in devices {
            let group = groups.entry(device.finding(&loops)).or_default();
            group.devices.extend(device.devices);
            group.rows.extend(device.rows);
        }
        groups
            .iter()
            .map(|(&finding, gaps)| self.idle_verdict(finding, gaps, &gaps.parts(&loops)))
            .collect()
    }

    fn idle_verdict(&self, finding: Finding, gaps: &Gaps<'_>, parts: &[Part<'_>]) -> Verdict {
        let (subject, idle_ns) = (gaps.subject(self.snapshot), gaps.idle_ns());
        let idle = ratio(idle_ns, gaps.searched_ns());
        let limited = if gaps.whole().is_some() { "that part of the run" } else { "the program" };
        let whole = gaps.whole().unwrap_or_else(|| "the time".to_owned());
        match finding {
            Finding::Busy => Verdict {
                sentence: format!(
                    "{subject} busy for {} of {whole}, so the GPU limits {limited}",
                    percent(1.0 - idle)
                ),
                points: remedies(self, gaps, &[]),
            },
            Finding::Resting => {
                let largest =
                    parts.iter().max_by_key(|part| part.resting_ns).and_then(|part| part.span);
                let place = place(self, IdleCause::Host, largest);
                let sentence = format!(
                    "{subject} given no work for {} of {whole}, mostly {place}, as when a server has no requests",
                    percent(idle)
                );
                Verdict { sentence, points: Vec::new() }
            }
            Finding::Idle(cause) => {
                let how_much = match ratio(gaps.with_cause(cause), idle_ns) {
                    0.9.. => "nearly all".to_owned(),
                    0.5.. => "most".to_owned(),
                    share => percent(share),
                };
                let why = match cause {
                    IdleCause::Host => "waiting for the host",
                    IdleCause::Launched => {
                        "after the launch, as in a wait for another stream or process"
                    }
                    IdleCause::Unknown => "for an unknown cause",
                };
                let sentence = format!(
                    "{subject} idle for {} of {whole}, {how_much} of it {why}",
                    percent(idle)
                );
                Verdict {
                    sentence,
                    points: [self.list(parts, idle_ns), remedies(self, gaps, parts)].concat(),
                }
            }
        }
    }

    /// A line for each large part, with their lengths aligned.
    fn list(&self, parts: &[Part<'_>], idle_ns: u64) -> Vec<String> {
        let large = || parts.iter().take(MAX_PARTS).filter(|part| part.ns >= idle_ns / 20);
        let width = large().map(|part| nanos(part.ns).chars().count()).max().unwrap_or(0);
        let line = |part: &Part<'_>| {
            let launched = part.span.and_then(|id| self.short_kernels_of(id)).unwrap_or_default();
            format!("{:>width$} {}{launched}", nanos(part.ns), place(self, part.cause, part.span))
        };
        large().map(line).collect()
    }

    /// A clause on the kernels that a span launched itself, if they were many and short.
    fn short_kernels_of(&self, id: &Identity) -> Option<String> {
        let all = self.snapshot.kernels.iter();
        let rows =
            all.filter(|row| row.kind == KernelKind::Kernel && row.span.as_ref() == Some(id));
        let (runs, ns) =
            (total(rows.clone().map(|row| row.count)), total(rows.map(|row| row.total_ns)));
        (runs >= 100 && ns / runs < SHORT_KERNEL_NS)
            .then(|| format!(", which launched {} short kernels", count(runs)))
    }
}
