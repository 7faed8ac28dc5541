//! What a span costs under our layer and under its peers. It prints four Markdown tables, and
//! fails if a limit is missed.
//!
//! To profile one subscriber: `echo plain alone 100000 | overhead --serve ours`.

mod earlier;
mod heap;
mod rounds;
mod sdk_histogram;
mod server;
mod subscribers;
#[cfg(feature = "timeline")]
mod timeline;
mod work;

use std::collections::HashMap;

use rounds::Rounds;
use server::Process;

type Fallible<T> = Result<T, Box<dyn std::error::Error>>;

/// Ours as `init` installs it, and as a layer on a Registry.
const OURS: [&str; 2] = ["ours", "ours-bare"];

/// Each subscriber, and its heading. The first is the baseline.
const PEERS: [(&str, &str); 7] = [
    ("empty", "Empty layer"),
    ("ours", "Ours, by `init()`"),
    ("ours-bare", "Ours, as a layer"),
    ("nvtx", "`NvtxLayer`"),
    ("nvtx-histogram", "`NvtxLayer` + SDK histogram"),
    ("timing", "`tracing-timing`"),
    ("otel", "`tracing-opentelemetry`"),
];

/// A title, and the work.
const CASES: [(&str, &str); 8] = [
    ("plain call", "plain alone"),
    ("labeled call", "labeled alone"),
    ("entry of a stored span", "stored alone"),
    ("async task, 3 polls", "async alone"),
    ("depth 32, each span", "deep alone"),
    ("1,000 series in turn", "series alone"),
    ("plain call, two threads", "plain pair"),
    ("plain call, snapshots nonstop", "plain watched"),
];

/// Where subscribers do less than the work asks: which ones, in which work, and what is left out.
const NOTES: [(&[&str], &[&str], &str); 4] = [
    (&["nvtx"], &["labeled alone", "series alone"], "It ignores the label."),
    (
        &["nvtx", "nvtx-histogram"],
        &["stored alone", "async alone"],
        "`NvtxLayer` gives a range only to a span's first entry.",
    ),
    (
        &["timing", "otel"],
        &["stored alone"],
        "It reports a span when it closes, so these entries give no output.",
    ),
    (
        &["empty", "nvtx", "otel"],
        &["plain watched"],
        "It keeps no totals, so no second thread runs.",
    ),
];

const DISABLED: [&str; 2] = ["ours-disabled", "ours-bare-disabled"];
/// With the label `gpu.stream`, every enter takes the general way.
const BY_STREAM: [&str; 2] = ["ours-by-stream", "ours-bare-by-stream"];

/// A title, the work, and the two subscribers.
const VARIATIONS: [(&str, &str, [&str; 2]); 9] = [
    ("labeled call, two threads", "labeled pair", OURS),
    ("call inside another span", "nested alone", OURS),
    ("recursion 32 deep, each span", "recursive alone", OURS),
    ("call with a quantity", "quantity alone", OURS),
    ("async task, polled outside its parent", "spawned alone", OURS),
    ("plain call, totals split by stream", "plain alone", BY_STREAM),
    ("plain call while disabled", "plain alone", DISABLED),
    ("labeled call while disabled", "labeled alone", DISABLED),
    ("call with a quantity while disabled", "quantity alone", DISABLED),
];

/// A title, a subscriber for the plain call, and its baseline.
const BESIDE_LOGS: [(&str, &str, &str); 4] = [
    ("`init_with`, to an empty layer in our place", "logs-init-with", "logs-empty"),
    ("`init_with`, to a Registry with an empty layer alone", "logs-init-with", "empty"),
    ("a filtered layer, to an empty layer in our place", "logs-ours", "logs-empty"),
    (
        "`init_with` and a span that the logger wants, to an empty layer in our place",
        "logs-wanted-init-with",
        "logs-wanted-empty",
    ),
];

fn main() -> Fallible<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    match *args.iter().map(String::as_str).collect::<Vec<_>>() {
        ["--serve", subscriber] => server::serve(subscriber),
        ["--allocations", kind, ours] => heap::allocations(kind, ours).map(|n| println!("{n}")),
        ["--memory", ours] => heap::memory(ours).map(|bytes| println!("{bytes}")),
        ["--against", earlier] => earlier::compare(earlier),
        #[cfg(feature = "timeline")]
        ["--timeline", lean] => timeline::compare(lean),
        _ => {
            let beside_logs = compare_beside_logs()?;
            let peers = compare_peers()?;
            let variations = compare_variations()?;
            check_limits(beside_logs, &peers, &variations)
        }
    }
}

fn print_heading(columns: &[&str]) {
    println!("| {} |\n|{}", columns.join(" | "), "---|".repeat(columns.len()));
}

/// A subscriber's time, and its ratio to the baseline's.
fn time(rounds: &Rounds, subscriber: &str, baseline: &str) -> String {
    let ns = rounds.ns(subscriber);
    if subscriber == baseline {
        return format!("{ns:.0} ns");
    }
    format!("{ns:.0} ns ({:.2})", rounds.ratio(subscriber, baseline))
}

/// Returns the ratios in the order of the table.
fn compare_beside_logs() -> Fallible<[f64; BESIDE_LOGS.len()]> {
    print_heading(&["A plain call beside a filtered logger", "Baseline", "Ours"]);
    let mut ratios = [0.0; BESIDE_LOGS.len()];
    for (ratio, (title, ours, baseline)) in ratios.iter_mut().zip(BESIDE_LOGS) {
        let rounds = Rounds::run("plain alone", &[baseline, ours])?;
        *ratio = rounds.ratio(ours, baseline);
        let times = [baseline, ours].map(|name| time(&rounds, name, baseline));
        println!("| {title} | {} |", times.join(" | "));
    }
    println!();
    Ok(ratios)
}

