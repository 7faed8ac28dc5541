//! Puts slow calls into words: how long each took, where its time went, and which calls it delayed.
//!
//! A *stall* is a slow call that took far longer than is usual for its series. The text report
//! lists only the stalls, while the page also explains each series' longest calls.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::fmt;

use foldhash::HashSet;

use super::human::{count, nanos, total};
use super::{Report, more};
use crate::snapshot::{
    BETWEEN_POLLS, DelayedCalls, Process, SlowCall, SlowLink, SlowPart, Snapshot,
};

/// Outside the full report, only this many stalls are shown.
const MAX_STALLS: usize = 5;
/// The most slow calls that are compared with each other. A file may have any number, and comparing
/// every pair would then take too long.
const MAX_COMPARED: usize = 8192;
/// A shorter poll is not said to have blocked its executor, since it may only have been preempted.
const SHORTEST_BLOCKING_NS: u64 = 20_000_000;
/// Stalls that end at the same moment are reported as one if there are at least this many besides
/// the first. Fewer may end together by chance.
const FEWEST_TOGETHER: usize = 3;

// How many of each kind of thing the explanation of one call names.
const MAX_CAUSES: usize = 3;
const MAX_LINKS: usize = 4;
const MAX_MEANWHILE: usize = 2;
const MAX_DELAYED: usize = 3;

