use serde_json::{Value, json};

use super::*;
use crate::set_ups::{in_each_set_up, install_beside};
use crate::support::row;

#[track_caller]
fn change(client: Client, wanted: Value) -> (bool, String) {
    let answer = client.control(&wanted.to_string());
    assert_eq!(answer.status, 200, "{}", answer.text());
    let now: Value = serde_json::from_slice(&answer.body).unwrap();
    (now["enabled"].as_bool().unwrap(), now["filter"].as_str().unwrap().to_owned())
}

#[test]
fn it_turns_the_profiler_on_and_its_detail_up_and_down() {
    let logs = in_each_set_up(|| {
        let builder = listening().token(TOKEN).filter("info").enabled(false);
        let profiler = install_beside("info", builder);
        let client = Client::of(&profiler);
        let step = || {
            work(1);
            tracing::trace_span!(target: "model", "matmul").in_scope(|| tracing::debug!("unseen"));
        };
        for (wanted, enabled, filter) in [
            (json!({}), false, "info"),
            (json!({"enabled": true}), true, "info"),
            (json!({"filter": "info,model=trace"}), true, "model=trace,info"),
            (json!({"filter": "info"}), true, "info"),
            (json!({"enabled": false, "filter": "trace"}), false, "trace"),
        ] {
            assert_eq!(change(client, wanted), (enabled, filter.to_owned()));
            step();
        }
        assert_eq!(["work", "matmul"].map(|name| row(&profiler, name, &[]).entries()), [3, 1]);
    });
    assert_eq!(logs, ["", ""]);
}

#[test]
fn an_answer_that_is_posted_again_puts_the_default_filter_back() {
    crate::support::isolated(|| {
        let (profiler, client) = serve(listening().token(TOKEN));
        let before = client.control("{}").text();
        change(client, json!({"filter": "info,h2=trace"}));
        assert_eq!(client.control(&before).text(), before);
        tracing::trace_span!(target: "model", "matmul").in_scope(|| {});
        tracing::trace_span!(target: "h2::proto", "poll").in_scope(|| {});
        let snapshot = profiler.snapshot();
        assert_eq!(Vec::from_iter(snapshot.spans().iter().map(|row| row.name())), ["matmul"]);
    });
}

#[test]
fn a_bad_request_is_explained_and_changes_nothing() {
    crate::support::isolated(|| {
        let (_profiler, client) = serve(listening().token(TOKEN).filter("info"));
        for (body, words) in [
            ("", "expected JSON"),
            ("enabled=false", "expected JSON"),
            (r#"{"enabled": "no"}"#, "expected a boolean"),
            (r#"{"enabled": false, "fliter": "trace"}"#, "unknown field `fliter`"),
            (r#"{"enabled": false, "filter": "app=loud"}"#, r#"filter: cannot read "app=loud""#),
            (r#"{"enabled": false, "filter": ""}"#, "names no target or level"),
        ] {
            let answer = client.control(body);
            assert!(answer.status == 400 && answer.text().contains(words), "{}", answer.text());
        }
        assert_eq!(change(client, json!({})), (true, "info".to_owned()));
    });
}

#[test]
fn a_filter_that_matches_no_known_span_is_set_with_a_warning() {
    in_each_set_up(|| {
        let profiler = install_beside("info", listening().token(TOKEN).filter("info"));
        let warning = |filter: &str| {
            let answer = Client::of(&profiler).control(&json!({"filter": filter}).to_string());
            let now: Value = serde_json::from_slice(&answer.body).unwrap();
            now["warning"].as_str().map(str::to_owned)
        };
        assert_eq!(warning("info"), None, "no span is known yet");
        work(1);
        for sound in ["info", "TRACE", "off", "app", "ap=debug", "info,model=trace", " info, "] {
            assert_eq!(warning(sound), None, "{sound}");
        }
        for typo in ["inof", "app=info, inof"] {
            let expected = r#""inof" is no level, and as a target it matches no known span"#;
            assert_eq!(warning(typo).as_deref(), Some(expected));
        }
        for in_vain in ["error", "apq=trace", "trace,app=off"] {
            assert!(warning(in_vain).unwrap().contains("matches no known span"), "{in_vain}");
        }
        assert_eq!(change(Client::of(&profiler), json!({})).1, "app=off,trace");
    });
}
