use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use tracing_gpu::{Profiler, Snapshot};
use tracing_subscriber::prelude::*;

use super::{Desk, Outcome};
use crate::live::client::Client;
use crate::live::{TOKEN, listening, serve, work};
use crate::support::{advance, isolated};

fn url(profiler: &Profiler) -> String {
    format!("http://{}", Client::of(profiler).0)
}

/// Runs `report` against a server that gives this answer, and returns the request's head too.
fn against(answer: &str, variables: &[(&str, &str)]) -> (Outcome, Vec<String>) {
    against_address("http://HOST/app/", answer, variables)
}

/// `HOST` in the address stands for the server's.
fn against_address(
    address: &str,
    answer: &str,
    variables: &[(&str, &str)],
) -> (Outcome, Vec<String>) {
    let (socket, answer) = (TcpListener::bind("127.0.0.1:0").unwrap(), answer.to_owned());
    let arguments = format!(
        "report {} --last 1m",
        address.replace("HOST", &socket.local_addr().unwrap().to_string())
    );
    let server = std::thread::spawn(move || {
        let mut stream = socket.accept().unwrap().0;
        let lines = BufReader::new(&stream).lines().map(Result::unwrap);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        stream.write_all(format!("HTTP/1.1 {answer}").as_bytes()).unwrap();
        head
    });
    let outcome = Outcome::of(Desk::new().command(&arguments).envs(variables.iter().copied()));
    (outcome, server.join().unwrap())
}

#[test]
fn the_last_minute_of_two_live_ranks_names_the_straggler_of_that_minute() {
    isolated(|| {
        let ranks = [0, 1].map(|rank| {
            let (layer, profiler) = listening().rank(rank).build().unwrap();
            (tracing::Dispatch::new(tracing_subscriber::registry().with(layer)), profiler)
        });
        // The calls take under the history's shortest step, so its own tick can add nothing to it.
        let a_minute = |times: [u64; 2]| {
            for ((dispatch, _), ms) in ranks.iter().zip(times) {
                tracing::dispatcher::with_default(dispatch, || work(ms));
            }
            advance(60_000 - times[0] - times[1]);
            ranks.iter().for_each(|(_, profiler)| _ = Client::of(profiler).snapshot(""));
        };
        a_minute([700, 100]);
        a_minute([100, 300]);
        let (desk, both) =
            (Desk::new(), format!("report {} {}/", url(&ranks[0].1), url(&ranks[1].1)));
        let whole = Snapshot::merge(ranks.iter().map(|(_, profiler)| profiler.snapshot())).unwrap();
        assert_eq!(desk.out(&both), whole.to_string());
        assert!(desk.out(&both).contains("rank 0 spends 2.0 times the median in work"));
        let recent = desk.out(&format!("{both} --last 60s"));
        assert!(recent.contains("rank 1 spends 3.0 times the median in work"), "{recent}");
    });
}

#[test]
fn a_rank_that_has_just_restarted_makes_no_straggler_of_the_other() {
    isolated(|| {
        let half_a_minute_of = |rank: u32| {
            let (layer, profiler) = listening().rank(rank).build().unwrap();
            let dispatch = tracing::Dispatch::new(tracing_subscriber::registry().with(layer));
            tracing::dispatcher::with_default(&dispatch, || {
                work(if rank == 0 { 200 } else { 100 })
            });
            advance(29_900 - 100 * u64::from(rank == 0));
            (dispatch, profiler)
        };
        let ranks = [0, 1].map(half_a_minute_of);
        let both = format!("report {} {} --last 60s", url(&ranks[0].1), url(&ranks[1].1));
        let report = Desk::new().out(&both);
        assert!(report.contains("cover from 30.0 s to 60.0 s"), "{report}");
        assert!(!report.contains("times the median"), "{report}");
    });
}

#[test]
fn a_snapshot_that_was_saved_from_an_address_can_be_subtracted_from_it() {
    isolated(|| {
        let (desk, (profiler, _)) = (Desk::new(), serve(listening()));
        work(100);
        desk.out(&format!("report {}/snapshot.json -o before.json", url(&profiler)));
        work(7);
        let since = desk.out(&format!("report {} --since before.json -f folded", url(&profiler)));
        assert_eq!(since, "work 7000000\n");
    });
}

#[test]
fn the_address_that_a_process_prints_reads_its_details() {
    isolated(|| {
        let (desk, (profiler, _)) = (Desk::new(), serve(listening().detail("request_id")));
        let _in_flight = tracing::info_span!("request", request_id = "r-4711").entered();
        work(60_000);
        let printed = profiler.page_address().unwrap();
        let (bare, token) = printed.split_once("?token=").unwrap();
        let with_token = desk.out(&format!("report {printed} -f json"));
        assert!(with_token.contains("r-4711") && !with_token.contains(token), "{with_token}");
        for (query, why) in [("", "set TRACING_GPU_TOKEN"), ("?token=old", "it did not accept")] {
            let Outcome { out, errors, .. } = desk.run(&format!("report {bare}{query} -f json"));
            assert!(out.contains("\"work\"") && !out.contains("r-4711"), "{out}");
            assert!(errors.contains(&format!("left out the details; {why}")), "{errors}");
        }
    });
}