impl<'a> Report<'a> {
    /// The stalls of the series that the report shows, the worst first. Of several that ended
    /// together, only the worst is kept.
    fn all_stalls(&self) -> Vec<&'a SlowCall> {
        let is_shown = self.series_filter();
        let mut calls = Vec::from_iter(&self.snapshot.slow_calls);
        calls.retain(|call| call.is_stall() && is_shown(&call.id));
        calls.sort_by_key(|call| Reverse(call.stall_ns()));
        let mut folded: HashSet<*const SlowCall> = HashSet::default();
        let mut kept = Vec::new();
        for call in calls {
            if !folded.contains(&std::ptr::from_ref(call)) {
                let others = self.stalls_that_ended_with(call);
                folded.extend(others.into_iter().map(std::ptr::from_ref));
                kept.push(call);
            }
        }
        kept
    }

    /// The other stalls of the same span that ended at the same moment as `call`, if there are at
    /// least [`FEWEST_TOGETHER`]. One cause is likely to have held them all up, such as a lock or a
    /// pause of the whole process.
    fn stalls_that_ended_with(&self, call: &SlowCall) -> Vec<&'a SlowCall> {
        if self.snapshot.slow_calls.len() > MAX_COMPARED {
            return Vec::new();
        }
        let end_ns = |call: &SlowCall| call.start_unix_ns.saturating_add(call.duration_ns);
        let is_alike = |other: &&SlowCall| {
            end_ns(other).abs_diff(end_ns(call)) <= other.duration_ns.min(call.duration_ns) / 20
                && other.is_stall()
                && other.delayed.is_empty()
                && (other.name(), &other.process) == (call.name(), &call.process)
                && !std::ptr::eq(*other, call)
        };
        let others = Vec::from_iter(self.snapshot.slow_calls.iter().filter(is_alike));
        if others.len() >= FEWEST_TOGETHER { others } else { Vec::new() }
    }

    /// The stalls to show, the worst first. If there is no room for all, the worst stall of each
    /// series is preferred to a second stall of any series.
    pub(crate) fn stalls_to_show(&self) -> Vec<&'a SlowCall> {
        let mut calls = self.all_stalls();
        if !self.full {
            let mut seen = HashSet::default();
            calls.sort_by_cached_key(|call| !seen.insert(&call.id));
            calls.truncate(MAX_STALLS);
            calls.sort_by_key(|call| Reverse(call.stall_ns()));
        }
        calls
    }

    /// The clauses that explain one call. The first says which call it was, and how long it took.
    pub(crate) fn explain(&self, call: &SlowCall) -> Vec<String> {
        let mut clauses = vec![self.headline(call)];
        let mut causes = call.causes().into_iter().take(MAX_CAUSES);
        clauses.extend(self.main_cause(call, causes.next()));
        clauses.extend(causes.map(|part| self.cause(call, part)));
        clauses.extend(self.driver_call_clauses(call));
        clauses.extend(self.waited_for_clause(call));
        if !call.inside.is_empty() {
            clauses.push(format!("it is in {}", self.span_path(&call.inside)));
        }
        if call.unexplained_ns > 0 {
            let ns = nanos(call.unexplained_ns);
            clauses.push(format!("{ns} cannot be explained, since those entries had left the timeline or were too many"));
        }
        if call.unseen_ns > call.duration_ns / 20 {
            let ns = nanos(call.unseen_ns);
            clauses.push(format!("children on other threads may be missing from its first {ns}, since their entries had left the timeline or were too many"));
        }
        clauses.extend(
            call.gpu_ns.map(|ns| format!("its timed entries took {} on the GPU", nanos(ns))),
        );
        clauses.extend(self.kernel_clause(call));
        clauses.extend(self.delayed_clause(call).or_else(|| self.links_clause(call)));
        let others =
            if call.is_stall() { self.stalls_that_ended_with(call).len() as u64 } else { 0 };
        if others > 0 {
            clauses.push(format!(
                "{} more stalls of {} ended at the same moment",
                count(others),
                self.names.text(call.name())
            ));
        }
        clauses
    }

    /// The text report's paragraph on each stall.
    pub(super) fn slow_lines(&self) -> Vec<String> {
        let shown = self.stalls_to_show();
        let mut lines =
            Vec::from_iter(shown.iter().map(|call| self.explain(call).join("\n           ")));
        let left_out = self.all_stalls().len() - shown.len();
        if let Some(last) = lines.last_mut().filter(|_| left_out > 0) {
            *last += &format!("\n{} in the full report", more(left_out));
        }
        lines
    }

    fn slow_call_name(&self, call: &SlowCall) -> String {
        let name = self.names.of(&call.id, None) + &self.details_text(&call.details);
        if call.is_poll { format!("one poll of {name}") } else { name }
    }

    fn headline(&self, call: &SlowCall) -> String {
        let (subject, time) =
            (self.slow_call_name(call), humantime::format_rfc3339_seconds(call.start()));
        let (took, usually) = (nanos(call.duration_ns), usually(call.usual_ns));
        if !call.is_finished {
            return format!(
                "{subject} is stuck: it has taken {took} so far{usually} (since {time})"
            );
        }
        let mut place = self.names.text(&call.thread);
        if self.snapshot.processes.len() > 1 {
            place += &format!(
                " of {}",
                Process { rank: call.rank, pid: call.pid, id: call.process.clone() }
            );
        }
        format!("{subject} took {took}{usually} (at {time} on {place})")
    }

    /// The clause on `part`, which had most of the call's extra time. It adds what the call's own
    /// thread and the other threads were doing then.
    fn main_cause(&self, call: &SlowCall, part: Option<&SlowPart>) -> Option<String> {
        let watched_ns =
            total([call.running_ns, call.runnable_ns, call.blocked_ns].into_iter().flatten());
        let fills_watched_time =
            part.is_some_and(|part| part.self_ns >= watched_ns - watched_ns / 5);
        let first = match (part.map(|part| self.cause(call, part)), thread_state(call)) {
            (Some(cause), Some(state)) if fills_watched_time => {
                Some(format!("{cause}, where its thread {state}"))
            }
            (Some(cause), Some(state)) => Some(format!("{cause}; its thread {state}")),
            (None, Some(state)) => Some(format!("its thread {state}")),
            (cause, None) => cause,
        };
        let others = Vec::from_iter(call.meanwhile.iter().take(MAX_MEANWHILE).map(|entry| {
            let (name, thread) = (self.names.of(&entry.id, None), self.names.text(&entry.thread));
            format!("{name} ran for {} on {thread}", nanos(entry.duration_ns))
        }));
        if others.is_empty() {
            return first;
        }
        let meanwhile = format!("meanwhile {}", others.join(", and "));
        match first {
            Some(first) => Some(format!("{first}; {meanwhile}")),
            None => Some(meanwhile),
        }
    }

    /// The clause on one part of a call's time, such as `12.0 ms of it in 3 entries of fetch`.
    fn cause(&self, call: &SlowCall, part: &SlowPart) -> String {
        let name = || self.names.of(&part.id, Some(&call.id));
        let place = if part.name() == BETWEEN_POLLS && part.id.target.is_empty() {
            match &call.awaited {
                Some(id) => {
                    format!("between polls, awaiting {}", self.names.of(id, Some(&call.id)))
                }
                None => "between polls".to_owned(),
            }
        } else if part.id == call.id {
            "in its own code".to_owned()
        } else if part.entries > 1 {
            format!("in {} entries of {}", count(part.entries), name())
        } else {
            format!("in {}", name())
        };
        let share = if part.elsewhere_ns > part.self_ns / 2 { "meanwhile" } else { "of it" };
        // The part's usual time is worth giving only if it is over a tenth of the time that it took
        // here.
        let usual = part.usual_ns.filter(|&ns| ns > part.self_ns / 10);
        let usual = usual.map(|ns| format!(" (usually {})", nanos(ns))).unwrap_or_default();
        format!("{}{usual} {share} {place}", nanos(part.self_ns))
    }

    /// The clause that names the stall which held this call up.
    fn waited_for_clause(&self, call: &SlowCall) -> Option<String> {
        let number = call.waited_for?;
        let mut all = self.snapshot.slow_calls.iter().take(MAX_COMPARED);
        Some(match all.find(|stall| stall.number == number && stall.process == call.process) {
            Some(stall) => format!(
                "it waited for {}, which took {}",
                self.slow_call_name(stall),
                nanos(stall.duration_ns)
            ),
            None => format!("it waited for slow call {number}"),
        })
    }

    /// The clause on the calls that this call held up, and on whether it blocked its executor's
    /// thread.
    fn delayed_clause(&self, call: &SlowCall) -> Option<String> {
        // A short poll, or one that mostly waited for a core, may only have been preempted.
        let was_preempted = call.duration_ns < SHORTEST_BLOCKING_NS
            || call.runnable_ns > call.running_ns.max(call.blocked_ns);
        let has_blocked =
            (call.is_poll && !was_preempted) || call.delayed.iter().any(|group| group.are_tasks);
        let all = self.delayed_phrases(call).join(", and ");
        match (has_blocked && call.is_stall(), all.is_empty()) {
            (true, true) => Some("it blocked its executor's thread".to_owned()),
            (true, false) => Some(format!("it blocked its executor's thread, and delayed {all}")),
            (false, true) => None,
            (false, false) => Some(format!("it delayed {all}")),
        }
    }

    /// A phrase such as `12 calls of request` for each span whose calls were delayed, the most
    /// first. The calls of one span are counted together, whatever their labels.
    fn delayed_phrases(&self, call: &SlowCall) -> Vec<String> {
        let mut by_name: BTreeMap<&str, Vec<&DelayedCalls>> = BTreeMap::new();
        for group in &call.delayed {
            by_name.entry(group.name()).or_default().push(group);
        }
        let calls_in = |groups: &[&DelayedCalls]| total(groups.iter().map(|group| group.calls));
        let mut spans = Vec::from_iter(by_name.into_values());
        spans.sort_by_key(|groups| Reverse(calls_in(groups)));
        let others = total(spans.iter().skip(MAX_DELAYED).map(|groups| calls_in(groups)));
        let mut phrases = Vec::from_iter(spans.iter().take(MAX_DELAYED).map(|groups| {
            let (calls, name) = (calls_in(groups), self.names.text(groups[0].name()));
            let example = groups
                .iter()
                .flat_map(|group| &group.examples)
                .next()
                .map(|details| self.details_text(details));
            let noun = if groups[0].are_tasks { "task" } else { "call" };
            match (calls, example) {
                (1, example) => format!("1 {noun} of {name}{}", example.unwrap_or_default()),
                (_, Some(example)) => {
                    format!("{} {noun}s of {name}, such as{example}", count(calls))
                }
                (_, None) => format!("{} {noun}s of {name}", count(calls)),
            }
        }));
        if others > 0 {
            phrases.push(format!("{} more", count(others)));
        }
        phrases
    }

    /// The clause that names the spans which this call follows from.
    fn links_clause(&self, call: &SlowCall) -> Option<String> {
        let shown = &call.links[..call.links.len().min(MAX_LINKS)];
        let names = Vec::from_iter(shown.iter().map(|link| self.link_name(call, link))).join(", ");
        let left_out = call.links_left_out.saturating_add((call.links.len() - shown.len()) as u64);
        match (shown.len(), left_out) {
            (0, 0) => None,
            (0, more) => Some(format!("it follows from {} spans that were not seen", count(more))),
            (_, 0) => Some(format!("it follows from {names}")),
            (_, more) => Some(format!("it follows from {names} and {} more", count(more))),
        }
    }

    pub(super) fn link_name(&self, call: &SlowCall, link: &SlowLink) -> String {
        self.names.of(&link.id, Some(&call.id)) + &self.details_text(&link.details)
    }

    /// A call's details as ` name=value` pairs, each with a space before it.
    pub(super) fn details_text(&self, details: &BTreeMap<String, String>) -> String {
        let field = |(name, value): (&String, &String)| {
            format!(" {}={}", self.names.text(name), self.names.text(value))
        };
        details.iter().take(16).map(field).collect()
    }
}

