//! One thread's cache of answers that are slow to work out from the shared tables.
//!
//! The main ones are what a callsite's fields mean, which variant a span becomes when a label is
//! set, and in which cells an entry is counted. A *variant* is a callsite together with a
//! `gpu.name` and the values of the span's own labels.

use std::convert::identity;
use std::hash::Hash;

use foldhash::HashMap;
use tracing_core::Metadata;

use super::LayerState;
use super::callsite::address;
use super::slots::IGNORED;
use crate::base::value::Value;
use crate::record::{Cells, Inherited, Place, Shard, StreamLabels, VariantId, VariantPart};

/// The most answers that one map keeps. Answers that do not fit are looked up in the shared tables
/// again, which takes no lock.
const CAPACITY: usize = 7000;
/// 2^64 divided by the golden ratio. Multiplying by it is a cheap hash whose top bits are the best.
const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;

trait Key: Copy + Eq + Hash {
    /// The key's position in the table of recent answers.
    fn index(self) -> u8;
}

impl Key for usize {
    #[inline(always)]
    fn index(self) -> u8 {
        ((self as u32).wrapping_mul((GOLDEN >> 32) as u32) >> 24) as u8
    }
}

/// The `u32` is the number of a variant, or that of a stream's labels.
impl Key for (Inherited, u32) {
    /// Nodes and variants are both numbered consecutively, so this spreads them well. The inherited
    /// labels are left out, since the node nearly always determines them.
    #[inline(always)]
    fn index(self) -> u8 {
        self.0.node().0.wrapping_mul((GOLDEN >> 56) as u32 + 1).wrapping_add(self.1) as u8
    }
}

/// A new value of at most 16 bytes for a span's name or one of its labels. It is packed in three
/// words, so that it can be compared with no call to `memcmp`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct ShortChange {
    /// From the lowest byte up: the length of a text, or 255 for any other value; which label is
    /// set, or that the name is; and, once `applied_to` has added it, the variant that is changed.
    header: u64,
    /// For a text, its first bytes and its last bytes, which between them cover all of it. For any
    /// other value, the value and a code for its type.
    ends: (u64, u64),
}

impl ShortChange {
    /// It returns `None` for a long text, and for a value that has to be formatted first.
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

    /// The key under which the result of making this change to `variant` is cached.
    #[inline(always)]
    fn applied_to(self, variant: VariantId) -> Self {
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
    /// `unused` fills the table of recent answers at first. Its key must never be asked for.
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

/// What the hook for a new span needs to know about its callsite.
#[derive(Clone, Copy)]
pub(super) struct NewSpan {
    pub(super) variant: VariantId,
    /// The callsite's number, if it has fields that we read.
    pub(super) callsite_to_read: Option<u32>,
}

const IGNORED_SPAN: NewSpan = NewSpan { variant: IGNORED, callsite_to_read: None };
const UNUSED_KEY: (Inherited, u32) = (Inherited(u64::MAX), u32::MAX);

pub(super) struct Cache<'a> {
    layer_state: &'a LayerState,
    shard: &'a Shard,
    /// The cells of an entry that is not counted.
    pub(super) nowhere: Cells<'a>,
    /// The key is the address of the callsite.
    callsites: Memo<usize, NewSpan>,
    /// The key is what an entry inherits, and the number of its variant.
    cells: Memo<(Inherited, u32), Cells<'a>>,
    /// The variant that a span becomes when its name or a label is set.
    changes: Memo<ShortChange, VariantId>,
    /// The answers of [`Self::on_stream`].
    on_stream: Memo<(Inherited, u32), Inherited>,
    /// How many times the filter had been replaced when the thread last caught up.
    filter_changes: u64,
    /// Whether the filter wants each callsite, by its address. It is empty until the filter is
    /// replaced.
    wanted: HashMap<usize, bool>,
}

impl<'a> Cache<'a> {
    pub(super) fn new(layer_state: &'a LayerState, shard: &'a Shard) -> Self {
        let nowhere = shard.cells(Place::NOWHERE);
        Self {
            layer_state,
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
            if !self.layer_state.filter.wants(metadata) {
                self.layer_state.note_ignored_span();
                return Some(IGNORED_SPAN);
            }
            let number = self.layer_state.callsite_number(metadata);
            let info = self.layer_state.callsites.values.get(number)?;
            let callsite_to_read = (!info.roles.is_empty()).then_some(number);
            Some(NewSpan { variant: info.variant, callsite_to_read })
        };
        *self.callsites.get(address(metadata), find).unwrap_or(&IGNORED_SPAN)
    }

