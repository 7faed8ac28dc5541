//! What the flight recorder costs, beside the layers that write every span to a trace.

use tracing_perfetto_file::{PerfettoLayer, SpanMode};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry;

use crate::checks::{Check, judge};
use crate::rounds::Rounds;
use crate::server::Process;
use crate::{Fallible, OURS, print_heading, time};

/// Installs a peer, if one has this name. What it writes is thrown away, so that no disk is timed.
pub fn install_peer(name: &str) -> bool {
    match name {
        "chrome" => {
            let (layer, guard) =
                tracing_chrome::ChromeLayerBuilder::new().writer(std::io::sink()).build();
            registry().with(layer).init();
            std::mem::forget(guard);
        }
        "perfetto" => {
            let builder = PerfettoLayer::builder(std::io::sink()).span_mode(SpanMode::ThreadTracks);
            let (layer, guard) = builder.build();
            registry().with(layer).init();
            std::mem::forget(guard);
        }
        _ => return false,
    }
    true
}

/// `lean` is this program, built without the `timeline` feature.
pub fn compare(lean: &str) -> Fallible<()> {
    let on = OURS.map(|ours| format!("{ours}+timeline"));
    print_heading(&["A plain call", "Built without the feature", "With it, and the recorder off"]);
    for (ours, title) in OURS.into_iter().zip(["by `init()`", "as a layer"]) {
        let without = format!("{ours}@{lean}");
        let rounds = Rounds::run("plain alone", &[&without, ours])?;
        let cells = [&without, ours].map(|name| time(&rounds, name, &without));
        println!("| {title} | {} |", cells.join(" | "));
    }
    println!();

    let mut checks = Vec::new();
    let all = [OURS[0], &on[0], OURS[1], &on[1], "chrome", "perfetto"];
    print_heading(&[
        "Case",
        "`init()`, off",
        "on",
        "A layer, off",
        "on",
        "`tracing-chrome`",
        "`tracing-perfetto-file`",
    ]);
    let cases = [
        ("plain call", "plain alone"),
        ("plain call, two threads", "plain pair"),
        ("call with a detail", "detail alone"),
        ("entry of a stored span", "stored alone"),
        ("async task, 3 polls", "async alone"),
    ];
    for (title, work) in cases {
        let rounds = Rounds::run(work, &all)?;
        let cells = all.map(|name| {
            time(&rounds, name, if all[..2].contains(&name) { all[0] } else { all[2] })
        });
        println!("| {title} | {} |", cells.join(" | "));
        if work == "plain alone" {
            let title = "lead over `tracing-chrome` in a plain call, as a layer".to_owned();
            checks.push(Check::at_least(title, rounds.ratio("chrome", &on[1]), 2.0));
        }
    }
    println!();
    for kind in ["plain", "detail"] {
        let allocations = Process::start(&["--allocations", kind, &on[1]])?.answer()?;
        checks.push(Check::at_most(format!("allocations in a {kind} call"), allocations, 0.0));
    }
    judge(&checks)
}
