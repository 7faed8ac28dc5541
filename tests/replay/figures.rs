//! The figures to compare: worked out from the trace's times alone, and read from a snapshot's JSON.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

use serde_json::Value;
use tracing_gpu::Snapshot;

use crate::Fallible;
use crate::idle::{self, DriverCalls, Idle};
use crate::trace::Trace;

const SPAN_KEYS: [&str; 5] = ["kernel_ns", "kernel_self_ns", "launches", "copy_ns", "copy_bytes"];
/// It stands for every mangled name, since the trace does not say what those should become.
const MANGLED: &str = "(mangled)";

/// The innermost span, the kind of work, and the name if it is a kernel.
pub type Row = (Option<String>, String, String);

#[derive(Default)]
pub struct Figures {
    /// The `SPAN_KEYS` of each span that launched anything.
    pub spans: BTreeMap<String, [u64; 5]>,
    /// The count, time and bytes of each row.
    pub rows: BTreeMap<Row, [u64; 3]>,
    pub busy_ns: BTreeMap<u64, u64>,
    pub idle: Idle,
    pub driver_calls: DriverCalls,
    /// The counters of `health` that are not zero.
    pub losses: BTreeMap<String, u64>,
}

fn add<const N: usize>(sums: &mut [u64; N], terms: [u64; N]) {
    sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
}

impl Figures {
    pub fn of_trace(trace: &Trace) -> Self {
        let (idle, driver_calls) = (idle::idle(trace), idle::driver_calls(trace));
        let mut figures = Self { idle, driver_calls, ..Self::default() };
        let mut operations = Vec::from_iter(&trace.operations);
        operations.sort_by_key(|each| each.time.start);
        let mut busy_until = HashMap::new();
        for each in operations {
            let (ns, open) = (each.time.end - each.time.start, trace.open_at_launch(each));
            let innermost = open.last().map(|annotation| &annotation.name);
            // A span that is inside itself counts once.
            for name in BTreeSet::from_iter(open.iter().map(|annotation| &annotation.name)) {
                let terms = match each.kind {
                    "kernel" => [ns, if innermost == Some(name) { ns } else { 0 }, 1, 0, 0],
                    "copy" => [0, 0, 0, ns, each.bytes],
                    _ => continue,
                };
                add(figures.spans.entry(name.clone()).or_default(), terms);
            }
            let name = match each.kind {
                "kernel" if each.name.starts_with("_Z") => MANGLED,
                "kernel" => &each.name,
                _ => "",
            };
            let row = (innermost.cloned(), each.kind.into(), name.into());
            add(figures.rows.entry(row).or_default(), [1, ns, each.bytes]);

            let until: &mut u64 = busy_until.entry(each.device).or_default();
            let new = each.time.end.saturating_sub(each.time.start.max(*until));
            *figures.busy_ns.entry(each.device.into()).or_default() += new;
            *until = each.time.end.max(*until);
            if !trace.launches.contains_key(&each.correlation) {
                *figures.losses.entry("kernels_launch_unseen".into()).or_default() += 1;
            }
        }
        figures
    }

    pub fn of_snapshot(snapshot: &Snapshot, trace: &Trace) -> Fallible<Self> {
        let json: Value = serde_json::from_str(&snapshot.to_json())?;
        let list = |key: &str| json[key].as_array().into_iter().flatten();
        let number = |row: &Value, key: &str| row[key].as_u64().unwrap_or(0);
        let text = |value: &Value| value.as_str().map(String::from);
        let names = BTreeSet::from_iter(trace.operations.iter().map(|each| &*each.name));
        let mut figures = Self::default();
        for span in list("spans") {
            let values = SPAN_KEYS.map(|key| number(span, key));
            if values != [0; 5] {
                figures.spans.insert(text(&span["name"]).ok_or("a span has no name")?, values);
            }
        }
        for row in list("kernels") {
            let kind = text(&row["kind"]).ok_or("a row has no kind")?;
            let name = match row["name"].as_str() {
                _ if kind != "kernel" => "",
                Some(name) if names.contains(name) && !name.starts_with("_Z") => name,
                _ => MANGLED,
            };
            let sums = figures.rows.entry((text(&row["span"]["name"]), kind, name.into()));
            add(sums.or_default(), ["count", "total_ns", "bytes"].map(|key| number(row, key)));
        }
        let devices =
            list("kernel_devices").map(|row| (number(row, "device"), number(row, "busy_ns")));
        figures.busy_ns = devices.collect();
        for row in list("gpu_idle") {
            let cause = text(&row["cause"]).ok_or("an idle time has no cause")?;
            let key = (number(row, "device"), cause, text(&row["span"]["name"]));
            *figures.idle.entry(key).or_default() += number(row, "total_ns");
        }
        for row in list("driver_calls") {
            let name = text(&row["name"]).ok_or("a driver call has no name")?;
            let sums = figures.driver_calls.entry((name, text(&row["span"]["name"]))).or_default();
            add(sums, ["count", "total_ns"].map(|key| number(row, key)));
        }
        for (name, count) in json["health"].as_object().into_iter().flatten() {
            figures.losses.extend(
                count.as_u64().filter(|&count| count > 0).map(|count| (name.clone(), count)),
            );
        }
        Ok(figures)
    }

