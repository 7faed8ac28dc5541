//! A thread's own copies of answers that take long to work out from the shared tables.

use std::convert::identity;
use std::hash::Hash;

use foldhash::HashMap;
use tracing_core::Metadata;

use super::Tracker;
use super::callsite::address;
use super::slots::IGNORED;
use crate::base::value::Value;
use crate::record::{Cells, Inherited, Place, Shard, StreamLabels, VariantId, VariantPart};

/// The most answers that one map keeps. Later ones are worked out again, which takes no lock.
const CAPACITY: usize = 7000;
/// 2^64 over the golden ratio. Its products differ most in their top bits.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

trait Key: Copy + Eq + Hash {
    /// Its place in the table of recent answers.
    fn index(self) -> u8;
}

impl Key for usize {
    #[inline(always)]
    fn index(self) -> u8 {
        ((self as u32).wrapping_mul((GOLDEN >> 32) as u32) >> 24) as u8
    }
}

/// The number is a variant's, or that of a stream's labels.
impl Key for (Inherited, u32) {
    /// Nodes and variants are both numbered in a row, and a node all but fixes its labels.
    #[inline(always)]
    fn index(self) -> u8 {
        self.0.node().0.wrapping_mul((GOLDEN >> 56) as u32 + 1).wrapping_add(self.1) as u8
    }
}

/// A new value of at most 16 bytes for one part of a variant, in a form that compares without a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ShortChange {
    /// The part, and a text's length. As a key, it also has the variant that is changed.
    header: u64,
    /// The start and the end of a text, which overlap or meet; or a number and its type.
    ends: (u64, u64),
}

impl ShortChange {
    #[inline(always)]
    pub(super) fn new(part: VariantPart, value: Value<'_>) -> Option<Self> {
        let (kind, ends) = match value {
            Value::Text(text) => (text.len() as u64, Self::ends(text.as_bytes())?),
            Value::Signed(number) => (u8::MAX.into(), (number as u64, 0)),
            Value::Unsigned(number) => (u8::MAX.into(), (number, 1)),
            Value::Bool(flag) => (u8::MAX.into(), (flag.into(), 2)),
            Value::Float(_) | Value::Debug(_) => return None,
        };
        Some(Self { header: u64::from(part.0) << 8 | kind, ends })
    }

    #[inline(always)]
    fn of(self, variant: VariantId) -> Self {
        Self { header: u64::from(variant.0) << 16 | self.header, ..self }
    }

    #[inline(always)]
    fn ends(bytes: &[u8]) -> Option<(u64, u64)> {
        Some(match bytes.len() {
            0 => (0, 0),
            len @ 1..4 => {
                (u16::from_le_bytes([bytes[0], bytes[len / 2]]).into(), bytes[len - 1].into())
            }
            4..8 => (
                u32::from_le_bytes(*bytes.first_chunk()?).into(),
                u32::from_le_bytes(*bytes.last_chunk()?).into(),
            ),
            8..=16 => (
                u64::from_le_bytes(*bytes.first_chunk()?),
                u64::from_le_bytes(*bytes.last_chunk()?),
            ),
            _ => return None,
        })
    }
}

impl Key for ShortChange {
    #[inline(always)]
    fn index(self) -> u8 {
        let bits = self.header ^ self.ends.0.rotate_left(37) ^ self.ends.1;
        (bits.wrapping_mul(GOLDEN) >> 56) as u8
    }
}

/// A map with a small table of recent answers in front, where a hit takes only one comparison.
struct Memo<K, V> {
    recent: [(K, V); 1 << u8::BITS],
    all: HashMap<K, V>,
}

impl<K: Key, V: Copy> Memo<K, V> {
    /// `unused` has a key that is never asked for.
    fn new(unused: (K, V)) -> Self {
        Self { recent: [unused; 1 << u8::BITS], all: HashMap::default() }
    }

    /// The answer for a key, if it is among the recent ones.
    #[inline(always)]
    fn recent(&self, key: K) -> Option<&V> {
        let (known, answer) = &self.recent[usize::from(key.index())];
        (*known == key).then_some(answer)
    }

    /// The answer for a key, which `find` gives if it is not known. A `None` is not remembered.
    #[inline]
    fn get(&mut self, key: K, find: impl FnOnce() -> Option<V>) -> Option<&V> {
        let at = usize::from(key.index());
        if self.recent[at].0 != key {
            self.make_recent(key, find)?;
        }
        Some(&self.recent[at].1)
    }

    #[inline(never)]
    fn make_recent(&mut self, key: K, find: impl FnOnce() -> Option<V>) -> Option<()> {
        let answer = self.look_up(key, find)?;
        self.set_recent(key, answer);
        Some(())
    }

    /// Like [`get`](Self::get), but it neither reads nor changes the recent answers.
    #[inline]
    fn look_up(&mut self, key: K, find: impl FnOnce() -> Option<V>) -> Option<V> {
        if let Some(&answer) = self.all.get(&key) {
            return Some(answer);
        }
        let answer = find()?;
        if self.all.len() < CAPACITY {
            self.all.insert(key, answer);
        }
        Some(answer)
    }

    fn set_recent(&mut self, key: K, answer: V) {
        self.recent[usize::from(key.index())] = (key, answer);
    }
}

/// What a new span needs of its callsite's plan.
#[derive(Clone, Copy)]
pub(super) struct NewSpan {
    pub(super) variant: VariantId,
    /// The plan's number, if the callsite has fields that we read.
    pub(super) plan_to_read: Option<u32>,
}

