#[allow(clippy::duplicate_mod)]
#[path = "../../libcupti/controls.rs"]
mod cupti;

use tracing::info_span;

use self::cupti::{Work, test_advance, test_now};
use super::*;
use crate::support::{Child, elsewhere, library};
use crate::timeline::pftrace::{self, Trace};

const US: u64 = 1000;

/// The timeline of `program`, which runs on the doubles of the driver and of CUPTI.
fn timeline_of(program: impl FnOnce()) -> Trace {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let [driver, cupti] = ["libcuda.so.1", "libcupti.so.12"].map(|name| folder.path().join(name));
    library::build("libcuda", &["-Wl,-soname,libcuda.so.1"], &driver);
    library::build("libcupti", &[], &cupti);
    cupti::load(&driver, &cupti);
    let builder = listening().clock(test_now).finish_timeout(ms(240_000));
    let (profiler, client) = serve(builder.cupti_path(cupti).kernels(true));
    test_advance(10_000_000 * US);
    program();
    profiler.flush().unwrap();
    pftrace::read(&client.get("/timeline.pftrace").body)
}

/// The doubles are built in the child, which needs `PATH` for that.
fn with_a_compiler(body: impl FnOnce()) {
    Child::new(body).run(&[("PATH", std::env::var("PATH").unwrap_or_default())]);
}

/// Launches a kernel of 5 µs, which the GPU stamps `early_ns` too early, and lets 10 µs pass.
fn launch(name: &'static std::ffi::CStr, stream: u32, early_ns: u64) {
    let work = Work::kernel(name, 5 * US).on(0, stream);
    Work { start: work.start - early_ns, end: work.end - early_ns, ..work }.run();
    test_advance(10 * US);
}

#[test]
fn those_that_are_stamped_before_their_launch_keep_their_spacing() {
    with_a_compiler(|| {
        let trace = timeline_of(|| {
            let _step = info_span!("step").entered();
            test_advance(US);
            (0..200).for_each(|_| launch(c"early", 1, 3000 * US));
            launch(c"right", 2, 0);
            (0..2).for_each(|_| launch(c"wild", 2, 5_000_000 * US));
        });
        let origin = trace.named("step")[0].start;
        let starts_us = |name| {
            Vec::from_iter(trace.named(name).iter().map(|kernel| (kernel.start - origin) / US))
        };
        assert_eq!(starts_us("early"), Vec::from_iter((0..200).map(|at| 1 + 10 * at)));
        assert_eq!((starts_us("right"), starts_us("wild")), (vec![2001], vec![2011, 2021]));
        let [early, right, wild] = ["early", "right", "wild"].map(|name| trace.named(name)[0]);
        assert_eq!(early.track, "GPU 0, kernels on stream 1, moved 3.00 ms later");
        assert_eq!(right.track, "GPU 0, kernels on stream 2");
        assert_eq!(wild.fields["start"], "not known");
        assert_eq!(trace.slices.iter().filter(|slice| slice.launcher.is_some()).count(), 203);
    });
}

#[test]
fn each_has_an_arrow_from_its_own_entry_on_a_busy_thread_or_a_quiet_one() {
    with_a_compiler(|| {
        let trace = timeline_of(|| {
            let _main = info_span!("main").entered();
            for round in 0..2000 {
                launch(c"of main", 1, 0);
                info_span!("busy").in_scope(|| (0..3).for_each(|_| launch(c"of busy", 1, 0)));
                if round % 500 == 0 {
                    elsewhere(|| info_span!("quiet").in_scope(|| launch(c"of quiet", 1, 0)));
                }
            }
        });
        let kernels = Vec::from_iter(trace.slices.iter().filter(|slice| slice.thread.is_none()));
        assert_eq!(kernels.len(), 8004);
        for kernel in &kernels {
            let entry = &trace.slices[kernel.launcher.unwrap()];
            assert_eq!(
                (&kernel.name, kernel.lane),
                (&format!("of {}", entry.name), kernels[0].lane)
            );
            assert!(entry.ns.is_none_or(|ns| kernel.start < entry.start + ns));
        }
    });
}

#[test]
fn arrows_past_the_most_for_one_entry_are_counted() {
    with_a_compiler(|| {
        let trace = timeline_of(|| {
            info_span!("step").in_scope(|| (0..10_007).for_each(|_| launch(c"add", 1, 0)));
        });
        assert_eq!(trace.slices.iter().filter(|slice| slice.launcher.is_some()).count(), 10_000);
        assert!(trace.processes[0].ends_with(", without 7 of the arrows"), "{:?}", trace.processes);
    });
}
