//! Figures on the real clock, which the mock clock bypasses.
//!
//! Each must lie between an inner and an outer pair of `Instant` readings. A busy machine only
//! moves the pairs apart, so it fails no test.

use std::time::{Duration, Instant};

use tracing::{Span, info_span};
use tracing_gpu::{Builder, Profiler};

use crate::set_ups::{in_each_set_up, install_beside};
use crate::support::{ms, row};

/// A thread's first call of a span takes other code than its later ones.
const CALLS: usize = 4;

/// The instants just before and just after something that reads the profiler's clock.
#[derive(Clone, Copy)]
struct Moment {
    before: Instant,
    after: Instant,
}

/// It then lets time pass, so that a figure that begins or ends at another moment is far out.
fn at<T>(act: impl FnOnce() -> T) -> (Moment, T) {
    let (before, result, after) = (Instant::now(), act(), Instant::now());
    std::thread::sleep(ms(10));
    (Moment { before, after }, result)
}

/// The counter's rate is measured at start-up, and two cores' counters may differ a little.
fn allowance(time: Duration) -> Duration {
    time / 100 + Duration::from_micros(20)
}

#[track_caller]
fn assert_lasts(ours: Duration, (start, end): (Moment, Moment), call: usize) {
    let (inner, outer) = (end.before - start.after, end.after - start.before);
    let right = inner - allowance(inner)..=outer + allowance(outer);
    assert!(right.contains(&ours), "call {call}: {ours:?} is not from {inner:?} to {outer:?}");
}

/// Enters the span once, and gives the moments of the enter and the exit.
fn entry(span: &Span) -> (Moment, Moment) {
    let (enter, entered) = at(|| span.enter());
    (enter, at(|| drop(entered)).0)
}

/// Enters the span twice, as a future does, and gives the moments of the first enter and the drop.
fn async_call(span: Span) -> (Moment, Moment) {
    let [(first_enter, _), _] = [entry(&span), entry(&span)];
    (first_enter, at(|| drop(span)).0)
}

fn everywhere(builder: Builder, body: impl FnOnce(&Profiler)) {
    in_each_set_up(|| body(&install_beside("info", builder)));
}

#[test]
fn in_the_host_time_and_the_lifetime_of_a_span_that_is_entered_once() {
    everywhere(tracing_gpu::builder(), |profiler| {
        let mut earlier = [Duration::ZERO; 3];
        for call in 0..CALLS {
            let moments = entry(&at(|| info_span!("step")).1);
            let step = row(profiler, "step", &[]);
            let totals = [step.host_time(), step.host_self_time(), step.lifetime().unwrap()];
            for (total, earlier) in totals.into_iter().zip(earlier) {
                assert_lasts(total - earlier, moments, call);
            }
            earlier = totals;
        }
    });
}

#[test]
fn in_the_lifetime_of_a_call_that_is_entered_again() {
    everywhere(tracing_gpu::builder(), |profiler| {
        let mut earlier = Duration::ZERO;
        for call in 0..CALLS {
            let moments = async_call(at(|| info_span!("request")).1);
            let total = row(profiler, "request", &[]).lifetime().unwrap();
            assert_lasts(total - earlier, moments, call);
            earlier = total;
        }
    });
}

#[test]
fn in_the_age_and_the_lifetime_of_a_wait() {
    everywhere(tracing_gpu::builder(), |profiler| {
        let mut earlier = Duration::ZERO;
        for call in 0..CALLS {
            let (made, wait) = at(|| info_span!("queue", gpu.wait = true));
            let (read, waiting) = at(|| row(profiler, "queue", &[]));
            assert_lasts(waiting.oldest().unwrap(), (made, read), call);
            let (dropped, ()) = at(|| drop(wait));
            let total = row(profiler, "queue", &[]).lifetime().unwrap();
            assert_lasts(total - earlier, (made, dropped), call);
            earlier = total;
        }
    });
}

#[test]
fn in_the_age_of_a_call_in_flight_and_the_time_of_its_open_entry() {
    everywhere(tracing_gpu::builder(), |profiler| {
        for call in 0..CALLS {
            let (_, span) = at(|| info_span!("request"));
            let (first_enter, _) = entry(&span);
            let (second_enter, _entered) = at(|| span.enter());
            let (read, snapshot) = at(|| profiler.snapshot());
            let ([request], [open]) = (snapshot.spans(), snapshot.open_calls()) else {
                panic!("{snapshot:?}")
            };
            assert_lasts(open.age(), (first_enter, read), call);
            assert_lasts(request.oldest().unwrap(), (first_enter, read), call);
            assert_lasts(request.open_time(), (second_enter, read), call);
        }
    });
}

#[test]
fn in_the_time_that_has_elapsed_since_the_start_and_since_a_clear() {
    in_each_set_up(|| {
        let (mut start, profiler) = at(|| install_beside("info", tracing_gpu::builder()));
        for call in 0..CALLS {
            // Both ends take long, and would hide a small error in a short time.
            std::thread::sleep(ms(100));
            let (read, snapshot) = at(|| profiler.snapshot());
            assert_lasts(snapshot.elapsed(), (start, read), call);
            start = at(|| profiler.clear()).0;
        }
    });
}

#[cfg(feature = "timeline")]
#[test]
fn in_the_lengths_of_slices_and_the_distances_between_them() {
    everywhere(tracing_gpu::builder().timeline("on"), |profiler| {
        let entries = [(); CALLS].map(|()| entry(&info_span!("step")));
        let calls = [(); CALLS].map(|()| async_call(info_span!("request")));
        let trace = crate::timeline::pftrace::read(&profiler.to_pftrace().unwrap());
        let (steps, mut requests) = (trace.named("step"), trace.named("request"));
        requests.retain(|slice| slice.track == "calls");
        for (slices, moments) in [(steps, entries), (requests, calls)] {
            assert_eq!(slices.len(), CALLS, "{trace:?}");
            for (call, slice) in slices.iter().enumerate() {
                assert_lasts(Duration::from_nanos(slice.ns.unwrap()), moments[call], call);
            }
            for call in 1..CALLS {
                let distance = Duration::from_nanos(slices[call].start - slices[call - 1].start);
                assert_lasts(distance, (moments[call - 1].0, moments[call].0), call);
            }
        }
    });
}

#[cfg(feature = "timeline")]
#[test]
fn in_the_length_of_a_slow_call_which_also_has_the_right_time_of_day() {
    use std::time::SystemTime;

    everywhere(tracing_gpu::builder().timeline("on"), |profiler| {
        let (_, span) = at(|| info_span!("step"));
        let (before, moments) = (SystemTime::now(), entry(&span));
        drop(span);
        let (snapshot, after) = (profiler.snapshot(), SystemTime::now());
        let [call] = snapshot.slow_calls() else { panic!("{snapshot:?}") };
        assert_lasts(call.duration(), moments, 0);
        let allowance = allowance(moments.0.before.elapsed());
        assert!(
            before - allowance <= call.start()
                && call.start() + call.duration() <= after + allowance,
            "{call:?} is not from {before:?} to {after:?}"
        );
    });
}
