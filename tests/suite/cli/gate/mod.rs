//! `tracing-gpu diff`.

mod different_work_does_not_pass;
mod noise_is_told_from_regressions;
mod simulation;
mod two_files_are_judged;
mod verdicts_are_explained;

use tracing_gpu::Snapshot;

use super::{Desk, Outcome};
use crate::snapshots::edited;

/// Runs the gate on these snapshots. `options` is empty, or begins with a space.
fn gate(old: &[String], new: &[String], options: &str) -> Outcome {
    let (desk, mut arguments) = (Desk::new(), "diff".to_owned());
    for (side, runs) in [("old", old), ("new", new)] {
        arguments += &format!(" --{side}");
        for (number, json) in (1..).zip(runs) {
            let name = format!("{side}-{number}.json");
            desk.put(&name, json);
            arguments += &format!(" {name}");
        }
    }
    desk.run(&(arguments + options))
}

/// The verdict in the first row of this name.
fn verdict<'a>(outcome: &'a Outcome, name: &str) -> Option<&'a str> {
    let row = outcome.out.lines().find(|line| line.starts_with(&format!("{name}  ")))?;
    row.rsplit(' ').next()
}

fn change(runs: Vec<String>, edit: impl Fn(&mut serde_json::Value)) -> Vec<String> {
    runs.iter().map(|json| edited(&Snapshot::from_json(json).unwrap(), &edit).to_json()).collect()
}

#[track_caller]
fn says(outcome: &Outcome, status: i32, text: &str) {
    let all = format!("{}{}", outcome.out, outcome.errors);
    assert!(outcome.status == status && all.contains(text), "{}:\n{all}", outcome.status);
}
