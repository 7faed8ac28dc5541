//! `Profiler::http_service` on axum's router. The tests poll it themselves, with no tokio runtime.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake};

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::response::Response;
use tower_service::Service;
use tracing_gpu::{HttpService, Snapshot};

use super::*;
use crate::support::{in_forked_child, isolated, now};
use crate::timeline::{batch, ordinary, pftrace, recording};

fn block_on<T>(future: impl Future<Output = T>) -> T {
    struct Unpark(std::thread::Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let (waker, mut future) = (Arc::new(Unpark(std::thread::current())).into(), pin!(future));
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}

struct App(Router);

impl App {
    fn with(service: HttpService) -> Self {
        Self(Router::new().nest_service("/admin/profile", service))
    }

    fn send(&self, request: Request<Body>) -> Response {
        block_on(self.0.clone().call(request)).unwrap()
    }

    fn begin(&self, path: &str) -> Response {
        self.send(Request::get(format!("/admin/profile{path}")).body(Body::empty()).unwrap())
    }

    fn get(&self, path: &str) -> (u16, Vec<u8>) {
        let answer = self.begin(path);
        (answer.status().as_u16(), read(answer).unwrap())
    }

    #[track_caller]
    fn text(&self, path: &str, expected_status: u16) -> String {
        let (status, body) = self.get(path);
        let text = String::from_utf8_lossy(&body).into_owned();
        assert_eq!(status, expected_status, "{path}: {text}");
        text
    }

    fn control(&self, token: &str, body: String) -> u16 {
        let request = Request::post("/admin/profile/control");
        let request = request.header("authorization", format!("Bearer {token}")).body(body.into());
        self.send(request.unwrap()).status().as_u16()
    }
}

fn read(answer: Response) -> Result<Vec<u8>, axum::Error> {
    Ok(block_on(axum::body::to_bytes(answer.into_body(), usize::MAX))?.into())
}

fn count_in(folder: &str) -> usize {
    std::fs::read_dir(folder).unwrap().count()
}

#[test]
fn every_route_answers_under_a_prefix_with_its_details_and_needs_no_token() {
    isolated(|| {
        let profiler = install(recording().token(TOKEN));
        let app = App::with(profiler.http_service());
        ordinary(0..100);
        batch(7777, 400);
        let snapshot = profiler.snapshot();
        for page in ["", "/", "?last=5m", "/?last=5m", "/page.json"] {
            assert!(app.text(page, 200).contains("batch_id=7777"), "{page}");
        }
        assert_eq!(app.text("/metrics", 200), snapshot.to_prometheus());
        assert_eq!(app.text("/report.txt", 200), snapshot.to_string());
        assert_eq!(Snapshot::from_json(&app.text("/snapshot.json", 200)).unwrap(), snapshot);
        let timeline = pftrace::read(&app.get("/timeline.pftrace").1);
        assert_eq!(timeline.named("batch")[100].fields["batch_id"], "7777");
        assert!(app.text("/none", 404).contains("/metrics"));
    });
}

#[test]
fn it_keeps_the_recent_past_by_itself() {
    static READINGS: AtomicUsize = AtomicUsize::new(0);
    isolated(|| {
        let profiler =
            install(tracing_gpu::builder().clock(|| (READINGS.fetch_add(1, SeqCst), now()).1));
        let app = App::with(profiler.http_service());
        (0..60).for_each(|_| work(1000));
        // Only the thread's own checkpoints read the clock now.
        let before = READINGS.load(SeqCst);
        soon(|| READINGS.load(SeqCst) > before);
        app.text("/metrics", 200);
        (0..10).for_each(|_| work(1000));
        let recent = Snapshot::from_json(&app.text("/snapshot.json?last=10s", 200)).unwrap();
        assert_eq!(recent.spans()[0].entries(), 10);
    });
}

#[test]
fn it_takes_one_thread_and_no_socket_and_does_all_its_work_there() {
    thread_local!(static READINGS: AtomicUsize = const { AtomicUsize::new(0) });
    isolated(|| {
        let clock = || (READINGS.with(|count| count.fetch_add(1, SeqCst)), now()).1;
        let profiler = install(recording().clock(clock));
        ordinary(0..10);
        let (threads, descriptors) = (count_in("/proc/self/task"), count_in("/proc/self/fd"));
        let readings = READINGS.with(|count| count.load(SeqCst));
        for app in [(); 3].map(|()| App::with(profiler.http_service())) {
            for path in ["/", "/metrics", "/report.txt?last=1s", "/timeline.pftrace"] {
                assert!(app.text(path, 200).contains("kv_alloc"));
            }
        }
        assert_eq!(
            READINGS.with(|count| count.load(SeqCst)),
            readings,
            "a snapshot reads the clock"
        );
        assert_eq!(count_in("/proc/self/task"), threads + 1);
        soon(|| count_in("/proc/self/fd") == descriptors);
        assert_eq!(profiler.listen_address(), None);
        profiler.finish().unwrap();
        soon(|| count_in("/proc/self/task") == threads - 1);
    });
}

#[test]
fn beside_a_listener_it_shares_the_thread_but_not_the_rules() {
    isolated(|| {
        let (profiler, client) = serve(listening().token(TOKEN));
        let threads = count_in("/proc/self/task");
        App::with(profiler.http_service()).text("/report.txt", 200);
        assert_eq!(client.get("/report.txt").status, 401);
        assert_eq!(count_in("/proc/self/task"), threads);
    });
}

#[test]
fn control_needs_a_token_that_the_user_set() {
    let off = || r#"{"enabled": false}"#.to_owned();
    let without = mocked().build().unwrap().1;
    assert_eq!(App::with(without.http_service()).control(TOKEN, off()), 403);

    let with = mocked().token(TOKEN).build().unwrap().1;
    let app = App::with(with.http_service());
    assert_eq!(app.control("wrong", off()), 401);
    assert_eq!(app.control(TOKEN, off() + &" ".repeat(17 << 10)), 413);
    assert!(with.is_enabled() && without.is_enabled());
    assert_eq!(app.control(TOKEN, off()), 200);
    assert!(!with.is_enabled());
}

#[test]
fn control_works_where_the_login_of_the_application_has_taken_authorization() {
    let profiler = mocked().token(TOKEN).build().unwrap().1;
    let app = App::with(profiler.http_service());
    let turn_off = |token: &str| {
        let request = Request::post("/admin/profile/control")
            .header("authorization", "Basic YWRtaW46cHc=")
            .header("Tracing-GPU-Token", token);
        app.send(request.body(r#"{"enabled": false}"#.into()).unwrap()).status().as_u16()
    };
    assert_eq!((turn_off("wrong"), profiler.is_enabled()), (401, true));
    assert_eq!((turn_off(TOKEN), profiler.is_enabled()), (200, false));
}

#[test]
fn where_there_is_nothing_to_serve_it_says_why() {
    isolated(|| {
        let refusal = |service| App::with(service).text("/metrics", 503);
        assert!(refusal(Profiler::disabled().http_service()).contains("disabled"));
        let dropped = mocked().build().unwrap().1.http_service();
        soon(|| App::with(dropped.clone()).get("/metrics").0 == 503);

        let profiler = install(mocked());
        let service = profiler.http_service();
        assert!(in_forked_child(|| {
            [service.clone(), profiler.http_service()]
                .map(refusal)
                .iter()
                .all(|why| why.contains("forked"))
        }));
        App::with(service.clone()).text("/metrics", 200);
        profiler.finish().unwrap();
        soon(|| App::with(service.clone()).get("/metrics").0 == 503);
        assert!(refusal(profiler.http_service()).contains("has finished"));
    });
}

#[test]
fn a_dump_that_is_dropped_gives_up_its_turn_and_one_that_finish_cuts_short_is_an_error() {
    isolated(|| {
        let profiler = install(recording());
        let app = App::with(profiler.http_service());
        ordinary(0..20_000);
        (0..10).for_each(|_| drop(app.begin("/timeline.pftrace")));
        let unread = app.begin("/timeline.pftrace");
        app.text("/metrics", 200);
        profiler.finish().unwrap();
        soon(|| app.get("/metrics").0 == 503);
        assert!(read(unread).unwrap_err().to_string().contains("cut short"));
    });
}
