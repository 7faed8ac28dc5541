use super::collector::{Answer, Collector};
use crate::support::*;

#[test]
fn each_is_told_once_as_it_begins_and_once_as_it_ends() {
    let stderr = isolated(|| {
        let collector = Collector::start();
        let builder = mocked().otlp_endpoint(&collector.url).otlp_interval(ms(1));
        let profiler = install(builder.otlp_timeout(ms(60_000)).finish_timeout(ms(60_000)));
        for status in ["200 OK", "500 Down", "200 OK", "404 Gone", "200 OK"] {
            collector.answer([Answer::status(status)]);
            collector.all();
            (0..5).for_each(|_| drop(collector.next()));
            eprintln!("after {status}");
        }
        profiler.finish().unwrap();
    });
    let expected = [
        "after 200",
        "it answered 500",
        "after 500",
        "tracing-gpu: the export works again",
        "after 200",
        "it answered 404",
        "after 404",
        "tracing-gpu: the export works again",
        "after 200",
    ];
    assert_eq!(stderr.lines().count(), expected.len(), "{stderr}");
    assert!(stderr.lines().zip(expected).all(|(line, words)| line.contains(words)), "{stderr}");
}

#[test]
fn one_that_begins_at_finish_is_left_to_its_error() {
    let stderr = isolated(|| {
        let collector = Collector::start();
        collector.answer([Answer::status("500 Down")]);
        let profiler = install(mocked().otlp_endpoint(&collector.url));
        assert!(profiler.finish().unwrap_err().is_export());
    });
    assert_eq!(stderr, "");
}

#[test]
fn a_collectors_warning_is_told_once_with_no_secret_and_is_no_failure() {
    let stderr = isolated(|| {
        let collector = Collector::start();
        let answers = ["", "s3cret expires\n", "s3cret expires\n", "use gzip"];
        collector.answer(answers.map(|message| Answer::partial(0, message)));
        let profiler = install(mocked().otlp_endpoint(&collector.url).otlp_header("key", "s3cret"));
        (0..3).for_each(|_| profiler.flush().unwrap());
        assert!(profiler.finish().unwrap().health().is_clean());
    });
    let warns = "tracing-gpu: the collector took the export, and warns: ";
    assert_eq!(stderr, format!("{warns}<hidden> expires\\n\n{warns}use gzip\n"));
}
