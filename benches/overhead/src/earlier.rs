//! What a span costs now, beside what it cost at an earlier commit.

use crate::rounds::Rounds;
use crate::{Fallible, check};

/// A title, the work, and the most that it may have risen by.
const CASES: [(&str, &str, f64); 5] = [
    ("plain call", "plain alone", 1.1),
    ("labeled call", "labeled alone", 1.1),
    ("call inside another span", "nested alone", 1.1),
    ("async task, 3 polls", "async alone", 1.25),
    ("async task, polled outside its parent", "spawned alone", 1.25),
];

const SET_UPS: [(&str, &str); 5] = [
    ("`init()`", "ours"),
    ("a layer", "ours-bare"),
    ("a filtered layer", "logs-ours"),
    ("`init_with`, hidden", "logs-init-with"),
    ("`init_with`, logged", "logs-wanted-init-with"),
];

/// `earlier` is this program, built at the other commit.
pub fn compare(earlier: &str) -> Fallible<()> {
    let mut rows = Vec::new();
    for (case, work, limit) in CASES {
        for (set_up, now) in SET_UPS {
            let then = format!("{now}@{earlier}");
            let rounds = Rounds::run(work, &[&then, now])?;
            let times = format!("{:.0} ns to {:.0} ns", rounds.ns(now), rounds.ns(&then));
            rows.push((format!("{case}, {set_up}: {times}"), rounds.ratio(now, &then), limit));
        }
    }
    let rows = rows.iter().map(|(title, ratio, limit)| (&**title, *ratio, Some(*limit), 1.0));
    check("Ratio to the earlier commit", rows)
}
