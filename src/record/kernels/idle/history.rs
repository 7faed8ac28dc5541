//! Remembers which span each thread was in, moment by moment, for the recent past.
//!
//! A gap on the GPU is found only when the work after it is reported, and by then the launching
//! thread has moved on. So each thread writes a *step* whenever its innermost entry changes. A step
//! has the time and the thread's new [`Whereabouts`]. A launch keeps a [`Bookmark`] among those
//! steps, and the gap is explained by reading back from that bookmark.
//!
//! Every thread has a short ring of steps, since any thread may launch work later. A thread that
//! has launched gets a long ring. That thread also sums each group of 1,024 steps by span, and
//! keeps these *summaries* for longer than the steps, since a gap may be long just because the host
//! ran millions of spans in it.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use arrayvec::ArrayVec;

use crate::base::paged::Chunked;
use crate::base::sync::OnceLock;
use crate::record::places::NodeId;
use crate::record::{Place, SeriesId};

/// The lengths of the short ring, the long ring and the ring of summaries. A step takes 16 bytes,
/// and a summary 256.
const SHORT_STEPS: usize = 1 << 12;
const LONG_STEPS: usize = 1 << 18;
const SUMMARIES: usize = 1 << 12;
/// This many threads get a long ring as soon as they launch. The remaining long rings go only to
/// threads that have also filled half of their short ring. Otherwise a pool of threads that copies
/// a model's weights could take them all.
const EAGER_LONG_RINGS: usize = 8;
const MAX_LONG_RINGS: usize = 24;

const STEPS_PER_GROUP: u64 = 1 << 10;
/// If a group of steps has more spans than this, the time of the others is left out of its summary.
const SPANS_PER_SUMMARY: usize = 15;

/// Where a thread is: its innermost entry's series and node, and whether it is inside a `gpu.wait`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Whereabouts(u64);

impl Whereabouts {
    /// It is zero, so that a part of a ring that was never written reads as unknown.
    const UNKNOWN: Self = Self(0);
    const IS_KNOWN: u64 = 1 << 63;
    const IS_WAITING: u64 = 1 << 62;

    #[inline]
    pub(crate) fn new(innermost: Option<Place>, is_waiting: bool) -> Self {
        let place = innermost.unwrap_or(Place::NOWHERE);
        let flags = Self::IS_KNOWN | if is_waiting { Self::IS_WAITING } else { 0 };
        Self(flags | u64::from(place.series.0) << 32 | u64::from(place.node().0))
    }

    /// The series, unless the thread is in no span.
    pub(super) fn series(self) -> Option<SeriesId> {
        let series = SeriesId(((self.0 & !Self::IS_KNOWN & !Self::IS_WAITING) >> 32) as u32);
        (series != Place::NOWHERE.series).then_some(series)
    }

    pub(super) fn node(self) -> NodeId {
        NodeId(self.0 as u32)
    }

    pub(super) fn is_waiting(self) -> bool {
        self.0 & Self::IS_WAITING != 0
    }
}

/// A moment in one thread's history.
#[derive(Clone, Copy)]
pub(crate) struct Bookmark {
    /// The number of the thread's shard.
    pub(crate) shard: u32,
    /// How many steps had been written by then.
    pub(crate) steps: u64,
}

/// A period that a thread spent with the same whereabouts.
pub(super) struct Stay {
    pub(super) whereabouts: Whereabouts,
    pub(super) ns: u64,
    /// It is `None` if the time is a sum from a summary.
    pub(super) start_ns: Option<u64>,
}

/// Two words. A step is one pair: its time and its whereabouts.
type Pair = [AtomicU64; 2];
/// The first pair has the start and the end of a group of steps. Each other pair has a total time
/// and the whereabouts at which that time was spent.
type Summary = [Pair; 1 + SPANS_PER_SUMMARY];

#[inline]
fn store(pair: &Pair, [first, second]: [u64; 2]) {
    pair[0].store(first, Release);
    pair[1].store(second, Release);
}

fn load(pair: &Pair) -> [u64; 2] {
    [pair[0].load(Acquire), pair[1].load(Acquire)]
}

fn zeros<T: Default>(len: usize) -> Box<[T]> {
    (0..len).map(|_| T::default()).collect()
}

/// The histories of all threads, by the numbers of their shards.
#[derive(Default)]
pub(crate) struct SpanHistories {
    all: Chunked<OnceLock<Box<SpanHistory>>>,
    /// How many long rings have been given out.
    long_rings: AtomicUsize,
}

/// One thread's history. That thread writes it and any thread reads it, with no lock. A reader
/// checks `written` after each read, and gives up if the writer may have overwritten what it read.
#[repr(align(64))]
struct SpanHistory {
    /// How many steps have ever been written.
    written: AtomicU64,
    has_launched: AtomicBool,
    short: Box<[Pair]>,
    long: OnceLock<LongRing>,
}

struct LongRing {
    steps: Box<[Pair]>,
    summaries: Box<[Summary]>,
}

