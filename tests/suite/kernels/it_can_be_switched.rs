use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

fn step(ns: u64) {
    info_span!("step").in_scope(|| run(c"k", ns));
    test_advance(1000);
}

#[test]
fn until_it_is_on_neither_the_driver_nor_cupti_is_called() {
    with_doubles(|| {
        let profiler = install(timing_kernels().kernels(false));
        step(1);
        profiler.set_kernels(false).unwrap();
        let json = flushed(&profiler).to_json();
        assert!(!json.contains("kernel_ns") && !json.contains("kernel_devices"), "{json}");
        profiler.finish().unwrap();
        assert_eq!((test_calls(c"*".as_ptr()), crate::cuda::calls(c"*")), (0, 0));
    });
}

#[test]
fn looks_add_up_and_cost_a_launch_nothing_between_them() {
    plainly(|profiler| {
        for _ in 0..2 {
            profiler.set_kernels(true).unwrap();
            step(10);
            profiler.set_kernels(false).unwrap();
            assert_eq!(test_kinds_on(), 0);
            assert!(watched_functions().iter().all(|function| function.contains("Capture")));
            step(500);
        }
        let snapshot = flushed(profiler);
        assert_eq!(rows(&snapshot), ["step k 2 20"]);
        assert_eq!((devices(&snapshot), losses(&snapshot)), (vec![[0, 20, 2000]], [0; 4]));
    });
}

#[test]
fn a_look_between_two_ticks_of_the_flushing_thread_comes_by_itself() {
    plainly(|profiler| {
        profiler.set_kernels(false).unwrap();
        profiler.flush().unwrap();
        profiler.set_kernels(true).unwrap();
        step(3);
        profiler.set_kernels(false).unwrap();
        eventually(|| rows(&profiler.snapshot()) == ["step k 1 3"]);
    });
}

#[test]
fn a_device_is_not_observed_while_the_profiler_is_disabled() {
    strictly(
        |builder| builder.enabled(false),
        |profiler| {
            step(500);
            profiler.enable();
            step(1000);
            profiler.disable();
            step(500);
            assert_eq!(devices(&flushed(profiler)), [[0, 1000, 1000]]);
        },
    );
}

#[test]
fn work_that_is_running_when_a_look_ends_still_counts() {
    plainly(|profiler| {
        info_span!("step").in_scope(|| Work::kernel(c"k", 9).start_running());
        profiler.set_kernels(false).unwrap();
        test_end_running_work();
        eventually(|| rows(&profiler.snapshot()) == ["step k 1 9"]);
    });
}

#[test]
fn switching_beside_launches_gives_no_span_anothers_kernel() {
    plainly(|profiler| {
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            for name in [c"a", c"b"] {
                let (span, is_done) =
                    (info_span!("step", gpu.name = name.to_str().unwrap()), &is_done);
                scope.spawn(move || {
                    while !is_done.load(SeqCst) {
                        span.in_scope(|| run(name, 1));
                        std::thread::yield_now();
                    }
                });
            }
            (0..101).for_each(|turn| profiler.set_kernels(turn % 2 == 0).unwrap());
            eventually(|| {
                profiler.snapshot().kernels().iter().filter(|row| row.span().is_some()).count() >= 2
            });
            is_done.store(true, SeqCst);
        });
        let snapshot = flushed(profiler);
        assert!(
            snapshot.kernels().iter().all(|row| row.span().is_none_or(|span| span.0 == row.name()))
        );
    });
}

#[test]
fn profilers_take_turns_on_one_subscription() {
    with_doubles(|| {
        let (_layer, first) = timing_kernels().build().unwrap();
        let second = install(timing_kernels().kernels(false));
        let refusal = second.set_kernels(true).unwrap_err().to_string();
        assert!(refusal.contains("another profiler"), "{refusal}");
        run(c"first", 1);
        assert_eq!(rows(&finish(&first)), ["- first 1 1"]);
        assert!(first.set_kernels(true).unwrap_err().to_string().contains("has finished"));

        second.set_kernels(true).unwrap();
        step(2);
        let snapshot = finish(&second);
        assert_eq!(
            (rows(&snapshot), &snapshot.health().kernel_error),
            (vec!["step k 1 2".to_owned()], &None)
        );
    });
}

