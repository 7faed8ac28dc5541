//! Brings the timestamps of passes back from the GPU to the host. A *batch* is one query set, in
//! which the GPU writes timestamps, together with the buffers through which we read them.
//!
//! Each pass gets a *slot* in a batch, which is two queries: its start and its end. Its times
//! arrive in three steps:
//!
//! 1. wgpu says that the pass's encoder has finished on the GPU. We wait for that, because Metal
//!    gives zeros for a query that is read sooner.
//! 2. We add commands to a later encoder of the program's, which resolves the slot and copies it to
//!    a buffer that the host can map.
//! 3. wgpu says that this buffer is mapped, and the times go to the profiler.
//!
//! wgpu also says that an invalid encoder has finished, though it never ran. Its slots then still
//! hold what they held before: zeros in a new query set, and otherwise the times of earlier passes.
//! To recognise such old times, a batch remembers the start that it last read from each slot. A
//! batch is used again only if every one of its passes was timed, since only then do we know what
//! every slot holds.

use std::ops::Range;
use std::pin::pin;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use tracing_gpu::GpuWork;
use wgpu::{BufferUsages, ErrorFilter};

use crate::schedule::Schedule;

const SLOT_BYTES: u64 = 2 * wgpu::QUERY_SIZE as u64;
/// A resolve must begin at a slot that is a multiple of this.
const SLOT_ALIGNMENT: u32 = (wgpu::QUERY_RESOLVE_BUFFER_ALIGNMENT / SLOT_BYTES) as u32;
/// A slot also seems unwritten if the encoder that was to copy it was invalid, or if the driver
/// copied it before it was resolved (wgpu #6406). So it is read this many times before its pass is
/// given up.
const MAX_READS: u8 = 3;

pub(crate) struct Batch {
    pub(crate) query_set: wgpu::QuerySet,
    pub(crate) slots: u32,
    /// Queries are resolved to this buffer, and then copied to `mappable`, which the host can read.
    /// A slot has the same offset in both.
    resolved: wgpu::Buffer,
    mappable: wgpu::Buffer,
    /// The length of one tick of the GPU's timestamps.
    tick_ns: f32,
    /// wgpu's callbacks take this lock, so it is never held during a call into wgpu.
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The passes that have finished, and whose times no encoder is fetching.
    finished: Vec<PendingPass>,
    /// Whether a [`Reading`] is under way. Only one may be, since it is a validation error to use a
    /// buffer while it is mapped.
    is_being_read: bool,
    schedule: Schedule,
    /// For each slot, the start of the latest pass that was timed in it.
    starts_ns: Vec<u64>,
    /// How many passes have been timed since the batch was made, or was last used again.
    timed: u32,
}

/// A pass that has been given a slot.
pub(crate) struct PendingPass {
    slot: u32,
    work: GpuWork,
    encoded_at: Instant,
    /// How many times the slot has been read without finding the pass's times.
    reads: u8,
}

impl PendingPass {
    pub(crate) fn new(slot: u32, work: GpuWork) -> Self {
        Self { slot, work, encoded_at: Instant::now(), reads: 0 }
    }
}

/// One attempt to fetch the times of some passes, through one encoder. When a reading is dropped,
/// the passes that it still has go back to the batch, for a later reading. That also happens if the
/// program drops the encoder without submitting it.
struct Reading {
    batch: Arc<Batch>,
    passes: Vec<PendingPass>,
    /// The part of the buffers that has the slots of these passes.
    bytes: Range<u64>,
    has_brought_times: bool,
}

