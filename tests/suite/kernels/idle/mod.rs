//! Why the GPU was idle. Times here are in microseconds.

mod gaps_find_their_cause;
mod outputs_have_it;
mod random_programs_match_a_model;
mod trouble_is_never_guessed_at;
mod verdicts_name_the_limit;

use super::*;
use crate::support::idle_lines;

pub(super) const US: u64 = 1000;

pub(super) fn pass(us: u64) {
    test_advance(us * US);
}

/// Spends time on the host, in a span of this name.
fn host(name: &str, us: u64) {
    info_span!("host", gpu.name = name).in_scope(|| pass(us));
}

/// A kernel that starts now.
fn kernel(us: u64) -> Work {
    Work::kernel(c"k", us * US)
}

/// Launches work, waits until it has ended, and has its record written.
fn run_through(work: Work) {
    let work = work.launch();
    test_advance(work.end - test_timestamp());
    work.record();
}

fn idle(snapshot: &Snapshot) -> Vec<String> {
    idle_lines(snapshot, Duration::as_micros)
}
