//! Holds the totals while they are being counted. Nothing here depends on `tracing`, NVTX, CUDA or
//! OpenTelemetry.
//!
//! The [`Recorder`] owns everything. Each thread counts in a [`Shard`] of its own, with no lock,
//! and `collect` sums the shards into a snapshot. `variants` and `places` give numbers to spans,
//! series and nodes of the call tree, so that a shard holds no text.
//!
//! Times from the GPU arrive later and on other threads, so `gpu` and `kernels` keep them under
//! locks. `timeline` is the flight recorder, which keeps single entries and not totals.

mod buckets;
mod cell;
mod collect;
#[cfg_attr(not(feature = "cuda-raw"), allow(dead_code))]
mod estimates;
#[cfg_attr(not(feature = "cuda-raw"), allow(dead_code))]
mod gpu;
mod histogram;
pub(crate) mod instruments;
pub(crate) mod kernels;
mod places;
mod recent_average;
mod shard;
mod sibling_estimates;
pub(crate) mod timeline;
mod variants;

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, RwLockReadGuard};
use std::time::SystemTime;

pub(crate) use self::cell::Amount;
pub(crate) use self::estimates::{Sample, Weight};
pub(crate) use self::gpu::{GpuEntry, GpuTotals};
use self::instruments::Instruments;
use self::kernels::KernelStore;
use self::places::Places;
pub(crate) use self::places::{Inherited, Limits, Place, SeriesId, StreamLabels};
pub(crate) use self::shard::{Cells, SeriesCells, Shard};
use self::timeline::Timeline;
use self::variants::{BorrowedLabels, Variants};
pub(crate) use self::variants::{MAX_FIELDS, VariantId, VariantPart};
use crate::base::clock::Clock;
use crate::base::paged::AppendOnly;
use crate::base::sync::{LongLock, lock};
use crate::snapshot::{Loss, Process, Unit};

/// The span fields that the user has chosen as labels, quantities and details. All other code
/// refers to such a field by its position in one of these lists.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schema {
    pub(crate) labels: Vec<String>,
    pub(crate) quantities: Vec<(String, Unit)>,
    pub(crate) details: Vec<String>,
}

/// The state that `enable`, `disable` and `clear` change. Each thread keeps a copy, and reads it
/// again when the [`Epoch`] changes.
#[derive(Clone, Copy)]
pub(crate) struct Control {
    pub(crate) enabled: bool,
    /// How many times the totals have been cleared.
    pub(crate) clears: u64,
    /// When the totals were last cleared, or zero if they never were.
    pub(crate) cleared_at: u64,
    /// When the totals began, which is at the last clear or else at the profiler's start.
    began_at: u64,
    /// The same moment on the wall clock.
    began_at_wall: SystemTime,
}

/// A version number for the state that threads keep copies of. It changes whenever they must update
/// their copies, as after a `clear`.
///
/// No two recorders ever have the same epoch. So one comparison tells a thread both that its state
/// belongs to this recorder and that it is up to date.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Epoch(u64);

impl Epoch {
    fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// The values that every hook reads. They have a cache line to themselves, because snapshots write
/// to the locks that would otherwise lie beside them.
#[repr(align(64))]
struct ReadByHooks {
    epoch: AtomicU64,
    enabled: AtomicBool,
}

/// All that one profiler has counted, and the tables that give names to its numbers.
pub(crate) struct Recorder {
    pub(crate) clock: Clock,
    pub(crate) schema: Schema,
    pub(crate) variants: Variants,
    pub(crate) places: Places,
    pub(crate) gpu: GpuTotals,
    pub(crate) kernels: KernelStore,
    pub(crate) instruments: Instruments,
    timeline: Option<Box<Timeline>>,
    rank: Option<u32>,
    /// A random number that tells this recorder's snapshots from those of every other recorder.
    id: u64,
    read_by_hooks: ReadByHooks,
    control: Mutex<Control>,
    /// Keeps `control` from changing while the totals are read. Readers share the lock, and
    /// `change_control` takes it exclusively. No hook takes it.
    reading_lock: LongLock,
    shards: AppendOnly<Box<Shard>>,
    /// The numbers of the shards whose threads have ended. New threads take these shards over.
    free_shards: Mutex<Vec<u32>>,
    /// The health counters for code that has no shard to count in.
    losses: [AtomicU64; Loss::COUNT],
}

impl Recorder {
    pub(crate) fn new(
        clock: Clock,
        schema: Schema,
        limits: Limits,
        instruments: Instruments,
        timeline: Option<Timeline>,
        rank: Option<u32>,
    ) -> Self {
        let (began_at, began_at_wall) = (clock.now(), SystemTime::now());
        Self {
            variants: Variants::new(schema.labels.len(), limits.series),
            places: Places::new(schema.labels.len(), limits),
            gpu: GpuTotals::default(),
            kernels: KernelStore::default(),
            instruments,
            timeline: timeline.map(Box::new),
            clock,
            schema,
            rank,
            id: RandomState::new().hash_one(began_at_wall),
            read_by_hooks: ReadByHooks { epoch: Epoch::next().0.into(), enabled: true.into() },
            control: Control { enabled: true, clears: 0, cleared_at: 0, began_at, began_at_wall }
                .into(),
            reading_lock: LongLock::new(),
            shards: AppendOnly::default(),
            free_shards: Mutex::default(),
            losses: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.read_by_hooks.epoch.load(Acquire))
    }

    /// Makes every thread bring its state up to date at its next hook.
    pub(crate) fn advance_epoch(&self) {
        self.read_by_hooks.epoch.store(Epoch::next().0, Release);
    }

