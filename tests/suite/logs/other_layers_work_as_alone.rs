//! What the application's layers and handles see of spans that only the profiler has turned on.

use std::cell::RefCell;

use opentelemetry::trace::{TraceContextExt, TracerProvider};
use opentelemetry_sdk::trace::{InMemorySpanExporter, SdkTracerProvider};
use tracing::field::Empty;
use tracing::{Instrument, Span, info, info_span, trace_span};
use tracing_error::{ErrorLayer, SpanTrace};
use tracing_gpu::Unit;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, reload};

use super::{at_info, logger, same_log, set_up};
use crate::support::allocator::{allocations_in, growth_in};
use crate::support::*;

#[test]
fn a_span_trace_is_the_same_inside_a_hidden_span() {
    let child = Child::new(|| {
        set_up(mocked().label("phase"), ErrorLayer::default().and_then(LevelFilter::INFO));
        let print = || eprintln!("[{}]", SpanTrace::capture());
        trace_span!("outside").in_scope(print);
        info_span!("request", id = 7).in_scope(|| {
            trace_span!("plain").in_scope(print);
            trace_span!("labeled", phase = "decode").in_scope(|| {
                print();
                info_span!("inner").in_scope(print);
            });
        });
    });
    assert_eq!(same_log(&child, &[]).matches("with id=7").count(), 3);
}

#[test]
fn opentelemetry_exports_and_propagates_the_same() {
    let child = Child::new(|| {
        let exporter = InMemorySpanExporter::default();
        let provider = SdkTracerProvider::builder().with_simple_exporter(exporter.clone()).build();
        let otel = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
        set_up(mocked().label("phase"), otel.with_filter(LevelFilter::INFO));
        let id_of = |span: &Span| span.context().span().span_context().span_id();

        let request = info_span!("request");
        let stored = request.in_scope(|| {
            let hidden = trace_span!("hidden", phase = "decode");
            let _ = hidden.set_parent(request.context());
            eprintln!("{}", id_of(&hidden));
            hidden.in_scope(|| {
                assert_eq!(id_of(&Span::current()), id_of(&request));
                info_span!("leaf").in_scope(|| info!("event"));
            });
            hidden
        });
        let request_id = id_of(&request);
        drop(request);
        for span in exporter.get_finished_spans().unwrap() {
            eprintln!("{} {} {}", span.name, span.parent_span_id == request_id, span.events.len());
        }
        drop(stored);
    });
    let log = same_log(&child, &[]);
    assert!(log.ends_with("leaf true 1\nrequest false 0\n"), "{log}");
}

