use serde_json::json;

use super::*;

fn refusal(json: &str) -> String {
    let error = Snapshot::from_json(json).unwrap_err();
    assert!(error.is_snapshot());
    error.to_string()
}

fn refusal_of(edit: impl FnOnce(&mut Value)) -> String {
    let mut json: Value = serde_json::from_str(MERGED_INTERVAL).unwrap();
    edit(&mut json);
    refusal(&json.to_string())
}

#[test]
fn version_1_opens_whole() {
    for text in [ONE_RANK, MERGED_INTERVAL] {
        let stored: Value = serde_json::from_str(text).unwrap();
        let read = value(&Snapshot::from_json(text).unwrap());
        assert!(leaves(&stored).len() > 250);
        for leaf in leaves(&stored) {
            assert_eq!(read.pointer(&leaf), stored.pointer(&leaf), "{leaf}");
        }
    }
    let snapshot = fixture();
    let step = snapshot.find("step", &[("phase", "decode")]).unwrap();
    assert_eq!(
        (snapshot.rank(), step.entries(), step.quantity("bytes")),
        (Some(0), 2, Some(8192.0))
    );
    assert_eq!(snapshot.devices()[0].energy_joules(), Some(701.0));
}

#[test]
fn unknown_keys_are_ignored_at_every_level() {
    let mut json: Value = serde_json::from_str(ONE_RANK).unwrap();
    for object in [
        "",
        "/spans/0",
        "/spans/0/host_distribution",
        "/tree/0",
        "/memory/0",
        "/devices/0",
        "/health",
    ] {
        json.pointer_mut(object).unwrap()["from_a_later_release"] = json!([{"a": null}, 1.5]);
    }
    assert_eq!(Snapshot::from_json(&json.to_string()).unwrap(), fixture());
}

#[test]
fn a_mark_and_crlf_read_as_usual() {
    let windows = format!("\u{feff}{}", ONE_RANK.replace('\n', "\r\n"));
    assert_eq!(Snapshot::from_json(&windows).unwrap(), fixture());
}