const IGNORED_SPAN: NewSpan = NewSpan { variant: IGNORED, plan_to_read: None };
const UNUSED_KEY: (Inherited, u32) = (Inherited(u64::MAX), u32::MAX);

pub(super) struct Cache<'a> {
    tracker: &'a Tracker,
    shard: &'a Shard,
    /// The cells of an entry that is not counted.
    pub(super) nowhere: Cells<'a>,
    callsites: Memo<usize, NewSpan>,
    cells: Memo<(Inherited, u32), Cells<'a>>,
    changes: Memo<ShortChange, VariantId>,
    on_stream: Memo<(Inherited, u32), Inherited>,
    /// How many times the filter had been replaced when the thread last caught up.
    filter_changes: u64,
    /// Whether the filter wants each callsite, by its address. It is empty until the filter is replaced.
    wanted: HashMap<usize, bool>,
}

impl<'a> Cache<'a> {
    pub(super) fn new(tracker: &'a Tracker, shard: &'a Shard) -> Self {
        let nowhere = shard.cells(Place::NOWHERE);
        Self {
            tracker,
            shard,
            nowhere,
            callsites: Memo::new((0, IGNORED_SPAN)),
            cells: Memo::new((UNUSED_KEY, nowhere)),
            changes: Memo::new((ShortChange { header: u64::MAX, ends: (0, 0) }, IGNORED)),
            on_stream: Memo::new((UNUSED_KEY, Inherited::NOTHING)),
            filter_changes: 0,
            wanted: HashMap::default(),
        }
    }

    #[inline(always)]
    pub(super) fn callsite(&mut self, metadata: &'static Metadata<'static>) -> NewSpan {
        let find = || {
            if !self.tracker.filter.wants(metadata) {
                self.tracker.note_ignored_span();
                return Some(IGNORED_SPAN);
            }
            let number = self.tracker.plan_number(metadata);
            let plan = self.tracker.plans.values.get(number)?;
            let plan_to_read = (!plan.roles.is_empty()).then_some(number);
            Some(NewSpan { variant: plan.variant, plan_to_read })
        };
        *self.callsites.get(address(metadata), find).unwrap_or(&IGNORED_SPAN)
    }

    /// Whether the filter wants a span of this variant now, whatever it said when the span was made.
    pub(super) fn is_wanted(&mut self, variant: VariantId) -> bool {
        if self.filter_changes == 0 {
            return true;
        }
        let Some(plan) = self.tracker.plan_of(variant) else { return true };
        let ask_the_filter = || self.tracker.filter.wants(plan.metadata);
        *self.wanted.entry(address(plan.metadata)).or_insert_with(ask_the_filter)
    }

    /// Forgets the answers that depend on the filter, if it has been replaced.
    pub(super) fn follow_filter(&mut self) {
        let changes = self.tracker.filter.changes();
        if changes != self.filter_changes {
            self.filter_changes = changes;
            self.callsites = Memo::new((0, IGNORED_SPAN));
            self.wanted.clear();
            self.cells.recent.fill((UNUSED_KEY, self.nowhere));
        }
    }

    /// What `cells` gives, if the thread has asked that lately and the filter still wants the variant.
    /// So the fast way, which has only this function, need not ask the filter about a stored span.
    #[inline(always)]
    pub(super) fn recent_cells(
        &self,
        inherited: Inherited,
        variant: VariantId,
    ) -> Option<&Cells<'a>> {
        self.cells.recent((inherited, variant.0))
    }

    /// The thread's cells for an entry of this variant that has inherited this.
    #[inline]
    pub(super) fn cells(&mut self, inherited: Inherited, variant: VariantId) -> Cells<'a> {
        match self.recent_cells(inherited, variant) {
            Some(&cells) => cells,
            None => self.find_cells(inherited, variant),
        }
    }

    #[inline(never)]
    fn find_cells(&mut self, inherited: Inherited, variant: VariantId) -> Cells<'a> {
        let key = (inherited, variant.0);
        let find = || Some(self.shard.cells(self.tracker.recorder.place(inherited, variant)));
        let cells = self.cells.look_up(key, find).unwrap_or(self.nowhere);
        if self.is_wanted(variant) {
            self.cells.set_recent(key, cells);
        }
        cells
    }

    pub(super) fn on_stream(&mut self, inherited: Inherited, labels: StreamLabels) -> Inherited {
        let find = || Some(self.tracker.recorder.places.on_stream(inherited, labels));
        *self.on_stream.get((inherited, labels.0.get()), find).unwrap_or(&inherited)
    }

    /// The variant that a change makes of `from`, if the thread has met that change lately.
    #[inline(always)]
    pub(super) fn recent_variant(&self, from: VariantId, change: ShortChange) -> Option<VariantId> {
        self.changes.recent(change.of(from)).copied()
    }

    /// The variant that is `from` with one part replaced. `text` is `value`, formatted.
    pub(super) fn variant(
        &mut self,
        from: VariantId,
        part: VariantPart,
        value: Value<'_>,
        text: &str,
    ) -> VariantId {
        let recorder = &self.tracker.recorder;
        let change = || recorder.variants.change(from, part, text, recorder.is_enabled());
        let short = |value: Value<'_>| ShortChange::new(part, value).map(|short| short.of(from));
        let Some(key) = short(value).or_else(|| short(Value::Text(text))) else {
            return change().unwrap_or_else(identity);
        };
        // An overflow is not remembered, since a flood of values would push out everything else.
        let mut overflow = from;
        self.changes
            .get(key, || change().map_err(|variant| overflow = variant).ok())
            .map_or(overflow, |&variant| variant)
    }
}
