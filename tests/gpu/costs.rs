//! What timing costs. Most of these print their figures, and assert only that the right thing was measured.

use std::time::{Duration, Instant};

use tracing::info_span;
use tracing_subscriber::prelude::*;

use crate::Fallible;
use crate::figures::{assert_all, is_close, is_under, median, ms, series, us};
use crate::rig::Rig;

/// The host time of `work`, in which `timed` entries of the span "step" must get GPU times.
fn host_time(rig: &Rig, timed: u32, work: impl FnOnce() -> Fallible) -> Fallible<Duration> {
    let mut time = Duration::ZERO;
    let snapshot = rig.profile(|| {
        let start = Instant::now();
        work()?;
        time = start.elapsed();
        Ok(())
    })?;
    assert_eq!(snapshot.find("step", &[]).map_or(0, |step| step.gpu_entries()), u64::from(timed));
    Ok(time)
}

pub fn host_time_per_entry(rig: &Rig) -> Fallible {
    // Few enough that their records cannot fill the driver's queue.
    const ENTRIES: u32 = 200;
    let enter = || (0..ENTRIES).try_for_each(|_| info_span!("step").in_scope(|| Ok(())));
    let (mut detached, mut attached) = (Vec::new(), Vec::new());
    for _ in 0..51 {
        rig.profiler.detach();
        detached.push(host_time(rig, 0, enter)? / ENTRIES);
        rig.profiler.attach(&rig.stream)?;
        attached.push(host_time(rig, ENTRIES, enter)? / ENTRIES);
    }
    println!("  timed on the GPU: {:.2?}", median(attached));
    println!("  with no stream attached: {:.2?}", median(detached));
    Ok(())
}

pub fn slowdown_of_a_loop(rig: &Rig) -> Fallible {
    const KERNELS: u32 = 200;
    let events = [rig.device.timing_event()?, rig.device.timing_event()?];
    let run = |timed: u32, step: &dyn Fn() -> Fallible| {
        host_time(rig, timed, || {
            (0..KERNELS).try_for_each(|_| step())?;
            Ok(rig.stream.synchronize()?)
        })
    };
    let (mut bare, mut ours, mut waiting) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..5 {
        bare.push(run(0, &|| rig.spin(ms(1)))?);
        ours.push(run(KERNELS, &|| info_span!("step").in_scope(|| rig.spin(ms(1))))?);
        waiting.push(run(0, &|| rig.device.time_plainly(&rig.stream, &events, ms(1)).map(drop))?);
    }
    let bare = median(bare);
    println!("  {KERNELS} kernels of 1 ms with no spans: {bare:.2?}");
    for (how, times) in [("each in a span (aim: under 1%)", ours), ("each synchronised", waiting)] {
        let time = median(times);
        println!("  {how}: {time:.2?}, {:+.2}%", 100.0 * (time.div_duration_f64(bare) - 1.0));
    }
    Ok(())
}

/// A record that finds the queue full waits for the kernel, which ends by itself.
pub fn records_that_fit_behind_a_kernel(rig: &Rig) -> Fallible {
    // What a stream holds at the default `max_gpu_pending`.
    const MOST: usize = 2 * 16_384;
    // Under the two seconds at which a display's watchdog ends a kernel.
    const KERNEL: Duration = ms(1500);
    let events = (0..MOST).map(|_| rig.device.timing_event()).collect::<Fallible<Vec<_>>>()?;

    // With no span open, so that the only records in the queue are those counted here.
    let launched = Instant::now();
    rig.spin(KERNEL)?;
    let (mut fitted, mut last) = (0, Duration::ZERO);
    for event in &events {
        let start = Instant::now();
        event.record(&rig.stream)?;
        last = start.elapsed();
        if launched.elapsed() > KERNEL - KERNEL / 10 {
            break;
        }
        fitted += 1;
    }
    if fitted == MOST {
        println!("  all {MOST} records fit, in {:.1?}", launched.elapsed());
    } else if last > KERNEL / 10 {
        println!("  {fitted} records fit, and the next blocked for {last:.1?}");
    } else {
        println!("  at least {fitted} records fit: none had blocked as the kernel neared its end");
    }
    rig.stream.synchronize()?;
    assert!(launched.elapsed() > KERNEL - KERNEL / 10, "the kernel did not hold the stream");
    Ok(())
}

/// A pass that the host limits, as on the stand-in in `make bench-cuda`, here with real records.
pub fn a_budget_is_kept_and_its_estimate_is_right(rig: &Rig) -> Fallible {
    const PASSES: u32 = 2000;
    rig.profiler.detach();
    let (layer, profiler) = tracing_gpu::builder().gpu_budget(0.01).build()?;
    let _scope = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
    let layer = || {
        let (_span, start) = (info_span!("layer").entered(), Instant::now());
        rig.spin(Duration::ZERO)?;
        while start.elapsed() < us(20) {}
        Ok(())
    };
    let passes = || -> Fallible<Duration> {
        let start = Instant::now();
        let pass =
            || info_span!("pass").in_scope(|| (0..200).try_for_each(|_| -> Fallible { layer() }));
        (0..PASSES).try_for_each(|_| pass())?;
        rig.stream.synchronize()?;
        Ok(start.elapsed())
    };
    let untimed = passes()?;
    profiler.clear();
    profiler.attach(&rig.stream)?;
    let (timed, snapshot) = (passes()?, profiler.finish()?);
    let estimate = series(&snapshot, "pass").estimated_gpu_time().ok_or("there is no estimate")?;
    assert_all(&[
        is_under("the passes under a budget of 1%", timed, untimed.mul_f64(1.02)),
        is_close("their estimated GPU time", estimate, untimed, untimed.mul_f64(0.03)),
    ]);
    Ok(())
}
