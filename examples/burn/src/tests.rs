//! Tests of the observer. All but the last make cubecl's calls themselves, since a working device
//! never loses a measurement.

use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use burn::tensor::{Device, DeviceKind, Tensor};
use cubecl_runtime::logging::{LaunchObserver, ProfileDuration, ProfileTicks, TimingMethod};
use tracing::info_span;
use tracing_gpu::{KernelTotals, Snapshot};

use crate::observer::{MAX_THREADS, MAX_UNREAD, Observer, observe};

fn observed(calls: impl FnOnce(&Observer)) -> Snapshot {
    let (_layer, profiler) = tracing_gpu::builder().build().unwrap();
    let (observer, reader) = Observer::start(&profiler).unwrap();
    calls(&observer);
    drop(observer);
    drop(reader);
    profiler.snapshot()
}

/// The launches that were timed, their milliseconds, and the launches that were not.
fn totals(snapshot: &Snapshot) -> (u64, u128, u64) {
    let launches = snapshot.kernels().iter().map(KernelTotals::count).sum();
    let time: Duration = snapshot.kernels().iter().map(KernelTotals::time).sum();
    (launches, time.as_millis(), snapshot.health().kernels_untimed)
}

fn ticks(ms: u64) -> ProfileTicks {
    let start = Instant::now();
    ProfileTicks::from_start_end(start, start + Duration::from_millis(ms))
}

fn on_device(ms: u64) -> ProfileDuration {
    ProfileDuration::new_device_time(async move { ticks(ms) })
}

#[test]
fn a_launch_with_no_measurement_is_lost_and_takes_no_later_one() {
    let snapshot = observed(|observer| {
        observer.launched("refused");
        observer.launched("empty");
        observer.profiled("empty", ProfileDuration::new_device_time_maybe(async { None }));
        observer.launched("measured");
        observer.profiled("measured", on_device(3));
        observer.launched("refused");
        observer.profiled("never launched", on_device(5));
        observer.launched("last");
    });
    assert_eq!(totals(&snapshot), (1, 3, 4));
    assert_eq!(snapshot.kernels()[0].name(), "measured");
}

#[test]
fn a_host_time_is_no_gpu_time() {
    let snapshot = observed(|observer| {
        let (now, length) = (Instant::now(), Duration::from_millis(2));
        observer.launched("add");
        observer.profiled("add", ProfileDuration::new_system_time(now, now + length));
        for method in [TimingMethod::System, TimingMethod::Device] {
            observer.launched("add");
            observer.timed("add", length, method);
        }
    });
    assert_eq!(totals(&snapshot), (1, 2, 2));
    assert!(snapshot.health().queue_error.as_ref().unwrap().contains("host's clock"));
}

#[test]
fn a_stalled_gpu_holds_up_no_launch() {
    let snapshot = observed(|observer| {
        let ((reading, is_reading), (resume, stall)) = (mpsc::channel(), mpsc::channel());
        let stalled = ProfileDuration::new_device_time(async move {
            reading.send(()).unwrap();
            stall.recv().unwrap()
        });
        observer.launched("add");
        observer.profiled("add", stalled);
        is_reading.recv().unwrap();
        for _ in 0..MAX_UNREAD + 7 {
            observer.launched("add");
            observer.profiled("add", on_device(1));
        }
        resume.send(ticks(1)).unwrap();
    });
    assert_eq!(totals(&snapshot), (MAX_UNREAD as u64 + 1, MAX_UNREAD as u128 + 1, 7));
}

#[test]
fn a_hung_gpu_does_not_hang_the_program() {
    let snapshot = observed(|observer| {
        observer.launched("add");
        observer.profiled("add", ProfileDuration::new_device_time(std::future::pending()));
    });
    assert_eq!(snapshot.health().kernels_pending, 1);
}

#[test]
fn threads_that_ended_leave_room_for_new_ones() {
    let snapshot = observed(|observer| {
        for _ in 0..MAX_THREADS {
            thread::scope(|scope| drop(scope.spawn(|| observer.launched("refused"))));
        }
        observer.launched("add");
        observer.profiled("add", on_device(1));
    });
    assert_eq!(totals(&snapshot), (1, 1, MAX_THREADS as u64));
}

#[test]
fn each_threads_kernels_are_under_its_own_span() {
    let profiler = tracing_gpu::builder().init().unwrap();
    let x = Tensor::<1>::from_floats([1.0; 64], &Device::wgpu(DeviceKind::DefaultDevice));
    let observing = observe(&profiler).unwrap();
    thread::scope(|scope| {
        scope.spawn(|| {
            let _span = info_span!("adding").entered();
            (0..200).fold(x.clone(), |sum, _| sum + x.clone()).into_data()
        });
        scope.spawn(|| {
            let _span = info_span!("multiplying").entered();
            (0..300).fold(x.clone(), |product, _| product * x.clone()).into_data()
        });
    });
    drop(observing);

    let snapshot = profiler.snapshot();
    assert!(snapshot.health().is_clean(), "{:?}", snapshot.health());
    assert_eq!(snapshot.find("adding", &[]).unwrap().launches(), Some(200));
    assert_eq!(snapshot.find("multiplying", &[]).unwrap().launches(), Some(300));
    let report = snapshot.to_string();
    assert!(report.contains("adding\n└─ KernelBinop<AddOp> "), "{report}");
    assert!(report.contains("multiplying\n└─ KernelBinop<MulOp> "), "{report}");
}
