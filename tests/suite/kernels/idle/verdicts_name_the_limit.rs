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
        assert!(words.ends_with("\n  prepare does long host work between launches: speed it up, or overlap it with the GPU's work"), "{words}");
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
        assert!(words.ends_with("\ndevice 0 was busy for 98% of the time"), "{words}");

        profiler.clear();
        (0..20).for_each(|_| run_through(kernel(1000)));
        assert_eq!(
            verdict(profiler),
            "device 0 was busy for 100% of the time, so the GPU limits the program"
        );
        pass(1_000_000);
        let end = "of the 20.0 ms from the first work to the last, so the GPU limits that part of the run";
        assert!(verdict(profiler).ends_with(end), "{}", verdict(profiler));
    });
}

#[test]
fn a_server_that_lacks_requests_is_no_finding_however_it_waits() {
    plainly(|profiler| {
        let serve = |wait: fn(), place: &str, advice: &str| {
            profiler.clear();
            for _ in 0..20 {
                info_span!("request")
                    .in_scope(|| (host("tokenize", 2000), run_through(kernel(1000))));
                wait();
            }
            let words = verdict(profiler);
            let end = format!("given no work for 98% of the time, mostly {place}");
            assert_eq!(
                words,
                format!("device 0 was {end}; unless that was for lack of requests, {advice}")
            );
        };
        serve(|| pass(50_000), "in no span", "put a span around what runs there");
        serve(
            || info_span!("receive", gpu.wait = true).in_scope(|| pass(50_000)),
            "in receive",
            "look at what that span waits for",
        );
        info_span!("serve")
            .in_scope(|| serve(|| pass(50_000), "in serve", "put a span around what runs there"));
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

/// Runs each program, whose verdict must have the first words and lack the second.
fn assert_verdicts(cases: &[(fn(), &str, &str)]) {
    plainly(|profiler| {
        for (program, present, absent) in cases {
            profiler.clear();
            program();
            let words = verdict(profiler);
            assert!(
                words.contains(present) && !words.contains(absent),
                "{present}, and not {absent}:\n{words}"
            );
        }
    });
}

#[test]
fn a_few_long_gaps_are_not_hidden_by_many_short_ones() {
    fn bursts() {
        pass(200_000);
        (0..500).for_each(|_| (pass(2), run_through(kernel(80))).1);
    }
    assert_verdicts(&[
        (|| (0..5).for_each(|_| bursts()), "given no work", "short kernels"),
        (
            || (0..5).for_each(|_| info_span!("step").in_scope(bursts)),
            "long host work",
            "cannot launch",
        ),
    ]);
}

#[test]
fn a_remedy_is_not_named_on_the_evidence_of_something_else() {
    fn two_workers() {
        let serve =
            |_| (pass(500_000), info_span!("request").in_scope(|| run_through(kernel(1000)))).1;
        (0..2)
            .for_each(|_| elsewhere(|| info_span!("worker").in_scope(|| (0..20).for_each(serve))));
    }
    fn graph() {
        let nodes = Graph::capture(|graph| (0..300).for_each(|_| graph.add(kernel(6)))).launch();
        pass(300 * 7);
        (0..).zip(nodes).for_each(|(at, node)| node.after(at * US).record());
    }
    fn devices_in_turn() {
        for device in [0, 1].repeat(8) {
            let work = kernel(10_000).on(device, 7).launch();
            info_span!("wait").in_scope(|| call_with(c"cuStreamSynchronize", 0, || pass(10_000)));
            work.record();
        }
    }
    fn copies_on_another_device() {
        for _ in 0..20 {
            let copy = Work::copy(Memory::Pageable, Memory::Device, 1, 400 * US).on(1, 7).launch();
            run_through(kernel(1000));
            copy.record();
        }
    }
    assert_verdicts(&[
        (two_workers, "given no work", "long host work"),
        (graph, "the pauses between them add up", "CUDA graph"),
        (devices_in_turn, "waiting for the GPU", "long host work"),
        (copies_on_another_device, "device 0 was busy", "pageable"),
    ]);
}

#[test]
fn the_verdict_says_when_its_gaps_are_not_those_of_the_time_that_is_shown() {
    plainly(|profiler| {
        run_through(kernel(1000));
        let start = flushed(profiler);
        host("checkpoint", 60_000_000);
        let stalled = flushed(profiler);
        assert!(
            stalled
                .since(&start)
                .unwrap()
                .to_string()
                .contains("device 0 was given no work in this time")
        );
        run_through(kernel(1_000_000));
        let resumed = flushed(profiler).since(&stalled).unwrap().to_string();
        assert!(
            resumed.contains(
                "98% of the 61.0 s up to the last work, some of which was not in this time"
            ),
            "{resumed}"
        );

        // This launch gets no record, and holds up the gaps after it.
        pass(1);
        call(c"cuMemcpyAsync");
        (0..3).for_each(|_| (pass(1000), run_through(kernel(1_000_000))).1);
        assert!(verdict(profiler).starts_with("device 0 was not judged"), "{}", verdict(profiler));
    });
}

#[test]
fn a_launching_task_that_awaits_is_not_told_to_add_a_span_or_to_blame_another_task() {
    /// Each request is polled twice, and launches in its second poll.
    fn requests(between_polls: fn()) {
        for _ in 0..20 {
            let request = info_span!("request");
            request.in_scope(|| pass(10));
            between_polls();
            request.in_scope(|| run_through(kernel(1000)));
        }
    }
    assert_verdicts(&[
        (|| requests(|| pass(15_000)), "see which async span is slow", "put a span"),
        (|| requests(|| host("flush_metrics", 15_000)), "in flush_metrics", "long host work"),
    ]);
}

#[test]
fn a_wait_among_the_parts_is_marked_and_devices_with_different_remedies_stay_apart() {
    fn half_waiting() {
        for _ in 0..20 {
            info_span!("receive", gpu.wait = true).in_scope(|| pass(3000));
            host("tokenize", 3000);
            run_through(kernel(1000));
        }
    }
    fn two_kinds() {
        (0..20).for_each(|_| (host("load", 3000), run_through(kernel(1000))).1);
        (0..200).for_each(|_| (host("forward", 30), run_through(kernel(10).on(1, 7))).1);
    }
    assert_verdicts(&[
        (half_waiting, "in receive, which is a wait", "in tokenize, which"),
        (two_kinds, "cannot launch short kernels", " and device "),
    ]);
}
