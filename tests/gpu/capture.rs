//! Graph capture, in global mode: the one that a stray call on any thread ruins.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use cudarc::driver::{CudaGraph, CudaStream, sys};
use tracing::info_span;

use crate::Fallible;
use crate::figures::{assert_all, is_close, ms, series};
use crate::rig::Rig;

const KERNELS: u32 = 3;
const KERNEL: Duration = ms(5);
/// Long enough to be running still when a capture has begun.
const PENDING: Duration = ms(300);

/// Captures the kernels, each in a span, and calls `midway` after the first.
fn capture(
    rig: &Rig,
    stream: &Arc<CudaStream>,
    midway: impl FnOnce() -> Fallible,
) -> Fallible<CudaGraph> {
    let launch = || info_span!("captured").in_scope(|| rig.device.spin(stream, KERNEL));
    crate::device::capture(stream, || {
        launch()?;
        midway()?;
        (1..KERNELS).try_for_each(|_| launch())
    })
}

fn nodes(graph: &CudaGraph) -> Fallible<usize> {
    let mut count = 0;
    // SAFETY: the graph is alive, and with no array the call writes only the count.
    unsafe { sys::cuGraphGetNodes(graph.cu_graph(), std::ptr::null_mut(), &mut count) }.result()?;
    Ok(count)
}

/// The graph is the one captured with no stream attached, and a span around its replay is timed.
fn assert_intact(rig: &Rig, stream: &Arc<CudaStream>, graph: &CudaGraph) -> Fallible {
    rig.profiler.detach();
    let unprofiled = capture(rig, stream, || Ok(()))?;
    let (ours, plain) = (nodes(graph)?, nodes(&unprofiled)?);
    println!("  nodes: {ours}, and {plain} with no stream attached");
    assert_eq!([ours, plain], [KERNELS as usize; 2]);

    rig.profiler.attach(stream)?;
    let rounds = rig.rounds(|| {
        rig.device.hold(stream)?;
        Ok(info_span!("replay").in_scope(|| graph.launch())?)
    })?;
    let error = KERNELS * rig.spin_error;
    assert_all(&[is_close("replay", rounds.time("replay"), KERNELS * KERNEL, error)]);
    Ok(())
}

/// Waits for the collector, which therefore queries and reads events in the middle of the capture.
fn collect_pending(rig: &Rig) -> Fallible {
    if rig.profiler.snapshot().health().gpu_pending == 0 {
        return Err("nothing was pending, so the check would prove nothing".into());
    }
    rig.collected().map(drop)
}

/// Checks that the only entries not timed are the `skipped` ones.
fn assert_losses(rig: &Rig, skipped: u32) -> Fallible {
    let snapshot = rig.collected()?;
    let mut health = snapshot.health().clone();
    assert_eq!(
        std::mem::take(&mut health.gpu_skipped_in_capture),
        u64::from(skipped),
        "{health:?}"
    );
    assert!(health.is_clean(), "{health:?}");
    let captured = series(&snapshot, "captured");
    assert_eq!((captured.entries(), captured.gpu_entries()), (KERNELS.into(), 0));
    Ok(())
}

/// It is one sample, with the host's launch in it, so only a lower bound is safe.
fn assert_pending_was_timed(rig: &Rig) -> Fallible {
    let time = series(&rig.collected()?, "pending").gpu_time();
    println!("  the pending kernel of {PENDING:?}: {time:.3?}");
    assert!(time >= Some(PENDING - PENDING / 50));
    Ok(())
}

pub fn on_this_thread_is_unchanged(rig: &Rig) -> Fallible {
    let graph = capture(rig, &rig.stream, || Ok(()))?;
    assert_losses(rig, KERNELS)?;
    assert_intact(rig, &rig.stream, &graph)
}

/// The events were recorded on the very stream that then captures.
pub fn on_this_thread_survives_pending_events(rig: &Rig) -> Fallible {
    info_span!("pending").in_scope(|| rig.spin(PENDING))?;
    let graph = capture(rig, &rig.stream, || collect_pending(rig))?;
    assert_losses(rig, KERNELS)?;
    assert_pending_was_timed(rig)?;
    assert_intact(rig, &rig.stream, &graph)
}

pub fn on_another_thread_survives_pending_events(rig: &Rig) -> Fallible {
    let other = &rig.device.stream()?;
    let (has_begun, begun) = mpsc::channel();
    let (may_end, end) = mpsc::channel::<()>();
    info_span!("pending").in_scope(|| rig.spin(PENDING))?;
    std::thread::scope(move |scope| {
        let capturer = scope.spawn(move || {
            let graph = capture(rig, other, move || {
                has_begun.send(())?;
                Ok(end.recv()?)
            })?;
            assert_losses(rig, 0)?;
            assert_pending_was_timed(rig)?;
            assert_eq!(series(&rig.collected()?, "meanwhile").gpu_entries(), 8);
            assert_intact(rig, other, &graph)
        });
        let meanwhile = || -> Fallible {
            // If the capturer failed, its own error says more.
            if begun.recv().is_ok() {
                // The pool is empty, so these entries create events during the capture.
                (0..8).try_for_each(|_| info_span!("meanwhile").in_scope(|| rig.spin(ms(1))))?;
                collect_pending(rig)?;
                may_end.send(())?;
            }
            Ok(())
        };
        let outcome = meanwhile();
        drop(may_end);
        outcome.and(capturer.join().map_err(|_| "the capturing thread panicked")?)
    })
}
