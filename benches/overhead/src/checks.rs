//! The limits on which this benchmark fails. Each is one that holds on any processor.

use crate::{Fallible, print_heading};

pub struct Check {
    title: String,
    value: f64,
    limit: String,
    is_met: bool,
}

impl Check {
    pub fn at_least(title: String, value: f64, limit: f64) -> Self {
        Self { title, value, limit: format!("at least {limit}"), is_met: value >= limit }
    }

    pub fn at_most(title: String, value: f64, limit: f64) -> Self {
        Self { title, value, limit: format!("at most {limit}"), is_met: value <= limit }
    }
}

/// Prints the checks as a table, and fails if any limit is missed.
pub fn judge(checks: &[Check]) -> Fallible<()> {
    print_heading(&["Check", "Limit", "Measured"]);
    let mut missed = Vec::new();
    for Check { title, value, limit, is_met } in checks {
        println!("| {title} | {limit} | {value:.2} |");
        if !is_met {
            missed.push(format!("{title} is {value}, and must be {limit}"));
        }
    }
    if missed.is_empty() { Ok(()) } else { Err(missed.join("; ").into()) }
}
