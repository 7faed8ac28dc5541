//! Each failure is one warning with its cause and remedy, and all else goes on.

use super::*;

/// Starts a profiler that cannot time kernels, and checks the words of its reason.
fn fails_with(builder: Builder, words: &[&str]) -> Profiler {
    let profiler = install(builder);
    info_span!("step").in_scope(|| {});
    let snapshot = flushed(&profiler);
    let error = snapshot.health().kernel_error.clone().unwrap();
    assert!(words.iter().all(|word| error.contains(word)), "{error}");
    assert_eq!(snapshot.find("step", &[]).unwrap().entries(), 1);
    assert!(is_down(&snapshot));
    profiler
}

/// What the gauge `health.source_down` is made from.
fn is_down(snapshot: &Snapshot) -> bool {
    let json: serde_json::Value = serde_json::from_str(&snapshot.to_json()).unwrap();
    json["health"]["is_kernel_timing_down"] == true
}

#[track_caller]
fn assert_one_warning(stderr: &str) {
    assert!(stderr.lines().count() == 1 && stderr.contains("kernel"), "{stderr}");
}

#[test]
fn cupti_is_never_called_unless_the_driver_starts() {
    assert_one_warning(&with_doubles(|| {
        crate::cuda::fail(c"cuInit", 100, u64::MAX);
        fails_with(timing_kernels(), &["driver"]);
        assert_eq!(test_calls(c"*".as_ptr()), 0);
    }));
}

#[test]
fn a_library_that_is_missing_or_is_not_cupti_is_named() {
    let child = Child::new(|| {
        let builder = Builder::from_env().unwrap().report_stderr(false).kernels(true);
        fails_with(builder, &[&std::env::var("WORDS").unwrap(), "TRACING_GPU_CUPTI"]);
    });
    let folder = tempfile::tempdir().unwrap();
    let (text, partial) = (folder.path().join("text"), folder.path().join("partial"));
    std::fs::write(&text, "not a library").unwrap();
    build_cupti(&["-DWITHOUT_TIMESTAMP"], &partial);
    for (path, words) in [
        (folder.path().join("absent"), "absent"),
        (text, "cannot load"),
        (doubles().join("libcuda.so.1"), "no cuptiGetVersion"),
        (partial, "no cuptiGetTimestamp"),
    ] {
        let variables = [
            ("LD_LIBRARY_PATH", doubles()),
            ("TRACING_GPU_CUPTI", &path),
            ("WORDS", Path::new(words)),
        ];
        assert_one_warning(&child.run(&variables));
    }
}

#[test]
fn the_wheel_that_is_advised_suits_the_driver() {
    let child = Child::new(|| {
        fails_with(tracing_gpu::builder().kernels(true), &[&std::env::var("WORDS").unwrap()]);
    });
    // This flag makes a driver of CUDA 12.6.
    for (flags, wheel) in
        [(&["-DNO_ELAPSED_V2"][..], "nvidia-cuda-cupti-cu12,"), (&[], "nvidia-cuda-cupti,")]
    {
        let folder = tempfile::tempdir().unwrap();
        crate::cuda::build_driver(flags, folder.path());
        child.run(&[("LD_LIBRARY_PATH", folder.path()), ("WORDS", Path::new(wheel))]);
    }
}

#[test]
fn it_stands_aside_for_a_tool_that_is_being_injected() {
    for variable in ["CUDA_INJECTION64_PATH", "NV_COMPUTE_PROFILER_PERFWORKS_DIR"] {
        assert_one_warning(&with_variables(
            &[(variable, "/opt/nsight"), ("WORDS", variable)],
            || {
                fails_with(timing_kernels(), &[&std::env::var("WORDS").unwrap(), "Nsight"]);
                assert_eq!(test_calls(c"*".as_ptr()), 0);
            },
        ));
    }
}