impl SpanHistories {
    /// Starts the history of the thread that has this shard. The thread has been at `whereabouts`
    /// since `since_ns`, and nothing is known of the time before.
    pub(crate) fn writer(
        &self,
        shard: u32,
        since_ns: u64,
        whereabouts: Whereabouts,
    ) -> HistoryWriter<'_> {
        let history = &**self.all.at(shard).get_or_init(|| {
            let (written, has_launched, long) = Default::default();
            Box::new(SpanHistory { written, has_launched, short: zeros(SHORT_STEPS), long })
        });
        let written = history.written.load(Relaxed);
        let mut writer = HistoryWriter {
            ring: history.steps(),
            written,
            next_upkeep: written,
            latest: Whereabouts::UNKNOWN,
            history,
            histories: self,
            shard,
        };
        writer.write(0, Whereabouts::UNKNOWN);
        writer.write(since_ns, whereabouts);
        writer
    }

    /// Calls `visit` for each of a thread's stays between `from_ns` and `until_ns`, the latest
    /// first. `until_ns` must be no later than the bookmark. Any time for which the history has
    /// been overwritten is left out.
    pub(super) fn read(
        &self,
        bookmark: Bookmark,
        (from_ns, until_ns): (u64, u64),
        visit: &mut impl FnMut(Stay),
    ) {
        let Some(history) = self.all.get(bookmark.shard).and_then(OnceLock::get) else { return };
        let (mut end, mut end_ns) = (bookmark.steps, until_ns);
        while end > 0 && end_ns > from_ns {
            // Each group is read either from its steps or from its summary. If only some of its
            // steps are left, reading both would count their time twice.
            let first = (end - 1) / STEPS_PER_GROUP * STEPS_PER_GROUP;
            if !history.is_safe_to_read(first)
                && let Some(start_ns) = history.read_summary(first..end, (from_ns, end_ns), visit)
            {
                end_ns = start_ns;
            } else {
                end_ns = history.read_steps(first..end, (from_ns, end_ns), visit);
            }
            if history.has_forgotten(first) {
                return;
            }
            end = first;
        }
    }

    /// The time before which gaps should be explained soon. Some thread that launches work is
    /// already halfway to overwriting its steps from before that time.
    pub(crate) fn at_risk_until_ns(&self) -> u64 {
        let histories = self.all.iter().filter_map(|(_, history)| history.get());
        let halfway = |history: &SpanHistory| {
            let half = history.steps().len() as u64 / 2;
            Some(history.step(history.written.load(Acquire).checked_sub(half)?)?.0)
        };
        let launching = histories.filter(|history| history.has_launched.load(Relaxed));
        launching.filter_map(|history| halfway(history)).max().unwrap_or(0)
    }
}

impl SpanHistory {
    fn steps(&self) -> &[Pair] {
        self.long.get().map_or(&self.short, |long| &long.steps)
    }

    /// How many steps have been written since this one, itself included.
    fn age(&self, step: u64) -> u64 {
        self.written.load(Acquire) - step
    }

    /// Whether a step is so far from being overwritten that its whole group can be read in time.
    fn is_safe_to_read(&self, step: u64) -> bool {
        self.age(step) + 2 * STEPS_PER_GROUP < self.steps().len() as u64
    }

    /// Whether nothing is left of a step, not even in a summary.
    fn has_forgotten(&self, step: u64) -> bool {
        let kept = match self.long.get() {
            Some(_) => SUMMARIES as u64 * STEPS_PER_GROUP,
            None => SHORT_STEPS as u64,
        };
        self.age(step) >= kept
    }

    /// A step's time and whereabouts, unless it has been overwritten.
    fn step(&self, step: u64) -> Option<(u64, Whereabouts)> {
        let ring = self.steps();
        let [ns, whereabouts] = load(&ring[step as usize & (ring.len() - 1)]);
        (self.age(step) < ring.len() as u64).then_some((ns, Whereabouts(whereabouts)))
    }

    /// Visits the stays that begin at `steps`, the latest first, cut to the time between `from_ns`
    /// and `end_ns`. It returns the earliest time that it has reached.
    fn read_steps(
        &self,
        steps: std::ops::Range<u64>,
        (from_ns, mut end_ns): (u64, u64),
        visit: &mut impl FnMut(Stay),
    ) -> u64 {
        for (ns, whereabouts) in steps.rev().map_while(|step| self.step(step)) {
            let start_ns = ns.max(from_ns).min(end_ns);
            if start_ns < end_ns && whereabouts != Whereabouts::UNKNOWN {
                visit(Stay { whereabouts, ns: end_ns - start_ns, start_ns: Some(start_ns) });
            }
            end_ns = start_ns;
            if end_ns == from_ns {
                break;
            }
        }
        end_ns
    }

