use super::*;

/// Makes the encoder invalid, as a mistake of the program's would.
fn spoil(encoder: &mut wgpu::CommandEncoder) {
    encoder.pop_debug_group();
}

#[test]
fn dropped_and_invalid_encoders_lose_their_own_passes_and_no_others() {
    on_lavapipe(|rig| {
        // There are enough passes to go through several query sets.
        for frame in 1..=1100 {
            match frame % 22 {
                3 => drop(rig.encode("dropped", 1)),
                7 => drop(rig.encode("finished and dropped", 1).finish()),
                11 => {
                    let mut encoder = rig.encode("invalid", 1);
                    spoil(&mut encoder);
                    rig.gpu.run(encoder);
                    assert!(rig.take_errors() > 0);
                }
                15 => {
                    let mut invalid = rig.gpu.encoder();
                    spoil(&mut invalid);
                    rig.gpu.queue.submit([
                        rig.encode("beside an invalid one", 1).finish(),
                        invalid.finish(),
                    ]);
                    assert!(rig.take_errors() > 0);
                }
                19 => {
                    let mut encoder = rig.gpu.encoder();
                    drop(rig.timer.pass("never begun", &mut encoder));
                    rig.gpu.run(encoder);
                }
                _ => rig.gpu.run(rig.encode("good", 1)),
            }
            let (timed, pending, lost) = rig.counts();
            assert_eq!((timed + pending + lost, rig.take_errors()), (frame, 0));
        }
        rig.collect_all();
        assert_eq!((rig.counts(), rig.row("good").0), ((850, 0, 250), 850));
    });
}

#[test]
fn encoders_that_are_submitted_out_of_order_keep_their_own_times() {
    on_lavapipe(|rig| {
        rig.gpu.run(rig.encode("earlier", 0));
        std::thread::sleep(Duration::from_millis(50));
        // This one also carries the commands that read the time of the first.
        let held = rig.encode("long", 4000);
        for _ in 0..100 {
            let encoders = [(); 3].map(|()| rig.encode("short", 0).finish());
            encoders.into_iter().rev().for_each(|commands| _ = rig.gpu.queue.submit([commands]));
            rig.gpu.wait();
        }
        rig.collect_all();
        assert_eq!((rig.row("long").0, rig.counts().2), (0, 0));

        let start = std::time::Instant::now();
        rig.gpu.run(held);
        let waited = start.elapsed();
        rig.collect_all();
        assert_eq!((rig.counts(), rig.row("short").0), ((302, 0, 0), 300));
        let (long, short) = (rig.row("long").1, rig.row("short").1 / 300);
        assert!(10 * short < long && long <= waited, "{short:?} {long:?} {waited:?}");
    });
}

#[test]
fn threads_that_share_a_timer_each_get_their_own_passes() {
    on_lavapipe(|rig| {
        let start = std::time::Instant::now();
        std::thread::scope(|scope| {
            for phase in ["a", "b", "c", "d"] {
                scope.spawn(move || {
                    let _worker = info_span!("worker", phase).entered();
                    for frame in 0..300 {
                        if frame % 10 == 0 {
                            drop(rig.encode("dropped", 1));
                        }
                        rig.gpu.queue.submit([rig.encode(phase, 1).finish()]);
                    }
                });
            }
        });
        rig.collect_all();
        assert_eq!(rig.counts(), (1200, 0, 120));
        let snapshot = rig.profiler.snapshot();
        for row in snapshot.kernels() {
            assert_eq!((row.count(), &*row.span().unwrap().1["phase"]), (300, row.name()));
        }
        // lavapipe runs one pass at a time.
        assert!(
            snapshot.kernels().iter().map(|row| row.time()).sum::<Duration>() < start.elapsed()
        );
    });
}

#[test]
fn past_the_cap_passes_are_counted_as_lost_and_timing_then_goes_on() {
    on_lavapipe(|rig| {
        let mut encoder = rig.gpu.encoder();
        let passes = Vec::from_iter((0..13_000).map(|_| rig.timer.pass("held", &mut encoder)));
        assert_eq!(passes.iter().filter(|pass| pass.compute().is_some()).count(), 12_288);
        // The cap is the device's, and another timer gets no more.
        let another = Timer::new(rig.profiler, &rig.gpu.device, &rig.gpu.queue);
        assert!(another.pass("held", &mut encoder).compute().is_none());
        assert_eq!(rig.counts(), (0, 12_288, 713));
        drop((passes, encoder));
        rig.gpu.run(rig.encode("later", 1));
        rig.collect_all();
        assert_eq!(rig.counts(), (1, 0, 13_001));
    });
}

/// A device with no other timer, and no handler for errors, so that any error panics.
fn device_of_its_own(rig: &Rig) -> (Gpu, Timer) {
    let gpu = another_gpu();
    let timer = Timer::on_queue(rig.profiler.gpu_queue("mine"), &gpu.device, &gpu.queue);
    (gpu, timer)
}

#[test]
fn a_device_that_is_destroyed_loses_its_passes_and_gives_no_error() {
    on_lavapipe(|rig| {
        rig.gpu.run(rig.encode("unread", 1));
        let open = rig.encode("open", 1);
        rig.gpu.device.destroy();
        rig.gpu.wait();
        rig.gpu.queue.submit([open.finish()]);
        // These need new query sets, which the device can no longer make.
        for _ in 0..600 {
            rig.gpu.queue.submit([rig.encode("afterwards", 1).finish()]);
        }
        rig.collect_all();
        assert_eq!(rig.counts(), (0, 0, 602));
    });
}

