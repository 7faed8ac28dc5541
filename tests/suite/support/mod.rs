//! A mock clock, and a process for each test.

pub mod allocator;
#[cfg(all(any(feature = "cli", feature = "live"), target_os = "linux"))]
pub mod kernel_runs;
#[cfg(all(any(feature = "nvtx", feature = "cuda", feature = "devices"), target_os = "linux"))]
pub mod library;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tracing_gpu::{Builder, Profiler, Series, Snapshot};
use tracing_subscriber::prelude::*;

const IN_CHILD: &str = "TEST_IN_CHILD";
/// Names a program to run each child under, as `make valgrind` does.
const WRAPPER: &str = "TEST_CHILD_WRAPPER";
const PASSED: &str = "the child ran to its end";

/// Runs a test's body in a process of its own, where it can set the global subscriber. A scoped
/// one would hide deadlocks, and share cached callsites with other tests.
pub struct Child(());

impl Child {
    /// In the child process, this runs `body` and exits.
    pub fn new(body: impl FnOnce()) -> Self {
        if std::env::var_os(IN_CHILD).is_some() {
            allocator::ignore_the_harness();
            body();
            println!("{PASSED}");
            std::process::exit(0);
        }
        Self(())
    }

    /// Runs the body with only these variables set, and returns its standard error.
    pub fn run<V: AsRef<OsStr>>(&self, variables: &[(&str, V)]) -> String {
        let test = std::env::current_exe().unwrap().into_os_string();
        let mut words = std::env::var_os(WRAPPER).into_iter().chain([test]);
        let output = Command::new(words.next().unwrap())
            .args(words)
            .args([std::thread::current().name().unwrap(), "--exact", "--nocapture"])
            .env_clear()
            .env(IN_CHILD, "1")
            .envs(variables.iter().map(|(name, value)| (name, value)))
            .output()
            .unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        let passed =
            output.status.success() && String::from_utf8_lossy(&output.stdout).contains(PASSED);
        assert!(passed, "the child failed ({}):\n{stderr}", output.status);
        stderr
    }
}

pub fn isolated(body: impl FnOnce()) -> String {
    Child::new(body).run::<&str>(&[])
}

static NOW: AtomicU64 = AtomicU64::new(1_000_000_000);

pub fn ms(ms: u64) -> Duration {
    Duration::from_millis(ms)
}

pub fn advance(ms: u64) {
    advance_ns(ms as i64 * 1_000_000);
}

pub fn advance_ns(ns: i64) {
    NOW.fetch_add(ns as u64, SeqCst);
}

pub fn now() -> u64 {
    NOW.load(SeqCst)
}

/// A builder on the mock clock.
pub fn mocked() -> Builder {
    tracing_gpu::builder().clock(now)
}

/// Installs the layer globally, under its own filter.
pub fn install(builder: Builder) -> Profiler {
    let (layer, profiler) = builder.build().unwrap();
    tracing_subscriber::registry().with(layer.with_filter(profiler.filter())).init();
    profiler
}

#[track_caller]
pub fn row(profiler: &Profiler, name: &str, labels: &[(&str, &str)]) -> Series {
    let snapshot = profiler.snapshot();
    let found = snapshot.find(name, labels).cloned();
    found.unwrap_or_else(|| panic!("no {name} {labels:?} in\n{snapshot:#}"))
}

/// Entries, host time and self time, in milliseconds.
#[track_caller]
pub fn times(profiler: &Profiler, name: &str) -> (u64, u128, u128) {
    let row = row(profiler, name, &[]);
    (row.entries(), row.host_time().as_millis(), row.host_self_time().as_millis())
}

/// A sorted line for each node: its path, entries, total and self time in milliseconds.
pub fn tree(snapshot: &Snapshot) -> Vec<String> {
    let mut paths: Vec<String> = Vec::new();
    let mut lines = Vec::new();
    for node in snapshot.tree() {
        let above = node.parent().map(|parent| format!("{}/", paths[parent])).unwrap_or_default();
        let labels: String = node.labels().values().map(|value| format!(":{value}")).collect();
        let path = format!("{above}{}{labels}", node.name());
        let (total, own) = (node.host_time().as_millis(), node.host_self_time().as_millis());
        lines.push(format!("{path} {} {total} {own}", node.entries()));
        paths.push(path);
    }
    lines.sort();
    lines
}

/// A sorted line for each row of kernels: its span with the labels, its name, its runs and its time.
pub fn kernel_lines(snapshot: &Snapshot, in_unit: fn(&Duration) -> u128) -> Vec<String> {
    let mut lines = Vec::from_iter(snapshot.kernels().iter().map(|row| {
        let span = span_text(row.span());
        format!("{span} {} {} {}", row.name(), row.count(), in_unit(&row.time()))
    }));
    lines.sort();
    lines
}

