use super::Desk;
use crate::snapshots::{record, span};
use crate::support::{isolated, mocked};

/// These columns of each row of the CSV.
fn columns(csv: &str, headings: &[&str]) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    let rows = reader.deserialize::<std::collections::BTreeMap<String, String>>();
    let cells = |row: std::collections::BTreeMap<String, String>| {
        Vec::from_iter(headings.iter().map(|&heading| row[heading].as_str())).join(" ")
    };
    rows.map(Result::unwrap).map(cells).collect()
}

#[test]
fn the_maximum_and_errors_are_columns_and_sort_keys() {
    isolated(|| {
        let run = record(mocked(), |_| {
            (0..100).for_each(|_| span("busy", 10));
            [1, 408].into_iter().for_each(|ms| span("stalls", ms));
            (0..7).for_each(|_| tracing::info_span!("fails").in_scope(|| tracing::error!("no")));
        });
        let desk = Desk::new();
        desk.put("run.json", run.to_json());
        let sorted = |key: &str| {
            let csv = desk.out(&format!("report run.json --format csv --sort {key}"));
            columns(&csv, &["name", "errors", "host_max_ns"])
        };
        assert_eq!(sorted("max"), ["stalls 0 408000000", "busy 0 10000000", "fails 7 0"]);
        assert_eq!(sorted("errors"), ["fails 7 0", "busy 0 10000000", "stalls 0 408000000"]);
        let markdown = desk.out("report run.json --format markdown");
        assert!(
            markdown.contains("| fails | 7 | 7 |") && markdown.contains("| max |"),
            "{markdown}"
        );
        assert!(desk.out("report run.json --format html").contains(r#""errors":7"#));
    });
}

#[test]
fn since_subtracts_earlier_files_of_the_same_processes() {
    isolated(|| {
        let desk = Desk::new();
        for rank in 0..2 {
            let last = record(mocked().rank(rank), |profiler| {
                span("load", 500);
                span("step", 100);
                desk.put(&format!("early{rank}.json"), profiler.snapshot().to_json());
                span("step", 10);
            });
            desk.put(&format!("{rank}.json"), last.to_json());
        }
        let rows = |files: &str| {
            columns(&desk.out(&format!("report -f csv {files}")), &["name", "entries", "host_ns"])
        };
        assert_eq!(rows("0.json --since early0.json"), ["step 1 10000000"]);
        let both = "0.json 1.json --since early1.json --since early0.json";
        assert_eq!(rows(both), ["step 2 20000000"]);
        for (arguments, words) in [
            ("0.json --since early1.json", "--since: the snapshots are of different processes"),
            (
                "early0.json --since 0.json",
                "--since: the snapshot given as the earlier is the later",
            ),
            ("0.json --since none.json", "none.json: "),
            ("0.json --since early0.json -o early0.json", "it is one of the inputs"),
            ("- --since -", "`-` is given more than once"),
            ("0.json --last 60s", "0.json: --last goes only with addresses"),
            ("0.json --last 60", "expected a time such as 60s"),
            ("0.json --last 60s --since early0.json", "cannot be used with"),
        ] {
            let error = desk.error(&format!("report {arguments}"));
            assert!(error.contains(words), "{arguments}: {error}");
        }
    });
}
