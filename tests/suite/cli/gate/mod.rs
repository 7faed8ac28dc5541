//! `diff --old … --new …`.

mod noise_is_told_from_regressions;
mod simulation;
mod verdicts_are_explained;

use super::{Desk, Outcome};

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
