use tracing::info_span;

use super::*;
use crate::support::allocator::growth_in;

#[test]
fn a_kernel_that_never_ends_costs_bounded_memory_and_spares_other_streams() {
    strictly(
        |builder| builder.finish_timeout(ms(50)),
        |Rig { profiler, stream, other, .. }| {
            profiler.name_stream("free", other).unwrap();
            launch(stream, u64::MAX);
            let stuck = || (0..20_000).for_each(|_| info_span!("stuck").in_scope(|| pass(1)));
            stuck();
            (0..100).for_each(|_| {
                info_span!("free", gpu.stream = "free").in_scope(|| launch(other, 1))
            });
            pass(100);
            eventually(|| profiler.snapshot().health().gpu_pending == 16_384);
            let events = test_live_events();
            assert!(growth_in(stuck) < 10_000);
            assert_eq!(test_live_events(), events);

            let last = profiler.finish().unwrap();
            assert_eq!(
                (last.health().gpu_pending, last.health().gpu_dropped),
                (16_384, 40_000 - 16_384)
            );
            assert_eq!(
                (row(profiler, "stuck", &[]).host_time(), gpu(profiler, "free")),
                (ms(40_000), (100, 100, 100))
            );
            let report = last.to_string();
            assert!(report.contains("warning: gpu_unfinished = 16,384"), "{report}");
            assert!(!report.contains("note:"), "{report}");
        },
    );
}

#[test]
fn any_one_call_that_fails_loses_one_entry_and_leaks_nothing() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            let work = || info_span!("work").in_scope(|| launch(stream, 1));
            for function in
                [c"cuEventCreate", c"cuCtxGetCurrent", c"cuStreamIsCapturing", c"cuEventRecord"]
            {
                fail(function, 999, 1);
                work();
            }
            info_span!("work")
                .in_scope(|| (launch(stream, 1), fail(c"cuStreamIsCapturing", 999, 1)));
            work();
            let snapshot = settle(profiler);
            assert_eq!((snapshot.health().gpu_failed, gpu(profiler, "work")), (5, (1, 1, 1)));
        },
    );
}

#[test]
fn after_a_sticky_error_host_totals_go_on_and_health_says_why() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            (0..10).for_each(|_| info_span!("before").in_scope(|| launch(stream, 100)));
            fail(c"*", 700, u64::MAX);
            (0..5).for_each(|_| info_span!("after").in_scope(|| pass(1)));
            let snapshot = settle(profiler);
            assert_eq!(
                (snapshot.health().gpu_failed, row(profiler, "after", &[]).host_time()),
                (15, ms(5))
            );
            assert_eq!(row(profiler, "before", &[]).gpu_time(), None);
            assert!(
                snapshot.to_string().contains("CUDA error 700 (CUDA_ERROR_ILLEGAL_ADDRESS)"),
                "{snapshot}"
            );
            assert!(profiler.attach(stream).unwrap_err().to_string().contains("CUDA error 700"));
            fail(c"*", 0, 0);
        },
    );
}

#[test]
fn a_driver_that_is_shutting_down_is_left_alone() {
    with_driver(&[], || {
        let profiler = tracing_gpu::builder().clock(test_now).init().unwrap();
        let stream = CudaContext::new(0).unwrap().default_stream();
        profiler.attach(&stream).unwrap();
        info_span!("work").in_scope(|| launch(&stream, 100));
        fail(c"*", 4, u64::MAX);
        settle(&profiler);
        let before = calls(c"*");
        info_span!("work").in_scope(|| pass(1));
        let last = profiler.finish().unwrap();
        assert_eq!(
            (last.spans()[0].entries(), last.health().gpu_failed, calls(c"*")),
            (2, 2, before)
        );
        assert!(last.health().gpu_error.as_ref().unwrap().contains("shutting down"));
    });
}

