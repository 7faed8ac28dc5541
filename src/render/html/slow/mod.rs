//! The data of the page's lists of slow calls.
//!
//! A *stall* is a call that took far longer than usual, and its *waiters* are the slow calls that
//! it held up. One list has the stalls, each with its waiters. The other has the remaining slow
//! calls, which were kept for being among the longest of their series.

mod inside;

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::quality::FixedState;
use serde_json::{Value, json};

use crate::render::Report;
use crate::snapshot::SlowCall;

/// The most stalls that the page lists.
const MAX_STALLS: usize = 12;
/// The most waiters that are listed under one stall.
const MAX_WAITERS: usize = 10;
/// The most other long calls that the page lists.
const MAX_LONGEST: usize = 30;

/// How much of a call's data the page is given.
#[derive(Clone, Copy, PartialEq)]
enum Detail {
    /// The sentence that names the call.
    Headline,
    /// Everything that the call shows when it is opened, except its file for Perfetto.
    #[cfg(feature = "live")]
    WithoutFile,
    Everything,
}

/// Makes the lists of slow calls for one report.
pub(super) struct CallLists<'a> {
    report: &'a Report<'a>,
    /// The calls among which a stall's waiters and a waiter's stall are looked for. On the live
    /// page that includes calls from before the time that the report covers.
    reachable: Vec<&'a SlowCall>,
    stall_detail: Detail,
    other_detail: Detail,
}

impl<'a> CallLists<'a> {
    /// A page in a file cannot ask for more data later, so it gets everything at once.
    pub(super) fn for_a_file(report: &'a Report<'a>) -> Self {
        Self {
            report,
            reachable: shown(report).collect(),
            stall_detail: Detail::Everything,
            other_detail: Detail::Everything,
        }
    }

    /// The live page fetches its lists again at each refresh, so it gets only the headline of most
    /// calls, and asks for the rest when a call is opened. A stall comes with all but its file, so
    /// that it can still be read if the process dies.
    ///
    /// `kept` has all the slow calls that the process has kept.
    #[cfg(feature = "live")]
    pub(super) fn for_the_live_page(report: &'a Report<'a>, kept: &'a [SlowCall]) -> Self {
        Self {
            report,
            reachable: kept.iter().collect(),
            stall_detail: Detail::WithoutFile,
            other_detail: Detail::Headline,
        }
    }

    /// The two lists. Each call appears once: among the stalls, under the stall that it waited for,
    /// or else among the longest.
    pub(super) fn lists(&self) -> Value {
        let stalls = self.report.stalls_to_show();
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

    /// All the data of the reachable call that has this key.
    #[cfg(feature = "live")]
    pub(super) fn find(&self, wanted: &str) -> Option<Value> {
        let call = self.reachable.iter().find(|call| key(call) == wanted)?;
        Some(self.call(call, Detail::Everything))
    }

    /// Lists up to `most` calls. The first call of each series is moved to the front, so that one
    /// series cannot crowd out the others.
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

/// The slow calls of the series that the report shows.
fn shown<'a>(report: &Report<'a>) -> impl Iterator<Item = &'a SlowCall> + use<'a> {
    let is_shown = report.series_filter();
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

/// The key that names a call in the page's address. The call's number alone would not do, since a
/// call of another process may have the same number.
fn key(call: &SlowCall) -> String {
    let identity = (&call.process, call.number, call.start_unix_ns, &call.id);
    super::key(FixedState::default().hash_one(identity))
}
