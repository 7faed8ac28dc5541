use tracing::{Level, info, info_span, instrument, trace_span};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{EnvFilter, reload};

use super::{logger, same_log, set_up};
use crate::support::*;

#[instrument]
fn step() -> u32 {
    trace_span!("child").in_scope(|| advance(1));
    7
}

fn costly() -> u32 {
    eprintln!("evaluated");
    0
}

fn in_every_set_up(work: fn()) -> [String; 3] {
    let child = Child::new(|| {
        let profiler = set_up(mocked(), logger().with_filter(EnvFilter::new("info"))).unwrap();
        (0..100).for_each(|_| work());
        assert_eq!(tree(&profiler.snapshot()), ["step 100 100 0", "step/child 100 100 100"]);
    });
    ["init_with", "layer first", "layer last"].map(|setup| child.run(&[("SETUP", setup)]))
}

#[test]
fn a_call_in_the_argument_of_an_event_counts() {
    for log in in_every_set_up(|| info!("loss {}", step())) {
        assert_eq!(log.matches("loss 7").count(), 100);
    }
}

#[test]
fn a_call_after_a_question_counts() {
    in_every_set_up(|| assert!(tracing::enabled!(Level::INFO) && step() == 7));
}

#[test]
fn a_record_that_is_off_is_not_evaluated() {
    let child = Child::new(|| {
        set_up(mocked(), logger().with_filter(EnvFilter::new("info")));
        log::debug!("{}", costly());
        tracing::debug!("{}", costly());
        log::info!("bridged");
        assert_eq!(log::max_level(), log::LevelFilter::Info);
    });
    let log = same_log(&child, &[]);
    assert!(log.contains("bridged") && !log.contains("evaluated"), "{log}");
}

/// The reload itself raises `log`'s level to ours, and we learn of that from the next record.
#[test]
fn a_reloaded_filter_is_followed_and_costs_one_evaluation() {
    let log = isolated(|| {
        let (filter, handle) = reload::Layer::new(LevelFilter::WARN);
        let profiler = mocked().init_with(logger().with_filter(filter)).unwrap();
        for level in [LevelFilter::WARN, LevelFilter::INFO, LevelFilter::ERROR] {
            handle.reload(level).unwrap();
            (0..5).for_each(|_| log::debug!("{}", costly()));
            info_span!("request").in_scope(|| log::info!("at {level}"));
        }
        assert_eq!(row(&profiler, "request", &[]).entries(), 3);
    });
    assert_eq!(log.matches("evaluated").count(), 3, "{log}");
    let lines: Vec<&str> = log.lines().filter(|line| line.contains(" at ")).collect();
    assert!(matches!(lines[..], [only] if only.contains("request:") && only.ends_with("at info")));
}

#[test]
fn a_program_that_has_a_logger_for_log_keeps_it() {
    let log = isolated(|| {
        env_logger::Builder::new().filter_level(log::LevelFilter::Debug).init();
        let _profiler = mocked().init_with(logger().with_filter(LevelFilter::INFO)).unwrap();
        log::debug!("by log");
        info!("by tracing");
        assert_eq!(log::max_level(), log::LevelFilter::Debug);
    });
    assert!(log.contains("by log") && log.contains("by tracing"), "{log}");
}

#[test]
fn a_second_subscriber_is_an_error_that_leaves_log_alone() {
    isolated(|| {
        let _first = mocked().init().unwrap();
        let error = mocked().init_with(logger()).unwrap_err();
        assert!(error.is_subscriber_set() && error.to_string().starts_with("init_with: "));
        assert_eq!(log::max_level(), log::LevelFilter::Off);
    });
}

#[test]
fn our_filter_still_filters_for_a_layer_that_is_not_ours() {
    let log = isolated(|| {
        let (_, profiler) = mocked().filter("info").build().unwrap();
        let events = tracing_subscriber::fmt::format::FmtSpan::NEW;
        let theirs = tracing_subscriber::fmt::layer().with_span_events(events);
        let theirs = theirs.with_writer(std::io::stderr).with_filter(profiler.filter());
        let sees_all = tracing_subscriber::fmt::layer().with_writer(std::io::sink);
        tracing_subscriber::registry().with(theirs).with(sees_all).init();
        info_span!("chosen").in_scope(|| trace_span!("other").in_scope(|| info!("event")));
    });
    assert!(log.contains("chosen") && !log.contains("other") && !log.contains("event"), "{log}");
}
