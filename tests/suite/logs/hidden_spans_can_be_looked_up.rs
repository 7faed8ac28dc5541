//! A hidden span is found in the `Registry` from any thread, and takes none of its room for threads.

use std::cell::RefCell;
use std::sync::Barrier;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::{Span, info_span, trace_span};
use tracing_gpu::Builder;
use tracing_opentelemetry::OpenTelemetrySpanExt;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::{LookupSpan, SpanRef};
use tracing_subscriber::{Registry, fmt};

use super::at_info;
use crate::support::allocator::growth_in;
use crate::support::*;

type Job = fn() -> Span;

/// Runs each job on its number of threads. A job's threads start once the earlier jobs have run,
/// and all of them stay alive to the end.
fn on_many_threads(jobs: &[(usize, Job)]) {
    let all_alive = Barrier::new(jobs.iter().map(|(threads, _)| threads).sum());
    let panics = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        for &(threads, job) in jobs {
            let (done, all_done) = std::sync::mpsc::channel::<()>();
            for _ in 0..threads {
                let (done, all_alive, panics) = (done.clone(), &all_alive, &panics);
                let work = move || {
                    let span = std::panic::catch_unwind(|| (job().in_scope(|| {}), job()));
                    panics.fetch_add(span.is_err().into(), Relaxed);
                    drop(done);
                    all_alive.wait();
                };
                std::thread::Builder::new()
                    .stack_size(512 << 10)
                    .spawn_scoped(scope, work)
                    .unwrap();
            }
            drop(done);
            all_done.recv().unwrap_err();
        }
    });
    assert_eq!(panics.into_inner(), 0);
}

fn look_up<R>(span: &Span, read: impl FnOnce(SpanRef<'_, Registry>) -> R) -> Option<R> {
    span.with_subscriber(|(id, subscriber)| {
        subscriber.downcast_ref::<Registry>().unwrap().span(id).map(read)
    })?
}

#[test]
fn threads_that_have_only_hidden_spans_leave_the_registry_to_the_others() {
    isolated(|| {
        let profiler = mocked().init_with(at_info()).unwrap();
        on_many_threads(&[(2048, || trace_span!("hidden")), (4000, || info_span!("visible"))]);
        assert_eq!(row(&profiler, "hidden", &[]).entries(), 2048);
        assert_eq!(row(&profiler, "visible", &[]).entries(), 4000);
    });
}

#[test]
fn opentelemetry_sets_the_parent_of_a_hidden_span_on_any_number_of_threads() {
    isolated(|| {
        let tracer = SdkTracerProvider::builder().build().tracer("test");
        let otel = tracing_opentelemetry::layer().with_tracer(tracer);
        let profiler = mocked().init_with(otel.with_filter(LevelFilter::INFO)).unwrap();
        let hidden = || {
            let span = trace_span!("hidden");
            let _ = span.set_parent(opentelemetry::Context::new());
            span
        };
        // The visible spans of these leave the `Registry` little room, and no seats have been made.
        on_many_threads(&[(3800, || info_span!("visible")), (1000, hidden)]);
        on_many_threads(&[(4200, hidden), (2100, || info_span!("visible"))]);
        assert_eq!(row(&profiler, "hidden", &[]).entries(), 5200);
    });
}

#[test]
fn what_a_program_leaves_in_the_extensions_never_reaches_a_later_span() {
    isolated(|| {
        let _profiler = mocked().init_with(at_info()).unwrap();
        let requests = || {
            for user in 0..5000 {
                let span = trace_span!("request");
                assert_eq!(look_up(&span, |span| span.extensions_mut().replace(user)), Some(None));
            }
        };
        requests();
        assert!(growth_in(requests) < 10_000);
    });
}

#[test]
fn a_hidden_span_is_found_while_a_layer_closes_a_span_and_while_its_thread_ends() {
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    fn find_one() -> std::io::Sink {
        FOUND.fetch_add(look_up(&trace_span!("hidden"), |_| 1).unwrap_or(0), Relaxed);
        std::io::sink()
    }
    struct Cache;
    impl Drop for Cache {
        fn drop(&mut self) {
            find_one();
        }
    }
    thread_local!(static CACHE: RefCell<Option<Cache>> = const { RefCell::new(None) });
    isolated(|| {
        let logger =
            fmt::layer().with_span_events(fmt::format::FmtSpan::CLOSE).with_writer(find_one);
        let _profiler = mocked().init_with(logger.with_filter(LevelFilter::INFO)).unwrap();
        let requests = || (0..5000).for_each(|_| drop(info_span!("request")));
        requests();
        assert!(growth_in(requests) < 10_000);
        elsewhere(|| (CACHE.set(Some(Cache)), drop(info_span!("request"))));
        assert_eq!(FOUND.load(Relaxed), 10_002);
    });
}

fn assert_that_ids_are_not_reused_after(builder: fn() -> Builder, name_a_request: fn(&Span)) {
    isolated(|| {
        let _profiler = builder().init_with(at_info()).unwrap();
        name_a_request(&trace_span!("request"));
        let cancelled = trace_span!("request").id();
        assert!((0..1000).all(|_| trace_span!("request").id() != cancelled));
    });
}

#[cfg(feature = "timeline")]
#[test]
fn the_id_that_a_job_keeps_for_a_link_never_names_a_later_request() {
    let link = |request: &Span| _ = trace_span!("batch").follows_from(request);
    assert_that_ids_are_not_reused_after(|| mocked().timeline("on"), link);
}

#[test]
fn the_id_that_a_job_keeps_for_its_parent_never_names_a_later_request() {
    assert_that_ids_are_not_reused_after(mocked, |request| {
        drop(trace_span!(parent: request, "job"))
    });
}

#[test]
fn the_id_that_a_job_keeps_for_its_errors_never_names_a_later_request() {
    assert_that_ids_are_not_reused_after(
        mocked,
        |request| tracing::error!(parent: request, "refused"),
    );
}

#[test]
fn hidden_spans_on_new_threads_never_overfill_a_registry_that_is_nearly_full() {
    isolated(|| {
        let profiler = mocked().init_with(at_info()).unwrap();
        on_many_threads(&[(4094, || info_span!("visible")), (2000, || trace_span!("hidden"))]);
        assert_eq!(row(&profiler, "hidden", &[]).entries(), 2000);
    });
}
