use super::*;
use crate::support::allocator::growth_in;

#[test]
fn a_span_that_is_entered_once_lasts_as_long_as_that_entry() {
    everywhere(mocked, |profiler| {
        let span = info_span!("load");
        span.in_scope(|| advance(5));
        info_span!("train").in_scope(|| advance(1000));
        elsewhere(|| drop(span));
        assert_eq!(calls(profiler, "load"), (1, 5));
    });
}

/// tower-http enters its span for the service's `call` and for each poll, and not as it is dropped.
#[test]
fn a_request_that_times_out_lasts_until_it_is_dropped_with_or_without_children() {
    everywhere(mocked, |profiler| {
        for children in 0..3 {
            let request = info_span!("request");
            request.in_scope(|| {});
            let inner = request.in_scope(|| {
                let fetch = (children > 0).then(|| hang(info_span!("fetch")));
                (fetch, (children > 1).then(|| info_span!("queue", gpu.wait = true)))
            });
            advance(2000);
            elsewhere(|| drop((inner, request)));
        }
        assert_eq!(calls(profiler, "request"), (3, 6000));
        let report = profiler.snapshot().to_string();
        let line = report.lines().rfind(|line| line.starts_with("request")).unwrap();
        assert_eq!(Vec::from_iter(line.split_whitespace())[..4], ["request", "3", "6.00", "s"]);
    });
}

#[test]
fn a_child_does_not_lengthen_its_parent_and_still_has_its_labels() {
    everywhere(
        || mocked().label("model"),
        |profiler| {
            let (sender, spawned) = std::sync::mpsc::channel();
            let handler = async move {
                yield_once().await;
                info_span!("helper").in_scope(|| sender.send(info_span!("task")).unwrap());
            };
            let mut request = started(handler.instrument(info_span!("request", model = "chat")));
            advance(50);
            assert!(poll(&mut request).is_ready());
            drop(request);
            let request = || row(profiler, "request", &[("model", "chat")]);
            // A layer hears of the end only when the child closes.
            assert_eq!(request().in_flight(), u64::from(is_a_layer()));

            let task = spawned.recv().unwrap();
            elsewhere(|| call(task, 10_000));
            assert_eq!((request().closed(), request().lifetime()), (1, Some(ms(50))));
            assert_eq!(request().in_flight(), 0);
            assert_eq!(row(profiler, "task", &[("model", "chat")]).lifetime(), Some(ms(10_000)));
        },
    );
}

#[test]
fn a_clone_that_a_job_holds_does_and_is_shown_as_a_call() {
    everywhere(mocked, |profiler| {
        let span = info_span!("handler");
        let job = span.clone();
        call(span, 50);
        assert_eq!(row(profiler, "handler", &[]).in_flight(), 1);
        info_span!("other").in_scope(|| advance(100));
        elsewhere(|| drop(job));
        assert_eq!(calls(profiler, "handler"), (1, 150));
        let report = profiler.snapshot().to_string();
        assert!(report.contains("handler (polls)") && report.contains("total latency"), "{report}");
    });
}

#[test]
fn a_link_by_id_does_not() {
    everywhere(mocked, |profiler| {
        let span = info_span!("handler");
        let id = span.id();
        call(span, 50);
        info_span!("batch").follows_from(id).in_scope(|| advance(100));
        assert_eq!(calls(profiler, "handler"), (1, 50));
    });
}

#[test]
fn a_call_in_flight_at_a_clear_counts_from_then() {
    everywhere(mocked, |profiler| {
        let request = info_span!("request");
        (0..2).for_each(|_| request.in_scope(|| advance(100)));
        profiler.clear();
        advance(30);
        assert_eq!(row(profiler, "request", &[]).oldest(), Some(ms(30)));
        drop(request);
        assert_eq!(calls(profiler, "request"), (1, 30));
    });
}

#[test]
fn tasks_that_each_spawn_their_successor_take_no_more_memory_over_time() {
    let child = Child::new(|| {
        let profiler = install_beside("info", mocked().label("model"));
        let mut span = tracing::trace_span!("first", model = "chat");
        let mut relay = |tasks: u32| {
            for _ in 0..tasks {
                span = span.in_scope(|| tracing::trace_span!("task"));
            }
        };
        relay(1000);
        assert!(growth_in(|| relay(100_000)) < 100_000);
        let task = row(&profiler, "task", &[("model", "chat")]);
        assert_eq!((task.closed(), task.in_flight()), (100_999, 0));
    });
    for setup in ["init", "init_with"] {
        child.run(&[("SETUP", setup)]);
    }
}

