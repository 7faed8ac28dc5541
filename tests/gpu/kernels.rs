//! Kernel time through the real CUPTI. Each check settles something that the double only assumes.

use std::ffi::{c_int, c_void};
use std::time::{Duration, Instant};

use cudarc::driver::{CudaGraph, DevicePtrMut, sys};
use libloading::Library;
use tracing::info_span;
use tracing_gpu::{KernelKind, Snapshot};

use crate::Fallible;
use crate::figures::{ROUNDS, Rounds, assert_all, is_close, median, ms, series, us};
use crate::rig::Rig;

/// The totals of `work` alone, with kernel timing on. It fails if anything was lost.
fn with_kernels(rig: &Rig, work: impl FnOnce() -> Fallible) -> Fallible<Snapshot> {
    rig.profiler.set_kernels(true)?;
    rig.profile(|| {
        work()?;
        rig.device.context.synchronize()?;
        Ok(rig.profiler.flush()?)
    })
}

#[track_caller]
fn kernel_time(snapshot: &Snapshot, span: &str) -> Duration {
    series(snapshot, span)
        .kernel_time()
        .unwrap_or_else(|| panic!("{span} has no kernels in:\n{snapshot}"))
}

fn capture(rig: &Rig, work: impl FnOnce() -> Fallible) -> Fallible<CudaGraph> {
    // The spans would be counted as skipped in a capture.
    rig.profiler.detach();
    rig.profiler.set_kernels(true)?;
    rig.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    let launched = work();
    let graph = rig.stream.end_capture(sys::CUgraphInstantiate_flags(0));
    launched.map_err(|error| format!("during the capture: {error}"))?;
    Ok(graph.map_err(|error| format!("the capture was ruined: {error}"))?.ok_or("no graph")?)
}