/// The report's lines on the call, joined into one for a log.
impl fmt::Display for SlowCall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let snapshot = Snapshot { slow_calls: vec![self.clone()], ..Snapshot::empty() };
        f.write_str(&Report::new(&snapshot, true).explain(self).join("; "))
    }
}

/// Says whether the call's thread was running, waiting for a core or blocked, in the part of the
/// call in which it was watched. If several of these each had a fifth of that time, it gives their
/// shares.
fn thread_state(call: &SlowCall) -> Option<String> {
    let mut states = [
        (call.running_ns?, "was running"),
        (call.runnable_ns?, "waited for a core"),
        (call.blocked_ns?, "was blocked"),
    ];
    states.sort_by_key(|&(ns, _)| Reverse(ns));
    let watched_ns = Some(total(states.iter().map(|&(ns, _)| ns))).filter(|&ns| ns > 0)?;
    let notable = Vec::from_iter(states.iter().filter(|&&(ns, _)| ns >= watched_ns / 5));
    let with_share = |&&(ns, state): &&(u64, &str)| {
        format!("{state} for {:.0}%", 100.0 * ns as f64 / watched_ns as f64)
    };
    Some(match notable[..] {
        [(_, state)] => (*state).to_owned(),
        _ => Vec::from_iter(notable.iter().map(with_share)).join(" and ") + " of the time",
    })
}

/// Such as `, usually 2.00 ms`, or nothing if the usual time is not known.
pub(super) fn usually(ns: Option<u64>) -> String {
    ns.map(|ns| format!(", usually {}", nanos(ns))).unwrap_or_default()
}
