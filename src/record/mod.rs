//! Where the totals are kept. Nothing here knows of `tracing`, NVTX, CUDA or OpenTelemetry.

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
mod pace;
mod places;
mod shard;
pub(crate) mod timeline;
mod untimed_series;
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
use self::kernels::KernelBook;
use self::places::Places;
pub(crate) use self::places::{Inherited, Limits, Place, SeriesId, StreamLabels};
pub(crate) use self::shard::{Cells, SeriesCells, Shard};
use self::timeline::Timeline;
use self::variants::{BorrowedLabels, Variants};
pub(crate) use self::variants::{MAX_FIELDS, Part, VariantId};
use crate::base::clock::Clock;
use crate::base::paged::AppendOnly;
use crate::base::sync::{LongLock, lock};
use crate::snapshot::{Loss, Process, Unit};

/// The fields that the user chose. Everything else refers to them by position.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schema {
    pub(crate) labels: Vec<String>,
    pub(crate) quantities: Vec<(String, Unit)>,
    pub(crate) details: Vec<String>,
}

/// What `enable`, `disable` and `clear` have set. Every thread keeps a copy.
#[derive(Clone, Copy)]
pub(crate) struct Control {
    pub(crate) enabled: bool,
    pub(crate) clears: u64,
    /// When the totals were last cleared, or zero if they never were.
    pub(crate) cleared_at: u64,
    /// When the totals began, which is at the last clear or the start.
    since: u64,
    since_wall: SystemTime,
}

/// A number that changes whenever threads have something to catch up with. No two recorders ever
/// have the same one, so a thread whose copy is equal knows that its state is the right recorder's
/// and is up to date.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Epoch(u64);

