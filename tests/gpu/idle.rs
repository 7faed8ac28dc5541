//! Why the GPU was idle, and where the driver held up the host. These checks read the snapshot's JSON.

use std::thread::sleep;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaStream, DevicePtr, result};
use serde_json::Value;
use tracing::info_span;
use tracing_gpu::Snapshot;

use crate::Fallible;
use crate::device::time_between;
use crate::figures::{assert_all, is_close, is_equal, is_over, is_under, ms, series, us};
use crate::rig::Rig;

const STEPS: u32 = 20;

/// One of the lists in a snapshot's JSON.
struct Rows(Vec<Value>);

impl Rows {
    /// Prints the rows too. The JSON leaves out a list that is empty.
    fn read(snapshot: &Snapshot, list: &str) -> Fallible<Self> {
        let json: Value = serde_json::from_str(&snapshot.to_json())?;
        let rows = json[list].as_array().cloned().unwrap_or_default();
        println!("  {list} has {} rows", rows.len());
        for row in &rows {
            println!("    {row}");
        }
        Ok(Self(rows))
    }

    /// The rows that have `value` at a JSON pointer, such as `/span/name`.
    fn with(&self, pointer: &str, value: &str) -> Self {
        let has_value = |row: &&Value| row.pointer(pointer).and_then(Value::as_str) == Some(value);
        Self(self.0.iter().filter(has_value).cloned().collect())
    }

    fn in_span(&self, span: &str) -> Self {
        self.with("/span/name", span)
    }

    fn sum(&self, key: &str) -> u64 {
        let number = |row: &Value| row[key].as_u64().unwrap_or_else(|| panic!("no {key} in {row}"));
        self.0.iter().map(number).sum()
    }

    fn time(&self) -> Duration {
        Duration::from_nanos(self.sum("total_ns"))
    }
}

/// In each step the host waits for a kernel, and then leaves the GPU with nothing to do for 10 ms.
pub fn a_planted_delay_and_synchronisation_are_found(rig: &Rig) -> Fallible {
    rig.profiler.detach();
    let snapshot = rig.with_kernels(|| {
        for _ in 0..STEPS {
            let _step = info_span!("step").entered();
            info_span!("forward").in_scope(|| rig.spin(ms(5)))?;
            info_span!("sample").in_scope(|| rig.stream.synchronize())?;
            info_span!("tokenize").in_scope(|| sleep(ms(10)));
        }
        // A gap counts only once more work ends it.
        info_span!("forward").in_scope(|| rig.spin(ms(50)))?;
        info_span!("drain").in_scope(|| rig.device.context.synchronize())?;
        let _scratch = info_span!("scratch").entered();
        // SAFETY: the context is current, and the memory is never used.
        unsafe { result::free_sync(result::malloc_sync(1 << 20)?) }?;
        Ok(())
    })?;
    let (idle, calls) =
        (Rows::read(&snapshot, "gpu_idle")?, Rows::read(&snapshot, "driver_calls")?);
    let host_time = |span| series(&snapshot, span).host_time();
    let (delay, found) =
        (host_time("tokenize"), idle.with("/cause", "host").in_span("tokenize").time());
    let stream_waits = calls.with("/name", "cuStreamSynchronize").in_span("sample");
    let context_waits = calls.with("/name", "cuCtxSynchronize").in_span("drain");
    let allocations = calls.with("/name", "cuMemAlloc").in_span("scratch");
    assert_all(&[
        is_close("idle while the host was in tokenize", found, delay, delay / 20),
        is_under("all other idle time", idle.time() - found, delay / 4),
        is_equal("calls of cuStreamSynchronize in sample", stream_waits.sum("count"), STEPS.into()),
        is_close("their time", stream_waits.time(), host_time("sample"), ms(5)),
        is_over(
            "the same, against half that of their kernels",
            stream_waits.time(),
            STEPS * ms(5) / 2,
        ),
        is_equal("calls of cuCtxSynchronize in drain", context_waits.sum("count"), 1),
        is_close("its time", context_waits.time(), host_time("drain"), ms(2)),
        is_equal("calls of cuMemAlloc in scratch", allocations.sum("count"), 1),
    ]);
    Ok(())
}

