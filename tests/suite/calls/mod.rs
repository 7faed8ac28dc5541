//! Calls: their length and their outcome, and those that are still in flight.

mod failures_count_once;
mod hangs_are_seen;
mod last_until_the_last_handle;
mod plumbing_is_left_out;
mod reach_every_output;

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use tracing::{Instrument, Span, info_span};
use tracing_gpu::{Builder, Profiler};

use crate::set_ups::{in_each_set_up, install_beside};
use crate::support::*;

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

fn poll(task: &mut Task) -> Poll<()> {
    task.as_mut().poll(&mut Context::from_waker(Waker::noop()))
}

/// A future that has been polled once.
fn started(future: impl Future<Output = ()> + Send + 'static) -> Task {
    let mut task: Task = Box::pin(future);
    assert!(poll(&mut task).is_pending());
    task
}

/// It is pending at its first poll.
fn yield_once() -> impl Future<Output = ()> {
    let mut outcomes = [Poll::Pending, Poll::Ready(())].into_iter();
    std::future::poll_fn(move |_| outcomes.next().unwrap())
}

/// An async call that waits for so many milliseconds, and ends.
fn call(span: Span, length: u64) {
    let mut task = started(yield_once().instrument(span));
    advance(length);
    assert!(poll(&mut task).is_ready());
}

fn hang(span: Span) -> Task {
    started(std::future::pending().instrument(span))
}

/// How many calls have ended, and their milliseconds.
#[track_caller]
fn calls(profiler: &Profiler, name: &str) -> (u64, u128) {
    let row = row(profiler, name, &[]);
    (row.closed(), row.lifetime().unwrap_or_default().as_millis())
}

fn is_a_layer() -> bool {
    std::env::var("SETUP").unwrap().starts_with("layer")
}

/// Runs `body` under each set-up, beside a logger that sees the spans and one that does not.
fn everywhere(builder: fn() -> Builder, body: fn(&Profiler)) {
    let child = Child::new(|| body(&install_beside(&std::env::var("LOG").unwrap(), builder())));
    child.run(&[("SETUP", "init"), ("LOG", "")]);
    for setup in ["init_with", "layer first", "layer last"] {
        for log in ["info", "off"] {
            child.run(&[("SETUP", setup), ("LOG", log)]);
        }
    }
}
