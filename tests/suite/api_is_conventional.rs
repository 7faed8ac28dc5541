//! What a release promises of its types, beyond their signatures.

use std::fmt::Debug;

use tracing_gpu::*;

fn is_shared<T: Clone + Debug + Send + Sync + Unpin + 'static>() {}
fn is_movable<T: Debug + Send + Sync + 'static>() {}

/// These hold at compile time.
const _: [fn(); 19] = [
    is_shared::<Profiler>,
    is_shared::<SpanFilter>,
    is_shared::<Metric>,
    is_shared::<Timers>,
    is_shared::<Stat>,
    is_shared::<Ledger>,
    is_shared::<Memory>,
    is_shared::<GpuQueue>,
    is_shared::<Snapshot>,
    is_shared::<Unit>,
    is_movable::<Builder>,
    is_movable::<GpuLayer>,
    is_movable::<ProfilerGuard>,
    is_movable::<Error>,
    is_movable::<Lease>,
    is_movable::<GpuWork>,
    is_movable::<TimerGuard>,
    is_movable::<Allocation>,
    is_movable::<Tracked<Vec<u8>>>,
];

/// A closure that `catch_unwind` runs may hold an `Error`.
const _: fn(Error) = |error| drop(std::panic::catch_unwind(move || drop(error)));

#[cfg(feature = "live")]
const _: [fn(); 2] = [is_shared::<HttpService>, is_movable::<HttpBody>];

#[test]
fn a_snapshot_travels_inside_an_applications_own_json_and_is_still_checked() {
    let snapshot = crate::snapshots::fixture();
    let mut message = serde_json::to_value(("from rank 0", &snapshot)).unwrap();
    let read =
        |message: &serde_json::Value| serde_json::from_value::<(String, Snapshot)>(message.clone());
    assert_eq!(read(&message).unwrap().1, snapshot);
    message[1]["tree"][0]["parent"] = 7.into();
    assert!(read(&message).unwrap_err().to_string().contains("does not come after its parent"));
}
