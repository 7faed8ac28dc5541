//! What the flight recorder costs, beside the layers that write every span to a trace.

use tracing_perfetto_file::{PerfettoLayer, SpanMode};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry;

use crate::rounds::Rounds;
use crate::server::Process;
use crate::{Fallible, OURS, check, print_heading, time};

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
    let without = OURS.map(|ours| format!("{ours}@{lean}"));
    let mut rows = Vec::new();
    for (at, title) in ["by `init()`", "as a layer"].into_iter().enumerate() {
        let rounds = Rounds::run("plain alone", &[&without[at], OURS[at], &on[at]])?;
        rows.push((
            format!("plain call {title}, on to off"),
            rounds.ratio(&on[at], OURS[at]),
            Some(1.3),
            1.1,
        ));
        let unused = rounds.ratio(OURS[at], &without[at]);
        rows.push((
            format!("plain call {title}, off to a build without it"),
            unused,
            Some(1.03),
            1.0,
        ));
    }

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
            for (ours, title) in on.iter().zip(["by `init()`", "as a layer"]) {
                rows.push((
                    format!("plain call {title}, on, to `tracing-chrome`"),
                    rounds.ratio(ours, "chrome"),
                    Some(0.25),
                    0.1,
                ));
            }
        }
    }
    println!();
    for kind in ["plain", "detail"] {
        let allocations = Process::start(&["--allocations", kind, &on[1]])?.answer()?;
        rows.push((format!("allocations a {kind} call"), allocations, Some(0.0), 0.0));
    }
    check(
        "The flight recorder",
        rows.iter().map(|(title, value, limit, aim)| (&**title, *value, *limit, *aim)),
    )
}
