//! Turning kernel timing on and off, at the moments at which real programs do.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::sleep;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaEvent, sys};
use tracing::{Span, info_span};
use tracing_gpu::Builder;

use crate::Fallible;
use crate::device::Device;
use crate::figures::{
    assert_all, has_kernels, is_close, is_equal, is_under, kernel_time, launches, ms, us,
};
use crate::rig::Rig;

const KERNELS: u32 = 20;

/// This is the usual way in. It reads the totals with `finish`, whose flush is a forced one, so if it
/// passes and the other checks get no records, it is the plain flush that fails.
pub fn timing_is_on_before_any_context(_: &Path) -> Fallible {
    // SAFETY: the process has no other thread yet.
    unsafe { std::env::set_var("TRACING_GPU_KERNELS", "on") };
    let start = Instant::now();
    let profiler = Builder::from_env()?.report_stderr(false).init()?;
    println!("  the profiler started in {:.1?}", start.elapsed());
    let json: serde_json::Value = serde_json::from_str(&profiler.snapshot().to_json())?;
    if json["health"]["is_kernel_timing_down"] == true {
        return Err(json["health"]["kernel_error"].to_string().into());
    }
    assert!(!has_primary_context()?, "the profiler made a context");

    let device = Device::open()?;
    let stream = device.stream()?;
    let error = device.spin_error(&stream)?;
    info_span!("work").in_scope(|| (0..KERNELS).try_for_each(|_| device.spin(&stream, ms(2))))?;
    stream.synchronize()?;
    let snapshot = profiler.finish()?;
    assert_all(&[has_kernels(&snapshot, "work", KERNELS, ms(2), error)]);
    assert!(snapshot.health().is_clean(), "something was lost:\n{snapshot}");
    Ok(())
}

fn has_primary_context() -> Fallible<bool> {
    let (device, mut flags, mut is_active) = (cudarc::driver::result::device::get(0)?, 0, 0);
    // SAFETY: the pointers are to live locals.
    unsafe { sys::cuDevicePrimaryCtxGetState(device, &mut flags, &mut is_active) }.result()?;
    Ok(is_active != 0)
}

/// Queues kernels of that length inside `span`, and returns an event that completes after them.
fn queue(rig: &Rig, span: Span, time: Duration) -> Fallible<CudaEvent> {
    span.in_scope(|| (0..KERNELS).try_for_each(|_| rig.spin(time)))?;
    Ok(rig.stream.record_event(None)?)
}

/// Switches while the work before `end` is still running, and returns how long that took.
fn switch_during(rig: &Rig, end: &CudaEvent, on: bool) -> Fallible<Duration> {
    assert!(!end.try_is_complete()?, "no work was in flight, so the check would prove nothing");
    let start = Instant::now();
    rig.profiler.set_kernels(on)?;
    Ok(start.elapsed())
}

/// A server's first look loads CUPTI into a process whose GPU is busy.
pub fn the_first_start_with_work_in_flight(rig: &Rig) -> Fallible {
    rig.profiler.detach();
    let end = queue(rig, info_span!("before"), ms(100))?;
    let time = switch_during(rig, &end, true)?;
    let state = if end.try_is_complete()? { "had ended" } else { "was still running" };
    println!("  the start took {time:.1?}, and the earlier work of 2 s {state} then");
    queue(rig, info_span!("after"), ms(5))?;
    let snapshot = rig.flushed()?;
    let health = snapshot.health();
    println!("  {} kernels came whose launch was not seen", health.kernels_launch_unseen);
    assert_all(&[
        is_equal("launches from before the start", launches(&snapshot, "before"), 0),
        has_kernels(&snapshot, "after", KERNELS, ms(5), rig.spin_error),
    ]);
    assert!(health.kernels_launch_unseen <= KERNELS.into(), "{health:?}");
    Ok(())
}

/// A kernel that is queued when a look ends may be timed, or counted as lost. It must not vanish,
/// hold back the next look's records, or seem to run until the next look begins.
pub fn off_and_on_with_work_in_flight(rig: &Rig) -> Fallible {
    rig.profiler.detach();
    rig.profiler.set_kernels(true)?;
    let end = queue(rig, info_span!("first_look"), ms(20))?;
    let off = switch_during(rig, &end, false)?;
    rig.stream.synchronize()?;
    sleep(ms(300));
    let end = queue(rig, info_span!("between"), ms(20))?;
    let on = switch_during(rig, &end, true)?;
    queue(rig, info_span!("second_look"), ms(5))?;

    let snapshot = rig.flushed()?;
    let (timed, health) = (launches(&snapshot, "first_look"), snapshot.health());
    let lost = health.kernels_untimed + health.kernels_dropped;
    println!("  the first look has {timed} kernels timed, and {lost} counted as lost");
    let mut comparisons = vec![
        is_under("turning it off, with 400 ms of work queued", off, ms(200)),
        is_under("turning it on again, with as much", on, ms(200)),
        is_equal("kernels of the first look, timed or lost", timed + lost, KERNELS.into()),
        is_equal("launches between the looks", launches(&snapshot, "between"), 0),
        has_kernels(&snapshot, "second_look", KERNELS, ms(5), rig.spin_error),
    ];
    if timed > 0 {
        let mean = kernel_time(&snapshot, "first_look") / u32::try_from(timed)?;
        comparisons.push(is_close("a kernel of the first look", mean, ms(20), rig.spin_error));
    }
    assert_all(&comparisons);
    Ok(())
}

/// The listener switches on its own thread, so a switch can come in the middle of a launch.
pub fn many_looks_while_another_thread_launches(rig: &Rig) -> Fallible {
    let is_done = AtomicBool::new(false);
    let launch_until_done = || -> Fallible<u64> {
        let mut launched = 0;
        while !is_done.load(Relaxed) {
            queue(rig, info_span!("busy"), us(200))?.synchronize()?;
            launched += u64::from(KERNELS);
        }
        Ok(launched)
    };
    let look = |_| -> Fallible {
        for on in [true, false] {
            rig.profiler.set_kernels(on)?;
            sleep(ms(30));
        }
        Ok(())
    };
    rig.profiler.detach();
    let launched = std::thread::scope(|scope| {
        let launcher = scope.spawn(launch_until_done);
        let looked = (0..20).try_for_each(look);
        is_done.store(true, Relaxed);
        looked?;
        launcher.join().map_err(|_| "the launching thread panicked")?
    })?;

    let snapshot = rig.flushed()?;
    let (timed, health) = (launches(&snapshot, "busy"), snapshot.health());
    println!(
        "  {timed} of {launched} kernels were timed; {} untimed, {} dropped, {} with no launch seen",
        health.kernels_untimed, health.kernels_dropped, health.kernels_launch_unseen
    );
    assert!(0 < timed && timed < launched, "only the kernels of the looks should be timed");
    let mean = kernel_time(&snapshot, "busy") / u32::try_from(timed)?;
    let last_look = rig.with_kernels(|| queue(rig, info_span!("last_look"), ms(1)).map(drop))?;
    assert_all(&[
        is_close("a kernel of those looks", mean, us(200), rig.spin_error),
        has_kernels(&last_look, "last_look", KERNELS, ms(1), rig.spin_error),
    ]);
    Ok(())
}