#[test]
fn a_driver_before_cuda_12_8_works() {
    with_driver(&["-DNO_ELAPSED_V2"], || {
        run_strictly(
            |builder| builder,
            |Rig { profiler, stream, .. }| {
                info_span!("work").in_scope(|| launch(stream, 3));
                settle(profiler);
                assert_eq!(gpu(profiler, "work"), (1, 3, 3));
            },
        );
    });
}

#[test]
fn with_no_stream_of_our_own_only_the_delay_is_lost() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            fail(c"cuStreamCreate", 2, u64::MAX);
            info_span!("work").in_scope(|| launch(stream, 3));
            assert!(settle(profiler).health().is_clean());
            assert_eq!(
                (gpu(profiler, "work"), row(profiler, "work", &[]).mean_queue_delay()),
                ((1, 3, 3), None)
            );
        },
    );
}

#[derive(Clone)]
struct Raw(usize);

// SAFETY: the test driver checks handles, and the other drivers never get as far as using them.
unsafe impl tracing_gpu::Stream for Raw {
    fn raw_context(&self) -> *mut c_void {
        self.0 as *mut c_void
    }

    fn raw_stream(&self) -> *mut c_void {
        std::ptr::null_mut()
    }
}

#[test]
fn raw_handles_are_timed() {
    strictly(
        |builder| builder,
        |Rig { profiler, context, .. }| {
            assert!(profiler.attach(&Raw(0)).unwrap_err().to_string().contains("context is null"));
            profiler.attach(&Raw(context.cu_ctx() as usize)).unwrap();
            info_span!("work").in_scope(|| launch(&context.default_stream(), 3));
            settle(profiler);
            assert_eq!(gpu(profiler, "work"), (1, 3, 3));
        },
    );
}

/// Any panic aborts, even one that would be caught, as under `panic = "abort"`.
fn attach_fails() {
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::abort()
    }));
    let profiler = tracing_gpu::builder().init().unwrap();
    let error = profiler.attach(&Raw(1)).unwrap_err();
    assert!(error.is_cuda() && profiler.name_stream("copy", &Raw(1)).unwrap_err().is_cuda());
    info_span!("work").in_scope(|| {});
    assert_eq!((profiler.finish().unwrap().spans()[0].entries(), collectors()), (1, 0));
    assert!(profiler.snapshot().to_string().contains("warning: name_stream: "));
    eprint!("{error}");
}

#[test]
fn a_driver_that_is_too_old_is_an_error() {
    let error = with_driver(&["-DOLD_DRIVER"], attach_fails);
    assert_eq!(
        error,
        "attach: the CUDA driver is too old: it has no cuThreadExchangeStreamCaptureMode"
    );
}

#[test]
fn the_toolkits_stub_is_an_error() {
    let error = with_driver(&["-DSTUB_DRIVER"], attach_fails);
    assert!(error.contains("CUDA error 34 (libcuda is the toolkit's stub"), "{error}");
}

#[test]
fn a_driver_that_cannot_be_loaded_is_an_error() {
    let child = Child::new(attach_fails);
    // Empty files hide a real driver, on a machine that has one.
    let folder = tempfile::tempdir().unwrap();
    for name in ["libcuda.so", "libcuda.so.1"] {
        std::fs::write(folder.path().join(name), "").unwrap();
    }
    let error = child.run(&[("LD_LIBRARY_PATH", folder.path())]);
    assert!(
        error.starts_with("attach: cannot load the CUDA driver: ")
            && error.contains("libcuda.so.1"),
        "{error}"
    );
}

#[test]
fn the_collector_leaves_the_driver_before_its_exit_handlers_run() {
    extern "C" fn drivers_own() {
        let before = calls(c"*");
        std::thread::sleep(ms(100));
        eprint!("{} calls", calls(c"*") - before);
    }
    let stderr = with_driver(&[], || {
        let profiler = crate::support::install(tracing_gpu::builder().clock(test_now));
        let stream = CudaContext::new(0).unwrap().default_stream();
        // SAFETY: the handler does not unwind.
        unsafe { libc::atexit(drivers_own) };
        profiler.attach(&stream).unwrap();
        info_span!("stuck").in_scope(|| launch(&stream, u64::MAX));
        eventually(|| calls(c"cuEventQuery") > 5);
    });
    assert_eq!(stderr, "0 calls");
}

