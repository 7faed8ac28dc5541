//! The page's lists of kept calls: the stalls, the calls that waited for each, and the other longest calls.

mod inside;

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use serde_json::{Value, json};

use crate::render::Report;
use crate::snapshot::SlowCall;

const MAX_STALLS: usize = 12;
/// The most calls that are listed as having waited for one stall.
const MAX_WAITERS: usize = 10;
const MAX_LONGEST: usize = 30;

/// How much the page is given of a call.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    /// The sentence that names the call.
    Headline,
    /// All that the call shows when it is open, but not its file for Perfetto.
    #[cfg(feature = "live")]
    WithoutFile,
    Everything,
}

pub(super) struct Calls<'a> {
    report: &'a Report<'a>,
    /// The calls that a stall or a waiter may lead to. The live page can reach beyond its window.
    reachable: Vec<&'a SlowCall>,
    stall_detail: Detail,
    other_detail: Detail,
}

impl<'a> Calls<'a> {
    /// A file cannot ask for more, so it has everything.
    pub(super) fn for_a_file(report: &'a Report<'a>) -> Self {
        Self {
            report,
            reachable: shown(report).collect(),
            stall_detail: Detail::Everything,
            other_detail: Detail::Everything,
        }
    }

    /// The live page fetches its lists at each refresh, so it gets the rest of a call when that is
    /// opened. A stall comes with its waterfall, which can then be read even if the process has died.
    /// `kept` has all of the process's calls.
    #[cfg(feature = "live")]
    pub(super) fn for_the_live_page(report: &'a Report<'a>, kept: &'a [SlowCall]) -> Self {
        Self {
            report,
            reachable: kept.iter().collect(),
            stall_detail: Detail::WithoutFile,
            other_detail: Detail::Headline,
        }
    }

    /// Each call is in one place: among the stalls, under the stall that it waited for, or else
    /// among the longest.
    pub(super) fn lists(&self) -> Value {
        let stalls = self.report.slow_calls();
        let numbers: HashSet<_> = stalls.iter().map(|call| (&call.process, call.number)).collect();
        let is_under_a_stall = |call: &SlowCall| {
            call.waited_for.is_some_and(|number| numbers.contains(&(&call.process, number)))
        };
        let others = shown(self.report).filter(|call| !call.is_stall() && !is_under_a_stall(call));
        json!({
            "stalls": self.list(stalls, MAX_STALLS, self.stall_detail),
            "longest": self.list(longest_first(others), MAX_LONGEST, self.other_detail),
        })
    }

    /// Everything of the call that has this key, if it is reachable.
    #[cfg(feature = "live")]
    pub(super) fn find(&self, wanted: &str) -> Option<Value> {
        let call = self.reachable.iter().find(|call| key(call) == wanted)?;
        Some(self.call(call, Detail::Everything))
    }

    /// The first call of each series is moved to the front, so that one series cannot crowd out the others.
    fn list(&self, calls: Vec<&SlowCall>, most: usize, detail: Detail) -> Value {
        let mut seen = HashSet::default();
        let (firsts, others): (Vec<&SlowCall>, Vec<_>) =
            calls.iter().partition(|call| seen.insert(&call.id));
        let listed =
            firsts.into_iter().chain(others).take(most).map(|call| self.call(call, detail));
        json!({"count": calls.len(), "calls": Value::from_iter(listed)})
    }

    fn call(&self, call: &SlowCall, detail: Detail) -> Value {
        let mut clauses = self.report.explain(call);
        if detail == Detail::Headline {
            clauses.truncate(1);
        }
        let mut shown = json!({"key": key(call), "is_stall": call.is_stall(), "clauses": clauses});
        if detail == Detail::Headline {
            return shown;
        }
        shown["inside"] = inside::of(self.report, call);
        if detail == Detail::Everything {
            shown["file"] = inside::file(call).into();
        }
        let reachable = self.reachable.iter().copied();
        if call.is_stall() {
            let waiters = longest_first(reachable.filter(|other| has_waited(other, call)));
            shown["waiters"] = self.list(waiters, MAX_WAITERS, self.other_detail);
        } else if let Some(stall) = reachable.into_iter().find(|other| has_waited(call, other)) {
            shown["waited_for"] = self.call(stall, Detail::Headline);
        }
        shown
    }
}

/// The report's calls, without those of the series that it leaves out.
fn shown<'a>(report: &Report<'a>) -> impl Iterator<Item = &'a SlowCall> + use<'a> {
    let is_shown = report.shows();
    report.snapshot.slow_calls.iter().filter(move |call| is_shown(&call.id))
}

fn longest_first<'a>(calls: impl Iterator<Item = &'a SlowCall>) -> Vec<&'a SlowCall> {
    let mut calls = Vec::from_iter(calls);
    calls.sort_by_key(|call| Reverse(call.duration_ns));
    calls
}

fn has_waited(waiter: &SlowCall, stall: &SlowCall) -> bool {
    waiter.waited_for == Some(stall.number)
        && waiter.process == stall.process
        && stall.is_stall()
        && !waiter.is_stall()
}

/// The call's name in the page's address. A number alone would also fit another process's call.
fn key(call: &SlowCall) -> String {
    let identity = (&call.process, call.number, call.start_unix_ns, &call.id);
    super::key(FixedState::default().hash_one(identity))
}
