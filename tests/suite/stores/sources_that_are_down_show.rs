//! A source that never started has no losses that rise, so it has a gauge. The tests of kernel timing
//! check its own causes.

use super::*;
use crate::support::{install, isolated, mocked};

/// The gauges of kernels, streams and devices.
fn down(snapshot: &Snapshot) -> [f64; 3] {
    ["kernels", "streams", "devices"]
        .map(|source| scraped(snapshot, &format!("health_source_down{{source=\"{source}\"}}")))
}

#[test]
fn none_is_down_if_none_was_asked_for() {
    isolated(|| assert_eq!(down(&install(mocked()).snapshot()), [0.0; 3]));
}

#[cfg(all(feature = "kernels", feature = "cuda", feature = "otlp"))]
#[test]
fn kernel_timing_is_down_in_every_export_until_it_is_turned_off() {
    crate::cuda::with_driver(&[], || {
        let collector = crate::otlp::collector::Collector::start();
        let builder = mocked().otlp_endpoint(&collector.url).cupti_path("/no/such/libcupti.so");
        let profiler = install(builder.kernels(true));
        profiler.clear();
        profiler.flush().unwrap();
        assert_eq!(crate::otlp::total(&collector.only().export, "health.source_down"), 1.0);

        let stored = Snapshot::from_json(&profiler.snapshot().to_json()).unwrap();
        let healthy = mocked().build().unwrap().1.snapshot();
        assert_eq!(down(&Snapshot::merge([healthy, stored]).unwrap()), [1.0, 0.0, 0.0]);
        profiler.set_kernels(false).unwrap();
        assert_eq!(down(&profiler.snapshot()), [0.0; 3]);
    });
}

#[cfg(feature = "cuda")]
#[test]
fn streams_are_down_from_a_refusal_until_an_attach_works() {
    crate::cuda::with_driver(&[], || {
        let profiler = install(mocked());
        let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
        crate::cuda::fail(c"cuInit", 100, 1);
        profiler.attach(&stream).unwrap_err();
        assert_eq!(down(&profiler.snapshot()), [0.0, 1.0, 0.0]);
        let stored = Snapshot::from_json(&profiler.snapshot().to_json()).unwrap();
        let healthy = mocked().build().unwrap().1.snapshot();
        assert_eq!(down(&Snapshot::merge([healthy, stored]).unwrap()), [0.0, 1.0, 0.0]);
        profiler.attach(&stream).unwrap();
        assert_eq!(down(&profiler.snapshot()), [0.0; 3]);
    });
}

#[cfg(feature = "cuda")]
#[test]
fn streams_are_not_down_while_another_one_works() {
    crate::cuda::strictly(
        |builder| builder,
        |crate::cuda::Rig { profiler, other, .. }| {
            crate::cuda::fail(c"cuStreamIsCapturing", 400, 1);
            profiler.name_stream("copy", other).unwrap_err();
            let snapshot = profiler.snapshot();
            assert_eq!(down(&snapshot), [0.0; 3]);
            assert!(snapshot.to_string().contains("warning: name_stream: "), "{snapshot}");
        },
    );
}

#[cfg(feature = "devices")]
#[test]
fn devices_are_down_without_nvml() {
    let child = crate::support::Child::new(|| {
        let builder = mocked().sample_devices(true).finish_timeout(crate::support::ms(240_000));
        eprint!("{:?}", down(&install(builder).finish().unwrap()));
    });
    let folder = tempfile::tempdir().unwrap();
    crate::devices::hide_nvml(folder.path());
    assert_eq!(child.run(&[("LD_LIBRARY_PATH", folder.path())]), "[0.0, 0.0, 1.0]");
    crate::devices::build_nvml(&[], folder.path());
    assert_eq!(child.run(&[("LD_LIBRARY_PATH", folder.path())]), "[0.0, 0.0, 0.0]");
}
