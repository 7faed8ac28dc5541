use std::time::Duration;

use tracing_gpu::{Builder, DeviceTotals, Profiler, Snapshot};

use super::*;
use crate::support::{eventually, install, mocked, ms};

const GIB: u64 = 1 << 30;
/// That of NVML's device 1, which is CUDA's device 0.
const UUID: &str = "GPU-00010203-0405-0607-0809-0a0b0c0d0e0f";
const POWER_CAP: u64 = 4;

/// Takes the first sample, and then one for each `flush`.
fn start(builder: Builder) -> Profiler {
    let never = Duration::from_secs(3600);
    let profiler =
        install(builder.sample_devices(true).device_interval(never).finish_timeout(never));
    eventually(|| profiler.snapshot().devices().len() == 3);
    profiler
}

fn sample(profiler: &Profiler) -> Snapshot {
    profiler.flush().unwrap();
    profiler.snapshot()
}

fn device(snapshot: &Snapshot) -> &DeviceTotals {
    snapshot.devices().iter().find(|device| device.uuid == UUID).unwrap()
}

fn work_harder() {
    test_nvml_set(1, 100, 12 * GIB, 400_000, 80, POWER_CAP);
    test_nvml_count(1, 350_500, 3);
}

#[test]
fn the_report_has_means_peaks_energy_and_throttling() {
    with_nvml(|| {
        let profiler = start(mocked());
        assert_eq!(device(&profiler.snapshot()).energy_joules(), None);
        work_harder();
        let snapshot = profiler.finish().unwrap();
        let expected = "
device (mean / peak)   samples        busy               memory        of            power           temp  energy
Test GPU GPU-00010203        2  95% / 100%  10.0 GiB / 12.0 GiB  16.0 GiB    350 W / 400 W  75 °C / 80 °C   350 J
Test GPU GPU-10111213        2   10% / 10%  1.00 GiB / 1.00 GiB  16.0 GiB    100 W / 100 W  40 °C / 40 °C     0 J
Test GPU GPU-20212223        2              2.00 GiB / 2.00 GiB  16.0 GiB  50 W / 50 W  30 °C / 30 °C     0 J

warning: Test GPU GPU-00010203 was throttled in 1 of 2 samples: power cap
";
        let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words(&snapshot.to_string()).ends_with(&words(expected)), "{snapshot}");
        assert_eq!(
            (device(&snapshot).energy_joules(), device(&snapshot).ecc_corrected),
            (Some(350.5), Some(3))
        );
        assert!(snapshot.health().is_clean());
        eventually(|| test_nvml_users() == 0);
    });
}

#[test]
fn nothing_is_sampled_unless_asked_for() {
    with_nvml(|| {
        assert_eq!(test_nvml_reads(0), 0);
        assert_eq!(install(Builder::from_env().unwrap()).finish().unwrap().devices(), []);
        assert_eq!(test_nvml_reads(0), 0);
    });
}

#[test]
fn the_environment_turns_it_on_and_sets_the_pace() {
    let variables = [("TRACING_GPU_DEVICES", "on"), ("TRACING_GPU_DEVICE_INTERVAL", "0.001")];
    with_libraries(
        |folder| build_nvml(&[], folder),
        &variables,
        || {
            let profiler = tracing_gpu::init().unwrap();
            eventually(|| profiler.snapshot().devices().iter().any(|device| device.samples > 100));
        },
    );
}

#[test]
fn a_bad_variable_is_named() {
    with_libraries(
        |_| {},
        &[("TRACING_GPU_DEVICES", "0,1")],
        || {
            let error = tracing_gpu::init().unwrap_err().to_string();
            assert_eq!(error, "TRACING_GPU_DEVICES: expected `on`, `all` or `off`, not \"0,1\"");
        },
    );
}

#[test]
fn energy_counts_only_while_enabled_and_since_the_clear() {
    with_nvml(|| {
        let profiler = start(mocked());
        let use_energy = |joules: u64| {
            sample(&profiler);
            test_nvml_count(1, joules * 1000, 0);
        };
        use_energy(1);
        profiler.disable();
        use_energy(10);
        let reads = test_nvml_reads(1);
        assert_eq!(device(&sample(&profiler)).power_watts.latest(), None);
        assert_eq!(test_nvml_reads(1), reads);
        profiler.enable();
        use_energy(100);
        assert_eq!(device(&sample(&profiler)).energy_joules(), Some(101.0));

        test_nvml_set(1, 20, GIB, 1000, 30, 0);
        profiler.clear();
        use_energy(1000);
        let snapshot = sample(&profiler);
        assert_eq!(device(&snapshot).energy_joules(), Some(1000.0));
        assert_eq!(device(&snapshot).utilization.peak(), Some(0.2));
    });
}

#[test]
fn a_gpu_that_is_lost_is_counted_and_the_others_go_on() {
    with_nvml(|| {
        let profiler = start(mocked());
        fail(1, c"nvmlDevice", GPU_IS_LOST);
        let snapshot = sample(&profiler);
        let samples: Vec<u64> = snapshot.devices().iter().map(|device| device.samples).collect();
        assert_eq!((samples, snapshot.health().device_samples_missed), (vec![1, 2, 2], 1));
        assert_eq!(device(&snapshot).power_watts.latest(), None);
        assert!(snapshot.to_string().contains(&format!("warning: {UUID}: GPU is lost")));
    });
}