    #[inline]
    pub(crate) fn is_enabled(&self) -> bool {
        self.read_by_hooks.enabled.load(Acquire)
    }

    pub(crate) fn control(&self) -> Control {
        *lock(&self.control)
    }

    pub(crate) fn set_enabled(&self, enabled: bool) {
        self.change_control(|control| {
            self.read_by_hooks.enabled.store(enabled, Release);
            Control { enabled, ..control }
        });
        self.follow_kernel_switches();
    }

    /// Empties the totals. Only a shard's own thread may write to it, so each thread empties its
    /// shard at its next hook, and until then snapshots skip that shard.
    pub(crate) fn clear(&self) {
        let (began_at, began_at_wall) = (self.clock.now(), SystemTime::now());
        self.change_control(|control| {
            let (clears, began_at) = (control.clears + 1, began_at.max(control.cleared_at));
            if let Some(timeline) = self.timeline() {
                timeline.inbox.reset();
            }
            self.gpu.clear(clears);
            self.kernels.clear(clears, began_at);
            for count in &self.losses {
                count.store(0, Release);
            }
            Control { clears, cleared_at: began_at, began_at, began_at_wall, ..control }
        });
    }

    fn change_control(&self, change: impl FnOnce(Control) -> Control) {
        let _no_readers = self.reading_lock.write();
        // `control` must not be locked while `change` runs, because `change` locks the kernels'
        // totals. Another thread may hold the kernels' lock and allocate. If the program's
        // allocator opens a span, that thread then needs `control`, and the two threads would
        // deadlock.
        let changed = change(self.control());
        *lock(&self.control) = changed;
        self.advance_epoch();
        self.instruments.follow_control(self);
    }

    /// The flight recorder, if it is on. Without the `timeline` feature this is a constant `None`,
    /// so the compiler drops all the code that uses it.
    #[inline(always)]
    pub(crate) fn timeline(&self) -> Option<&Timeline> {
        self.timeline.as_deref().filter(|_| cfg!(feature = "timeline"))
    }

    /// Converts a recent reading of the profiler's clock to Unix time. That clock and the wall
    /// clock drift apart over days, so each call compares them afresh. A test's mock clock does not
    /// follow real time, so it is compared only when the totals begin.
    pub(crate) fn unix_ns(&self, ns: u64) -> u64 {
        let Control { began_at, began_at_wall, .. } = self.control();
        let (then, wall) = if self.clock.is_custom() {
            (began_at, began_at_wall)
        } else {
            (self.clock.now(), SystemTime::now())
        };
        let unix_ns = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        (unix_ns as u64).wrapping_add(ns.wrapping_sub(then))
    }

    /// The time since the totals began.
    #[cfg(feature = "timeline")]
    pub(crate) fn elapsed_ns(&self) -> u64 {
        self.clock.now().saturating_sub(self.control().began_at)
    }

    fn process(&self) -> Process {
        let (pid, id) = (Some(std::process::id()), format!("{:016x}", self.id));
        Process { rank: self.rank, pid, id }
    }

    /// Where an entry of this variant is counted, given what it inherits from its parent.
    pub(crate) fn place(&self, inherited: Inherited, variant: VariantId) -> Place {
        self.places.find(&self.variants, inherited, variant)
    }

    /// Gives a number to the label values that entries get from their stream. `fields` has the name
    /// and the value of each field that a stream supplies. The result is `None` if no field that
    /// has a value is one of the profiler's labels.
    #[cfg_attr(not(feature = "cuda-raw"), allow(dead_code))]
    pub(crate) fn stream_labels(&self, fields: &[(&str, Option<&str>)]) -> Option<StreamLabels> {
        let value = |label: &String| fields.iter().find(|(field, _)| field == label)?.1;
        let values: BorrowedLabels<'_> = self.schema.labels.iter().map(value).collect();
        if values.iter().all(Option::is_none) {
            return None;
        }
        self.places.stream_labels(&values)
    }

    /// Gives the calling thread a shard that no other thread writes to, and the number to pass to
    /// `return_shard`.
    pub(crate) fn take_shard(&self) -> (u32, &Shard) {
        let free = lock(&self.free_shards).pop();
        if let Some(number) = free
            && let Some(shard) = self.shards.get(number)
        {
            return (number, shard);
        }
        let (number, shard) = self.shards.push_and_get(Box::default());
        (number, shard)
    }

    pub(crate) fn return_shard(&self, number: u32) {
        lock(&self.free_shards).push(number);
    }

    /// Adds one to the health counter for something that could not be measured, unless the profiler
    /// is disabled.
    #[cold]
    pub(crate) fn count(&self, loss: Loss) {
        if self.is_enabled() {
            self.losses[loss as usize].fetch_add(1, Relaxed);
        }
    }

    /// Makes `enable`, `disable` and `clear` wait until the guard is dropped, so that no totals are
    /// emptied while they are read. Hooks go on counting.
    pub(crate) fn hold_still(&self) -> RwLockReadGuard<'_, ()> {
        self.reading_lock.read()
    }

    /// The shards that have been emptied since the last clear. The others still hold totals from
    /// before it. The answer stays true for as long as the caller holds the guard of `hold_still`.
    fn current_shards(&self) -> impl Iterator<Item = &Shard> {
        let clears = self.control().clears;
        let shards = self.shards.iter().map(|(_, shard)| &**shard);
        shards.filter(move |shard| shard.clears.get() == clears)
    }
}
