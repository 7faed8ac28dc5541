//! A proxy on the same host makes anyone look like loopback, so loopback alone never gets details.

use serde_json::Value;
use tracing::info_span;

use super::client::Answer;
use super::*;
use crate::support::{Child, isolated};
use crate::timeline::pftrace;

/// Each value of a detail has this in it, and nothing else does.
const MARK: &str = "alice";

/// Puts details in each place that can have them: a stall, its links, the calls that it delayed, a
/// stuck call, and the timeline's entries, calls and open slices.
fn work_with_details() {
    for round in 0..200 {
        let request = info_span!("request", user = format!("{MARK}-{round}"));
        request.in_scope(|| {});
        let batch = info_span!("batch", batch = format!("of-{MARK}-{round}"));
        batch.follows_from(&request);
        batch.in_scope(|| {
            info_span!("alloc").in_scope(|| advance(if round == 150 { 900 } else { 2 }))
        });
        request.in_scope(|| {});
    }
    std::mem::forget(info_span!("request", user = format!("{MARK}-stuck")).entered());
    advance(60_000);
}

fn has_details(answer: &Answer) -> bool {
    let in_hex: String = MARK.bytes().map(|byte| format!("{byte:02x}")).collect();
    answer.text().contains(MARK) || answer.text().contains(&in_hex)
}

fn made_token(profiler: &Profiler) -> String {
    profiler.page_address().unwrap().split_once("/?token=").unwrap().1.to_owned()
}

#[test]
fn with_no_token_no_route_gives_loopback_a_detail_and_the_made_token_gives_them_all() {
    isolated(|| {
        let (profiler, client) = serve(listening().detail("user").detail("batch"));
        work_with_details();
        let bearer = format!("Authorization: Bearer {}", made_token(&profiler));
        let ask = |path: &str, headers: &[&str]| client.ask(&format!("GET {path}"), headers, "");
        let json = |path| serde_json::from_slice::<Value>(&ask(path, &[&bearer]).body).unwrap();

        let snapshot = json("/snapshot.json");
        let stall = &snapshot["slow_calls"][0];
        for place in
            [&stall["details"], &stall["links"], &stall["delayed"], &snapshot["open_calls"]]
        {
            assert!(place.to_string().contains(MARK), "the test needs details in {stall}");
        }
        let key = json("/page.json")["slow"]["stalls"]["calls"][0]["key"].take();
        for path in [
            "/",
            "/?last=all",
            "/page.json",
            "/page.json?last=60s",
            &format!("/call.json?key={}", key.as_str().unwrap()),
            "/snapshot.json",
            "/snapshot.json?last=60s",
            "/report.txt",
            "/report.txt?last=60s",
            "/timeline.pftrace",
            &format!("/timeline.pftrace?call={}", stall["number"]),
        ] {
            let whole = ask(path, &[&bearer, "Host: gpu7.example"]);
            assert!(whole.status == 200 && has_details(&whole), "{path}");
            for headers in [&[][..], &["Authorization: Bearer wrong"], &["Cookie: tracing_gpu_0="]]
            {
                let bare = ask(path, headers);
                assert!(bare.status == 200 && !has_details(&bare), "{path}: {}", bare.text());
                assert!(bare.text().contains("alloc"), "{path} has all else");
            }
            assert_eq!(ask(path, &["Host: gpu7.example"]).status, 401, "{path}");
        }
        for path in ["/metrics", "/trend.json", "/none", "/timeline.pftrace?call=0x", "/?last=x"] {
            assert!(!has_details(&ask(path, &[])), "{path}");
        }
        assert!(!has_details(&client.protobuf()));
        assert_eq!(pftrace::read(&client.get("/timeline.pftrace").body).named("batch").len(), 200);

        for path in ["/page.json", "/report.txt"] {
            let says_so =
                |headers: &[&str]| ask(path, headers).text().contains("are left out. To see");
            assert_eq!([says_so(&[]), says_so(&[&bearer])], [true, false], "{path}");
        }
    });
}

#[test]
fn a_made_token_is_new_each_time_and_controls_nothing() {
    let [one, other] = [(); 2].map(|()| listening().detail("user").build().unwrap().1);
    let token = made_token(&one);
    assert!(token.len() == 32 && token != made_token(&other), "{token}");
    let bearer = format!("Authorization: Bearer {token}");
    let answer = Client::of(&one).ask("POST /control", &[&bearer], r#"{"enabled": false}"#);
    assert!(answer.status == 403 && one.is_enabled());
}

#[test]
fn an_address_with_a_token_is_printed_only_if_details_are_named_and_no_token_is_set() {
    let child = Child::new(|| {
        let profiler = tracing_gpu::init().unwrap();
        eprintln!("{}\n{}", Client::of(&profiler).0, profiler.page_address().unwrap());
    });
    let run = |more: &[(&str, &str)]| {
        let always = [("TRACING_GPU_LISTEN", "0"), ("TRACING_GPU_REPORT", "none")];
        let stderr = child.run(&[&always, more].concat());
        let address = stderr.lines().nth_back(1).unwrap();
        Vec::from_iter(stderr.lines().skip(1).map(|line| line.replace(address, "ADDRESS")))
    };
    let details = ("TRACING_GPU_DETAILS", "user");
    for settings in [&[][..], &[details, ("TRACING_GPU_TOKEN", TOKEN)]] {
        assert_eq!(run(settings), ["ADDRESS", "http://ADDRESS"]);
    }
    let lines = run(&[details]);
    assert!(lines[2].starts_with("http://ADDRESS/?token="), "{lines:?}");
    assert_eq!(
        lines[0],
        format!("tracing-gpu: to see the page with its details, open {}", lines[2])
    );
}
