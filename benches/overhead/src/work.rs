//! The instrumented code that is timed. It is the same under every subscriber.

use std::hint::black_box;
use std::pin::pin;
use std::sync::LazyLock;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use tracing::{Instrument, info_span, instrument};

/// The field that subscribers split their totals by.
pub const LABEL: &str = "phase";
pub const QUANTITY: &str = "bytes";
pub const SERIES: usize = 1000;
const DEPTH: usize = 32;

/// Enough calls to meet every series, and then to find it in a cache.
const WARM_UP: usize = 2 * SERIES;
/// A time is the median of this many parts, so that losing the core once does not spoil it.
const PARTS: usize = 7;

#[instrument(skip_all)]
#[inline(never)]
fn plain(x: usize) -> usize {
    black_box(x)
}

#[instrument]
#[inline(never)]
fn labeled(phase: &str) -> usize {
    black_box(phase).len()
}

#[instrument]
#[inline(never)]
fn with_detail(request_id: usize) -> usize {
    black_box(request_id)
}

#[instrument]
#[inline(never)]
fn with_quantity(bytes: usize) -> usize {
    black_box(bytes)
}

#[instrument(skip_all)]
#[inline(never)]
fn recurse(levels: usize) -> usize {
    if levels > 1 { black_box(recurse(levels - 1)) } else { 0 }
}

/// A function for each name, which calls the next.
macro_rules! chain {
    ($name:ident $($next:ident $($rest:ident)*)?) => {
        #[instrument]
        #[inline(never)]
        fn $name() {
            $($next();)?
        }
        $(chain!($next $($rest)*);)?
    };
}

chain!(
    d01 d02 d03 d04 d05 d06 d07 d08 d09 d10 d11 d12 d13 d14 d15 d16
    d17 d18 d19 d20 d21 d22 d23 d24 d25 d26 d27 d28 d29 d30 d31 d32
);

/// It takes three polls.
fn task() -> impl Future<Output = ()> {
    let mut polls = 0;
    let poll = move |_: &mut Context<'_>| {
        polls += 1;
        if black_box(polls) < 3 { Poll::Pending } else { Poll::Ready(()) }
    };
    std::future::poll_fn(poll).instrument(info_span!("task"))
}

/// With no executor, whose own cost would flatter every ratio.
#[inline(never)]
fn poll_to_end(task: impl Future<Output = ()>) {
    let mut task = pin!(task);
    while task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
}

pub fn series_names() -> &'static [String] {
    static NAMES: LazyLock<Vec<String>> =
        LazyLock::new(|| (0..SERIES).map(|at| format!("kernel_{at}")).collect());
    &NAMES
}

/// Warms up, calls `ready`, and returns the nanoseconds for each of about `spans` spans.
pub fn time(kind: &str, spans: usize, ready: &dyn Fn()) -> f64 {
    let run = Run { spans, ready };
    let (stored, names) = (info_span!("stored"), series_names());
    match kind {
        "plain" => run.time(1, plain),
        "labeled" => run.time(1, |i| labeled(["prefill", "decode"][i % 2])),
        "stored" => run.time(1, |_| stored.in_scope(|| ())),
        "async" => run.time(1, |_| poll_to_end(task())),
        "spawned" => run.time(1, |_| poll_to_end(stored.in_scope(task))),
        "deep" => run.time(DEPTH, |_| d01()),
        "series" => run.time(1, |i| labeled(&names[i % SERIES])),
        "nested" => stored.in_scope(|| run.time(1, plain)),
        "recursive" => run.time(DEPTH, |_| recurse(DEPTH)),
        "quantity" => run.time(1, with_quantity),
        "detail" => run.time(1, with_detail),
        other => panic!("no work is called {other}"),
    }
}

struct Run<'a> {
    spans: usize,
    ready: &'a dyn Fn(),
}

impl Run<'_> {
    fn time<T>(&self, spans_a_call: usize, call: impl Fn(usize) -> T) -> f64 {
        (0..WARM_UP / spans_a_call).for_each(|i| drop(call(i)));
        (self.ready)();
        let calls = self.spans.div_ceil(spans_a_call * PARTS);
        let mut parts: [f64; PARTS] = std::array::from_fn(|part| {
            let start = Instant::now();
            (part * calls..(part + 1) * calls).for_each(|i| drop(call(i)));
            start.elapsed().as_nanos() as f64 / (calls * spans_a_call) as f64
        });
        parts.sort_by(f64::total_cmp);
        parts[PARTS / 2]
    }
}