#[test]
fn each_refusal_has_its_cause_and_cupti_is_not_asked_again() {
    for (function, code, words) in [
        ("cuptiSubscribe", "39", "Nsight"),
        ("cuptiSubscribe", "12", "Nsight"),
        ("cuptiSubscribe", "15", "newer than the driver"),
        ("cuptiSubscribe", "33", "virtual"),
        ("cuptiSubscribe", "40", "virtual"),
        ("cuptiSubscribe", "41", "confidential"),
        ("cuptiSubscribe", "35", "privileges"),
        ("cuptiSubscribe", "4242", "4242"),
        ("cuptiGetVersion", "999", "CUPTI_ERROR_UNKNOWN"),
        ("cuptiActivityRegisterCallbacks", "15", "newer than the driver"),
    ] {
        let variables = [("FUNCTION", function), ("CODE", code), ("WORDS", words)];
        assert_one_warning(&with_variables(&variables, || {
            let [function, code, words] = variables.map(|(name, _)| std::env::var(name).unwrap());
            test_fail(name(function).as_ptr(), code.parse().unwrap(), 1);
            let profiler = fails_with(timing_kernels(), &[&words]);
            let calls = test_calls(c"*".as_ptr());
            assert!(profiler.set_kernels(true).unwrap_err().to_string().contains(&words));
            profiler.finish().unwrap();
            assert_eq!(test_calls(c"*".as_ptr()), calls);
        }));
    }
}

#[test]
fn a_library_that_names_no_launch_is_refused() {
    assert_one_warning(&with_doubles(|| {
        test_fail(c"cuptiGetCallbackName".as_ptr(), 999, u64::MAX);
        fails_with(timing_kernels(), &["names no", "TRACING_GPU_CUPTI"]);
    }));
}

#[test]
fn a_start_that_fails_halfway_leaves_nothing_on_and_can_be_tried_again() {
    for function in ["cuptiActivityEnable", "cuptiEnableCallback"] {
        assert_one_warning(&with_variables(&[("FUNCTION", function)], || {
            let function = name(std::env::var("FUNCTION").unwrap()).as_ptr();
            test_fail(function, 999, u64::MAX);
            let profiler = fails_with(timing_kernels(), &["CUPTI_ERROR_UNKNOWN"]);
            assert_eq!(test_kinds_on(), 0);
            assert!(watched_functions().iter().all(|function| function.contains("Capture")));
            test_fail(function, 999, 0);
            profiler.set_kernels(true).unwrap();
            run(c"k", 1);
            let snapshot = flushed(&profiler);
            assert_eq!((rows(&snapshot).len(), &snapshot.health().kernel_error), (1, &None));
        }));
    }
}

#[test]
fn a_flush_that_fails_is_counted_and_shown_until_a_clear() {
    let stderr = with_doubles(|| {
        let profiler = install(timing_kernels().report_stderr(true));
        test_fail(c"cuptiActivityFlushAll".as_ptr(), 999, 1);
        eventually(|| profiler.snapshot().health().kernel_flushes_failed == 1);
        profiler.set_kernels(false).unwrap();
        let error = flushed(&profiler).health().kernel_error.clone().unwrap();
        assert!(error.contains("CUPTI_ERROR_UNKNOWN"), "{error}");
        profiler.clear();
        assert_eq!(profiler.snapshot().health(), &Default::default());
    });
    assert!(stderr.contains("kernels may be missing: CUPTI gave error 999"), "{stderr}");
}

#[test]
fn after_a_fatal_error_cupti_is_left_alone_and_devices_are_no_longer_observed() {
    let stderr = with_doubles(|| {
        let profiler = install(timing_kernels());
        run(c"k", 5);
        test_advance(10);
        profiler.flush().unwrap();
        test_meet_fatal_error();
        eventually(|| profiler.set_kernels(true).is_err_and(|e| e.to_string().contains("fatal")));
        let calls = test_calls(c"*".as_ptr());
        test_advance(1000);
        profiler.flush().unwrap();
        let snapshot = profiler.finish().unwrap();
        assert_eq!((test_calls(c"*".as_ptr()), devices(&snapshot)), (calls, vec![[0, 5, 10]]));
        assert_eq!(snapshot.health().kernel_flushes_failed, 1);
        assert!(is_down(&snapshot));
        profiler.clear();
        assert!(
            profiler.snapshot().health().kernel_error.as_ref().unwrap().contains("fatal error")
        );
    });
    assert_eq!(stderr.matches("fatal error").count(), 1, "{stderr}");
}