#[test]
fn without_privileges_the_memory_of_the_mig_instance_is_sampled() {
    without_privileges(|| {
        let profiler = start(mocked());
        // The test library numbers the instance after its three GPUs.
        test_nvml_set(3, 0, 3 * GIB, 0, 0, 0);
        let snapshot = sample(&profiler);
        let split = &snapshot.devices()[2];
        assert_eq!(split.memory_used_bytes.mean(), Some((2 * GIB) as f64));
        assert_eq!(split.memory_total_bytes, Some(4 * GIB));
        let expected = "

warning: Test GPU GPU-20212223 gave no reading of: utilization
warning: Test GPU GPU-20212223: the memory is only that of the MIG instances that the process can see
";
        let stored = Snapshot::from_json(&snapshot.to_json()).unwrap();
        for snapshot in [Snapshot::merge([&stored]).unwrap(), stored, snapshot] {
            assert!(snapshot.to_string().ends_with(expected), "{snapshot}");
        }
    });
}

#[test]
fn readings_that_a_device_never_gave_are_named() {
    with_nvml(|| {
        fail(1, c"GetMemoryInfo", NO_PERMISSION);
        let report = start(mocked()).snapshot().to_string();
        let expected = "\n\nwarning: Test GPU GPU-00010203 gave no reading of: memory\n";
        assert!(report.ends_with(expected), "{report}");
    });
}

#[test]
fn without_nvml_the_program_runs_and_the_report_says_why() {
    with_libraries(hide_nvml, &[], || {
        let profiler = install(mocked().sample_devices(true).finish_timeout(ms(600_000)));
        let report = profiler.finish().unwrap().to_string();
        assert!(report.contains("warning: NVML: cannot load it"), "{report}");
    });
}

#[test]
fn nvml_that_hangs_holds_up_nothing() {
    with_nvml(|| {
        fail(SYSTEM, c"nvmlInit", HANG);
        let profiler = install(mocked().sample_devices(true).finish_timeout(ms(20)));
        tracing::info_span!("work").in_scope(|| profiler.clear());
        let snapshot = profiler.finish().unwrap();
        assert_eq!(snapshot.spans().len(), 1);
        assert_eq!(
            snapshot.health().device_error.as_deref(),
            Some("NVML: it has not answered in time")
        );
    });
}

#[test]
fn a_hang_shows_without_a_flush_and_stays_counted_until_a_clear() {
    with_nvml(|| {
        fail(SYSTEM, c"nvmlInit", HANG);
        let profiler = install(mocked().sample_devices(true).device_interval(ms(3_600_000)));
        let missed = || profiler.snapshot().health().device_samples_missed;
        crate::support::advance(29_000);
        assert_eq!(missed(), 0);
        crate::support::advance(2000);
        assert_eq!([missed(), missed()], [1, 1]);

        fail(SYSTEM, c"nvmlInit", 0);
        eventually(|| profiler.snapshot().devices().len() == 3);
        sample(&profiler);
        assert_eq!(missed(), 1);
        profiler.clear();
        assert_eq!(missed(), 0);
    });
}

#[test]
fn a_sample_that_a_flush_gave_up_on_stays_counted() {
    with_nvml(|| {
        fail(SYSTEM, c"nvmlInit", HANG);
        let builder = mocked().sample_devices(true).device_interval(ms(1));
        let profiler = install(builder.finish_timeout(ms(20)));
        assert_eq!(sample(&profiler).health().device_samples_missed, 1);
        fail(SYSTEM, c"nvmlInit", 0);
        eventually(|| profiler.snapshot().devices().iter().any(|device| device.samples > 1));
        assert_eq!(profiler.snapshot().health().device_samples_missed, 1);
    });
}

#[cfg(feature = "cuda")]
mod attached {
    use super::*;

    /// The UUIDs and ordinals of the devices that are left once a stream on device 0 is attached.
    fn check(
        builder: Builder,
        prepare: fn(),
        expected: &[(&str, Option<i32>)],
        error: Option<&str>,
    ) {
        let build = |folder: &Path| {
            build_nvml(&[], folder);
            crate::cuda::build_driver(&[], folder);
        };
        with_libraries(build, &[], || {
            let profiler = start(builder);
            let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
            prepare();
            profiler.attach(&stream).unwrap();
            sample(&profiler);
            let (reads, snapshot) = (test_nvml_reads(0), sample(&profiler));
            let found: Vec<_> =
                snapshot.devices().iter().map(|d| (&d.uuid[..8], d.cuda_device)).collect();
            assert_eq!((&found[..], snapshot.health().device_error.as_deref()), (expected, error));
            assert_eq!(test_nvml_reads(0) > reads, expected.len() == 3);
        });
    }

    fn without_pci() {
        crate::cuda::fail(c"cuDeviceGetPCIBusId", 801, 1);
    }