/// A sorted line for each row of idle time: its device or queue, its cause or span, and its time.
pub fn idle_lines(snapshot: &Snapshot, in_unit: fn(&Duration) -> u128) -> Vec<String> {
    let mut lines = Vec::from_iter(snapshot.gpu_idle().iter().map(|row| {
        let device = row.queue().map_or(row.device().to_string(), String::from);
        let place = match row.cause() {
            tracing_gpu::IdleCause::Host => span_text(row.span()),
            other => format!("{other:?}"),
        };
        format!("{device} {place} {}", in_unit(&row.time()))
    }));
    lines.sort();
    lines
}

/// A span's name with the values of its labels, or `-` for no span.
pub fn span_text(span: Option<(&str, &BTreeMap<String, String>)>) -> String {
    span.map_or("-".to_owned(), |(name, labels)| {
        labels.values().fold(name.to_owned(), |text, value| format!("{text}:{value}"))
    })
}

/// Runs `work` on a new thread, and waits until that thread's locals are gone too.
pub fn elsewhere<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| scope.spawn(work).join().unwrap())
}

/// Waits for one of the profiler's threads, which run in real time.
#[cfg(any(
    feature = "timeline",
    all(any(feature = "cuda", feature = "devices"), target_os = "linux")
))]
#[track_caller]
pub fn eventually(mut is_true: impl FnMut() -> bool) {
    assert!((0..60_000).any(|_| is_true() || (std::thread::sleep(ms(1)), false).1));
}

/// Kills the process if it is still there in a minute.
#[cfg(target_os = "linux")]
pub fn watchdog() {
    // SAFETY: it only sets a timer.
    unsafe { libc::alarm(60) };
}

/// Forks, and returns what `check` returned in the child, or false if it hung or panicked.
#[cfg(target_os = "linux")]
pub fn in_forked_child(check: impl FnOnce() -> bool) -> bool {
    let mut status = -1;
    // SAFETY: the child runs only `check`, and leaves without running exit handlers.
    unsafe {
        match libc::fork() {
            0 => {
                watchdog();
                let passed = std::panic::catch_unwind(std::panic::AssertUnwindSafe(check));
                libc::_exit((!passed.unwrap_or(false)).into())
            }
            child => libc::waitpid(child, &mut status, 0) == child && status == 0,
        }
    }
}

/// Enters a span with no guard, so that a test can exit it anywhere.
pub fn enter(span: &tracing::Span) {
    span.with_subscriber(|(id, subscriber)| subscriber.enter(id)).unwrap();
}

pub fn exit(span: &tracing::Span) {
    span.with_subscriber(|(id, subscriber)| subscriber.exit(id)).unwrap();
}

/// A thread that stays, and does things to one span on request.
pub struct Worker {
    /// `None` tells the thread to end.
    requests: std::sync::mpsc::Sender<Option<fn(&tracing::Span)>>,
    replies: Mutex<std::sync::mpsc::Receiver<()>>,
    thread: Option<std::thread::JoinHandle<()>>,
}

impl Worker {
    pub fn new(span: &tracing::Span) -> Self {
        let (requests, acts) = std::sync::mpsc::channel::<Option<fn(&tracing::Span)>>();
        let ((done, replies), span) = (std::sync::mpsc::channel(), span.clone());
        let thread = std::thread::spawn(move || {
            while let Ok(Some(act)) = acts.recv() {
                act(&span);
                done.send(()).unwrap();
            }
        });
        Self { requests, replies: replies.into(), thread: Some(thread) }
    }

    pub fn run(&self, act: fn(&tracing::Span)) {
        self.requests.send(Some(act)).unwrap();
        self.replies.lock().unwrap().recv().unwrap();
    }
}

/// The thread holds the span open, so waiting for it fixes the moment at which the span closes.
impl Drop for Worker {
    fn drop(&mut self) {
        // If the thread has panicked, `run` has failed the test already.
        let _ = self.requests.send(None);
        let _ = self.thread.take().map(std::thread::JoinHandle::join);
    }
}

/// A future that works for 2 ms in each of its three polls.
pub fn three_polls() -> impl Future<Output = ()> {
    let mut polls = 0;
    std::future::poll_fn(move |_| {
        advance(2);
        polls += 1;
        if polls == 3 { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
    })
}

/// Polls a future to its end, on a new thread each time, with 10 ms between polls.
pub fn poll_on_changing_threads(future: impl Future<Output = ()> + Send) {
    let mut future = Box::pin(future);
    let context = || std::task::Context::from_waker(std::task::Waker::noop());
    while elsewhere(|| future.as_mut().poll(&mut context())).is_pending() {
        advance(10);
    }
}

#[test]
#[should_panic(expected = "the child failed")]
fn a_failure_in_the_child_fails_the_test() {
    isolated(|| panic!("on purpose"));
}

#[test]
#[should_panic(expected = "the child failed")]
fn a_child_that_stops_early_fails_the_test() {
    isolated(|| std::process::exit(0));
}