#[test]
fn a_version_from_before_cuda_12_is_refused() {
    assert_one_warning(&with_doubles(|| {
        test_set_version(17);
        fails_with(timing_kernels(), &["too old"]);
        assert_eq!(test_calls(c"cuptiSubscribe".as_ptr()), 0);
    }));
}

#[test]
fn a_new_major_version_is_refused_before_any_record_is_read() {
    assert_one_warning(&with_doubles(|| {
        test_set_version(140_000);
        fails_with(timing_kernels(), &["too new", "TRACING_GPU_CUPTI"]);
        assert_eq!(test_calls(c"cuptiSubscribe".as_ptr()), 0);
    }));
}

#[test]
fn only_the_callback_of_the_basic_launch_is_needed() {
    let stderr = with_doubles(|| {
        let refuse = |name: &CStr| test_refuse_callback(test_function(name.as_ptr()), true);
        [c"cuMemcpy3DWithAttributesAsync_ptsz", c"cuStreamBeginCapture_v2_ptsz", c"cuMemAlloc_v2"]
            .into_iter()
            .for_each(refuse);
        let profiler = install(timing_kernels());
        info_span!("step").in_scope(|| run(c"k", 1));
        assert_eq!(rows(&flushed(&profiler)), ["step k 1 1"]);

        profiler.set_kernels(false).unwrap();
        refuse(c"cuLaunchKernel");
        assert!(profiler.set_kernels(true).unwrap_err().to_string().contains("error 1"));
    });
    assert_eq!(stderr, "");
}

#[test]
fn a_version_in_which_a_flush_can_crash_is_not_flushed_while_its_buffers_come_by_themselves() {
    with_doubles(|| {
        test_set_version(130_000);
        let profiler = install(timing_kernels());
        // Each call of this hands over a full buffer, until the program has fallen quiet.
        let fill = || (0..1100).for_each(|_| run(c"k", 1));
        let (mut launched, mut longest_pause) = (0, Duration::ZERO);
        for _ in 0..50 {
            let start = std::time::Instant::now();
            std::thread::sleep(Duration::from_millis(10));
            fill();
            (launched, longest_pause) = (launched + 1100, longest_pause.max(start.elapsed()));
        }
        // A busy machine may have made the program quiet for long enough.
        let flushes = test_calls(c"cuptiActivityFlushAll".as_ptr());
        assert!(flushes == 0 || longest_pause > Duration::from_millis(900), "{flushes}");
        eventually(|| profiler.snapshot().kernels()[0].count() == launched);
        finish(&profiler);
    });
}

#[test]
fn a_version_that_is_fit_only_for_short_looks_works_and_warns_once() {
    for (version, warnings) in [("28", 1), ("130400", 1), ("130401", 0)] {
        let stderr = with_variables(&[("VERSION", version)], || {
            let version = std::env::var("VERSION").unwrap().parse().unwrap();
            test_set_version(version);
            let profiler = install(timing_kernels());
            [false, true].into_iter().for_each(|on| profiler.set_kernels(on).unwrap());
            for work in [
                Work::kernel(c"k", 1),
                Work::set(1, 2),
                Work::peer_copy(1, 3),
                Work::kernel(c"k", 4),
            ] {
                info_span!("step").in_scope(|| work.run());
            }
            let snapshot = flushed(&profiler);
            assert_eq!(
                rows(&snapshot),
                ["step copy between devices 1 3", "step k 2 5", "step set 1 2"]
            );
            assert_eq!(snapshot.health().kernel_error.is_some(), version < 130_401);
            assert!(!is_down(&snapshot));
        });
        assert_eq!(
            (stderr.lines().count(), stderr.matches("short looks").count()),
            (warnings, warnings)
        );
    }
}
