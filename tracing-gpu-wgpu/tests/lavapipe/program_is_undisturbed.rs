use super::*;

const _: fn() = || {
    fn is_shared<T: Clone + std::fmt::Debug + Send + Sync + 'static>() {}
    is_shared::<Timer>();
};

#[test]
fn the_timer_runs_none_of_the_programs_callbacks() {
    on_lavapipe(|rig| {
        rig.gpu.run(rig.encode("finished", 1));
        // The queue is idle, so any poll or submit would run this callback at once.
        let calls = Arc::new(AtomicUsize::new(0));
        let counter = calls.clone();
        rig.gpu.queue.on_submitted_work_done(move || _ = counter.fetch_add(1, SeqCst));

        drop(rig.timer.collect().unwrap());
        let mut encoder = rig.gpu.encoder();
        (0..600).for_each(|_| drop(rig.timer.pass("more", &mut encoder)));
        drop(encoder);
        drop(Timer::new(rig.profiler, &rig.gpu.device, &rig.gpu.queue));
        rig.profiler.flush().unwrap();
        assert_eq!(calls.load(SeqCst), 0);
        rig.gpu.device.poll(wgpu::PollType::Poll).unwrap();
        assert_eq!(calls.load(SeqCst), 1);
    });
}

#[test]
fn a_program_that_never_polls_gets_its_times_from_its_own_submits() {
    on_lavapipe(|rig| {
        let mut frames = 0;
        while rig.counts().0 < 300 {
            assert!(frames < 10_000, "{:?}", rig.counts());
            rig.gpu.queue.submit([rig.encode("pass", 1).finish()]);
            std::thread::sleep(Duration::from_millis(1));
            frames += 1;
        }
        let (timed, pending, lost) = rig.counts();
        assert_eq!((timed + pending, lost), (frames, 0));
    });
}

#[test]
fn the_programs_error_scope_gets_its_own_error_only() {
    on_lavapipe(|rig| {
        for is_wrong in [false, true] {
            let scope = rig.gpu.device.push_error_scope(wgpu::ErrorFilter::Validation);
            if is_wrong {
                let mut encoder = rig.gpu.encoder();
                encoder.pop_debug_group();
                drop(encoder.finish());
            }
            (0..600).for_each(|_| rig.gpu.run(rig.encode("pass", 0)));
            assert_eq!(pollster::block_on(scope.pop()).is_some(), is_wrong);
        }
    });
}

#[test]
fn on_a_device_without_timestamps_it_is_inert_and_the_report_says_why_once() {
    with_features(wgpu::Features::empty(), |rig| {
        let profiler = tracing_gpu::builder().build().unwrap().1;
        for _ in 0..3 {
            let timer = Timer::new(&profiler, &rig.gpu.device, &rig.gpu.queue);
            let mut encoder = rig.gpu.encoder();
            let pass = timer.pass("blur", &mut encoder);
            assert!(pass.compute().is_none() && pass.render().is_none());
            rig.gpu.run(encoder);
            assert!(timer.collect().is_none());
        }
        let report = profiler.finish().unwrap().to_string();
        let warnings = Vec::from_iter(report.lines().filter(|line| line.starts_with("warning")));
        assert!(
            matches!(warnings[..], [only] if only.contains("llvmpipe") && only.contains("TIMESTAMP_QUERY")),
            "{report}"
        );
    });
}

#[test]
fn a_disabled_profiler_asks_for_no_timestamps_and_still_gets_those_that_it_asked_for() {
    on_lavapipe(|rig| {
        rig.gpu.run(rig.encode("before", 1));
        rig.profiler.disable();
        let mut encoder = rig.gpu.encoder();
        assert!(rig.timer.pass("unwanted", &mut encoder).compute().is_none());
        rig.gpu.run(encoder);
        assert_eq!((rig.counts(), rig.row("before").0), ((1, 0, 0), 1));
    });
}

#[test]
fn an_encoder_of_another_device_is_left_alone_and_the_report_says_so() {
    on_lavapipe(|rig| {
        let other = another_gpu();
        let profiler = tracing_gpu::builder().build().unwrap().1;
        let timer = Timer::new(&profiler, &rig.gpu.device, &rig.gpu.queue);
        // The other device has no handler, so an error there would panic.
        for gpu in [&rig.gpu, &other] {
            let mut encoder = gpu.encoder();
            gpu.timed(&timer, "blur", &mut encoder, 1);
            gpu.run(encoder);
        }
        rig.gpu.collect_all(&timer);
        let snapshot = profiler.snapshot();
        assert_eq!((snapshot.kernels()[0].count(), snapshot.health().kernels_untimed), (1, 1));
        assert!(snapshot.to_string().contains("its encoder is of another device"), "{snapshot}");
    });
}

#[test]
fn a_program_that_forgets_to_collect_is_told_so() {
    on_lavapipe(|_| {
        for has_collected in [true, false] {
            let gpu = another_gpu();
            let profiler = tracing_gpu::builder().build().unwrap().1;
            let timer = Timer::new(&profiler, &gpu.device, &gpu.queue);
            let mut encoder = gpu.encoder();
            gpu.timed(&timer, "blur", &mut encoder, 1);
            gpu.run(encoder);
            drop(timer.clone());
            if has_collected {
                gpu.collect_all(&timer);
            }
            drop(timer);
            let report = profiler.finish().unwrap().to_string();
            assert_eq!(report.contains("`Timer::collect`"), !has_collected, "{report}");
        }
    });
}