/// Ignores poison, so that a panic on one thread does not spread through the timer.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Batch {
    pub(crate) fn new(
        device: &wgpu::Device,
        slots: u32,
        tick_ns: f32,
    ) -> Result<Self, wgpu::Error> {
        // An error outside any scope would go to the program's handler, which by default panics.
        let scopes = [ErrorFilter::OutOfMemory, ErrorFilter::Validation, ErrorFilter::Internal]
            .map(|filter| device.push_error_scope(filter));
        let (label, size) = (Some("tracing-gpu"), u64::from(slots) * SLOT_BYTES);
        let buffer = |usage| {
            device.create_buffer(&wgpu::BufferDescriptor {
                label,
                size,
                usage,
                mapped_at_creation: false,
            })
        };
        let queries =
            wgpu::QuerySetDescriptor { label, ty: wgpu::QueryType::Timestamp, count: 2 * slots };
        let mut outcome = Ok(Self {
            query_set: device.create_query_set(&queries),
            slots,
            resolved: buffer(BufferUsages::QUERY_RESOLVE | BufferUsages::COPY_SRC),
            mappable: buffer(BufferUsages::COPY_DST | BufferUsages::MAP_READ),
            tick_ns,
            state: Mutex::new(State { starts_ns: vec![0; slots as usize], ..State::default() }),
        });
        for scope in scopes.into_iter().rev() {
            // Outside a browser, the answer is ready at once.
            if let Poll::Ready(Some(error)) =
                pin!(scope.pop()).poll(&mut Context::from_waker(Waker::noop()))
            {
                outcome = Err(error);
            }
        }
        outcome
    }

    /// Whether any of its passes still waits for its times.
    pub(crate) fn has_pending(self: &Arc<Self>) -> bool {
        // Besides `Batches`, each `Pass` and each callback that wgpu holds has a reference. A
        // callback adds its passes to `finished` before it drops its reference. So if we count the
        // references first, we cannot miss a pass that is just moving from the callback to
        // `finished`.
        Arc::strong_count(self) > 1 || !lock(&self.state).finished.is_empty()
    }

    /// Makes the batch ready for new passes, and returns true, if every one of its slots has been
    /// timed. It must have no pending pass.
    pub(crate) fn try_reuse(&self) -> bool {
        let mut state = lock(&self.state);
        state.schedule = Schedule::default();
        std::mem::take(&mut state.timed) == self.slots
    }

    /// Takes passes whose encoder has finished on the GPU, so that their slots can now be read.
    pub(crate) fn note_finished(&self, passes: &mut Vec<PendingPass>) {
        lock(&self.state).finished.append(passes);
    }

    pub(crate) fn can_be_read(&self) -> bool {
        lock(&self.state).can_be_read()
    }

    /// Whether a new encoder of the program's should read this batch. Ask once for each encoder.
    /// `is_filling` says whether new passes are still being given slots in this batch.
    pub(crate) fn wants_this_encoder(&self, is_filling: bool) -> bool {
        lock(&self.state).schedule.is_due(is_filling)
    }

    /// Has `encoder` fetch the times of the passes that have finished, if there are any.
    pub(crate) fn read_finished_passes(self: &Arc<Self>, encoder: &mut wgpu::CommandEncoder) {
        let mut state = lock(&self.state);
        if !state.can_be_read() {
            return;
        }
        state.is_being_read = true;
        let passes = std::mem::take(&mut state.finished);
        drop(state);

        let slots = passes.iter().map(|pass| pass.slot);
        let first = slots.clone().min().unwrap_or(0) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
        let end = slots.max().unwrap_or(0) + 1;
        let bytes = u64::from(first) * SLOT_BYTES..u64::from(end) * SLOT_BYTES;
        let (offset, size) = (bytes.start, bytes.end - bytes.start);
        encoder.resolve_query_set(&self.query_set, 2 * first..2 * end, &self.resolved, offset);
        encoder.copy_buffer_to_buffer(&self.resolved, offset, &self.mappable, offset, size);
        let reading =
            Reading { batch: self.clone(), passes, bytes: bytes.clone(), has_brought_times: false };
        encoder.map_buffer_on_submit(&self.mappable, wgpu::MapMode::Read, bytes, |_| {
            reading.deliver()
        });
    }
}

impl State {
    fn can_be_read(&self) -> bool {
        !self.is_being_read && !self.finished.is_empty()
    }
}