/// Returns the rounds by work.
fn compare_peers() -> Fallible<HashMap<&'static str, Rounds>> {
    print_heading(&[&["Case"][..], &PEERS.map(|(_, heading)| heading)].concat());
    let mut all = HashMap::new();
    for (title, work) in CASES {
        let rounds = Rounds::run(work, &PEERS.map(|(name, _)| name))?;
        let cell = |(name, _): (&str, &str)| {
            let note =
                NOTES.iter().position(|(who, of, _)| who.contains(&name) && of.contains(&work));
            time(&rounds, name, "empty")
                + &note.map(|at| format!(" [{}]", at + 1)).unwrap_or_default()
        };
        println!("| {title} | {} |", PEERS.map(cell).join(" | "));
        all.insert(work, rounds);
    }
    println!();
    (1..).zip(NOTES).for_each(|(number, (.., note))| println!("{number}. {note}"));
    println!();
    Ok(all)
}

/// A figure under `init`, and as a layer.
type Results = [f64; 2];

/// Returns the ratios by title.
fn compare_variations() -> Fallible<HashMap<&'static str, Results>> {
    print_heading(&["Case", "Empty layer", "By `init()`", "As a layer"]);
    let mut ratios = HashMap::new();
    for (title, work, ours) in VARIATIONS {
        let all = ["empty", ours[0], ours[1]];
        let rounds = Rounds::run(work, &all)?;
        println!("| {title} | {} |", all.map(|name| time(&rounds, name, "empty")).join(" | "));
        ratios.insert(title, ours.map(|name| rounds.ratio(name, "empty")));
    }
    let rounds = Rounds::run("plain alone", &["empty", "clock"])?;
    let [empty, clock] = ["empty", "clock"].map(|name| time(&rounds, name, "empty"));
    println!("| plain call, a layer that only reads the clock | {empty} | | {clock} |");
    println!();
    Ok(ratios)
}

fn check_limits(
    [init_with, init_with_to_bare, filtered, _]: [f64; BESIDE_LOGS.len()],
    peers: &HashMap<&str, Rounds>,
    variations: &HashMap<&str, Results>,
) -> Fallible<()> {
    let ratio = |work: &str| OURS.map(|ours| peers[work].ratio(ours, "empty"));
    let share = |work: &str| peers[work].ratio("ours-bare", "nvtx-histogram");
    let ask = |question: &[&str]| -> Fallible<f64> {
        let [alone, bare] =
            OURS.map(|ours| Process::start(&[question, &[ours]].concat())?.answer());
        Ok(alone?.max(bare?))
    };
    let mib = ask(&["--memory"])? / f64::from(1 << 20);
    let memory =
        format!("MiB for 1,000 series of {} octaves on {} threads", heap::OCTAVES, heap::THREADS);

    // Each row is a title, the measure, its limit if it has one, and its aim.
    let rows = [
        ("beside logs, `init_with`", init_with, Some(1.5), 1.2),
        ("beside logs, `init_with`, to a bare Registry", init_with_to_bare, None, 1.1),
        ("beside logs, as a filtered layer", filtered, Some(1.5), 1.2),
        ("plain call, by `init()`", ratio("plain alone")[0], Some(0.9), 0.6),
        ("plain call, as a layer", ratio("plain alone")[1], Some(1.6), 1.35),
        ("the same on two threads", ratio("plain pair")[1], Some(1.6), 1.35),
        ("labeled call, as a layer", ratio("labeled alone")[1], Some(1.8), 1.5),
        ("the same on two threads", variations["labeled call, two threads"][1], Some(1.8), 1.5),
        ("disabled, as a layer", variations["plain call while disabled"][1], Some(1.25), 1.1),
        ("plain call, to `NvtxLayer` + SDK histogram", share("plain alone"), Some(0.25), 0.17),
        ("labeled call, to the same", share("labeled alone"), Some(0.25), 0.17),
        ("allocations a plain call", ask(&["--allocations", "plain"])?, Some(0.0), 0.0),
        ("allocations a labeled call", ask(&["--allocations", "labeled"])?, Some(0.0), 0.0),
        (&memory, mib, Some(32.0), 8.0),
    ];

    check("Ratio to the empty layer, or other measure", rows)
}

/// Prints a table of measures, and fails if one is over its limit.
fn check<'a>(
    heading: &str,
    rows: impl IntoIterator<Item = (&'a str, f64, Option<f64>, f64)>,
) -> Fallible<()> {
    print_heading(&[heading, "Limit", "Aim", "Measured"]);
    let mut missed = Vec::new();
    for (title, value, limit, aim) in rows {
        let verdict = match limit {
            Some(limit) if value > limit => {
                missed.push(title);
                format!("**{value:.2}, misses the limit**")
            }
            _ if value > aim => format!("{value:.2}, misses the aim"),
            _ => format!("{value:.2}"),
        };
        let limit = limit.map(|limit| limit.to_string()).unwrap_or_default();
        println!("| {title} | {limit} | {aim} | {verdict} |");
    }
    if missed.is_empty() { Ok(()) } else { Err(format!("missed: {}", missed.join("; ")).into()) }
}
