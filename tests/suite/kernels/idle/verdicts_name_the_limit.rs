use super::*;

/// The paragraph of the report that follows the call tree.
fn verdict(profiler: &Profiler) -> String {
    let report = flushed(profiler).to_string();
    let paragraph = report.split("\n\n").find(|paragraph| paragraph.starts_with("device "));
    paragraph.unwrap_or_else(|| panic!("{report}")).to_owned()
}

#[test]
fn many_short_launches() {
    plainly(|profiler| {
        for _ in 0..3 {
            info_span!("forward").in_scope(|| {
                for _ in 0..100 {
                    pass(28);
                    run_through(kernel(10).after(2 * US));
                }
            });
        }
        assert_eq!(
            verdict(profiler),
            "device 0 was idle for 75% of the time, nearly all of it waiting for the host:\n  \
             8.37 ms in forward, which launched 300 short kernels\n   \
             598 µs after the launch\n  \
             the host cannot launch short kernels as fast as they run: fuse or batch them, or capture them in a CUDA graph"
        );
    });
}

#[test]
fn short_launches_are_found_in_code_that_has_no_spans() {
    plainly(|profiler| {
        for _ in 0..300 {
            pass(30);
            run_through(kernel(10));
        }
        assert!(verdict(profiler).contains("cannot launch short kernels"), "{}", verdict(profiler));
    });
}

#[test]
fn a_synchronisation_in_a_loop() {
    plainly(|profiler| {
        for _ in 0..50 {
            let work = info_span!("forward").in_scope(|| kernel(360).launch());
            info_span!("sample").in_scope(|| {
                call_with(c"cuStreamSynchronize", 0, || pass(360));
                pass(40);
            });
            host("detokenize", 200);
            work.record();
        }
        assert_eq!(
            verdict(profiler),
            "device 0 was idle for 40% of the time, nearly all of it waiting for the host:\n  \
             9.80 ms in detokenize\n  \
             1.96 ms in sample\n  \
             the host synchronises in a loop, with 50 calls of cuStreamSynchronize in sample: wait less often, or launch the next work first\n\
             sample spent 18.0 ms of its 20.0 ms waiting for the GPU, in cuStreamSynchronize"
        );
    });
}

#[test]
fn long_host_work_unless_that_time_is_in_the_driver() {
    plainly(|profiler| {
        let steps = |prepare: fn()| {
            for _ in 0..20 {
                info_span!("prepare").in_scope(prepare);
                info_span!("forward").in_scope(|| run_through(kernel(1000)));
            }
            verdict(profiler)
        };
        let words = steps(|| pass(2000));
        assert!(words.ends_with("\n  prepare does long host work between launches, 2.00 ms at a time: speed it up, or overlap it with the GPU's work"), "{words}");
        profiler.clear();
        let words = steps(|| _ = call_with(c"cuMemAlloc_v2", 0, || pass(2000)));
        assert!(words.ends_with("\n  38.0 ms in prepare\nprepare spent 40.0 ms of its 40.0 ms allocating or freeing memory, in cuMemAlloc"), "{words}");
    });
}

#[test]
fn pageable_copies_but_not_pinned_ones() {
    plainly(|profiler| {
        for (memory, is_named) in [(Memory::Pageable, true), (Memory::Pinned, false)] {
            profiler.clear();
            for _ in 0..20 {
                info_span!("upload").in_scope(|| {
                    let copy =
                        Work::copy(memory, Memory::Device, 1 << 20, 200 * US).after(700 * US);
                    Work { id: call_with(c"cuMemcpyAsync", 0, || pass(900)), ..copy }.record();
                });
                info_span!("forward").in_scope(|| run_through(kernel(1000)));
            }
            let words = verdict(profiler);
            let remedy =
                "pageable copies hold it up, most of all in upload: copy from and to pinned memory";
            assert_eq!(words.contains(remedy), is_named, "{words}");
        }
    });
}

#[test]
fn a_busy_device_is_the_limit_and_devices_with_one_finding_share_a_sentence() {
    plainly(|profiler| {
        for _ in 0..20 {
            host("prepare", 20);
            let others = [1, 2].map(|device| kernel(device.into()).on(device, 7).launch());
            info_span!("forward").in_scope(|| run_through(kernel(980)));
            others.into_iter().for_each(Work::record);
        }
        let words = verdict(profiler);
        assert!(
            words.starts_with("device 1 and device 2 were idle for 100% of the time, nearly all"),
            "{words}"
        );
        assert!(
            words.ends_with(
                "\ndevice 0 was busy for 98% of the time, so the GPU limits the program"
            ),
            "{words}"
        );

        pass(1_000_000);
        let end = "of the 20.0 ms from the first work to the last, so the GPU limits that part of the run";
        assert!(verdict(profiler).ends_with(end), "{}", verdict(profiler));
    });
}

#[test]
fn a_server_that_lacks_requests_is_no_finding_however_it_waits() {
    plainly(|profiler| {
        let serve = |wait: fn(), place: &str| {
            profiler.clear();
            for _ in 0..20 {
                info_span!("request")
                    .in_scope(|| (host("tokenize", 2000), run_through(kernel(1000))));
                wait();
            }
            let words = verdict(profiler);
            let end = format!(
                "given no work for 98% of the time, mostly {place}, as when a server has no requests"
            );
            assert_eq!(words, format!("device 0 was {end}"));
        };
        serve(|| pass(50_000), "in no span");
        serve(|| info_span!("receive", gpu.wait = true).in_scope(|| pass(50_000)), "in receive");
        info_span!("serve").in_scope(|| serve(|| pass(50_000), "in serve"));
    });
}

#[test]
fn with_events_on_too_there_is_one_answer() {
    plainly(|profiler| {
        let stream = cudarc::driver::CudaContext::new(0).unwrap().new_stream().unwrap();
        profiler.attach(&stream).unwrap();
        let step = |with_records: bool| {
            info_span!("step").in_scope(|| {
                for at in 0..4 {
                    info_span!("kernel").in_scope(|| crate::cuda::launch(&stream, 50));
                    if with_records {
                        kernel(50_000).after(at * 50_000 * US).run();
                    }
                }
            });
            pass(200_000);
            crate::cuda::settle(profiler);
            flushed(profiler).to_string()
        };
        assert!(step(false).contains("step: the GPU limits it"));
        profiler.clear();
        let report = step(true);
        assert!(
            report.contains("device 0 was busy") && report.matches("limits").count() == 1,
            "{report}"
        );
    });
}

#[test]
fn work_from_a_librarys_own_thread_is_explained() {
    plainly(|profiler| {
        let note = "of the GPU's work was launched by threads that were in no span";
        info_span!("forward").in_scope(|| run_through(kernel(10)));
        (0..3).for_each(|_| Work { id: 999_999, ..kernel(100) }.record());
        assert!(!flushed(profiler).to_string().contains(note));
        profiler.clear();
        info_span!("forward").in_scope(|| elsewhere(|| run_through(kernel(10))));
        assert!(flushed(profiler).to_string().contains(&format!("note: 100.0% {note}")));
    });
}