    fn without_uuid() {
        crate::cuda::fail(c"cuDeviceGetUuid", 801, 1);
    }

    #[test]
    fn a_stream_is_joined_by_uuid() {
        check(mocked(), without_pci, &[("GPU-0001", Some(0))], None);
    }

    #[test]
    fn a_stream_is_joined_by_pci_id() {
        check(mocked(), without_uuid, &[("GPU-0001", Some(0))], None);
    }

    #[test]
    fn a_stream_is_joined_by_a_uuid_that_has_no_prefix() {
        let build = |folder: &Path| {
            build_nvml(&["-DJETSON"], folder);
            crate::cuda::build_driver(&[], folder);
        };
        with_libraries(build, &[], || {
            let profiler = start(mocked());
            let stream = cudarc::driver::CudaContext::new(0).unwrap().default_stream();
            profiler.attach(&stream).unwrap();
            let snapshot = sample(&profiler);
            let [device] = snapshot.devices() else { panic!("{snapshot}") };
            assert_eq!((&*device.uuid, device.cuda_device), (&UUID["GPU-".len()..], Some(0)));
            assert_eq!((&device.pci_bus_id, &snapshot.health().device_error), (&None, &None));
        });
    }

    #[test]
    fn a_stream_is_never_joined_by_index() {
        let error = "NVML lacks an attached stream's device (CUDA gives no UUID or PCI id)";
        check(mocked(), || (without_pci(), without_uuid()).0, &[], Some(error));
    }

    #[test]
    fn all_devices_can_be_asked_for() {
        let all = [("GPU-0001", Some(0)), ("GPU-1011", None), ("GPU-2021", None)];
        check(mocked().all_devices(true), || {}, &all, None);
    }
}

#[cfg(any(feature = "otel", feature = "otlp"))]
const EXPORTED: [(&str, f64); 9] = [
    ("hw.energy counter J", 350.5),
    ("hw.errors counter {error} corrected", 3.0),
    ("hw.errors counter {error} uncorrected", 0.0),
    ("hw.gpu.memory.limit up-down By", (16 * GIB) as f64),
    ("hw.gpu.memory.usage up-down By", (12 * GIB) as f64),
    ("hw.gpu.memory.utilization gauge 1", 0.75),
    ("hw.gpu.utilization gauge 1", 1.0),
    ("hw.power gauge W", 400.0),
    ("hw.temperature gauge Cel", 80.0),
];

#[cfg(feature = "otel")]
#[test]
fn the_bridge_carries_the_conventional_names() {
    use crate::bridge_exports_the_totals::Sdk;
    with_nvml(|| {
        let profiler = start(mocked());
        let sdk = Sdk::new(&profiler, Default::default());
        work_harder();
        sample(&profiler);
        let points = sdk.collect();
        let attributes = format!("hw.id={UUID} hw.model=Test GPU hw.type=gpu hw.vendor=NVIDIA");
        for (key, value) in EXPORTED {
            let words: Vec<&str> = key.split(' ').collect();
            let error = words.get(3).map(|kind| format!("error.type={kind} ")).unwrap_or_default();
            let kind = if words[1] == "up-down" { " (up-down)" } else { "" };
            let key = format!("{}{kind} {} {error}{attributes}", words[0], words[2]);
            assert_eq!(points.get(&key), Some(&value), "{key} in {points:#?}");
        }
    });
}

#[cfg(feature = "otlp")]
#[test]
fn direct_export_carries_the_conventional_names() {
    use opentelemetry_proto::tonic::metrics::v1::{metric::Data, number_data_point::Value};

    use crate::otlp::{attributes, collector::Collector, metrics};
    with_nvml(|| {
        let collector = Collector::start();
        let profiler = start(mocked().otlp_endpoint(&collector.url).otlp_delta(true));
        work_harder();
        profiler.finish().unwrap();
        let (export, mut found) = (collector.only().export, Vec::new());
        for metric in metrics(&export).iter().filter(|metric| metric.name.starts_with("hw.")) {
            let (kind, points) = match metric.data.as_ref().unwrap() {
                Data::Gauge(gauge) => ("gauge", &gauge.data_points),
                Data::Sum(sum) if sum.is_monotonic => ("counter", &sum.data_points),
                Data::Sum(sum) if sum.aggregation_temporality == 2 => ("up-down", &sum.data_points),
                other => panic!("{other:?}"),
            };
            for point in points.iter().filter(|p| attributes(&p.attributes)["hw.id"] == UUID) {
                let error = attributes(&point.attributes).remove("error.type").unwrap_or_default();
                let value = match point.value.unwrap() {
                    Value::AsDouble(value) => value,
                    Value::AsInt(value) => value as f64,
                };
                found.push((format!("{} {kind} {} {error}", metric.name, metric.unit), value));
            }
        }
        found.sort_by(|a, b| a.0.cmp(&b.0));
        assert_eq!(
            found.iter().map(|(key, value)| (key.trim(), *value)).collect::<Vec<_>>(),
            EXPORTED
        );
    });
}
