//! Says in words what limits each device.

use std::collections::BTreeMap;

use super::finding::{Finding, IdlePart, OuterLoops};
use super::remedies::{LATENCY_NS, SHORT_KERNEL_NS, launches_from_a_task, remedies};
use super::{DeviceGaps, where_it_went};
use crate::render::human::{count, nanos, percent, ratio, total};
use crate::render::kernels::name_in_snapshot;
use crate::render::{Report, Verdict};
use crate::snapshot::{Identity, IdleCause, KernelKind, Snapshot};

const MAX_NAMED_DEVICES: usize = 3;
const MAX_LISTED_PARTS: usize = 4;

impl DeviceGaps<'_> {
    /// The start of a verdict's sentence, such as `device 0 and device 1 were`.
    fn subject(&self, snapshot: &Snapshot) -> String {
        let named = self.devices.iter().take(MAX_NAMED_DEVICES);
        let mut names = Vec::from_iter(named.map(|device| name_in_snapshot(snapshot, device)));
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

    /// Words for the time that the verdict's percentage is of, if that differs by over a tenth from
    /// the time for which the device was observed.
    ///
    /// The percentage is of the time that was searched for gaps. That is shorter if much time
    /// passed before the first work or after the last. In an interval it can be longer, if a gap
    /// began before the interval did.
    fn searched_time_words(&self) -> Option<String> {
        let observed_ns = total(self.devices.iter().map(|device| device.observed_ns));
        let each =
            if self.devices.len() == 1 { nanos(self.searched_ns()) } else { "time".to_owned() };
        match ratio(self.searched_ns(), observed_ns) {
            ..0.9 => Some(format!("the {each} from the first work to the last")),
            1.1.. => {
                Some(format!("the {each} up to the last work, some of which was not in this time"))
            }
            _ => None,
        }
    }

    /// Words for how much of the idle time has `cause`, such as `most of it waiting for the host`.
    fn main_cause(&self, cause: IdleCause, parts: &[IdlePart<'_>]) -> String {
        let how_much = match ratio(self.with_cause(cause), self.idle_ns()) {
            0.9.. => "nearly all".to_owned(),
            0.5.. => "most".to_owned(),
            share => percent(share),
        };
        let is_latency = |part: &IdlePart<'_>| part.cause == cause && part.mean_ns() < LATENCY_NS;
        let why = match cause {
            IdleCause::Host => "waiting for the host",
            IdleCause::Launched if parts.iter().any(is_latency) => {
                "in the short pauses before kernels that had been launched"
            }
            IdleCause::Launched => "after the launch, as in a wait for another stream or process",
            IdleCause::Unknown => "for an unknown cause",
        };
        format!("{how_much} of it {why}")
    }
}

impl Report<'_> {
    /// The verdicts on the devices. Devices that have the same finding share a verdict.
    pub(in crate::render) fn idle_verdicts(&self) -> Vec<Verdict> {
        let devices = DeviceGaps::of_each_device(self.snapshot);
        if devices.is_empty() {
            return Vec::new();
        }
        let loops = OuterLoops::of(self.snapshot);
        let mut groups: BTreeMap<(Finding, bool), DeviceGaps<'_>> = BTreeMap::new();
        for device in devices {
            // Long gaps and short gaps have different remedies, so their devices do not share a
            // verdict.
            let (finding, long_ns) = (device.finding(&loops), device.sum(|row| row.long_ns));
            let has_long_gaps =
                matches!(finding, Finding::Idle(_)) && long_ns > device.idle_ns() / 2;
            let group = groups.entry((finding, has_long_gaps)).or_default();
            group.devices.extend(device.devices);
            group.rows.extend(device.rows);
        }
        // A device that spins in a collective operation, waiting for a device that the host keeps
        // idle, looks busy. So if any device waits for the host, no busy device is said to limit
        // the program.
        let is_any_starved = groups.keys().any(|key| key.0 == Finding::Idle(IdleCause::Host));
        let verdicts = groups.iter().map(|(&(finding, _), gaps)| {
            self.idle_verdict(finding, gaps, &gaps.parts(&loops), is_any_starved)
        });
        verdicts.collect()
    }

    fn idle_verdict(
        &self,
        finding: Finding,
        gaps: &DeviceGaps<'_>,
        parts: &[IdlePart<'_>],
        is_any_starved: bool,
    ) -> Verdict {
        let (idle, searched_time_words) =
            (ratio(gaps.idle_ns(), gaps.searched_ns()), gaps.searched_time_words());
        let time = searched_time_words.as_deref().unwrap_or("the time");
        let (words, points) = match finding {
            Finding::Idle(cause) => (
                format!("idle for {} of {time}, {}", percent(idle), gaps.main_cause(cause, parts)),
                [self.idle_part_lines(parts, gaps.idle_ns()), remedies(self, gaps, parts)].concat(),
            ),
            Finding::Busy => {
                let limit = if is_any_starved {
                    ""
                } else if searched_time_words.is_some() {
                    ", so the GPU limits that part of the run"
                } else {
                    ", so the GPU limits the program"
                };
                (
                    format!("busy for {} of {time}{limit}", percent(1.0 - idle)),
                    remedies(self, gaps, &[]),
                )
            }
            Finding::Resting => (
                format!(
                    "given no work for {} of {time}, {}",
                    percent(idle),
                    self.resting_advice(parts)
                ),
                Vec::new(),
            ),
            Finding::Unused => ("given no work in this time".to_owned(), Vec::new()),
            Finding::TooEarly => (
                "not judged, since the gaps around most of the work have not been counted"
                    .to_owned(),
                Vec::new(),
            ),
        };
        Verdict { sentence: format!("{} {words}", gaps.subject(self.snapshot)), points }
    }

    /// The end of the verdict on a [resting](Finding::Resting) device. The figures cannot tell a
    /// server that has few requests from a loop that has a slow data loader, so the words allow for
    /// both.
    fn resting_advice(&self, parts: &[IdlePart<'_>]) -> String {
        let largest = parts.iter().max_by_key(|part| part.resting_ns);
        let place = where_it_went(self, IdleCause::Host, largest.and_then(|part| part.span));
        let otherwise = if largest.is_some_and(|part| part.sums.waiting_ns >= part.resting_ns) {
            "look at what that span waits for"
        } else if self.snapshot.spans.iter().any(launches_from_a_task) {
            "see which async span is slow, since a task's thread is in no span while it awaits"
        } else {
            "put a span around what runs there"
        };
        format!("mostly {place}; unless that was for lack of requests, {otherwise}")
    }

    /// A line for each of the largest parts that have at least a twentieth of the idle time. The
    /// times are aligned.
    fn idle_part_lines(&self, parts: &[IdlePart<'_>], idle_ns: u64) -> Vec<String> {
        let large = || {
            parts.iter().take(MAX_LISTED_PARTS).filter(|part| part.sums.total_ns >= idle_ns / 20)
        };
        let width =
            large().map(|part| nanos(part.sums.total_ns).chars().count()).max().unwrap_or(0);
        let line = |part: &IdlePart<'_>| {
            let is_a_wait = part.sums.waiting_ns > part.sums.total_ns / 2;
            let more = if is_a_wait {
                ", which is a wait".to_owned()
            } else {
                part.span.and_then(|id| self.short_kernels_of(id)).unwrap_or_default()
            };
            format!(
                "{:>width$} {}{more}",
                nanos(part.sums.total_ns),
                where_it_went(self, part.cause, part.span)
            )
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
