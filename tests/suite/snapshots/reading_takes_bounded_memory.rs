//! A file of tiny values must not take a hundred times its length to read.

use serde_json::json;

use super::*;
use crate::support::allocator::peak_in;
use crate::support::isolated;

const MARK: &str = "the large value goes here";

/// The fixture, with one of each kind of object that it lacks.
fn with_every_object() -> Value {
    let mut json = value(&fixture());
    let span = json!({"name": "a"});
    let kernel = json!({"name": "k", "count": 1, "total_ns": 1, "span": span});
    json["open_calls"] = json!([{"name": "a", "age_ns": 1}]);
    json["kernels"] = json!([kernel]);
    json["gpu_cost"] = json!({"cost_ns": 1, "thread_ns": 2});
    json["slow_calls"] = json!([{
        "name": "a", "duration_ns": 1, "awaited": span, "links": [span], "kernels": [kernel],
        "parts": [{"name": "a", "self_ns": 1}], "delayed": [{"name": "a", "calls": 1}],
        "meanwhile": [{"name": "a", "duration_ns": 1}],
    }]);
    json
}

/// The JSON pointer of every object.
fn objects(json: &Value) -> std::collections::BTreeSet<String> {
    let ancestors = |leaf: &String| {
        Vec::from_iter(leaf.match_indices('/').map(|(at, _)| leaf[..at].to_owned()))
    };
    let all = leaves(json);
    all.iter().flat_map(ancestors).filter(|at| json.pointer(at).unwrap().is_object()).collect()
}

/// Reads the fixture with `text` under a key of one object. It also gives the memory that this took.
fn read_with(object: &str, key: &str, text: &str) -> (Result<Snapshot, String>, usize) {
    let mut json = with_every_object();
    json.pointer_mut(object).unwrap()[key] = MARK.into();
    let json = json.to_string().replace(&format!("\"{MARK}\""), text);
    let mut read = Err(String::new());
    let peak = peak_in(|| read = Snapshot::from_json(&json).map_err(|error| error.to_string()));
    (read, peak)
}

fn list_of(item: &str, count: usize) -> String {
    format!("[{}]", vec![item; count].join(","))
}

#[test]
fn the_value_of_an_unknown_key_takes_none_in_any_object() {
    isolated(|| {
        let json = with_every_object();
        let expected = Snapshot::from_json(&json.to_string()).unwrap();
        let list = list_of("[[0]]", 10_000);
        // In these any key is a name, and so its value must be of the right type.
        let by_name = ["labels", "units", "quantities", "throttle_reasons", "/memory"];
        for object in objects(&json) {
            for text in [&list, &format!(r#"{{"labels": {list}}}"#)] {
                let (read, peak) = read_with(&object, "from_a_later_release", text);
                assert!(peak < 200_000, "{peak} bytes for {object}");
                let is_by_name = by_name.iter().any(|end| object.ends_with(end));
                assert_eq!(read.ok().as_ref(), (!is_by_name).then_some(&expected), "{object}");
            }
        }
    });
}

#[test]
fn nor_does_a_value_of_the_wrong_type() {
    isolated(|| {
        let list = list_of("[[0]]", 10_000);
        let cases = [
            ("/spans/0", "name"),
            ("/spans/0", "labels"),
            ("/spans/0", "gpu_ns"),
            ("/tree/0", "kernel_ns"),
            ("/memory/0", "peak_bytes"),
            ("/health", "gpu_error"),
        ];
        for (object, key) in cases {
            for text in [&list, &format!(r#"{{"labels": {{"labels": {list}}}}}"#)] {
                let (read, peak) = read_with(object, key, text);
                assert!(peak < 200_000, "{peak} bytes for {key}");
                assert!(read.unwrap_err().contains("invalid type"), "{key}");
            }
        }
    });
}

#[test]
fn crowds_of_keys_devices_and_examples_are_capped() {
    isolated(|| {
        let keys = format!("0{}", r#","a":0"#.repeat(500_000));
        for object in ["/spans/0", "/health"] {
            let (read, peak) = read_with(object, "a", &keys);
            assert!(peak < 10 << 20, "{peak} bytes for {object}");
            assert!(read.unwrap_err().contains("an object has over 65,536 keys"));
        }
        let (read, peak) = read_with("", "devices", &list_of("{}", 500_000));
        assert!(peak < 80 << 20, "{peak}");
        assert!(read.unwrap_err().contains("over 100,000 devices"));

        let examples = list_of(r#"{"":""}"#, 10_000);
        let (read, peak) = read_with("/slow_calls/0/delayed/0", "examples", &examples);
        assert!(peak < 200_000, "{peak}");
        assert_eq!(read.unwrap().slow_calls()[0].delayed()[0].examples().len(), 3);
    });
}
