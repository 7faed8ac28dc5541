//! Numbers what a span says of itself: its callsite, its `gpu.name` and its own labels.
//!
//! Each distinct combination is a *variant*. A span holds just the number, so that its hooks compare
//! and hash no text.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayvec::ArrayVec;

use crate::base::interner::Interner;
use crate::base::paged::AppendOnly;
use crate::base::text::{MAX_BYTES, cut};

/// The most labels, and the most quantities, that a profiler can be given.
pub(crate) const MAX_FIELDS: usize = 64;
/// How many labeled series a callsite gets even when a flood elsewhere has used up the limit.
pub(super) const SERIES_PER_CALLSITE: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct VariantId(pub(crate) u32);

/// The part of a variant that a field sets: a label, by its position, or the name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Part(pub(crate) u8);

impl Part {
    pub(crate) const NAME: Self = Self(u8::MAX);
}

/// A value or none for each of the profiler's labels, in their order.
pub(super) struct Labels(Box<[Option<Box<str>>]>);

/// The same as [`Labels`], for looking them up with no allocation.
pub(super) type BorrowedLabels<'a> = ArrayVec<Option<&'a str>, MAX_FIELDS>;

impl Labels {
    pub(super) fn new(values: &[Option<&str>]) -> Self {
        Self(values.iter().map(|value| value.map(Into::into)).collect())
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Option<&str>> {
        self.0.iter().map(Option::as_deref)
    }

    pub(super) fn are(&self, values: &[Option<&str>]) -> bool {
        self.iter().eq(values.iter().copied())
    }
}

pub(super) struct Variant {
    callsite: u32,
    pub(super) name: Option<Box<str>>,
    /// It is `None` in the overflow variant, which stands for all those past the limit.
    pub(super) labels: Option<Labels>,
    /// Whether its callsite declares a label to which it gives no value.
    lacks_a_label: bool,
}

/// A place in the program that makes spans.
pub(super) struct Callsite {
    pub(super) target: Box<str>,
    pub(super) name: Box<str>,
    /// The positions of the labels that it declares as fields.
    pub(super) labels: Box<[Part]>,
    overflow: VariantId,
    variants: AtomicUsize,
    /// How many of its series count towards the limit.
    pub(super) series: AtomicUsize,
}

pub(crate) struct Variants {
    label_count: usize,
    max_series: usize,
    callsites: AppendOnly<Callsite>,
    interner: Interner<Variant>,
}

impl Variants {
    pub(super) fn new(label_count: usize, max_series: usize) -> Self {
        let (callsites, interner) = Default::default();
        Self { label_count, max_series, callsites, interner }
    }

    /// Adds a callsite that declares `labels`, and returns the variant that its spans start as.
    /// Only one thread at a time may call this.
    pub(crate) fn add_callsite(&self, target: &str, name: &str, labels: Box<[Part]>) -> VariantId {
        let (callsite, lacks_a_label) = (self.callsites.len() as u32, !labels.is_empty());
        let add = |labels: Option<Labels>, lacks_a_label: bool| {
            let variant = Variant { callsite, name: None, labels, lacks_a_label };
            VariantId(self.interner.values.push(variant))
        };
        self.callsites.push(Callsite {
            target: cut(target, MAX_BYTES).into(),
            name: cut(name, MAX_BYTES).into(),
            labels,
            overflow: add(None, false),
            variants: 0.into(),
            series: 0.into(),
        });
        add(Some(Labels::new(&[None; MAX_FIELDS][..self.label_count])), lacks_a_label)
    }

    pub(super) fn get(&self, id: VariantId) -> Option<(&Callsite, &Variant)> {
        let variant = self.interner.values.get(id.0)?;
        Some((self.callsites.get(variant.callsite)?, variant))
    }

    /// The number of the variant's callsite.
    pub(crate) fn callsite(&self, id: VariantId) -> u32 {
        self.interner.values.get(id.0).map_or(0, |variant| variant.callsite)
    }

    /// Whether a span of this variant has declared a label, and has not been given it yet.
    #[inline]
    pub(crate) fn lacks_a_label(&self, id: VariantId) -> bool {
        self.interner.values.get(id.0).is_some_and(|variant| variant.lacks_a_label)
    }

    /// The name that spans of this variant go by.
    #[cfg(feature = "nvtx")]
    pub(crate) fn name(&self, id: VariantId) -> Option<&str> {
        let (callsite, variant) = self.get(id)?;
        Some(variant.name.as_ref().unwrap_or(&callsite.name))
    }

    /// The variant that is `from` with one part replaced. Past the limit, the error is the
    /// callsite's overflow variant.
    pub(crate) fn change(
        &self,
        from: VariantId,
        part: Part,
        text: &str,
        enabled: bool,
    ) -> Result<VariantId, VariantId> {
        let (callsite, old) = self.get(from).ok_or(from)?;
        let mut labels: BorrowedLabels<'_> = old.labels.as_ref().ok_or(from)?.iter().collect();
        let mut name = old.name.as_deref();
        match labels.get_mut(usize::from(part.0)) {
            Some(label) => *label = Some(text),
            None => name = Some(text).filter(|text| !text.is_empty()),
        }
        let is_it = |known: &Variant| {
            (known.callsite, known.name.as_deref()) == (old.callsite, name)
                && known.labels.as_ref().is_some_and(|known| known.are(&labels))
        };
        // Fields are set one by one, so a series can take a variant for each, and for late values.
        // Spans made while disabled may never count, so they get only half of the room.
        let per_series = (self.label_count + 2) << usize::from(enabled);
        let has_room = || {
            let changed = self.interner.values.len().saturating_sub(2 * self.callsites.len());
            callsite.variants.load(Relaxed) < SERIES_PER_CALLSITE * per_series
                || changed < self.max_series.saturating_mul(per_series)
        };
        let make = || {
            callsite.variants.fetch_add(1, Relaxed);
            let is_unset = |part: &Part| labels[usize::from(part.0)].is_none();
            Variant {
                callsite: old.callsite,
                name: name.map(Into::into),
                labels: Some(Labels::new(&labels)),
                lacks_a_label: callsite.labels.iter().any(is_unset),
            }
        };
        let number = self.interner.number((old.callsite, name, &labels), is_it, has_room, make);
        number.map(VariantId).ok_or(callsite.overflow)
    }
}
