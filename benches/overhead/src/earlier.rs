//! What a span costs now, beside what it cost at an earlier commit.

use crate::rounds::Rounds;
use crate::{Fallible, print_heading, time};

/// A title, and the work.
const CASES: [(&str, &str); 5] = [
    ("plain call", "plain alone"),
    ("labeled call", "labeled alone"),
    ("call inside another span", "nested alone"),
    ("async task, 3 polls", "async alone"),
    ("async task, polled outside its parent", "spawned alone"),
];

/// A heading, and the subscriber.
const SET_UPS: [(&str, &str); 5] = [
    ("`init()`", "ours"),
    ("a layer", "ours-bare"),
    ("a filtered layer", "logs-ours"),
    ("`init_with`, hidden", "logs-init-with"),
    ("`init_with`, logged", "logs-wanted-init-with"),
];

/// `earlier` is this program, built at the other commit.
pub fn compare(earlier: &str) -> Fallible<()> {
    let headings = SET_UPS.map(|(heading, _)| heading);
    print_heading(&[&["Time now, and its ratio to the earlier commit"][..], &headings].concat());
    for (case, work) in CASES {
        let mut cells = Vec::new();
        for (_, now) in SET_UPS {
            let then = format!("{now}@{earlier}");
            cells.push(time(&Rounds::run(work, &[&then, now])?, now, &then));
        }
        println!("| {case} | {} |", cells.join(" | "));
    }
    Ok(())
}
