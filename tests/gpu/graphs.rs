//! The kernels of graphs, through the real CUPTI.

use std::time::Duration;

use cudarc::driver::{CudaGraph, DevicePtrMut, sys};
use tracing::info_span;
use tracing_gpu::Snapshot;

use crate::Fallible;
use crate::device::capture;
use crate::figures::{assert_all, has_kernels, is_equal, launches, ms};
use crate::rig::Rig;

fn capture_two_layers(rig: &Rig, midway: impl FnOnce() -> Fallible) -> Fallible<CudaGraph> {
    // With a stream attached, the spans would be counted as skipped in a capture.
    rig.profiler.detach();
    capture(&rig.stream, || {
        info_span!("attention").in_scope(|| rig.spin(ms(2)))?;
        midway()?;
        info_span!("mlp").in_scope(|| rig.spin(ms(5)))
    })
}

fn replay_ten_times(rig: &Rig, graph: &CudaGraph) -> Fallible<Snapshot> {
    rig.with_kernels(|| {
        Ok((0..10).try_for_each(|_| info_span!("decode").in_scope(|| graph.launch()))?)
    })
}

fn assert_layers_are_kept(rig: &Rig, graph: &CudaGraph) -> Fallible {
    let snapshot = replay_ten_times(rig, graph)?;
    assert_all(&[
        has_kernels(&snapshot, "decode", 20, ms(7) / 2, rig.spin_error),
        has_kernels(&snapshot, "attention", 10, ms(2), rig.spin_error),
        has_kernels(&snapshot, "mlp", 10, ms(5), rig.spin_error),
    ]);
    Ok(())
}

pub fn a_graph_keeps_its_layers(rig: &Rig) -> Fallible {
    rig.profiler.set_kernels(true)?;
    assert_layers_are_kept(rig, &capture_two_layers(rig, || Ok(()))?)
}

/// A server captures its graphs as it starts, long before the first look. The driver prepares a graph
/// at its first launch, so one of the two graphs here has run before CUPTI comes.
pub fn a_graph_from_before_cupti_goes_to_its_launch(rig: &Rig) -> Fallible {
    let (used, unused) = (capture_two_layers(rig, || Ok(()))?, capture_two_layers(rig, || Ok(()))?);
    used.launch()?;
    rig.stream.synchronize()?;
    let mut comparisons = Vec::new();
    for (which, graph) in [("that had run", used), ("that had not run", unused)] {
        println!("  the graph {which}:");
        let snapshot = replay_ten_times(rig, &graph)?;
        comparisons.push(has_kernels(&snapshot, "decode", 20, ms(7) / 2, rig.spin_error));
        let in_layers = launches(&snapshot, "attention") + launches(&snapshot, "mlp");
        comparisons.push(is_equal("kernels in its layers", in_layers, 0));
    }
    assert_all(&comparisons);
    Ok(())
}

/// NVIDIA's release notes say that this can fail before CUPTI 13.1 Update 1.
pub fn a_graph_keeps_its_layers_in_a_second_look(rig: &Rig) -> Fallible {
    rig.profiler.set_kernels(true)?;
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
    rig.profiler.detach();
    rig.profiler.set_kernels(true)?;
    let graph = capture(&rig.stream, || (0..TRIPLES).try_for_each(triple))?;
    let free_after = |launches: u64| -> Fallible<usize> {
        let launch =
            |_| info_span!("replay").in_scope(|| graph.launch()).and(rig.stream.synchronize());
        let snapshot = rig.with_kernels(|| Ok((0..launches).try_for_each(launch)?))?;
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
