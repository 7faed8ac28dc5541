//! The flight recorder: slow calls, and dumps for Perfetto.

mod details_stay_text;
mod dumps_match_the_totals;
mod memory_is_fixed;
pub mod pftrace;
mod slow_calls_are_explained;
mod slow_calls_are_listed_once;
mod slow_calls_last;
mod stalls_are_told_from_noise;
mod stalls_have_one_story;
mod the_application_is_told;
#[cfg(target_os = "linux")]
mod threads_are_watched;

use tracing::info_span;
use tracing_gpu::{Builder, Profiler, SlowCall, Snapshot};

use crate::support::*;

pub fn recording() -> Builder {
    mocked().timeline("on").detail("batch_id").detail("request_id")
}

/// A batch of 2 ms, and of `stall` more in `kv_alloc`.
pub fn batch(batch_id: u64, stall: u64) {
    info_span!("batch", batch_id).in_scope(|| {
        info_span!("kv_alloc").in_scope(|| advance_ns(stall as i64 * 1_000_000 + 200_000));
        info_span!("forward").in_scope(|| advance_ns(1_700_000));
        advance_ns(100_000);
    });
}

pub fn ordinary(batches: std::ops::Range<u64>) {
    batches.for_each(|id| batch(id, 0));
}

/// The name and the milliseconds of each slow call that took at least `least` of them.
pub fn longer_than(snapshot: &Snapshot, least: u64) -> Vec<String> {
    let calls = snapshot.slow_calls().iter().filter(|call| call.duration() >= ms(least));
    calls.map(|call| format!("{} {}", call.name(), call.duration().as_millis())).collect()
}

/// The same for each stall.
pub fn stalls(snapshot: &Snapshot) -> Vec<String> {
    let calls = snapshot.slow_calls().iter().filter(|call| call.is_stall());
    calls.map(|call| format!("{} {}", call.name(), call.duration().as_millis())).collect()
}

/// The name and the microseconds of each part.
pub fn parts(call: &SlowCall) -> Vec<(&str, u128)> {
    call.parts().iter().map(|part| (part.name(), part.self_time().as_micros())).collect()
}

pub fn slowest(profiler: &Profiler) -> SlowCall {
    profiler.snapshot().slow_calls()[0].clone()
}

/// A future that runs `poll` with 0, 1 and 2 in its three polls.
pub fn polls(mut poll: impl FnMut(u32) + Send) -> impl Future<Output = ()> + Send {
    let mut numbers = 0..3;
    std::future::poll_fn(move |_| {
        poll(numbers.next().unwrap());
        if numbers.is_empty() { std::task::Poll::Ready(()) } else { std::task::Poll::Pending }
    })
}

/// Polls a future to its end, on a new thread each time, with `pause` milliseconds between polls.
pub fn drive(future: impl Future<Output = ()> + Send, pause: u64) {
    let mut future = Box::pin(future);
    let context = || std::task::Context::from_waker(std::task::Waker::noop());
    while elsewhere(|| future.as_mut().poll(&mut context())).is_pending() {
        advance(pause);
    }
}