    /// Visits the sums in the summary of a group of steps. The sums cannot be split, so they are
    /// visited only if `steps` are the whole group, and the group lies between the two times.
    /// Either way it returns the time at which the group begins, or `None` if the group has no
    /// summary.
    fn read_summary(
        &self,
        steps: std::ops::Range<u64>,
        (from_ns, until_ns): (u64, u64),
        visit: &mut impl FnMut(Stay),
    ) -> Option<u64> {
        let summary =
            &self.long.get()?.summaries[(steps.start / STEPS_PER_GROUP) as usize % SUMMARIES];
        let [[start_ns, end_ns], spans @ ..] = summary.each_ref().map(load);
        if self.has_forgotten(steps.start) {
            return None;
        }
        if steps.count() as u64 == STEPS_PER_GROUP && from_ns <= start_ns && end_ns <= until_ns {
            for [ns, whereabouts] in spans.into_iter().filter(|[ns, _]| *ns > 0) {
                visit(Stay { whereabouts: Whereabouts(whereabouts), ns, start_ns: None });
            }
        }
        Some(start_ns.min(until_ns))
    }

    /// Sums a whole group of steps, which ended at `end_ns`, into its summary.
    fn write_summary(&self, long: &LongRing, steps: std::ops::Range<u64>, end_ns: u64) {
        let summary = &long.summaries[(steps.start / STEPS_PER_GROUP) as usize % SUMMARIES];
        let mut spans: ArrayVec<[u64; 2], SPANS_PER_SUMMARY> = ArrayVec::new();
        let mut add = |stay: Stay| {
            let known =
                spans.iter_mut().find(|[_, whereabouts]| *whereabouts == stay.whereabouts.0);
            if let Some([sum_ns, _]) = known {
                *sum_ns += stay.ns;
            } else if !spans.is_full() {
                spans.push([stay.ns, stay.whereabouts.0]);
            }
        };
        let start_ns = self.read_steps(steps, (0, end_ns), &mut add);
        let words = [[start_ns, end_ns]].into_iter().chain(spans).chain(std::iter::repeat([0; 2]));
        for (pair, words) in summary.iter().zip(words) {
            store(pair, words);
        }
    }
}

/// The handle through which a thread writes its own history.
pub(crate) struct HistoryWriter<'a> {
    ring: &'a [Pair],
    written: u64,
    /// The number of the step after which `do_upkeep` has to run.
    next_upkeep: u64,
    latest: Whereabouts,
    history: &'a SpanHistory,
    histories: &'a SpanHistories,
    shard: u32,
}

impl HistoryWriter<'_> {
    /// Notes where the thread is from `ns` on.
    #[inline]
    pub(crate) fn note(&mut self, ns: u64, whereabouts: Whereabouts) {
        if whereabouts != self.latest {
            self.write(ns, whereabouts);
        }
    }

    /// The bookmark for a launch. A thread's first launch earns it a long ring, but a launch must
    /// not allocate, so the ring is made at the thread's next step.
    #[inline]
    pub(crate) fn bookmark(&mut self) -> Bookmark {
        if !self.history.has_launched.load(Relaxed) {
            self.history.has_launched.store(true, Relaxed);
            self.next_upkeep = self.written;
        }
        Bookmark { shard: self.shard, steps: self.written }
    }

    #[inline]
    fn write(&mut self, ns: u64, whereabouts: Whereabouts) {
        let step = self.written;
        store(&self.ring[step as usize & (self.ring.len() - 1)], [ns, whereabouts.0]);
        (self.written, self.latest) = (step + 1, whereabouts);
        self.history.written.store(self.written, Release);
        if step == self.next_upkeep {
            self.do_upkeep(step, ns);
        }
    }

    /// Does the rare work after a step. It gives a thread that has launched its long ring, and
    /// writes a summary if `step` has ended a group.
    #[cold]
    #[inline(never)]
    fn do_upkeep(&mut self, step: u64, ns: u64) {
        let history = self.history;
        self.next_upkeep = (step + 1).next_multiple_of(STEPS_PER_GROUP);
        if history.long.get().is_none() && history.has_launched.load(Relaxed) {
            self.switch_to_long_ring();
        }
        if let Some(long) = history.long.get()
            && let Some(first) = step.checked_sub(STEPS_PER_GROUP)
            && step.is_multiple_of(STEPS_PER_GROUP)
        {
            history.write_summary(long, first..step, ns);
        }
    }

    /// Copies the thread's steps to a new long ring, unless the limit on such rings has been
    /// reached.
    fn switch_to_long_ring(&mut self) {
        let is_needed = self.written > SHORT_STEPS as u64 / 2;
        let most = if is_needed { MAX_LONG_RINGS } else { EAGER_LONG_RINGS };
        let one_more = |rings: usize| (rings < most).then_some(rings + 1);
        if self.histories.long_rings.fetch_update(Relaxed, Relaxed, one_more).is_err() {
            return;
        }
        let long = LongRing { steps: zeros(LONG_STEPS), summaries: zeros(SUMMARIES) };
        for step in self.written.saturating_sub(SHORT_STEPS as u64)..self.written {
            let step = step as usize;
            store(&long.steps[step % LONG_STEPS], load(&self.ring[step % SHORT_STEPS]));
        }
        self.ring = &self.history.long.get_or_init(|| long).steps;
    }
}