    /// Whether the filter wants spans of this variant now. The program may have stored a span that
    /// was made under an earlier filter.
    pub(super) fn is_wanted(&mut self, variant: VariantId) -> bool {
        if self.filter_changes == 0 {
            return true;
        }
        let Some(info) = self.layer_state.callsite_of(variant) else { return true };
        let ask_the_filter = || self.layer_state.filter.wants(info.metadata);
        *self.wanted.entry(address(info.metadata)).or_insert_with(ask_the_filter)
    }

    /// Forgets the answers that depend on the filter, if it has been replaced.
    pub(super) fn follow_filter(&mut self) {
        let changes = self.layer_state.filter.changes();
        if changes != self.filter_changes {
            self.filter_changes = changes;
            self.callsites = Memo::new((0, IGNORED_SPAN));
            self.wanted.clear();
            self.cells.recent.fill((UNUSED_KEY, self.nowhere));
        }
    }

    /// The same answer as `cells`, but only if it is among the recent ones. A variant that the
    /// filter no longer wants is never among those, so `enter_fast` need not ask the filter about a
    /// span that was made under an earlier one.
    #[inline(always)]
    pub(super) fn recent_cells(
        &self,
        inherited: Inherited,
        variant: VariantId,
    ) -> Option<&Cells<'a>> {
        self.cells.recent((inherited, variant.0))
    }

    /// The thread's cells in which an entry of `variant` is counted, given what the entry inherits.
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
        let find = || Some(self.shard.cells(self.layer_state.recorder.place(inherited, variant)));
        let cells = self.cells.look_up(key, find).unwrap_or(self.nowhere);
        if self.is_wanted(variant) {
            self.cells.set_recent(key, cells);
        }
        cells
    }

    /// What an entry inherits once the labels of its stream have been applied to `inherited`.
    pub(super) fn on_stream(&mut self, inherited: Inherited, labels: StreamLabels) -> Inherited {
        let find = || Some(self.layer_state.recorder.places.on_stream(inherited, labels));
        *self.on_stream.get((inherited, labels.0.get()), find).unwrap_or(&inherited)
    }

    /// The variant that `from` becomes through `change`, if that answer is among the recent ones.
    #[inline(always)]
    pub(super) fn recent_variant(&self, from: VariantId, change: ShortChange) -> Option<VariantId> {
        self.changes.recent(change.applied_to(from)).copied()
    }

    /// The variant that `from` becomes when `part` is set to `value`. `text` is `value`, formatted.
    pub(super) fn variant(
        &mut self,
        from: VariantId,
        part: VariantPart,
        value: Value<'_>,
        text: &str,
    ) -> VariantId {
        let recorder = &self.layer_state.recorder;
        let change = || recorder.variants.change(from, part, text, recorder.is_enabled());
        let short =
            |value: Value<'_>| ShortChange::new(part, value).map(|short| short.applied_to(from));
        let Some(key) = short(value).or_else(|| short(Value::Text(text))) else {
            return change().unwrap_or_else(identity);
        };
        // Past the limit on variants, `change` fails with the callsite's overflow variant. That
        // answer is not cached, since a flood of new values would push out all the others.
        let mut overflow = from;
        self.changes
            .get(key, || change().map_err(|variant| overflow = variant).ok())
            .map_or(overflow, |&variant| variant)
    }
}
