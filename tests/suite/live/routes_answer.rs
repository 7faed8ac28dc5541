use super::*;
use crate::support::isolated;

#[test]
fn each_route_gives_the_totals_in_its_own_format() {
    isolated(|| {
        let (profiler, client) = serve(listening());
        (0..3).for_each(|_| work(20));
        let snapshot = profiler.snapshot();
        assert_eq!(client.snapshot(""), snapshot);
        assert_eq!(client.text("/report.txt"), snapshot.to_string());
        assert_eq!(client.text("/metrics"), snapshot.to_prometheus());
        assert_eq!(client.protobuf().body, snapshot.to_prometheus_protobuf());
        let page = client.text("/");
        assert!(page.contains("connect-src 'self'") && page.contains(r#""work""#));

        for (path, kind) in [
            ("/", "text/html; charset=utf-8"),
            ("/page.json", "application/json"),
            ("/snapshot.json", "application/json"),
            ("/report.txt", "text/plain; charset=utf-8"),
            ("/metrics", "text/plain; version=0.0.4; charset=utf-8"),
        ] {
            let (get, head) = (client.get(path), client.ask(&format!("HEAD {path}"), &[], ""));
            assert!(get.is_whole() && head.body.is_empty(), "{path}");
            for answer in [get, head] {
                let headers = ["content-type", "cache-control", "x-content-type-options"];
                assert_eq!(answer.status, 200);
                assert_eq!(
                    headers.map(|name| &answer.headers[name]),
                    [kind, "no-store", "nosniff"]
                );
            }
        }
    });
}

#[test]
fn a_profiler_that_has_recorded_nothing_answers_too() {
    let profiler = listening().build().unwrap().1;
    for path in ["/", "/page.json?span=ff", "/metrics", "/snapshot.json?last=1h", "/report.txt"] {
        assert!(!Client::of(&profiler).text(path).is_empty(), "{path}");
    }
}

#[test]
fn a_wrong_path_method_or_query_is_explained() {
    let profiler = listening().token(TOKEN).build().unwrap().1;
    for (request, status, words) in [
        ("GET /metric", 404, "/metrics"),
        ("GET /../Cargo.toml", 404, "/metrics"),
        ("POST /metrics", 405, "use GET"),
        ("GET /control", 405, "use POST"),
        ("GET /report.txt?last=60", 400, "last=60: expected a time such as 60s"),
        ("GET /snapshot.json?last=0s", 400, "last=0s: expected a time"),
        ("GET /snapshot.json?last=99999999999999999999y", 400, "expected a time"),
        ("GET /snapshot.json?lats=60s", 400, "lats=60s: expected only `last`"),
        ("GET /snapshot.json?last=18446744073709551615s1000ms", 400, "expected a time"),
        ("GET /trend.json?from=-1", 400, "from=-1: expected a whole number"),
        ("GET /?last=%1b%3Cb%3E", 400, r"last=\u{1b}<b>: expected"),
    ] {
        let answer = Client::of(&profiler).ask(request, &[BEARER], "");
        assert_eq!(answer.status, status, "{request}");
        assert_eq!(answer.headers["content-type"], "text/plain; charset=utf-8");
        assert!(answer.text().contains(words), "{request}: {}", answer.text());
    }
}

#[test]
fn protobuf_goes_only_to_a_scraper_that_prefers_it() {
    let profiler = listening().build().unwrap().1;
    let client = Client::of(&profiler);
    assert_eq!(
        client.protobuf().headers["content-type"],
        "application/vnd.google.protobuf; proto=io.prometheus.client.MetricFamily; encoding=delimited"
    );
    for (accept, is_protobuf) in [
        ("*/*", false),
        ("application/openmetrics-text;version=1.0.0,text/plain;q=0.5", false),
        ("text/plain;q=0.6, application/vnd.google.protobuf;q=0.5", false),
        ("application/vnd.google.protobuf;q=0", false),
        ("text/plain;q=0.3, application/vnd.google.protobuf; encoding=delimited; q=0.7", true),
    ] {
        let answer = client.ask("GET /metrics", &[&format!("Accept: {accept}")], "");
        assert_eq!(answer.headers["content-type"].contains("protobuf"), is_protobuf, "{accept}");
    }
}

#[test]
fn an_answer_is_compressed_for_a_client_that_accepts_gzip() {
    isolated(|| {
        let (_profiler, client) = serve(listening().label("id"));
        (0..200).for_each(|id| tracing::info_span!("work", id).in_scope(|| advance(id)));
        let unpacked = |answer: &client::Answer| {
            assert!(answer.is_whole() && answer.headers["content-encoding"] == "gzip");
            let mut plain = Vec::new();
            std::io::copy(&mut flate2::read::GzDecoder::new(&answer.body[..]), &mut plain).unwrap();
            plain
        };
        let protobuf = "Accept: application/vnd.google.protobuf";
        for (request, format) in [
            ("GET /metrics", "Accept: */*"),
            ("GET /metrics", protobuf),
            ("GET /snapshot.json", "Accept: */*"),
        ] {
            let plain = client.ask(request, &[format], "");
            let packed = client.ask(request, &[format, "Accept-Encoding: gzip"], "");
            assert!(unpacked(&packed) == plain.body && packed.body.len() * 5 < plain.body.len());
            assert_eq!(packed.headers["content-type"], plain.headers["content-type"]);
            assert!(plain.headers["vary"].contains("accept-encoding"));
        }
        for (accepted, is_gzip) in [
            ("deflate, GZIP;q=0.5, br", true),
            ("*", true),
            ("", false),
            ("identity", false),
            ("br, zstd", false),
            ("gzip;q=0", false),
            ("*, gzip; q=0.0", false),
            ("gzip;q=0.5, identity", false),
        ] {
            let answer =
                client.ask("GET /report.txt", &[&format!("Accept-Encoding: {accepted}")], "");
            assert_eq!(answer.headers.contains_key("content-encoding"), is_gzip, "{accepted}");
        }
    });
}