    pub fn compare(&self, expected: &Self) -> Fallible {
        let lines = [
            differences(&self.spans, &expected.spans),
            differences(&self.rows, &expected.rows),
            differences(&self.busy_ns, &expected.busy_ns),
            differences(&self.idle, &expected.idle),
            differences(&self.driver_calls, &expected.driver_calls),
            differences(&self.losses, &expected.losses),
        ];
        match lines.concat().join("\n") {
            lines if lines.is_empty() => Ok(()),
            lines => Err(format!("the profiler's figures are not the trace's:\n{lines}").into()),
        }
    }
}

fn differences<K: Ord + fmt::Debug, V: PartialEq + fmt::Debug>(
    ours: &BTreeMap<K, V>,
    expected: &BTreeMap<K, V>,
) -> Vec<String> {
    let keys = BTreeSet::from_iter(ours.keys().chain(expected.keys()));
    let pairs = keys.into_iter().map(|key| (key, ours.get(key), expected.get(key)));
    let wrong = pairs.filter(|(_, ours, expected)| ours != expected);
    wrong.map(|(key, ours, expected)| format!("  {key:?}: {ours:?}, not {expected:?}")).collect()
}

impl fmt::Display for Figures {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut total = [0; 3];
        for kind in ["kernel", "copy", "set"] {
            let mut sums = [0; 3];
            self.rows.iter().filter(|row| row.0.1 == kind).for_each(|row| add(&mut sums, *row.1));
            writeln!(out, "{kind:7}{:9} in{:14} ns", sums[0], sums[1])?;
            add(&mut total, sums);
        }
        writeln!(out, "all    {:9} in{:14} ns", total[0], total[1])?;
        let names = self.rows.keys().filter(|row| row.1 == "kernel").map(|row| &row.2);
        let (names, spans, rows) =
            (BTreeSet::from_iter(names).len(), self.spans.len(), self.rows.len());
        writeln!(out, "{names} kernel names and {spans} spans, in {rows} rows")?;
        for cause in ["host", "launched", "unknown"] {
            let ns: u64 =
                self.idle.iter().filter(|(key, _)| key.1 == cause).map(|(_, ns)| ns).sum();
            writeln!(out, "idle, {cause:13}{ns:14} ns")?;
        }
        let in_spans = self.idle.iter().filter_map(|((_, _, span), ns)| Some((ns, span.as_ref()?)));
        if let Some((ns, span)) = in_spans.max() {
            writeln!(out, "The span with the most idle time is {span}, with {ns} ns.")?;
        }
        let mut in_driver = [0; 2];
        self.driver_calls.values().for_each(|sums| add(&mut in_driver, *sums));
        writeln!(out, "{} blocking calls to the driver took {} ns.", in_driver[0], in_driver[1])?;
        write!(out, "Busy ns by device: {:?}. Counted: {:?}.", self.busy_ns, self.losses)
    }
}

/// Checks our rule, that work belongs to the innermost annotation, against PyTorch's own ranges for
/// each annotation and stream. It gives their number.
pub fn check_ranges(trace: &Trace) -> Fallible<usize> {
    /// PyTorch widens each range by a nanosecond, or in some versions by a microsecond.
    const PADDING: u64 = 1000;
    let mut ours = HashMap::new();
    for each in &trace.operations {
        if let Some(annotation) = trace.open_at_launch(each).last() {
            let range =
                ours.entry((annotation.id, each.stream.to_string())).or_insert(each.time.clone());
            *range = range.start.min(each.time.start)..range.end.max(each.time.end);
        }
    }
    for range in &trace.ranges {
        let (theirs, ours) = (&range.time, ours.get(&(range.annotation, range.stream.clone())));
        let is_near = |a: u64, b| a.abs_diff(b) <= PADDING;
        if !ours
            .is_some_and(|ours| is_near(ours.start, theirs.start) && is_near(ours.end, theirs.end))
        {
            let id = range.annotation;
            return Err(format!("annotation {id:?} has work in {ours:?}, not in {theirs:?}").into());
        }
    }
    Ok(trace.ranges.len())
}