#[test]
fn the_environment_turns_it_on_and_the_library_is_found_by_name_or_by_path() {
    let child = Child::new(|| {
        let profiler = install(Builder::from_env().unwrap().report_stderr(false));
        let named = std::env::var_os("TRACING_GPU_CUPTI").unwrap_or("libcupti.so.12".into());
        load(Path::new("libcuda.so.1"), Path::new(&named));
        step(3);
        eventually(|| rows(&profiler.snapshot()) == ["step k 1 3"]);
    });
    let folder = tempfile::tempdir().unwrap();
    let copy = folder.path().join("my cupti");
    std::fs::copy(doubles().join("libcupti.so.12"), &copy).unwrap();
    let on = [("LD_LIBRARY_PATH", doubles()), ("TRACING_GPU_KERNELS", Path::new("on"))];
    assert_eq!(child.run(&on), "");
    assert_eq!(child.run(&[on[0], on[1], ("TRACING_GPU_CUPTI", &copy)]), "");
}

#[test]
fn a_bad_value_in_the_environment_is_named() {
    with_variables(&[("TRACING_GPU_KERNELS", "maybe")], || {
        let error = Builder::from_env().err().unwrap().to_string();
        assert!(error.contains("TRACING_GPU_KERNELS") && error.contains("maybe"), "{error}");
    });
}

#[cfg(feature = "live")]
mod through_control {
    use super::*;
    use crate::live::{BEARER, TOKEN, serve};

    fn listening() -> Builder {
        timing_kernels().kernels(false).listen("0").token(TOKEN)
    }

    #[test]
    fn it_goes_on_and_off() {
        with_doubles(|| {
            let (profiler, client) = serve(listening());
            for (body, is_on) in [
                ("{}", false),
                (r#"{"kernels": true}"#, true),
                ("{}", true),
                (r#"{"kernels": false}"#, false),
            ] {
                let answer: serde_json::Value =
                    serde_json::from_slice(&client.control(body).body).unwrap();
                assert_eq!(answer["kernels"], is_on);
                step(1);
            }
            profiler.flush().unwrap();
            let served = client.ask("GET /snapshot.json", &[BEARER], "").text();
            assert_eq!(rows(&tracing_gpu::Snapshot::from_json(&served).unwrap()), ["step k 2 2"]);
        });
    }

    #[test]
    fn a_refusal_is_explained_and_changes_nothing_else() {
        with_doubles(|| {
            let (profiler, client) = serve(listening());
            test_fail(c"cuptiSubscribe".as_ptr(), 39, 1);
            let answer = client.control(r#"{"kernels": true, "enabled": false}"#);
            assert!(answer.status >= 400 && answer.text().contains("Nsight"), "{}", answer.text());
            assert!(profiler.is_enabled());
        });
    }
}

#[test]
fn work_in_flight_that_is_stamped_as_ending_with_the_pause_is_untimed() {
    plainly(|profiler| {
        const PAUSE_NS: u64 = 30_000_000_000;
        let in_flight =
            [Work::kernel(c"honest", 500), Work::kernel(c"stretched", PAUSE_NS)].map(Work::launch);
        profiler.set_kernels(false).unwrap();
        test_advance(PAUSE_NS);
        profiler.set_kernels(true).unwrap();
        in_flight.into_iter().for_each(Work::record);
        run(c"later", 7);
        let snapshot = flushed(profiler);
        assert_eq!(rows(&snapshot), ["- honest 1 500", "- later 1 7"]);
        assert_eq!(losses(&snapshot), [0, 1, 0, 0]);
    });
}