#[test]
fn a_device_can_be_destroyed_while_another_thread_gets_its_times() {
    on_lavapipe(|rig| {
        for _ in 0..10 {
            rig.profiler.clear();
            let (gpu, timer) = device_of_its_own(rig);
            let mut encoder = gpu.encoder();
            (0..250).for_each(|_| gpu.timed(&timer, "pass", &mut encoder, 0));
            gpu.run(encoder);
            std::thread::scope(|scope| {
                let collector = scope.spawn(|| gpu.collect_all(&timer));
                while rig.counts().0 == 0 && !collector.is_finished() {}
                gpu.device.destroy();
            });
            assert_eq!(rig.counts(), (250, 0, 0));
        }
    });
}

#[test]
fn a_timer_that_outlives_its_queue_or_is_dropped_counts_what_it_has_not_read() {
    on_lavapipe(|rig| {
        let (gpu, timer) = device_of_its_own(rig);
        for name in ["first", "second"] {
            let mut encoder = gpu.encoder();
            gpu.timed(&timer, name, &mut encoder, 1);
            gpu.run(encoder);
            // After this long, the next encoder reads the times at once.
            std::thread::sleep(Duration::from_millis(50));
        }
        drop(gpu);
        assert!(timer.collect().is_none());
        drop(timer);
        assert_eq!((rig.counts(), rig.row("first").0), ((1, 0, 1), 1));
        assert!(rig.profiler.snapshot().to_string().contains("\nmine "));
    });
}

#[test]
fn passes_are_timed_though_the_first_encoders_of_every_frame_are_thrown_away() {
    on_lavapipe(|rig| {
        for _ in 0..200 {
            let thrown_away = [(); 3].map(|()| rig.encode("dropped", 0));
            rig.gpu.run(rig.encode("good", 0));
            drop(thrown_away);
        }
        assert!(rig.row("good").0 > 180, "{:?}", rig.counts());
    });
}

#[test]
fn passes_are_timed_though_the_first_encoder_of_every_frame_is_invalid() {
    on_lavapipe(|rig| {
        for _ in 0..200 {
            let (mut invalid, good) = (rig.encode("invalid", 0), rig.encode("good", 0));
            spoil(&mut invalid);
            rig.gpu.queue.submit([invalid.finish()]);
            rig.gpu.run(good);
        }
        rig.collect_all();
        assert_eq!((rig.counts(), rig.take_errors()), ((200, 0, 200), 400));
    });
}

#[test]
fn encoders_that_are_recorded_by_turns_keep_their_own_passes() {
    on_lavapipe(|rig| {
        for count in [2, 40] {
            rig.profiler.clear();
            let mut encoders = Vec::from_iter((0..count).map(|_| rig.gpu.encoder()));
            for _ in 0..600 / count {
                for (at, encoder) in encoders.iter_mut().enumerate() {
                    rig.gpu.timed(&rig.timer, ["submitted", "held"][at % 2], encoder, 0);
                }
            }
            let mut held = Vec::new();
            for (at, encoder) in encoders.into_iter().enumerate() {
                if at % 2 == 0 { rig.gpu.run(encoder) } else { held.push(encoder.finish()) }
            }
            // A new encoder may get the address of one that has been finished.
            rig.gpu.run(rig.encode("submitted", 0));
            rig.collect_all();
            assert_eq!((rig.counts(), rig.row("submitted").0), ((301, 300, 0), 301));
            rig.gpu.queue.submit(held);
            rig.collect_all();
            assert_eq!(rig.counts(), (601, 0, 0));
        }
    });
}

#[test]
fn passes_that_never_ran_do_not_get_the_times_that_their_slots_held_before() {
    on_lavapipe(|rig| {
        let frames = |count, name, is_valid: bool| {
            for _ in 0..count {
                let mut encoder = rig.gpu.encoder();
                (0..64).for_each(|_| rig.gpu.timed(&rig.timer, name, &mut encoder, 0));
                if !is_valid {
                    spoil(&mut encoder);
                }
                rig.gpu.run(encoder);
            }
        };
        // Each round goes through several query sets, and so uses some of them again.
        for round in 1..=2 {
            frames(40, "good", true);
            frames(12, "invalid", false);
            rig.collect_all();
            assert_eq!((rig.row("invalid").0, rig.take_errors()), (0, 24));
            let (timed, pending, lost) = rig.counts();
            assert_eq!((timed + lost, pending), (round * 52 * 64, 0));
            assert!(timed >= round * 30 * 64, "{timed}");
        }
    });
}

#[test]
fn a_slot_whose_times_were_never_read_is_not_used_again() {
    on_lavapipe(|rig| {
        // The passes run, and fill a query set, but every encoder that is to read them is invalid.
        let mut encoder = rig.gpu.encoder();
        (0..512).for_each(|_| rig.gpu.timed(&rig.timer, "unread", &mut encoder, 0));
        rig.gpu.run(encoder);
        for _ in 0..2000 {
            let mut encoder = rig.encode("invalid", 0);
            spoil(&mut encoder);
            rig.gpu.run(encoder);
        }
        rig.collect_all();
        assert_eq!((rig.counts(), rig.take_errors()), ((0, 0, 2512), 4000));
    });
}