impl Epoch {
    fn next() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// What every hook reads. It has a cache line to itself, since snapshots write to the locks near it.
#[repr(align(64))]
struct Published {
    epoch: AtomicU64,
    enabled: AtomicBool,
}

/// One profiler's totals.
pub(crate) struct Recorder {
    pub(crate) clock: Clock,
    pub(crate) schema: Schema,
    pub(crate) variants: Variants,
    pub(crate) places: Places,
    pub(crate) gpu: GpuTotals,
    pub(crate) kernels: KernelBook,
    pub(crate) instruments: Instruments,
    timeline: Option<Box<Timeline>>,
    rank: Option<u32>,
    /// A random number that tells its snapshots from those of every other recorder.
    id: u64,
    published: Published,
    control: Mutex<Control>,
    /// Readers of the totals share it, and a change of `control` has it alone. No hook takes it.
    reading: LongLock,
    shards: AppendOnly<Box<Shard>>,
    idle_shards: Mutex<Vec<u32>>,
    /// The losses that are counted with no shard at hand.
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
        let (since, since_wall) = (clock.now(), SystemTime::now());
        Self {
            variants: Variants::new(schema.labels.len(), limits.series),
            places: Places::new(schema.labels.len(), limits),
            gpu: GpuTotals::default(),
            kernels: KernelBook::default(),
            instruments,
            timeline: timeline.map(Box::new),
            clock,
            schema,
            rank,
            id: RandomState::new().hash_one(since_wall),
            published: Published { epoch: Epoch::next().0.into(), enabled: true.into() },
            control: Control { enabled: true, clears: 0, cleared_at: 0, since, since_wall }.into(),
            reading: LongLock::new(),
            shards: AppendOnly::default(),
            idle_shards: Mutex::default(),
            losses: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn epoch(&self) -> Epoch {
        Epoch(self.published.epoch.load(Acquire))
    }

    /// Has every thread look over its state at its next hook.
    pub(crate) fn advance_epoch(&self) {
        self.published.epoch.store(Epoch::next().0, Release);
    }

    #[inline]
    pub(crate) fn is_enabled(&self) -> bool {
        self.published.enabled.load(Acquire)
    }

    pub(crate) fn control(&self) -> Control {
        *lock(&self.control)
    }

    pub(crate) fn set_enabled(&self, enabled: bool) {
        self.change_control(|control| {
            self.published.enabled.store(enabled, Release);
            Control { enabled, ..control }
        });
        self.follow_kernel_switches();
    }

    pub(crate) fn clear(&self) {
        let (since, since_wall) = (self.clock.now(), SystemTime::now());
        self.change_control(|control| {
            let (clears, since) = (control.clears + 1, since.max(control.cleared_at));
            if let Some(timeline) = self.timeline() {
                timeline.inbox.reset();
            }
            self.gpu.clear(clears);
            self.kernels.clear(clears, since);
            self.losses.iter().for_each(|count| count.store(0, Release));
            Control { clears, cleared_at: since, since, since_wall, ..control }
        });
    }

    fn change_control(&self, change: impl FnOnce(Control) -> Control) {
        let _alone = self.reading.write();
        // `change` runs without the lock of `control`, since it takes that of the kernels' totals. A thread
        // that holds the latter may allocate, and an allocator that opens spans may then need the former.
        let changed = change(self.control());
        *lock(&self.control) = changed;
        self.advance_epoch();
        self.instruments.follow_control(self);
    }

    /// The flight recorder, if it is on. Without its feature, the compiler drops all that uses it.
    #[inline(always)]
    pub(crate) fn timeline(&self) -> Option<&Timeline> {
        self.timeline.as_deref().filter(|_| cfg!(feature = "timeline"))
    }

    /// The Unix time of a recent reading of the clock. The two clocks drift apart over days, so the
    /// wall clock is read again, unless the profiler's is one that a test has given it.
    pub(crate) fn unix_ns(&self, ns: u64) -> u64 {
        let Control { since, since_wall, .. } = self.control();
        let (then, wall) = if self.clock.is_custom() {
            (since, since_wall)
        } else {
            (self.clock.now(), SystemTime::now())
        };
        let unix_ns = wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        (unix_ns as u64).wrapping_add(ns.wrapping_sub(then))
    }

    /// The time since the totals began.
    #[cfg(feature = "timeline")]
    pub(crate) fn elapsed_ns(&self) -> u64 {
        self.clock.now().saturating_sub(self.control().since)
    }

    fn process(&self) -> Process {
        let (pid, id) = (Some(std::process::id()), format!("{:016x}", self.id));
        Process { rank: self.rank, pid, id }
    }

    pub(crate) fn place(&self, inherited: Inherited, variant: VariantId) -> Place {
        self.places.find(&self.variants, inherited, variant)
    }

    /// Interns the values that a stream gives to these fields. It gives `None` if none is a label.
    #[cfg_attr(not(feature = "cuda-raw"), allow(dead_code))]
    pub(crate) fn stream_labels(&self, fields: &[(&str, Option<&str>)]) -> Option<StreamLabels> {
        let value = |label: &String| fields.iter().find(|(field, _)| field == label)?.1;
        let values: BorrowedLabels<'_> = self.schema.labels.iter().map(value).collect();
        values.iter().any(Option::is_some).then(|| self.places.stream_labels(&values))?
    }

    /// A shard that only the caller writes to, and the number by which to give it back.
    pub(crate) fn take_shard(&self) -> (u32, &Shard) {
        let idle = lock(&self.idle_shards).pop();
        let (number, shard) = idle
            .and_then(|number| Some((number, self.shards.get(number)?)))
            .unwrap_or_else(|| self.shards.push_and_get(Box::default()));
        (number, shard)
    }

    pub(crate) fn return_shard(&self, number: u32) {
        lock(&self.idle_shards).push(number);
    }

    /// Counts a loss, unless the profiler is disabled.
    #[cold]
    pub(crate) fn count(&self, loss: Loss) {
        if self.is_enabled() {
            self.losses[loss as usize].fetch_add(1, Relaxed);
        }
    }

    /// Holds off `enable`, `disable` and `clear`, so that no totals are emptied while they are read.
    pub(crate) fn hold_still(&self) -> RwLockReadGuard<'_, ()> {
        self.reading.read()
    }

    /// The shards that have caught up with the last clear. They stay so while the caller does `hold_still`.
    fn current_shards(&self) -> impl Iterator<Item = &Shard> {
        let clears = self.control().clears;
        let shards = self.shards.iter().map(|(_, shard)| &**shard);
        shards.filter(move |shard| shard.clears.get() == clears)
    }
}
