//! Tells of the calls that took much longer than usual.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashSet;

use super::Report;
use super::human::{count, nanos};
use crate::snapshot::{BETWEEN_POLLS, Process, SlowCall, SlowLink, SlowPart};

/// Outside the full report, only the worst call of each of this many series is shown.
const MAX_SERIES: usize = 5;
const MAX_CAUSES: usize = 3;
const MAX_LINKS: usize = 4;

impl<'a> Report<'a> {
    /// The stalls to show, the worst first.
    pub(crate) fn slow_calls(&self) -> Vec<&'a SlowCall> {
        let mut calls = Vec::from_iter(
            self.snapshot.slow_calls.iter().filter(|call| call.stall_ns().is_some()),
        );
        let is_shown = self.shows();
        calls.retain(|call| is_shown(&call.id));
        calls.sort_by_key(|call| Reverse(call.stall_ns()));
        if !self.full {
            let mut seen = HashSet::default();
            calls.retain(|call| seen.len() < MAX_SERIES && seen.insert(&call.id));
        }
        calls
    }

    /// A few clauses on one call. The first says which call it was, and how long it took.
    pub(crate) fn explain(&self, call: &SlowCall) -> Vec<String> {
        let name = self.names.of(&call.id, None) + &self.details(&call.details);
        let subject = if call.is_poll { format!("one poll of {name}") } else { name };
        let time = humantime::format_rfc3339_seconds(call.start());
        let mut place = self.names.text(&call.thread);
        if self.snapshot.processes.len() > 1 {
            place += &format!(
                " of {}",
                Process { rank: call.rank, pid: call.pid, id: call.process.clone() }
            );
        }
        let took = nanos(call.duration_ns) + &usually(call.usual_ns);
        let mut clauses = vec![format!("{subject} took {took} (at {time} on {place})")];
        clauses.extend(causes(call).into_iter().map(|part| self.cause(call, part)));
        if call.unexplained_ns > 0 {
            let ns = nanos(call.unexplained_ns);
            clauses.push(format!(
                "{ns} cannot be explained, since those entries had left the timeline or were too many"
            ));
        }
        clauses.extend(
            call.gpu_ns.map(|ns| format!("its timed entries took {} on the GPU", nanos(ns))),
        );
        clauses.extend(self.kernels_of(call));
        clauses.extend(self.links(call));
        clauses
    }

    /// The lines of the text report.
    pub(super) fn slow_lines(&self) -> Vec<String> {
        let lines = |call: &SlowCall| self.explain(call).join("\n           ");
        self.slow_calls().into_iter().map(lines).collect()
    }

    fn cause(&self, call: &SlowCall, part: &SlowPart) -> String {
        let name = || self.names.of(&part.id, Some(&call.id));
        let place = match part.name() {
            BETWEEN_POLLS if part.id.target.is_empty() => match &call.awaited {
                Some(id) => {
                    format!("between polls, awaiting {}", self.names.of(id, Some(&call.id)))
                }
                None => "between polls".to_owned(),
            },
            _ if part.id == call.id => "in its own code".to_owned(),
            _ if part.entries > 1 => format!("in {} entries of {}", count(part.entries), name()),
            _ => format!("in {}", name()),
        };
        let share = if part.elsewhere_ns > part.self_ns / 2 { "meanwhile" } else { "of it" };
        format!("{} {share} {place}{}", nanos(part.self_ns), usually(part.usual_ns))
    }

    fn links(&self, call: &SlowCall) -> Option<String> {
        let shown = &call.links[..call.links.len().min(MAX_LINKS)];
        let names = Vec::from_iter(shown.iter().map(|link| self.link_name(call, link))).join(", ");
        match (
            shown.len(),
            call.links_left_out.saturating_add((call.links.len() - shown.len()) as u64),
        ) {
            (0, 0) => None,
            (0, more) => Some(format!("it follows from {} spans that were not seen", count(more))),
            (_, 0) => Some(format!("it follows from {names}")),
            (_, more) => Some(format!("it follows from {names} and {} more", count(more))),
        }
    }

    pub(super) fn link_name(&self, call: &SlowCall, link: &SlowLink) -> String {
        self.names.of(&link.id, Some(&call.id)) + &self.details(&link.details)
    }

    pub(super) fn details(&self, details: &BTreeMap<String, String>) -> String {
        let field = |(name, value): (&String, &String)| {
            format!(" {}={}", self.names.text(name), self.names.text(value))
        };
        details.iter().take(16).map(field).collect()
    }
}

pub(super) fn usually(ns: Option<u64>) -> String {
    ns.map(|ns| format!(", usually {}", nanos(ns))).unwrap_or_default()
}

/// The parts that each account for at least a twentieth of the extra time, the largest first.
fn causes(call: &SlowCall) -> Vec<&SlowPart> {
    let extra_ns = |part: &SlowPart| part.self_ns.saturating_sub(part.usual_ns.unwrap_or(0));
    let least_ns = (call.stall_ns().unwrap_or(call.duration_ns) / 20).max(1);
    let mut causes = Vec::from_iter(call.parts.iter().filter(|part| extra_ns(part) >= least_ns));
    // It would say nothing new that a call with no children took its own time.
    causes.retain(|part| call.parts.len() > 1 || part.self_ns != call.duration_ns);
    causes.sort_by_key(|part| Reverse(extra_ns(part)));
    causes.truncate(MAX_CAUSES);
    causes
}
