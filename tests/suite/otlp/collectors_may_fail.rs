use super::collector::{Answer, Collector};
use super::*;
use crate::support::allocator::growth_in;
use crate::support::*;

/// The error of `finish`, and how many requests it made.
fn finish_against(answers: Vec<Answer>) -> (Option<String>, usize) {
    let collector = Collector::start();
    collector.answer(answers);
    let builder =
        mocked().otlp_endpoint(&collector.url).otlp_timeout(ms(60_000)).finish_timeout(ms(60_000));
    let error = builder.build().unwrap().1.finish().err();
    assert!(error.iter().all(|error| error.is_export() && error.snapshot().unwrap().health().export_failed == 1));
    assert!(error.iter().all(|error| error.snapshot().unwrap().health().export_error == Some(error.to_string())));
    (error.map(|error| error.to_string()), collector.all().len())
}

#[test]
fn only_what_the_specification_allows_is_tried_again() {
    let ok = Answer::status("200 OK");
    for status in [
        "429 Slow",
        "502 Bad",
        "503 Busy\r\nRetry-After: 0",
        "504 Late\r\nRetry-After: Sun, 06 Nov 1994 08:49:37 GMT",
    ] {
        assert_eq!(finish_against(vec![Answer::status(status), ok.clone()]), (None, 2), "{status}");
    }
    assert_eq!(
        finish_against(vec![Answer::Raw(b""), ok.clone()]),
        (None, 2),
        "closed with no answer"
    );
    assert_eq!(
        finish_against(vec![Answer::partial(0, "too old")]),
        (None, 1),
        "a warning is no failure"
    );

    let cases = [
        (Answer::Http("400 Bad", b"\x12\x08bad name".to_vec()), "400 Bad Request: bad name"),
        (
            Answer::Http("500 Oops", b"plain \x1b[2J".to_vec()),
            "500 Internal Server Error: plain \\u{1b}[2J",
        ),
        (Answer::status("307 Away\r\nLocation: /elsewhere"), "307"),
        (Answer::Http("404 No", vec![b'x'; 1 << 20]), "404"),
        (Answer::Http("200 OK", b"<html>".to_vec()), "not in OTLP"),
        (Answer::Raw(b"rubbish\r\n\r\n"), "over HTTP: "),
        (Answer::partial(3, "too old"), "rejected 3 points: too old"),
        (Answer::status("503 Busy\r\nRetry-After: 18446744073709551615"), "503"),
        (Answer::status("429 Slow\r\nRetry-After: Fri, 31 Dec 9999 23:59:59 GMT"), "429"),
    ];
    for (answer, words) in cases {
        let (error, requests) = finish_against(vec![answer, ok.clone()]);
        assert!(
            requests == 1
                && error.as_ref().is_some_and(|error| error.contains(words) && error.len() < 700),
            "{words}: {error:?}"
        );
    }
}

#[test]
fn a_pause_that_was_asked_for_outlasts_the_export() {
    let collector = Collector::start();
    collector.answer([Answer::status("429 Slow\r\nRetry-After: 600"), Answer::status("200 OK")]);
    let profiler = mocked().otlp_endpoint(&collector.url).build().unwrap().1;
    assert!(profiler.flush().is_err());
    assert!(profiler.finish().unwrap_err().to_string().contains("429"));
    assert_eq!(collector.all().len(), 1);
}

#[test]
fn one_that_hangs_holds_up_neither_spans_nor_the_report_and_the_guard_says_so_once() {
    let stderr = isolated(|| {
        let collector = Collector::start();
        collector.answer([Answer::Hang]);
        let builder = mocked()
            .otlp_endpoint(&collector.url)
            .otlp_interval(ms(1))
            .otlp_timeout(std::time::Duration::MAX);
        let guard = builder.finish_timeout(ms(50)).report_stderr(true).init().unwrap();
        collector.next();
        work(1);
        guard.clear();
        work(1);
        drop((guard.finish_on_drop(), guard));
    });
    assert!(stderr.contains("call tree") && stderr.contains("export_failed = 1"), "{stderr}");
    assert_eq!(stderr.matches("cannot export").count(), 1, "{stderr}");
}

#[test]
fn a_retry_that_runs_out_of_time_does_not_hide_why_it_was_needed() {
    let collector = Collector::start();
    collector.answer([Answer::status("503 Busy"), Answer::Hang]);
    let builder = mocked().otlp_endpoint(&collector.url).otlp_timeout(ms(3000));
    let error = builder.finish_timeout(ms(60_000)).build().unwrap().1.finish().unwrap_err();
    assert!(error.to_string().contains("it answered 503"), "{error}");
}

#[test]
fn one_that_is_down_is_named() {
    // Holding the port, though not listening on it, keeps it from any other test.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    let error = mocked()
        .otlp_endpoint(&url)
        .otlp_timeout(ms(500))
        .build()
        .unwrap()
        .1
        .finish()
        .unwrap_err()
        .to_string();
    assert!(
        error.starts_with(&format!("cannot export to {url}/v1/metrics"))
            && error.contains("refused"),
        "{error}"
    );
}