#[test]
fn the_token_is_sent_as_a_bearer_and_follows_no_redirect_or_proxy() {
    let other = TcpListener::bind("127.0.0.1:0").unwrap();
    let elsewhere = format!("http://{}", other.local_addr().unwrap());
    let (outcome, head) = against(
        &format!("307 Away\r\nLocation: {elsewhere}\r\nContent-Length: 0\r\n\r\n"),
        &[("TRACING_GPU_TOKEN", TOKEN), ("ALL_PROXY", &elsewhere), ("http_proxy", &elsewhere)],
    );
    assert_eq!(head[0], "GET /app/snapshot.json?last=60000ms HTTP/1.1");
    assert!(head.contains(&format!("authorization: Bearer {TOKEN}")), "{head:?}");
    assert!(outcome.errors.contains("it answered 307") && !outcome.errors.contains(TOKEN));
    other.set_nonblocking(true).unwrap();
    assert!(other.accept().is_err());
}

#[test]
fn an_address_with_a_secret_of_its_own_gets_no_other_and_is_shown_without_it() {
    for (address, authorization) in [
        ("http://HOST/?token=s3cret#span=step", "Bearer s3cret"),
        ("http://HOST/snapshot.json?token=s3cret", "Bearer s3cret"),
        ("http://HOST/report.txt?token=s3cret", "Bearer s3cret"),
        ("http://me:s3cret@HOST", "Basic bWU6czNjcmV0"),
    ] {
        let (outcome, head) =
            against_address(address, "404 No\r\n\r\n", &[("TRACING_GPU_TOKEN", TOKEN)]);
        assert_eq!(head[0], "GET /snapshot.json?last=60000ms HTTP/1.1");
        let sent =
            Vec::from_iter(head.iter().filter_map(|line| line.strip_prefix("authorization: ")));
        assert_eq!(sent, [authorization]);
        let errors = outcome.errors;
        assert!(errors.contains("http://127.0.0.1:") && !errors.contains("s3cret"), "{errors}");
    }
}

#[test]
fn a_401_says_whether_the_token_is_missing_or_wrong() {
    let (missing, head) = against("401 No\r\n\r\n", &[]);
    assert!(missing.errors.contains("set TRACING_GPU_TOKEN to the process's token"));
    assert!(!head.iter().any(|line| line.starts_with("authorization")), "{head:?}");
    let echo = format!("401 No\r\n\r\nbad header: Bearer {TOKEN}");
    let errors = against(&echo, &[("TRACING_GPU_TOKEN", TOKEN)]).0.errors;
    assert!(errors.contains("did not accept the token in TRACING_GPU_TOKEN"), "{errors}");
    assert!(errors.contains("bad header") && !errors.contains(TOKEN), "{errors}");
    let errors = against_address("http://HOST/?token=abc", "401 No\r\n\r\n", &[]).0.errors;
    assert!(errors.contains("did not accept the token in the address"), "{errors}");
    let errors = against("401 No\r\nWWW-Authenticate: Basic realm=\"x\"\r\n\r\n", &[]).0.errors;
    assert!(errors.contains("user:password@") && !errors.contains("token"), "{errors}");
}

#[test]
fn a_failure_names_the_address_and_the_cause() {
    for (answer, words) in [
        (
            "401 No\r\n\r\nthis needs \x1b[2J",
            r#"it answered 401 Unauthorized: "this needs \u{1b}[2J""#,
        ),
        ("200 OK\r\n\r\n<html>", "it is not a snapshot"),
        ("200 OK\r\n\r\n{\"version\": 1, \"spa", "cut short"),
    ] {
        let Outcome { status, errors, .. } = against(answer, &[]).0;
        assert!(status == 2 && errors.contains("http://127.0.0.1:"), "{errors}");
        assert!(errors.contains(words), "{errors}");
    }
    // Holding the port, though not listening on it, keeps it from any other test.
    let (desk, closed) = (Desk::new(), tokio::net::TcpSocket::new_v4().unwrap());
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = closed.local_addr().unwrap();
    let error = desk.error(&format!("report http://{address}"));
    assert!(error.contains(&format!("http://{address}: ")) && error.contains("refused"), "{error}");
    assert!(desk.error(&format!("report https://{address}")).contains("only http:// can be read"));
    let mut command = desk.command(&format!("report http://{address}"));
    let errors = Outcome::of(command.env("TRACING_GPU_TOKEN", "s3cret\nline")).errors;
    assert!(errors.contains("TRACING_GPU_TOKEN") && !errors.contains("s3cret"), "{errors}");
}
