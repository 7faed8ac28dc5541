//! The calls through which an allocator tells the profiler what it allocates and frees.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::api::Profiler;
use crate::api::sources::Sources;
use crate::record::instruments::HeldAllocation;
use crate::snapshot::MemoryKind;

/// Counts an allocation for its kind of memory, and for the spans that the calling thread is in.
fn allocate(sources: &Arc<Sources>, kind: MemoryKind, bytes: u64) -> HeldAllocation {
    let accounts = || sources.layer_state.on_this_thread(|thread| thread.accounts())?;
    sources.recorder.instruments.memory.allocate(&sources.recorder, kind, bytes, accounts)
}

/// The handle through which an allocator reports what it allocates and frees. [`Profiler::memory`]
/// returns it.
///
/// An allocation is counted for its kind of memory, for the spans that the calling thread is in,
/// and for the parents of those spans, even on other threads.
///
/// A free is credited to the spans that made the allocation, however late it comes. A span's
/// figures reach the totals when the span exits or closes.
///
/// # Example: a span's peak
///
/// ```
/// use tracing_gpu::MemoryKind::Device;
///
/// let profiler = tracing_gpu::builder().init()?;
/// let memory = profiler.memory();
/// tracing::info_span!("build").in_scope(|| {
///     memory.allocated(Device, 0x7000, 4096);  // by address,
///     let _scratch = memory.hold(Device, 1024); // or until a guard is dropped
/// });
/// memory.freed(Device, 0x7000);
/// assert_eq!(profiler.snapshot().spans()[0].memory(Device).unwrap().peak_bytes, 5120);
/// # Ok::<(), tracing_gpu::Error>(())
/// ```
#[derive(Clone)]
pub struct Memory {
    sources: Option<Arc<Sources>>,
}

/// Memory.
impl Profiler {
    /// Returns the handle through which allocations are reported.
    pub fn memory(&self) -> Memory {
        Memory { sources: self.sources().cloned() }
    }
}

impl Memory {
    /// Reports an allocation. If an earlier allocation at this address was never reported as freed,
    /// it counts as freed now.
    ///
    /// A global allocator may call this and [`freed`](Self::freed).
    pub fn allocated(&self, kind: MemoryKind, address: u64, bytes: u64) {
        if let Some(sources) = &self.sources {
            let allocate = || allocate(sources, kind, bytes);
            sources.recorder.instruments.memory.allocate_at(
                &sources.recorder,
                (kind, address),
                allocate,
            );
        }
    }

    /// Reports that the allocation at this address is freed, on any thread. Call it before the
    /// address can be given out again.
    ///
    /// An address that was never reported as allocated is ignored. So it is safe to report memory
    /// that was allocated before the profiler started.
    pub fn freed(&self, kind: MemoryKind, address: u64) {
        if let Some(sources) = &self.sources {
            sources.recorder.instruments.memory.free_at((kind, address));
        }
    }

    /// Reports an allocation, and returns a guard that reports it as freed when the guard is
    /// dropped.
    pub fn hold(&self, kind: MemoryKind, bytes: u64) -> Allocation {
        let Some(sources) = &self.sources else { return Allocation(None) };
        Allocation(Some((sources.clone(), allocate(sources, kind, bytes))))
    }

    /// Reports `buffer` as an allocation of this size, until the returned wrapper is dropped.
    pub fn wrap<T>(&self, kind: MemoryKind, bytes: u64, buffer: T) -> Tracked<T> {
        Tracked { buffer, _allocation: self.hold(kind, bytes) }
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Memory").finish_non_exhaustive()
    }
}

/// A guard that reports its memory as freed when it is dropped, on any thread. [`Memory::hold`]
/// makes it.
#[must_use = "the memory is reported as freed when this is dropped"]
pub struct Allocation(Option<(Arc<Sources>, HeldAllocation)>);

impl Drop for Allocation {
    fn drop(&mut self) {
        if let Some((sources, held)) = &self.0 {
            sources.recorder.instruments.memory.free(held);
        }
    }
}

impl fmt::Debug for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Allocation")
            .field(&self.0.as_ref().map(|(_, held)| (held.kind, held.bytes)))
            .finish()
    }
}

/// A buffer whose memory counts as allocated until it is dropped. [`Memory::wrap`] makes it, and it
/// dereferences to the buffer.
#[derive(Debug)]
pub struct Tracked<T> {
    buffer: T,
    _allocation: Allocation,
}

impl<T> Tracked<T> {
    /// Takes the buffer out, and reports its memory as freed.
    pub fn into_inner(tracked: Self) -> T {
        tracked.buffer
    }
}

impl<T> Deref for Tracked<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.buffer
    }
}

impl<T> DerefMut for Tracked<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.buffer
    }
}

/// cudarc's buffers, with the `cuda` feature.
#[cfg(feature = "cuda")]
impl Memory {
    /// Reports a cudarc buffer as device memory, until the returned wrapper is dropped. Pass the
    /// wrapper to a kernel as `&*buffer`. For a pinned buffer, use [`wrap`](Self::wrap).
    pub fn track<T>(
        &self,
        buffer: cudarc::driver::CudaSlice<T>,
    ) -> Tracked<cudarc::driver::CudaSlice<T>> {
        self.wrap(MemoryKind::Device, buffer.num_bytes() as u64, buffer)
    }
}