#[test]
fn an_event_whose_parent_is_hidden_keeps_every_kind_of_value() {
    let child = Child::new(|| {
        let json = fmt::layer().json().without_time().with_writer(std::io::stderr);
        set_up(mocked(), json.and_then(logger()).and_then(LevelFilter::INFO));
        let (hidden, error) = (trace_span!("hidden"), std::io::Error::other("full"));
        let error: &dyn std::error::Error = &error;
        let _request = info_span!("request").entered();
        info!(parent: &hidden, a = 1.5, b = -2, c = 3u128, d = true, e = Empty, f = ?"x", error, "m");
        tracing::event!(parent: &hidden, tracing::Level::INFO, only = Empty);
        info_span!("follower").follows_from(&hidden);
    });
    assert!(same_log(&child, &[]).contains(r#""a":1.5,"b":-2,"c":"3","d":true"#));
}

#[test]
fn a_value_recorded_on_the_current_span_reaches_a_hidden_one() {
    let child = Child::new(|| {
        let profiler = set_up(mocked().label("phase").quantity("tokens", Unit::Count), at_info());
        let forward = || {
            let _span = trace_span!("forward", phase = Empty, tokens = Empty).entered();
            trace_span!("helper").in_scope(|| _ = Span::current().record("tokens", 5));
            Span::current().record("phase", "decode");
            info!("line");
        };
        forward();
        info_span!("request", user = Empty).in_scope(|| {
            trace_span!("helper").in_scope(|| _ = Span::current().record("user", "ann"));
            forward();
        });
        if let Some(profiler) = profiler {
            let forward = row(&profiler, "forward", &[("phase", "decode")]);
            assert_eq!((forward.entries(), forward.quantity("tokens")), (2, Some(10.0)));
            assert!(profiler.snapshot().health().is_clean());
        }
    });
    assert!(same_log(&child, &[]).contains("request{user=\"ann\"}"));
}

#[test]
fn a_value_that_can_reach_no_span_is_counted() {
    isolated(|| {
        let profiler = mocked().label("phase").init_with(at_info()).unwrap();
        let _request = info_span!("request").entered();
        let handle = trace_span!("forward", phase = Empty).in_scope(Span::current);
        handle.record("phase", "late");
        assert_eq!(profiler.snapshot().health().values_refused, 1);
    });
}

#[test]
fn a_hidden_task_inherits_labels_and_keeps_no_span_of_the_log_open() {
    let child = Child::new(|| {
        let logger = fmt::layer().without_time().with_span_events(fmt::format::FmtSpan::CLOSE);
        let logger = logger.with_writer(std::io::stderr).with_filter(LevelFilter::INFO);
        let profiler = set_up(mocked().label("model"), logger);
        let task = || async { info_span!("work").in_scope(|| info!("working")) };
        let task =
            info_span!("load", model = "a").in_scope(|| task().instrument(trace_span!("task")));
        info!("loaded");
        poll_on_changing_threads(task);
        profiler
            .inspect(|profiler| assert_eq!(row(profiler, "work", &[("model", "a")]).entries(), 1));
    });
    let log = same_log(&child, &[]);
    assert!(log.find("close").unwrap() < log.find("loaded").unwrap(), "{log}");
}

#[test]
fn a_long_chain_of_hidden_spans_closes_without_recursion() {
    isolated(|| {
        let profiler = mocked().init_with(at_info()).unwrap();
        let first = trace_span!("first");
        first.in_scope(|| {});
        drop((0..200_000).fold(first, |parent, _| trace_span!(parent: &parent, "link")));
        assert_eq!(row(&profiler, "first", &[]).closed(), 1);
    });
}

#[test]
fn a_hidden_span_in_a_thread_locals_destructor_is_survived() {
    struct Cache;
    impl Drop for Cache {
        fn drop(&mut self) {
            let span = trace_span!("evict");
            span.clone().in_scope(|| trace_span!(parent: &span, "free").in_scope(|| {}));
        }
    }
    thread_local!(static CACHE: RefCell<Option<Cache>> = const { RefCell::new(None) });
    isolated(|| {
        let profiler = mocked().init_with(at_info()).unwrap();
        elsewhere(|| {
            CACHE.set(Some(Cache));
            trace_span!("work").in_scope(|| {});
        });
        // Here the thread has made only spans that the logger wants.
        elsewhere(|| {
            CACHE.set(Some(Cache));
            info_span!("work").in_scope(|| {});
        });
        assert_eq!(profiler.snapshot().health().entries_missed, 4);
    });
}

#[test]
fn a_hidden_span_inside_a_layer_that_is_closing_a_span_is_freed() {
    isolated(|| {
        let writer = || trace_span!("write").in_scope(std::io::sink);
        let logger = fmt::layer().with_span_events(fmt::format::FmtSpan::CLOSE).with_writer(writer);
        let profiler = mocked().init_with(logger.with_filter(LevelFilter::INFO)).unwrap();
        let requests = || (0..5000).for_each(|_| info_span!("request").in_scope(|| {}));
        requests();
        assert!(growth_in(requests) < 10_000);
        assert_eq!(row(&profiler, "write", &[]).entries(), 10_000);
    });
}

#[test]
fn values_recorded_inside_a_hidden_span_with_a_label_still_reach_the_log() {
    let child = Child::new(|| {
        let profiler = set_up(mocked().label("phase").label("user"), at_info());
        info_span!("request", phase = Empty, user = Empty).in_scope(|| {
            trace_span!("step", phase = Empty).in_scope(|| {
                let current = Span::current();
                current.record("phase", "decode").record("user", 7);
                info!("in {}", current.metadata().unwrap().name());
            });
        });
        if let Some(profiler) = profiler {
            assert_eq!(row(&profiler, "step", &[("phase", "decode"), ("user", "7")]).entries(), 1);
            assert_eq!(row(&profiler, "request", &[("user", "7")]).entries(), 1);
        }
    });
    let log = same_log(&child, &[]);
    assert!(
        log.contains(r#"request{phase="decode" user=7}"#) && log.contains("in request"),
        "{log}"
    );
}

#[test]
fn a_steady_state_allocates_nothing_and_short_threads_leave_nothing() {
    isolated(|| {
        let _profiler = mocked().label("phase").init_with(at_info()).unwrap();
        let call =
            || trace_span!("a", phase = "decode").in_scope(|| trace_span!("b").in_scope(|| {}));
        let calls = || (0..20_000).for_each(|_| call());
        calls();
        assert_eq!(allocations_in(calls), 0);
        let threads = || (0..500).for_each(|_| elsewhere(call));
        threads();
        assert!(growth_in(threads) < 1000);
    });
}

#[test]
fn a_reloadable_layer_has_its_filter_outside() {
    isolated(|| {
        let (layer, profiler) = mocked().build().unwrap();
        let (slot, handle) = reload::Layer::new(None::<tracing_gpu::GpuLayer>);
        tracing_subscriber::registry()
            .with(at_info())
            .with(slot.with_filter(profiler.filter()))
            .init();
        handle.reload(Some(layer)).unwrap();
        info!("{:?}", trace_span!("step").in_scope(|| advance(1)));
        assert_eq!(times(&profiler, "step"), (1, 1, 1));
    });
}

#[test]
fn the_id_of_a_hidden_span_that_has_closed_is_no_parent() {
    let child = Child::new(|| {
        set_up(mocked(), at_info());
        let stale = trace_span!("gone").id();
        let _in_its_place = trace_span!("other");
        info_span!(parent: stale, "job").in_scope(|| info!("line"));
    });
    assert!(same_log(&child, &[]).contains(" INFO job: "));
}

#[test]
fn a_new_filter_of_ours_leaves_the_level_that_the_program_gave_to_log() {
    isolated(|| {
        let profiler = mocked().init_with(at_info()).unwrap();
        log::set_max_level(log::LevelFilter::Warn);
        profiler.set_filter("debug").unwrap();
        assert_eq!(log::max_level(), log::LevelFilter::Warn);
    });
}