#[test]
fn a_forked_child_counts_host_time_and_makes_no_driver_call() {
    strictly(
        |builder| builder,
        |Rig { profiler, .. }| {
            // The driver's lock must be free at the fork, so nothing has been sent to the collector.
            let before = calls(c"*");
            assert!(crate::support::in_forked_child(|| {
                info_span!("work").in_scope(|| {});
                profiler.finish().is_ok()
                    && profiler.snapshot().spans()[0].entries() == 1
                    && calls(c"*") == before
            }));
        },
    );
}

#[test]
fn a_child_of_an_entry_whose_end_is_lost_is_self_time_only_once() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            info_span!("a").in_scope(|| {
                launch(stream, 1);
                info_span!("b").in_scope(|| {
                    info_span!("c").in_scope(|| launch(stream, 4));
                    fail(c"cuStreamIsCapturing", 999, 1);
                });
            });
            assert_eq!(settle(profiler).health().gpu_failed, 1);
            assert_eq!((gpu(profiler, "a"), gpu(profiler, "c")), ((1, 5, 1), (1, 4, 4)));
        },
    );
}

#[test]
fn a_negative_time_between_events_is_a_failure_and_not_a_zero() {
    strictly(
        |builder| builder,
        |Rig { profiler, stream, .. }| {
            // The GPU's clock runs backwards.
            test_set_drift_ppm(-2_000_000);
            info_span!("work").in_scope(|| launch(stream, 3));
            assert_eq!(settle(profiler).health().gpu_failed, 1);
            assert_eq!(row(profiler, "work", &[]).gpu_time(), None);
        },
    );
}

#[test]
fn a_finish_in_an_exit_handler_warns_of_the_work_that_it_leaves() {
    static PROFILER: std::sync::OnceLock<Profiler> = std::sync::OnceLock::new();
    extern "C" fn during_exit() {
        let last = PROFILER.get().unwrap().finish().unwrap();
        eprint!("{} unfinished", last.health().gpu_unfinished);
    }
    let stderr = with_driver(&[], || {
        let builder = tracing_gpu::builder().clock(test_now).report_stderr(false);
        let profiler = PROFILER.get_or_init(|| crate::support::install(builder));
        let stream = CudaContext::new(0).unwrap().default_stream();
        // SAFETY: the handler uses only statics.
        unsafe { libc::atexit(during_exit) };
        profiler.attach(&stream).unwrap();
        info_span!("stuck").in_scope(|| launch(&stream, u64::MAX));
    });
    assert_eq!(stderr, "1 unfinished");
}

/// The handler stands for the driver's own, which is also registered before a stream is attached.
#[test]
fn no_driver_call_is_made_once_the_process_is_exiting() {
    static PROFILER: std::sync::OnceLock<Profiler> = std::sync::OnceLock::new();
    fn calls_for_a_snapshot() -> u64 {
        let before = test_calls_on_this_thread();
        PROFILER.get().unwrap().snapshot();
        test_calls_on_this_thread() - before
    }
    extern "C" fn during_exit() {
        eprint!("{} calls", calls_for_a_snapshot());
    }
    let stderr = with_driver(&[], || {
        let profiler = PROFILER.get_or_init(|| crate::support::install(tracing_gpu::builder()));
        let stream = CudaContext::new(0).unwrap().default_stream();
        // SAFETY: the handler uses only statics.
        unsafe { libc::atexit(during_exit) };
        profiler.name_stream("kept", &stream).unwrap();
        assert!(calls_for_a_snapshot() > 0, "a snapshot reads the memory pool");
    });
    assert_eq!(stderr, "0 calls");
}
