//! Works out the idle time and the time in the driver from the trace alone, in the plainest way.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use crate::trace::Trace;

/// Nanoseconds by device, cause and span.
pub type Idle = BTreeMap<(u64, String, Option<String>), u64>;
/// The count and the nanoseconds, by function and span.
pub type DriverCalls = BTreeMap<(String, Option<String>), [u64; 2]>;

fn innermost(trace: &Trace, thread: &str, time: u64) -> Option<String> {
    Some(trace.open_at(thread, time).last()?.name.clone())
}

/// Cuts a time wherever an annotation begins or ends, and gives the innermost one of each piece.
fn pieces(trace: &Trace, thread: &str, time: Range<u64>) -> Vec<(Option<String>, u64)> {
    let edges = trace.annotations.iter().flat_map(|each| [each.time.start, each.time.end]);
    let inside = edges.filter(|edge| time.contains(edge));
    let cuts = Vec::from_iter(BTreeSet::from_iter(inside.chain([time.start, time.end])));
    cuts.windows(2).map(|ends| (innermost(trace, thread, ends[0]), ends[1] - ends[0])).collect()
}

pub fn idle(trace: &Trace) -> Idle {
    let launch_of = |correlation| trace.launches.get(correlation);
    let mut operations = Vec::from_iter(&trace.operations);
    operations.sort_by_key(|each| {
        (each.time.start, launch_of(&each.correlation).map(|launch| launch.time))
    });
    let (mut idle, mut busy_until) = (Idle::new(), HashMap::new());
    for each in operations {
        let until: &mut u64 = busy_until.entry(each.device).or_insert(each.time.start);
        let gap = *until..each.time.start;
        *until = each.time.end.max(*until);
        let mut add = |cause: &str, span: Option<String>, ns: u64| {
            *idle.entry((each.device.into(), cause.into(), span)).or_default() += ns;
        };
        match launch_of(&each.correlation) {
            _ if gap.is_empty() => {}
            None => add("unknown", None, gap.end - gap.start),
            Some(launch) => {
                let launched = launch.time.clamp(gap.start, gap.end);
                for (span, ns) in pieces(trace, &launch.thread, gap.start..launched) {
                    add("host", span, ns);
                }
                add("launched", None, gap.end - launched);
            }
        }
    }
    idle.retain(|_, ns| *ns > 0);
    idle
}

pub fn driver_calls(trace: &Trace) -> DriverCalls {
    /// An asynchronous copy counts only if it held the host for this long.
    const LEAST_NS: u64 = 100_000;
    let mut calls = DriverCalls::new();
    for call in &trace.blocking_calls {
        let (name, ns) =
            (call.function.to_string_lossy().replace("_v2", ""), call.time.end - call.time.start);
        if !name.ends_with("Async") || ns >= LEAST_NS {
            let span = innermost(trace, &call.thread, call.time.start);
            let [count, total_ns] = calls.entry((name, span)).or_default();
            *count += 1;
            *total_ns += ns;
        }
    }
    calls
}