impl Reading {
    /// Gives the profiler the times that the mapped buffer has. If the mapping failed, it has none.
    fn deliver(mut self) {
        let (bytes, now) = (self.copy_and_unmap().unwrap_or_default(), Instant::now());
        let state = &mut *lock(&self.batch.state);
        for pass in std::mem::take(&mut self.passes) {
            let offset = (u64::from(pass.slot) * SLOT_BYTES - self.bytes.start) as usize;
            let age_ns = (now - pass.encoded_at).as_nanos() as u64;
            let times =
                bytes.get(offset..).and_then(|slot| times_ns(slot, self.batch.tick_ns, age_ns));
            let last_start_ns = &mut state.starts_ns[pass.slot as usize];
            match times {
                Some((start_ns, end_ns)) if start_ns != *last_start_ns => {
                    *last_start_ns = start_ns;
                    state.timed += 1;
                    self.has_brought_times = true;
                    pass.work.done(start_ns, end_ns);
                }
                _ if pass.reads + 1 < MAX_READS => {
                    self.passes.push(PendingPass { reads: pass.reads + 1, ..pass });
                }
                _ => drop(pass.work),
            }
        }
    }

    /// Copies the mapped bytes, and unmaps the buffer. It reads them through wgpu-core, and not
    /// with wgpu's own `get_mapped_range`. While a view from that method lived, the program would
    /// panic if it called `device.destroy()` on another thread.
    fn copy_and_unmap(&self) -> Option<Vec<u8>> {
        let (mappable, Range { start, end }) = (&self.batch.mappable, self.bytes.clone());
        // SAFETY: the core's buffer is only read, which changes nothing that wgpu keeps track of.
        let core = unsafe { mappable.as_core() }?;
        let bytes = core
            .get_mapped_range(start, Some(end - start))
            .map(|mapping| mapping.read_slice().to_vec());
        mappable.unmap();
        bytes.ok()
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        let mut state = lock(&self.batch.state);
        state.finished.append(&mut self.passes);
        state.is_being_read = false;
        state.schedule.note_reading(self.has_brought_times);
    }
}

/// Reads a pass's start and end from the slot at the front of `bytes`. It gives `None` unless both
/// were written, and can be true of a pass that was encoded `age_ns` ago.
fn times_ns(bytes: &[u8], tick_ns: f32, age_ns: u64) -> Option<(u64, u64)> {
    // Ticks can be too large for a float to keep their last digits, so this works in fixed point.
    let scale = (f64::from(tick_ns) * 2_f64.powi(32)) as u128;
    let in_ns = |bytes: &[u8]| match u64::from_le_bytes(*bytes.first_chunk()?) {
        // Metal gives all ones for a sample that it failed to take.
        0 | u64::MAX => None,
        ticks => Some((u128::from(ticks).wrapping_mul(scale) >> 32) as u64),
    };
    let (start_ns, end_ns) = (in_ns(bytes)?, in_ns(bytes.get(8..)?)?);
    // A pass cannot be longer than the time since it was encoded. We allow twice that, since a
    // driver may know the length of its tick only roughly.
    (end_ns.checked_sub(start_ns)? / 2 <= age_ns).then_some((start_ns, end_ns))
}

#[cfg(test)]
mod tests {
    use super::times_ns;

    fn slot(start: u64, end: u64) -> Vec<u8> {
        [start, end].map(u64::to_le_bytes).concat()
    }

    /// A tick of lavapipe is one nanosecond, so the tests on it cannot show this.
    #[test]
    fn ticks_become_nanoseconds_with_all_their_digits() {
        assert_eq!(times_ns(&slot(2, 10), 52.5, 420), Some((105, 525)));
        let (start_ns, end_ns) = times_ns(&slot(1 << 57, (1 << 57) + 3), 40.0, 120).unwrap();
        assert_eq!(end_ns - start_ns, 120);
    }

    #[test]
    fn a_slot_that_lacks_either_stamp_has_no_times() {
        for (start, end) in [(0, 9), (9, 0), (9, u64::MAX), (u64::MAX, u64::MAX)] {
            assert_eq!(times_ns(&slot(start, end), 1.0, u64::MAX), None);
        }
    }

    #[test]
    fn a_pass_cannot_be_reversed_or_far_longer_than_the_time_since_it_was_encoded() {
        assert_eq!(times_ns(&slot(9, 8), 1.0, 1000), None);
        assert_eq!(times_ns(&slot(1, 3000), 1.0, 1000), None);
        assert_eq!(times_ns(&slot(1, 1100), 1.0, 1000), Some((1, 1100)));
    }
}