/// Launches bursts of short kernels, with a wait and a pause after each burst.
fn launch_bursts(rig: &Rig, stream: &CudaStream, pause: Duration) -> Fallible {
    for _ in 0..5 * STEPS {
        info_span!("burst")
            .in_scope(|| (0..20).try_for_each(|_| rig.device.spin(stream, us(50))))?;
        info_span!("wait").in_scope(|| stream.synchronize())?;
        info_span!("pause").in_scope(|| sleep(pause));
    }
    Ok(())
}

/// Runs `work` between a first and a last kernel. Events give the time from the one to the other, and
/// the device must have been either busy or idle for all of that time.
fn assert_idle_and_busy_add_up(rig: &Rig, work: impl FnOnce() -> Fallible) -> Fallible {
    const FIRST_KERNEL: Duration = ms(10);
    let (start, end) = (rig.device.timing_event()?, rig.device.timing_event()?);
    rig.profiler.detach();
    let snapshot = rig.with_kernels(|| {
        // The event follows the kernel, since the first launch under CUPTI may be slow to begin.
        rig.spin(FIRST_KERNEL)?;
        start.record(&rig.stream)?;
        rig.stream.synchronize()?;
        work()?;
        rig.spin(ms(10))?;
        Ok(end.record(&rig.stream)?)
    })?;
    let whole = FIRST_KERNEL + time_between(&start, &end)?;
    let idle = Rows::read(&snapshot, "gpu_idle")?;
    let busy = Duration::from_nanos(Rows::read(&snapshot, "kernel_devices")?.sum("busy_ns"));
    assert_all(&[
        is_close("idle and busy time together", idle.time() + busy, whole, whole / 30),
        is_over("idle time", idle.time(), whole / 10),
        is_under("idle time of unknown cause", idle.with("/cause", "unknown").time(), whole / 50),
    ]);
    Ok(())
}

pub fn idle_and_busy_add_up_on_one_stream(rig: &Rig) -> Fallible {
    assert_idle_and_busy_add_up(rig, || launch_bursts(rig, &rig.stream, ms(3)))
}

/// The pauses differ, so the two streams' kernels overlap in some bursts and not in others.
pub fn idle_and_busy_add_up_on_two_threads(rig: &Rig) -> Fallible {
    let other_stream = rig.device.stream()?;
    assert_idle_and_busy_add_up(rig, || {
        std::thread::scope(|scope| {
            let second = scope.spawn(|| launch_bursts(rig, &other_stream, ms(4)));
            launch_bursts(rig, &rig.stream, ms(3))?;
            second.join().map_err(|_| "the second thread panicked")?
        })
    })
}

/// The copy is asynchronous only in name. NVIDIA's reference says that one to pageable memory "might
/// be synchronous", so the first figure shows whether the driver held the host at all.
pub fn a_pageable_copy_behind_a_kernel_is_a_driver_call(rig: &Rig) -> Fallible {
    let mut host = vec![1_u8; 1 << 20];
    let memory = rig.stream.alloc_zeros::<u8>(host.len())?;
    let address = memory.device_ptr(&rig.stream).0;
    let mut held = Duration::ZERO;
    rig.profiler.detach();
    let snapshot = rig.with_kernels(|| {
        rig.spin(ms(200))?;
        let (_span, start) = (info_span!("download").entered(), Instant::now());
        // SAFETY: both sides have that length, and outlive the synchronise that follows.
        unsafe { result::memcpy_dtoh_async(&mut host, address, rig.stream.cu_stream()) }?;
        held = start.elapsed();
        Ok(())
    })?;
    let calls = Rows::read(&snapshot, "driver_calls")?;
    let copies = calls.with("/name", "cuMemcpyDtoHAsync").in_span("download");
    assert_all(&[
        is_over("the host's own time in the call", held, ms(100)),
        is_equal("calls of cuMemcpyDtoHAsync in download", copies.sum("count"), 1),
        is_close("its time", copies.time(), held, ms(2)),
    ]);
    Ok(())
}
