//! The listener, on loopback ports of the tests' own.

mod a_router_can_serve_it;
mod access_is_checked;
mod addresses_are_read;
mod bad_clients_hold_up_nothing;
mod browsers_log_in;
pub mod client;
mod control_changes_the_process;
mod details_need_a_token;
mod dumps_are_streamed;
#[cfg(all(feature = "kernels", feature = "cuda"))]
mod dumps_place_the_kernels;
mod kernels_are_exported;
mod metrics_are_exact;
mod program_is_undisturbed;
mod protobuf;
mod routes_answer;
mod slow_calls_are_exemplars;
mod the_recent_past_is_kept;
mod the_timeline_is_served;

use tracing_gpu::{Builder, Profiler};

use self::client::Client;
use crate::support::{advance, install, mocked, ms};

pub const TOKEN: &str = "s3cret-Tok3n";
pub const BEARER: &str = "Authorization: Bearer s3cret-Tok3n";

/// A builder on the mock clock that listens on a free port.
pub fn listening() -> Builder {
    mocked().listen("0")
}

/// Installs the profiler. Call it inside `isolated`.
pub fn serve(builder: Builder) -> (Profiler, Client) {
    let profiler = install(builder);
    let client = Client::of(&profiler);
    (profiler, client)
}

pub fn work(ms: u64) {
    tracing::info_span!(target: "app", "work").in_scope(|| advance(ms));
}

/// Waits for the listener's thread, which runs in real time.
#[track_caller]
pub fn soon(mut is_true: impl FnMut() -> bool) {
    assert!((0..6000).any(|_| is_true() || (std::thread::sleep(ms(10)), false).1));
}

/// Records a thousand series, each with long values of the labels `a` and `b` that hardly compress.
pub fn a_thousand_large_series() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let [a, b] = [(); 2].map(|()| String::from_iter((0..250).map(|_| rng.alphanumeric())));
        tracing::info_span!("large", a, b).in_scope(|| {});
    }
}
