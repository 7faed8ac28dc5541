//! What a span costs under our layer and under its peers. It prints four Markdown tables, and
//! fails if a span allocates, if memory is over its limit, or if we lose our lead over `NvtxLayer`.
//!
//! To profile one subscriber: `echo plain alone 100000 | overhead --serve ours`.

mod checks;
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

use checks::Check;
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
const REFILTERED: [&str; 2] = ["ours-refiltered", "ours-bare-refiltered"];

/// A title, the work, and the two subscribers.
const VARIATIONS: [(&str, &str, [&str; 2]); 9] = [
    ("labeled call, two threads", "labeled pair", OURS),
    ("call inside another span", "nested alone", OURS),
    ("recursion 32 deep, each span", "recursive alone", OURS),
    ("call with a quantity", "quantity alone", OURS),
    ("async task, polled outside its parent", "spawned alone", OURS),
    ("plain call after `set_filter`", "plain alone", REFILTERED),
    ("plain call while disabled", "plain alone", DISABLED),
    ("labeled call while disabled", "labeled alone", DISABLED),
    ("call with a quantity while disabled", "quantity alone", DISABLED),
];

/// A title, a subscriber for the plain call, and its baseline.
const BESIDE_LOGS: [(&str, &str, &str); 4] = [
    ("`init_with` relative to an empty layer in our place", "logs-init-with", "logs-empty"),
    ("`init_with` relative to a Registry with an empty layer alone", "logs-init-with", "empty"),
    ("a filtered layer relative to an empty layer in our place", "logs-ours", "logs-empty"),
    (
        "`init_with` and a span that the logger wants, relative to an empty layer in our place",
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
            compare_beside_logs()?;
            let peers = compare_peers()?;
            compare_variations()?;
            check_limits(&peers)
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

fn compare_beside_logs() -> Fallible<()> {
    print_heading(&["A plain call beside a filtered logger", "Baseline", "Ours"]);
    for (title, ours, baseline) in BESIDE_LOGS {
        let rounds = Rounds::run("plain alone", &[baseline, ours])?;
        let times = [baseline, ours].map(|name| time(&rounds, name, baseline));
        println!("| {title} | {} |", times.join(" | "));
    }
    println!();
    Ok(())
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
    for (number, (.., note)) in (1..).zip(NOTES) {
        println!("{number}. {note}");
    }
    println!();
    Ok(all)
}

fn compare_variations() -> Fallible<()> {
    print_heading(&["Case", "Empty layer", "By `init()`", "As a layer"]);
    for (title, work, ours) in VARIATIONS {
        let all = ["empty", ours[0], ours[1]];
        let rounds = Rounds::run(work, &all)?;
        println!("| {title} | {} |", all.map(|name| time(&rounds, name, "empty")).join(" | "));
    }
    let rounds = Rounds::run("plain alone", &["empty", "clock"])?;
    let [empty, clock] = ["empty", "clock"].map(|name| time(&rounds, name, "empty"));
    println!("| plain call, a layer that only reads the clock | {empty} | | {clock} |");
    println!();
    Ok(())
}

fn check_limits(peers: &HashMap<&str, Rounds>) -> Fallible<()> {
    // Each question is asked under `init` and as a layer, and the worse answer counts.
    let ask = |question: &[&str]| -> Fallible<f64> {
        let [by_init, as_a_layer] =
            OURS.map(|ours| Process::start(&[question, &[ours]].concat())?.answer());
        Ok(by_init?.max(as_a_layer?))
    };
    let mut checks = Vec::new();
    for kind in ["plain", "labeled"] {
        let lead = peers[&*format!("{kind} alone")].ratio("nvtx-histogram", "ours-bare");
        let title = format!("lead over `NvtxLayer` + SDK histogram in a {kind} call, as a layer");
        checks.push(Check::at_least(title, lead, 4.0));
        let allocations = ask(&["--allocations", kind])?;
        checks.push(Check::at_most(format!("allocations in a {kind} call"), allocations, 0.0));
    }
    let title =
        format!("MiB for 1,000 series of {} octaves on {} threads", heap::OCTAVES, heap::THREADS);
    checks.push(Check::at_most(title, ask(&["--memory"])? / f64::from(1 << 20), 32.0));
    checks::judge(&checks)
}