#[test]
fn the_least_that_a_file_can_hold_is_one_process() {
    let least = |ns: u32| {
        format!(r#"{{"version": 1, "spans": [{{"name": "a", "entries": 2, "host_ns": {ns}}}]}}"#)
    };
    let [a, b] = [5, 7].map(|ns| Snapshot::from_json(&least(ns)).unwrap());
    assert_eq!(Snapshot::merge([&a, &b]).unwrap().spans()[0].host_time().as_nanos(), 12);
    assert!(Snapshot::merge([a, Snapshot::from_json(&least(5)).unwrap()]).is_err());
}

#[test]
fn what_is_not_a_snapshot_is_named() {
    let deep = format!(r#"{{"version": 1, "spans": [{{"x": {}"#, "[".repeat(100_000));
    let cases = [
        (" \n", "it is empty"),
        ("tracing-gpu: 4 s in spans", "not a snapshot, which is a JSON object"),
        ("[1, []]", "not a snapshot, which is a JSON object"),
        (r#"{"traceEvents": []}"#, "not a snapshot: it has no whole number as its `version`"),
        (r#"{"name": "app", "version": "1.2.0"}"#, "not a snapshot"),
        (r#"{"version": 1}"#, "not a snapshot: it has no `spans`"),
        (
            r#"{"version": 3, "sources": []}"#,
            "either it is not a snapshot, or its format version is 3",
        ),
        (r#"{"version": 2, "spans": []}"#, "format version is 2, and this release reads up to 1"),
        (
            r#"{"spans": {"new": 1}, "version": 2}"#,
            "format version is 2, and this release reads up to 1",
        ),
        (r#"{"version": 1, "spans": []} {}"#, "not valid JSON: trailing characters"),
        (r#"{"version": 1, "spans": [{"name": "a"}]}"#, "missing field `entries`"),
        (&deep, "cut short"),
    ];
    for (json, cause) in cases {
        assert!(refusal(json).contains(cause), "{}", refusal(json));
    }
    let crowd =
        format!(r#"{{"version": 1, "spans": [], "processes": [{}{{}}]}}"#, "{},".repeat(1_000_000));
    assert!(refusal(&crowd).contains("over a million items"));
    assert!(refusal(&" ".repeat((256 << 20) + 1)).contains("limit of 256 MiB"));
}

#[test]
fn a_file_cut_anywhere_says_so() {
    let json = fixture().to_json();
    for len in (1..json.len()).step_by(7) {
        assert!(refusal(&json[..len]).contains("cut short"), "at {len}");
    }
}

#[test]
fn broken_links_and_histograms_are_refused() {
    let chain = |len: usize| -> Value {
        (0..len)
            .map(|at| json!({"parent": at.checked_sub(1), "name": "a", "entries": 1, "host_ns": 1}))
            .collect()
    };
    let cases = [
        ("/tree/0/parent", json!(0), "node 0 does not come after its parent"),
        ("/tree", chain(1001), "over 1000 deep"),
        ("/spans/0/by_process/1/0", json!(2), "does not follow `processes`"),
        ("/spans/0/host_distribution/scale", json!(20), "scale is not 3"),
        ("/spans/0/host_distribution/count", json!(99), "do not add up"),
        ("/spans/0/host_distribution/buckets", json!([[i32::MAX, 1]]), "over 292 years"),
        ("/spans/0/host_distribution/buckets", json!([[2, 1], [1, 1]]), "out of order"),
        ("/spans/2/name", json!("step"), "\"step\" is there twice"),
        ("/processes", json!([{"rank": 0}, {"rank": 0}]), "(rank 0) is there twice"),
        (
            "/spans/0/quantities",
            (0..257).map(|at| (at.to_string(), at)).collect(),
            "over 256 labels or",
        ),
        ("/spans/0/entries", json!(-1), "expected u64"),
        ("/stats/0/sum", json!("NaN"), "expected a finite number"),
    ];
    for (pointer, bad, cause) in cases {
        let error = refusal_of(|json| *json.pointer_mut(pointer).unwrap() = bad);
        assert!(error.contains(cause), "{pointer}: {error}");
    }
    assert_eq!(edited(&fixture(), |json| json["tree"] = chain(1000)).tree().len(), 1000);
}

#[test]
fn an_absurd_value_anywhere_is_refused_or_survived() {
    let stored: Value = serde_json::from_str(MERGED_INTERVAL).unwrap();
    let mut opened = 0;
    for leaf in leaves(&stored) {
        for absurd in [json!(0), json!(u64::MAX), json!(i64::MIN), json!(-1e308), Value::Null] {
            let mut json = stored.clone();
            *json.pointer_mut(&leaf).unwrap() = absurd;
            let Ok(snapshot) = Snapshot::from_json(&json.to_string()) else { continue };
            opened += 1;
            let others = edited(&snapshot, |json| {
                json["processes"][0]["id"] = "one".into();
                json["processes"][1]["id"] = "other".into();
            });
            for made in [Snapshot::merge([&snapshot, &others]), snapshot.since(&snapshot)] {
                let made = made.unwrap();
                assert!(made.to_string().contains("tracing-gpu"), "{leaf}");
                assert_eq!(Snapshot::from_json(&made.to_json()).unwrap(), made, "{leaf}");
            }
        }
    }
    assert!(opened > 500);
}

#[test]
fn a_snapshot_is_read_inside_tagged_untagged_and_flattened_types() {
    #[derive(serde::Deserialize)]
    #[serde(tag = "kind")]
    enum Tagged {
        Report { snapshot: Snapshot },
    }
    #[derive(serde::Deserialize)]
    #[serde(untagged)]
    enum Untagged {
        Report(Snapshot),
    }
    #[derive(serde::Deserialize)]
    struct Flattened {
        #[serde(flatten)]
        snapshot: Snapshot,
    }
    for text in [ONE_RANK, MERGED_INTERVAL] {
        let expected = Snapshot::from_json(text).unwrap();
        let message = format!(r#"{{"snapshot": {text}, "kind": "Report"}}"#);
        let Tagged::Report { snapshot } = serde_json::from_str(&message).unwrap();
        assert_eq!(snapshot, expected);
        let Untagged::Report(snapshot) = serde_json::from_str(text).unwrap();
        assert_eq!(snapshot, expected);
        assert_eq!(serde_json::from_str::<Flattened>(text).unwrap().snapshot, expected);
    }
    let mut bad = value(&fixture());
    bad["stats"][0]["sum"] = "1.5".into();
    let error = serde_json::from_value::<Flattened>(bad).err().unwrap();
    assert!(error.to_string().contains("expected a finite number"), "{error}");
}

#[test]
fn every_float_is_read_to_its_last_bit() {
    let places = [
        "/spans/0/quantities/bytes",
        "/stats/0/sum",
        "/stats/0/min",
        "/stats/0/max",
        "/resources/0/resource_seconds",
        "/devices/0/power_watts/sum",
        "/devices/0/power_watts/peak",
        "/devices/0/power_watts/latest",
    ];
    let (mut json, mut random) = (value(&fixture()), fastrand::Rng::with_seed(1));
    for _ in 0..100 {
        let float = f64::from_bits(random.u64(..f64::INFINITY.to_bits()));
        for place in places {
            *json.pointer_mut(place).unwrap() = float.into();
        }
        let text = json.to_string();
        for read in [
            Snapshot::from_json(&text).unwrap(),
            serde_json::from_reader(text.as_bytes()).unwrap(),
            serde_json::from_value(json.clone()).unwrap(),
        ] {
            let read = serde_json::to_value(read).unwrap();
            for place in places {
                assert_eq!(read.pointer(place).unwrap().as_f64(), Some(float), "{place}");
            }
        }
    }
}
