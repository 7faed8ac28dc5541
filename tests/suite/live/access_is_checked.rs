use super::*;
use crate::support::Child;

const PRIVATE: [&str; 7] = [
    "GET /",
    "GET /page.json",
    "GET /trend.json",
    "GET /call.json",
    "GET /snapshot.json",
    "GET /report.txt",
    "GET /timeline.pftrace",
];
const ELSEWHERE: &str = "Host: gpu7.example:9464";

#[test]
fn with_no_token_only_localhost_reads_more_than_the_metrics_and_no_one_controls() {
    let profiler = listening().build().unwrap().1;
    let status = |request, headers: &[&str]| Client::of(&profiler).ask(request, headers, "").status;
    for host in ["localhost", "LocalHost:8080", "127.0.0.1:1", "127.0.0.2", "[::1]:9464"] {
        let host = format!("Host: {host}");
        assert_eq!(PRIVATE.map(|request| status(request, &[&host])), [200; 7], "{host}");
    }
    for host in ["example.com", "localhost.example.com", "127.0.0.1.example", "192.0.2.1", ""] {
        let host = format!("Host: {host}");
        assert_eq!(PRIVATE.map(|request| status(request, &[&host, BEARER])), [403; 7], "{host}");
        assert_eq!(status("GET /metrics", &[&host]), 200);
    }
    let with_no_host = Client::of(&profiler).send("GET /report.txt HTTP/1.0\r\n\r\n");
    assert_eq!(client::Answer::read(with_no_host).status, 403);
    for headers in [&[][..], &[BEARER], &["Authorization: Bearer "]] {
        let answer = Client::of(&profiler).ask("POST /control", headers, r#"{"enabled": false}"#);
        assert!(answer.status == 403 && answer.text().contains("TRACING_GPU_TOKEN"));
    }
    assert!(profiler.is_enabled());
}

#[test]
fn only_the_whole_token_as_a_bearer_lets_a_program_in_even_from_loopback() {
    let profiler = listening().token(TOKEN).build().unwrap().1;
    let ask = |request, headers: &[&str]| Client::of(&profiler).ask(request, headers, "{}");
    for request in PRIVATE.into_iter().chain(["POST /control"]) {
        for right in [BEARER, "authorization: bearer s3cret-Tok3n"] {
            assert_eq!(ask(request, &[ELSEWHERE, right]).status, 200, "{request}");
        }
        for wrong in [
            "Accept: */*",
            "Authorization: Bearer",
            "Authorization: Bearer s3cret-Tok3",
            "Authorization: Bearer s3cret-Tok3n0",
            "Authorization: Bearer s3cret-tok3n",
            "Authorization: Basic s3cret-Tok3n",
            "Authorization: s3cret-Tok3n",
        ] {
            for answer in [ask(request, &[ELSEWHERE, wrong]), ask(request, &[wrong])] {
                assert_eq!((answer.status, &*answer.headers["www-authenticate"]), (401, "Bearer"));
            }
        }
    }
    assert_eq!(ask("GET /metrics", &[ELSEWHERE]).status, 200);
}

#[test]
fn the_token_is_in_no_output() {
    let child = Child::new(|| {
        let builder = tracing_gpu::Builder::from_env().unwrap();
        eprintln!("{builder:?}");
        let profiler = builder.init_with(crate::logs::logger()).unwrap();
        let client = Client::of(&profiler);
        work(1);
        assert_eq!(client.control("{}").status, 200);
        for request in PRIVATE.into_iter().chain(["GET /metrics", "POST /control", "GET /none"]) {
            for headers in [[ELSEWHERE, BEARER], [ELSEWHERE, "Authorization: Bearer wrong"]] {
                let answer = client.ask(request, &headers, "{}");
                eprintln!("{:?} {}", answer.headers, answer.text());
            }
        }
        eprintln!("{profiler:?} {:?}", profiler.finish().unwrap());
    });
    let folder = tempfile::tempdir().unwrap();
    let files = ["txt", "json", "html"].map(|end| format!("{}/run.{end}", folder.path().display()));
    let stderr = child.run(&[
        ("TRACING_GPU_LISTEN", "0"),
        ("TRACING_GPU_TOKEN", TOKEN),
        ("TRACING_GPU_REPORT", &format!("stderr,{}", files.join(","))),
    ]);
    for output in files.map(|file| std::fs::read_to_string(file).unwrap()).iter().chain([&stderr]) {
        assert!(output.contains("work") && !output.contains("s3cret"));
    }
}

#[test]
fn a_token_that_cannot_be_sent_is_refused_without_being_repeated() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    let child = Child::new(|| {
        let error = tracing_gpu::Builder::from_env().unwrap_err();
        eprintln!("{error} {error:?}");
    });
    for token in [&b"s3cret token"[..], b"s3cret\xff"] {
        let stderr = child.run(&[("TRACING_GPU_TOKEN", OsStr::from_bytes(token))]);
        assert!(
            stderr.starts_with("TRACING_GPU_TOKEN: ") && !stderr.contains("s3cret"),
            "{stderr}"
        );
    }
    for token in ["", "s3cret\n", &"s3cret".repeat(200)] {
        let error = listening().token(token).build().unwrap_err().to_string();
        assert!(error.starts_with("token: ") && !error.contains("s3cret"), "{error}");
    }
}