#[test]
fn a_models_spans_are_not_shown_as_calls_before_or_after_it_is_dropped() {
    everywhere(mocked, |profiler| {
        let model = Vec::from_iter((0..30).map(|_| (info_span!("block"), info_span!("rope"))));
        for pass in 0..20 {
            let tokens = if pass == 0 { 10 } else { 1 };
            for (block, rope) in &model {
                block.in_scope(|| {
                    (rope.in_scope(|| advance_ns(3000 * tokens)), advance(tokens as u64))
                });
            }
        }
        let check = || {
            let report = format!("{:#}", profiler.snapshot());
            for word in ["polls", "latency", "in flight", "stuck"] {
                assert!(!report.contains(word), "{report}");
            }
        };
        advance(3_600_000);
        check();
        assert_eq!(row(profiler, "block", &[]).in_flight(), 30);
        drop(model);
        check();
    });
}

#[test]
fn a_late_label_that_spoils_a_recursions_total_is_counted() {
    /// The phase that each level has from the start, and that it records as it returns.
    fn recurse(levels: &[(Option<&str>, Option<&str>)]) {
        let Some((&(phase, late), rest)) = levels.split_first() else { return };
        let span = info_span!("walk", phase).entered();
        advance(1);
        recurse(rest);
        span.record("phase", late);
    }
    isolated(|| {
        let profiler = install(mocked().label("phase"));
        let (a, neither) = (Some("a"), (None, None));
        for (levels, spoiled) in [
            (&[(None, a), (None, a), (None, a)][..], 0),
            (&[neither, (None, a)], 0),
            (&[(None, a), neither], 1),
            (&[(None, a), (a, None)], 1),
        ] {
            profiler.clear();
            recurse(levels);
            assert_eq!(profiler.snapshot().health().recursions_relabeled, spoiled, "{levels:?}");
        }
    });
}

#[test]
fn steady_requests_with_no_last_enter_are_shown_as_calls() {
    isolated(|| {
        let profiler = install(mocked());
        for _ in 0..10 {
            let request = info_span!("request");
            (0..6).for_each(|_| (request.in_scope(|| advance_ns(20_000)), advance(8)).0);
        }
        assert!(profiler.snapshot().to_string().contains("request (polls)"));
    });
}

#[test]
fn two_layers_that_see_different_parents_each_know_who_closed_theirs() {
    isolated(|| {
        use tracing_subscriber::prelude::*;
        let [(all, of_all), (info, of_info)] =
            ["trace", "info"].map(|filter| mocked().filter(filter).build().unwrap());
        tracing_subscriber::registry()
            .with(all.with_filter(of_all.filter()))
            .with(info.with_filter(of_info.filter()))
            .init();
        let request = info_span!("request");
        let middle = request.in_scope(|| tracing::debug_span!("middle"));
        let task = request.in_scope(|| middle.in_scope(|| info_span!("task")));
        advance(50);
        request.in_scope(|| middle.in_scope(|| {}));
        drop((middle, request));
        call(task, 10_000);
        for (profiler, name) in [(&of_all, "middle"), (&of_all, "request"), (&of_info, "request")] {
            assert_eq!(calls(profiler, name), (1, 50), "{name}");
        }
    });
}

#[test]
fn the_row_that_has_the_polls_before_a_late_label_is_shown_as_async_too() {
    isolated(|| {
        let profiler = install(mocked().label("outcome"));
        let stream = |outcome: Option<&'static str>| async move {
            for _ in 0..10 {
                advance(1);
                yield_once().await;
            }
            Span::current().record("outcome", outcome);
        };
        for outcome in [Some("finished"), Some("finished"), None] {
            let span = info_span!("stream", outcome = tracing::field::Empty);
            let mut task = started(stream(outcome).instrument(span));
            while poll(&mut task).is_pending() {}
        }
        let report = profiler.snapshot().to_string();
        let (entries, calls) = report.split_once("async span").unwrap();
        assert!(entries.contains("\nstream (polls)") && calls.contains("\nstream  "), "{report}");
    });
}