/// NVIDIA's guide says that records have ids only while API calls are recorded too, and we record none.
/// If this fails with `kernels_launch_unseen`, the guide is right: see `cuptiActivityEnableDriverApi`.
pub fn ids_come_with_callbacks_alone(rig: &Rig) -> Fallible {
    let host = vec![1_u8; 1 << 20];
    let mut memory = rig.stream.alloc_zeros::<u8>(host.len())?;
    let snapshot = with_kernels(rig, || {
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
    let mut comparisons = Vec::new();
    for time in [us(100), ms(1), ms(10), ms(100)] {
        let round = |_| {
            with_kernels(rig, || rig.hold().and(info_span!("kernel").in_scope(|| rig.spin(time))))
        };
        let rounds = Rounds((0..ROUNDS).map(round).collect::<Fallible<_>>()?);
        let ours = median(rounds.0.iter().map(|round| kernel_time(round, "kernel")).collect());
        comparisons.push(is_close("kernel time", ours, time, rig.spin_error));
        comparisons.push(is_close("against events", ours, rounds.time("kernel"), rig.spin_error));
    }
    assert_all(&comparisons);
    Ok(())
}

/// cuBLAS has a runtime of its own inside it, so only the driver's callbacks can see its launches.
pub fn cublas_is_seen(rig: &Rig) -> Fallible {
    const SIDE: c_int = 512;
    type Create = unsafe extern "C" fn(*mut *mut c_void) -> c_int;
    #[rustfmt::skip]
    type Multiply = unsafe extern "C" fn(
        *mut c_void, c_int, c_int, c_int, c_int, c_int, *const f32, u64, c_int, u64, c_int, *const f32, u64, c_int,
    ) -> c_int;

    // SAFETY: its initialisers are safe to run at any time.
    let open = |name| unsafe { Library::new(name) }.ok();
    let library = ["libcublas.so.13", "libcublas.so.12"].into_iter().find_map(open);
    let library =
        Box::leak(Box::new(library.ok_or("put libcublas.so.13 or .12 on LD_LIBRARY_PATH")?));
    let mut matrices = rig.stream.alloc_zeros::<f32>(2 * (SIDE * SIDE) as usize)?;
    let (input, _in_use) = matrices.device_ptr_mut(&rig.stream);
    let (output, mut handle) = (input + 4 * (SIDE * SIDE) as u64, std::ptr::null_mut());
    // SAFETY: these are the signatures in `cublas_api.h`.
    let (create, multiply) = unsafe {
        (*library.get::<Create>("cublasCreate_v2")?, *library.get::<Multiply>("cublasSgemm_v2")?)
    };
    // SAFETY: the pointer is to a live local.
    assert_eq!(unsafe { create(&mut handle) }, 0, "cuBLAS did not start");
    let snapshot = with_kernels(rig, || {
        let _span = info_span!("matmul").entered();
        // SAFETY: both matrices are that large, and outlive the synchronise that follows.
        let status = unsafe {
            multiply(
                handle, 0, 0, SIDE, SIDE, SIDE, &1.0, input, SIDE, input, SIDE, &0.0, output, SIDE,
            )
        };
        if status == 0 { Ok(()) } else { Err(format!("cuBLAS gave error {status}").into()) }
    })?;
    println!("  {:.1?} in matmul", kernel_time(&snapshot, "matmul"));
    for row in snapshot.kernels() {
        println!("  {}", row.name());
        assert!(row.span().is_some() && !row.name().starts_with("_Z"));
    }
    assert!(snapshot.kernels().iter().any(|row| row.kind() == KernelKind::Kernel));
    Ok(())
}

fn capture_two_layers(rig: &Rig, midway: impl FnOnce() -> Fallible) -> Fallible<CudaGraph> {
    capture(rig, || {
        info_span!("attention").in_scope(|| rig.spin(ms(2)))?;
        midway()?;
        info_span!("mlp").in_scope(|| rig.spin(ms(5)))
    })
}

fn assert_layers_are_kept(rig: &Rig, graph: &CudaGraph) -> Fallible {
    let snapshot = with_kernels(rig, || {
        Ok((0..10).try_for_each(|_| info_span!("decode").in_scope(|| graph.launch()))?)
    })?;
    assert_eq!(series(&snapshot, "decode").launches(), Some(20));
    let compare =
        |(span, time)| is_close(span, kernel_time(&snapshot, span) / 10, time, 2 * rig.spin_error);
    assert_all(&[("decode", ms(7)), ("attention", ms(2)), ("mlp", ms(5))].map(compare));
    Ok(())
}

pub fn a_graph_keeps_its_layers(rig: &Rig) -> Fallible {
    assert_layers_are_kept(rig, &capture_two_layers(rig, || Ok(()))?)
}

pub fn a_graph_keeps_its_layers_in_a_second_look(rig: &Rig) -> Fallible {
    let graph = capture_two_layers(rig, || Ok(()))?;
    assert_layers_are_kept(rig, &graph)?;
    rig.profiler.set_kernels(false)?;
    graph.launch()?;
    rig.stream.synchronize()?;
    assert_layers_are_kept(rig, &graph)
}

/// A kernel of another stream ends during the capture, so the flushes have a record to fetch.
pub fn a_flush_does_not_ruin_a_capture(rig: &Rig) -> Fallible {
    let other = rig.device.stream()?;
    rig.profiler.detach();
    rig.profiler.set_kernels(true)?;
    info_span!("pending").in_scope(|| rig.device.spin(&other, ms(300)))?;
    let has_come = || rig.profiler.snapshot().kernels().iter().any(|row| row.span().is_some());
    let graph = capture_two_layers(rig, || {
        assert!(!has_come(), "nothing was pending, so the check would prove nothing");
        std::thread::sleep(ms(600));
        rig.profiler.flush()?;
        if has_come() { Ok(()) } else { Err("no record came".into()) }
    })?;
    assert_layers_are_kept(rig, &graph)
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

/// Some versions leak the GPU's memory for a graph's copy and set nodes.
pub fn a_million_records_of_graphs_leak_nothing(rig: &Rig) -> Fallible {
    const TRIPLES: u64 = 100;
    const LAUNCHES: u64 = 3334;
    let (mut from, mut to) =
        (rig.stream.alloc_zeros::<u8>(256)?, rig.stream.alloc_zeros::<u8>(256)?);
    // With raw pointers, cudarc puts no events of its own into the capture.
    let (from, to) = (from.device_ptr_mut(&rig.stream).0, to.device_ptr_mut(&rig.stream).0);
    let triple = |_| {
        // SAFETY: both allocations have 256 bytes, and outlive the graph.
        unsafe {
            sys::cuMemsetD8Async(from, 1, 256, rig.stream.cu_stream()).result()?;
            sys::cuMemcpyDtoDAsync_v2(to, from, 256, rig.stream.cu_stream()).result()?;
        }
        rig.spin(Duration::ZERO)
    };
    let graph = capture(rig, || (0..TRIPLES).try_for_each(triple))?;
    let free_after = |launches: u64| -> Fallible<usize> {
        let launch =
            |_| info_span!("replay").in_scope(|| graph.launch()).and(rig.stream.synchronize());
        let snapshot = with_kernels(rig, || Ok((0..launches).try_for_each(launch)?))?;
        // The driver may run a small copy or set as a kernel, so only the sum is certain.
        let in_spans = snapshot.kernels().iter().filter(|row| row.span().is_some());
        assert_eq!(
            in_spans.map(|row| row.count()).sum::<u64>(),
            3 * TRIPLES * launches,
            "{snapshot}"
        );
        Ok(cudarc::driver::result::mem_get_info()?.0)
    };
    let lost = free_after(LAUNCHES / 10)?.saturating_sub(free_after(LAUNCHES)?);
    println!("  the GPU's free memory fell by {} KiB, of 16,384 allowed", lost >> 10);
    assert!(lost <= 16 << 20);
    Ok(())
}

/// The parent fails it if the process crashes or hangs on its way out.
pub fn an_exit_with_work_in_flight_is_clean(rig: &Rig) -> Fallible {
    kernel_time(&with_kernels(rig, || info_span!("done").in_scope(|| rig.spin(ms(1))))?, "done");
    (0..100).try_for_each(|_| info_span!("in_flight").in_scope(|| rig.spin(ms(10))))?;
    std::thread::sleep(ms(150));
    std::process::exit(0)
}

pub fn finish_does_not_wait_for_a_kernel(rig: &Rig) -> Fallible {
    rig.profiler.detach();
    with_kernels(rig, || rig.spin(ms(1)))?;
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
