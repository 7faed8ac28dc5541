//! Kernel time through the real CUPTI. Each check settles something that the double only assumes.

use std::time::{Duration, Instant};

use tracing::info_span;

use crate::Fallible;
use crate::figures::{ROUNDS, Rounds, assert_all, is_close, kernel_time, median, ms, series, us};
use crate::rig::Rig;

/// NVIDIA's guide says that records have ids only while API calls are recorded too, and we record none.
/// If this fails with `kernels_launch_unseen`, the guide is right: see `cuptiActivityEnableDriverApi`.
pub fn ids_come_with_callbacks_alone(rig: &Rig) -> Fallible {
    let host = vec![1_u8; 1 << 20];
    let mut memory = rig.stream.alloc_zeros::<u8>(host.len())?;
    let snapshot = rig.with_kernels(|| {
        info_span!("kernel").in_scope(|| rig.spin(ms(1)))?;
        info_span!("copy").in_scope(|| rig.stream.memcpy_htod(&host, &mut memory))?;
        Ok(info_span!("set").in_scope(|| rig.stream.memset_zeros(&mut memory))?)
    })?;
    let rows = snapshot
        .kernels()
        .iter()
        .map(|row| (row.span().map(|span| span.0), row.name(), row.bytes()));
    let mut rows = Vec::from_iter(rows);
    rows.sort();
    let expected = [
        (Some("copy"), "copy to the device (pageable)", Some(1 << 20)),
        (Some("kernel"), "spin", None),
        (Some("set"), "set", Some(1 << 20)),
    ];
    assert_eq!(rows, expected);
    Ok(())
}

pub fn match_events_on_kernels_of_known_length(rig: &Rig) -> Fallible {
    // CUPTI adds to the time between two events, so the error is measured again with it on.
    rig.profiler.set_kernels(true)?;
    let error = rig.device.spin_error(&rig.stream)?;
    let mut comparisons = Vec::new();
    for time in [us(100), ms(1), ms(10), ms(100)] {
        let round = |_| {
            rig.with_kernels(|| rig.hold().and(info_span!("kernel").in_scope(|| rig.spin(time))))
        };
        let rounds = Rounds((0..ROUNDS).map(round).collect::<Fallible<_>>()?);
        let ours = median(rounds.0.iter().map(|round| kernel_time(round, "kernel")).collect());
        comparisons.push(is_close("kernel time", ours, time, error));
        comparisons.push(is_close("against events", ours, rounds.time("kernel"), error));
    }
    assert_all(&comparisons);
    Ok(())
}

/// It prints its figures, and asserts only that the right thing was measured.
pub fn cost_of_a_launch(rig: &Rig) -> Fallible {
    // Few enough that they cannot fill the driver's queue.
    const LAUNCHES: u32 = 200;
    const BURSTS: u32 = 101;
    let burst = |_| {
        rig.stream.synchronize()?;
        let (_span, start) = (info_span!("burst").entered(), Instant::now());
        (0..LAUNCHES).try_for_each(|_| rig.spin(Duration::ZERO))?;
        Ok(start.elapsed() / LAUNCHES)
    };
    rig.profiler.detach();
    for (when, is_on) in
        [("before CUPTI is loaded", false), ("while on", true), ("off again", false)]
    {
        let start = Instant::now();
        rig.profiler.set_kernels(is_on)?;
        let switch = start.elapsed();
        let launch = median((0..BURSTS).map(burst).collect::<Fallible<_>>()?);
        rig.stream.synchronize()?;
        println!("  {when}: {launch:.2?} a launch, after {switch:.1?} to switch");
    }
    rig.profiler.flush()?;
    assert_eq!(
        series(&rig.profiler.snapshot(), "burst").launches(),
        Some((LAUNCHES * BURSTS).into())
    );
    Ok(())
}

/// `run.sh` fails it if the process crashes or hangs on its way out.
pub fn an_exit_with_work_in_flight_is_clean(rig: &Rig) -> Fallible {
    kernel_time(&rig.with_kernels(|| info_span!("done").in_scope(|| rig.spin(ms(1))))?, "done");
    (0..100).try_for_each(|_| info_span!("in_flight").in_scope(|| rig.spin(ms(10))))?;
    std::thread::sleep(ms(150));
    std::process::exit(0)
}

pub fn finish_does_not_wait_for_a_kernel(rig: &Rig) -> Fallible {
    rig.profiler.detach();
    rig.with_kernels(|| rig.spin(ms(1)))?;
    rig.spin(ms(1500))?;
    let (start, snapshot) = (Instant::now(), rig.profiler.finish()?);
    let (time, health) = (start.elapsed(), snapshot.health());
    println!(
        "  it took {time:.1?}: {} untimed, {} dropped",
        health.kernels_untimed, health.kernels_dropped
    );
    assert!(time < ms(750) && health.kernels_untimed + health.kernels_dropped == 1);
    Ok(())
}
