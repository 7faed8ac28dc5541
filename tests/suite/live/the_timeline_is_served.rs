use super::*;
use crate::support::isolated;
use crate::timeline::{batch, longer_than, ordinary, pftrace};

#[test]
fn whole_or_one_slow_call_and_only_to_this_machine() {
    isolated(|| {
        let (_profiler, client) = serve(listening().detail("batch_id"));
        ordinary(0..10);
        batch(10, 400);
        assert_eq!(pftrace::read(&client.get("/timeline.pftrace").body).named("batch").len(), 11);

        let json: serde_json::Value = serde_json::from_str(&client.text("/snapshot.json")).unwrap();
        let call =
            client.get(&format!("/timeline.pftrace?call={}", json["slow_calls"][0]["number"]));
        assert_eq!(pftrace::read(&call.body).named("kv_alloc")[0].ns, Some(400_200_000));
        let status = |query| client.get(&format!("/timeline.pftrace?{query}")).status;
        assert_eq!(["call=99999", "call=x", "last=1s"].map(status), [404, 400, 400]);
        assert_eq!(client.ask("GET /timeline.pftrace", &["Host: example.org"], "").status, 401);
    });
}

#[test]
fn the_page_gets_a_call_by_its_key_and_only_on_this_machine() {
    isolated(|| {
        let (_profiler, client) = serve(listening().detail("batch_id"));
        ordinary(0..100);
        batch(100, 400);
        let json =
            |path: &str| serde_json::from_str::<serde_json::Value>(&client.text(path)).unwrap();
        let listed = json("/page.json")["slow"]["stalls"]["calls"][0].take();
        let path = format!("/call.json?key={}", listed["key"].as_str().unwrap());
        let call = json(&path)["call"].take();
        assert_eq!(call["clauses"], listed["clauses"]);

        let hex = call["file"].as_str().unwrap();
        let byte = |at: usize| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let file = Vec::from_iter((0..hex.len()).step_by(2).map(byte));
        assert_eq!(pftrace::read(&file).named("kv_alloc")[0].ns, Some(400_200_000));

        assert_eq!(client.text("/call.json?key=1"), r#"{"call":null}"#);
        for path in [&path, "/trend.json"] {
            assert_eq!(client.ask(&format!("GET {path}"), &["Host: example.org"], "").status, 401);
        }
    });
}

#[test]
fn unless_it_is_turned_off() {
    isolated(|| {
        let answer = serve(listening().timeline("off")).1.get("/timeline.pftrace");
        assert!(answer.status == 404 && answer.text().contains("TRACING_GPU_TIMELINE=on"));
    });
}

#[test]
fn each_window_has_its_own_slow_calls() {
    isolated(|| {
        let (_profiler, client) = serve(listening());
        for (stall, then_seconds) in
            [(900, 1800), (800, 0), (700, 0), (300, 400), (100, 30), (20, 2)]
        {
            ordinary(0..100);
            batch(0, stall);
            for _ in 0..then_seconds.min(20) {
                advance(then_seconds * 1000 / then_seconds.min(20));
                client.snapshot("?last=1s");
            }
        }
        let slowest =
            |last: &str| longer_than(&client.snapshot(&format!("?last={last}")), 0).remove(0);
        assert_eq!(
            ["all", "15m", "60s", "10s"].map(slowest),
            ["batch 902", "batch 802", "batch 102", "batch 22"]
        );
    });
}
