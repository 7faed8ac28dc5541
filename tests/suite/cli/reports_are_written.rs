use tracing_gpu::Snapshot;

use super::{Desk, Outcome};
use crate::snapshots::*;
use crate::support::{advance, isolated, mocked};

const ALL: &str = "report 0.json 1.json 2.json";

fn three_ranks() -> (Desk, Snapshot) {
    let (desk, ranks) = (Desk::new(), ranks(&[100, 100, 400]));
    ranks
        .iter()
        .enumerate()
        .for_each(|(rank, snapshot)| _ = desk.put(&format!("{rank}.json"), snapshot.to_json()));
    (desk, Snapshot::merge(ranks).unwrap())
}

fn csv_rows(csv: &str) -> Vec<Vec<String>> {
    let mut reader = csv::ReaderBuilder::new().has_headers(false).from_reader(csv.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

#[test]
fn each_format_has_the_merged_totals() {
    isolated(|| {
        let (desk, merged) = three_ranks();
        let out = |format: &str| desk.out(&format!("{ALL} --format {format}"));
        assert_eq!(desk.out(ALL), merged.to_string());
        assert_eq!(Snapshot::from_json(&out("json")).unwrap(), merged);
        assert_eq!(out("folded"), "step;compute 600000000\n");
        let rows = csv_rows(&out("csv"));
        let cell =
            |heading: &str| &rows[1][rows[0].iter().position(|found| found == heading).unwrap()];
        assert_eq!(
            ["name", "host_ns", "gpu_ns", "rank_max_host_ns"].map(cell),
            ["compute", "600000000", "", "400000000"]
        );
        assert!(out("markdown").contains("\n| step | 3 | 100 ms | 200 ms | 400 ms | rank 2 |\n"));
        assert!(
            out("html").contains(r#""stragglers":["rank 2 spends 4.0 times the median in step"]"#)
        );

        assert_eq!(desk.out(&format!("{ALL} -o page.html")), "");
        assert_eq!(std::fs::read_to_string(desk.path().join("page.html")).unwrap(), out("html"));
        for format in ["text", "json", "csv", "markdown", "folded", "html"] {
            let outcome = desk.run_into_closed_pipe(&format!("{ALL} --format {format}"));
            assert_eq!((outcome.status, &*outcome.errors), (0, ""), "{format}");
        }
    });
}

#[test]
fn spans_are_sorted_cut_and_filtered_and_shares_stay_those_of_the_whole() {
    isolated(|| {
        let run = record(mocked().label("phase"), |_| {
            tracing::info_span!("outer", phase = "Decode")
                .in_scope(|| (span("big", 70), advance(5)));
            (0..5).for_each(|_| span("often", 5));
        });
        let desk = Desk::new();
        desk.put("run.json", run.to_json());
        let names = |options: &str| {
            let rows = csv_rows(&desk.out(&format!("report run.json --format csv {options}")));
            rows[1..].iter().map(|row| row[0].as_str()).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(names("--sort total"), "outer big often");
        assert_eq!(names("--sort self"), "big often outer");
        assert_eq!(names("--sort gpu"), "outer big often");
        assert_eq!(names("--sort name"), "big often outer");
        assert_eq!(names("--sort entries --top 1"), "often");
        assert_eq!(names("--filter phase=decode"), "outer big");
        assert_eq!(names("--filter phase=decode --filter BIG"), "big");
        let text = desk.out("report run.json --filter big");
        assert!(
            text.contains("70.0%") && text.contains("1 of 3 spans") && !text.contains("often"),
            "{text}"
        );
        assert_eq!(
            desk.out("report run.json --filter big --format folded"),
            "outer phase=Decode;big 70000000\n"
        );
        assert!(desk.error("report run.json --filter absent").contains("no span matches"));
        assert!(
            desk.error("report run.json --format folded --gpu").contains("no span has GPU time")
        );
    });
}

#[test]
fn folded_stacks_can_weigh_gpu_time() {
    let folded = Desk::new().put("run.json", ONE_RANK).out("report run.json --format folded --gpu");
    let weights =
        folded.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u128>().unwrap());
    let expected =
        fixture().tree().iter().filter_map(|node| Some(node.gpu_self_time()?.as_nanos())).sum();
    assert!(expected > 0 && weights.sum::<u128>() == expected, "{folded}");
}

#[test]
fn files_read_as_people_save_them_and_from_a_pipe() {
    let desk = Desk::new();
    let windows = format!("\u{feff}{}", ONE_RANK.replace('\n', "\r\n"));
    desk.put("utf16.json", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>());
    assert_eq!(desk.out("report utf16.json"), fixture().to_string());
    let input = std::fs::File::open(desk.path().join("utf16.json")).unwrap();
    assert_eq!(Outcome::of(desk.command("report -").stdin(input)).out, fixture().to_string());
}

#[test]
fn a_file_in_another_encoding_is_refused() {
    let desk = Desk::new();
    let json = r#"{"version": 1, "spans": [{"name": "café", "entries": 1, "host_ns": 1}]}"#;
    // Windows-1252 has each of these characters at the number that Unicode gives it.
    let windows_1252: Vec<u8> = json.chars().map(|character| character as u8).collect();
    desk.put("utf8.json", json).put("ansi.json", windows_1252);
    assert!(desk.out("report utf8.json").contains("café"));
    for command in ["report ansi.json", "diff utf8.json ansi.json"] {
        let error = desk.error(command);
        assert!(error.starts_with("tracing-gpu: ansi.json: it is not valid UTF-8"), "{error}");
    }
}

#[test]
fn an_error_names_the_file_and_harms_none() {
    let desk = Desk::new();
    desk.put("a.json", ONE_RANK)
        .put("copy.json", ONE_RANK)
        .put("cut.json", &ONE_RANK[..900])
        .put("kept.txt", "kept");
    std::fs::File::create(desk.path().join("huge.json")).unwrap().set_len(1 << 40).unwrap();
    let cases = [
        ("a.json cut.json -o kept.txt", "cut.json: the JSON is cut short"),
        ("a.json copy.json", "copy.json: the same process (rank 0) is in a.json"),
        ("huge.json", "huge.json: it is larger than the limit of 256 MiB"),
        ("absent.json", "absent.json: No such file"),
        ("a.json -o ./a.json", "./a.json: it is one of the inputs"),
        ("a.json -o no/folder.txt", "cannot write no/folder.txt"),
        ("a.json -o flame.SVG", "flame.SVG: there is no svg format"),
        ("- a.json -", "`-` is given more than once"),
    ];
    for (arguments, start) in cases {
        let error = desk.error(&format!("report {arguments}"));
        assert!(error.starts_with(&format!("tracing-gpu: {start}")), "{error}");
    }
    let read = |name: &str| std::fs::read_to_string(desk.path().join(name)).unwrap();
    assert_eq!([read("kept.txt"), read("a.json")], ["kept", ONE_RANK]);
}

#[test]
fn names_stay_text_in_every_output() {
    const HOSTILE: [&str; 7] = [
        "</script><script>x()<!--",
        " =cmd|' /C calc'!A0",
        "a;b\\|c`*d*\n# e",
        "\x1b[2J\u{9b}2J\u{202e}",
        "layer 12",
        "# x",
        "/*DATA*/",
    ];
    let desk = Desk::new();
    for name in HOSTILE {
        // Every string that is free text, and every key that is a name.
        let mut json: serde_json::Value = serde_json::from_str(
            &MERGED_INTERVAL.replace("\"phase\"", &serde_json::to_string(name).unwrap()),
        )
        .unwrap();
        for leaf in leaves(&json) {
            let is_fixed =
                leaf.starts_with("/units") || leaf.ends_with("/unit") || leaf.ends_with("/kind");
            let value = json.pointer_mut(&leaf).unwrap();
            if (value.is_string() || leaf.ends_with("_error")) && !is_fixed {
                let unique = if leaf.starts_with("/spans") { &leaf } else { "" };
                *value = format!("{name}{unique}").into();
            }
        }
        desk.put("run.json", json.to_string());
        let out = |format: &str| desk.out(&format!("report run.json --all --format {format}"));
        let diffs = ["text", "markdown"]
            .map(|format| desk.out(&format!("diff run.json run.json --format {format}")));
        for text in
            ["text", "json", "csv", "markdown", "folded", "html"].map(out).iter().chain(&diffs)
        {
            assert!(!text.contains(|c: char| c.is_control() && c != '\n'), "{name:?} in {text}");
        }

        let page = out("html");
        assert_eq!(
            (
                page.matches("<script").count(),
                page.matches("</script").count(),
                page.contains("<!--")
            ),
            (2, 2, false)
        );
        let rows = csv_rows(&out("csv"));
        let is_formula = |cell: &String| cell.trim_start().starts_with(['=', '+', '-', '@']);
        assert!(rows.len() > 1 && !rows.concat().iter().any(is_formula), "{rows:?}");
        for markdown in [&out("markdown"), &diffs[1]] {
            let prose: Vec<&str> =
                markdown.lines().filter(|line| !line.starts_with("    ")).collect();
            assert!(
                !prose.concat().contains('<') && !prose.concat().contains(" *d*"),
                "{markdown}"
            );
            assert!(prose.iter().any(|line| line.starts_with('|')), "no table in {markdown}");
            for table in
                prose.split(|line| !line.starts_with('|')).filter(|table| !table.is_empty())
            {
                assert!(
                    table
                        .iter()
                        .all(|row| row.matches('|').count() == table[1].matches('|').count()),
                    "{markdown}"
                );
            }
        }
        let plain =
            Desk::new().put("run.json", MERGED_INTERVAL).out("report run.json --format folded");
        let shape =
            |folded: &str| folded.lines().map(|line| line.matches(';').count()).collect::<Vec<_>>();
        assert!(plain.contains(';'), "{plain}");
        assert_eq!(shape(&out("folded")), shape(&plain));
        for line in out("folded").lines() {
            assert!(
                !line.starts_with('#') && line.rsplit(' ').nth(1).unwrap().parse::<f64>().is_err(),
                "{line}"
            );
        }
    }
}

#[test]
fn too_many_columns_for_csv_harm_no_file() {
    let series = |at: u32| serde_json::json!({"name": "a", "labels": {at.to_string(): "v"}, "entries": 1, "host_ns": 1});
    let json = serde_json::json!({"version": 1, "spans": Vec::from_iter((0..1001).map(series))});
    let desk = Desk::new();
    desk.put("run.json", json.to_string()).put("kept.csv", "kept");
    assert!(desk.error("report run.json -o kept.csv").contains("too many for CSV"));
    assert_eq!(std::fs::read_to_string(desk.path().join("kept.csv")).unwrap(), "kept");
}

#[test]
fn a_name_in_markdown_notifies_no_one() {
    let run = r#"{"version": 1, "spans": [{"name": "@team", "entries": 1, "host_ns": 1}]}"#;
    let markdown = Desk::new().put("run.json", run).out("report run.json --format markdown");
    assert!(markdown.contains("| @&#8203;team |"), "{markdown}");
}