#[test]
fn an_outage_takes_no_memory_and_running_totals_are_whole_after_it() {
    let child = Child::new(|| {
        let (collector, delta) = (Collector::start(), std::env::var("DELTA").unwrap() == "yes");
        let profiler = install(mocked().otlp_endpoint(&collector.url).otlp_delta(delta));
        work(1);
        profiler.flush().unwrap();
        let before = collector.only().export;
        collector.answer([Answer::status("500 Down")]);
        let outage = || {
            (0..100).for_each(|_| drop((work(1), profiler.flush().unwrap_err(), collector.all())))
        };
        outage();
        assert!(growth_in(outage) < 300_000);
        collector.answer([Answer::status("200 OK")]);
        work(1);
        let last = profiler.finish().unwrap();
        assert!(last.health().export_failed == 200 && last.to_string().contains("it answered 500"));

        let after = collector.only().export;
        let totals = ["span.entries", "health.export_failed"].map(|name| total(&after, name));
        assert_eq!(totals, [if delta { 1.0 } else { 202.0 }, 200.0]);
        let [before, after] =
            [&before, &after].map(|export| histogram(export, "span.host.duration").unwrap());
        assert_eq!(after.count as f64, totals[0]);
        assert_eq!(after.start_time_unix_nano == before.start_time_unix_nano, !delta);
    });
    child.run(&[("DELTA", "yes")]);
    child.run(&[("DELTA", "no")]);
}

#[test]
fn what_the_server_took_is_not_repeated_in_the_next_delta() {
    isolated(|| {
        let collector = Collector::start();
        collector.answer([
            Answer::partial(1, "too old"),
            Answer::Http("200 OK", b"OK".to_vec()),
            Answer::status("200 OK"),
        ]);
        let profiler = install(mocked().otlp_endpoint(&collector.url).otlp_delta(true));
        work(1);
        assert!(profiler.flush().is_err());
        work(1);
        assert!(profiler.flush().is_err() && profiler.finish().is_ok());
        assert_eq!(
            Vec::from_iter(
                collector.all().iter().map(|request| total(&request.export, "span.entries"))
            ),
            [1.0, 1.0, 0.0]
        );
    });
}

#[test]
fn finish_overtakes_an_export_that_is_backing_off() {
    isolated(|| {
        let collector = Collector::start();
        collector.answer([
            Answer::status("503 Busy"),
            Answer::status("503 Busy"),
            Answer::status("200 OK"),
        ]);
        let builder = mocked().otlp_endpoint(&collector.url).otlp_delta(true).otlp_interval(ms(1));
        let profiler = install(builder.finish_timeout(ms(60_000)));
        collector.next();
        work(1);
        profiler.finish().unwrap();
        assert_eq!(
            collector
                .all()
                .iter()
                .skip(1)
                .map(|request| total(&request.export, "span.entries"))
                .sum::<f64>(),
            1.0
        );
    });
}

#[test]
fn tls_trusts_only_the_certificate_given() {
    let ((certified, trusted), (_, other)) = (certificate(), certificate());
    let collector = Collector::with_tls(&certified);
    let builder = || mocked().otlp_endpoint(&collector.url).finish_timeout(ms(60_000));
    let finish = |builder: tracing_gpu::Builder| builder.build().unwrap().1.finish();
    for builder in [builder(), builder().otlp_certificate(other.path())] {
        let error = finish(builder).unwrap_err();
        assert!(error.to_string().contains("certificate"), "{error}");
    }
    finish(builder().otlp_certificate(trusted.path())).unwrap();
    collector.only();
}

#[test]
fn threads_that_flush_at_once_are_all_served_and_double_nothing() {
    isolated(|| {
        let collector = Collector::start();
        let profiler = install(
            mocked().otlp_endpoint(&collector.url).otlp_delta(true).finish_timeout(ms(60_000)),
        );
        let flushes = || (0..20).for_each(|_| (work(1), profiler.flush().unwrap()).0);
        std::thread::scope(|scope| drop([(); 4].map(|()| scope.spawn(flushes))));
        assert_eq!(
            collector
                .all()
                .iter()
                .map(|request| total(&request.export, "span.entries"))
                .sum::<f64>(),
            80.0
        );
    });
}

#[test]
fn the_last_export_goes_round_a_request_that_hangs() {
    isolated(|| {
        let collector = Collector::start();
        collector.answer([Answer::Hang, Answer::status("200 OK")]);
        let builder = mocked().otlp_endpoint(&collector.url).otlp_interval(ms(1));
        let profiler =
            install(builder.otlp_timeout(std::time::Duration::MAX).finish_timeout(ms(60_000)));
        collector.next();
        work(1);
        profiler.finish().unwrap();
        assert_eq!(total(&collector.only().export, "span.entries"), 1.0);
    });
}
