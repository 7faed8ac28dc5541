//! Gives a number to each *variant* of a span. A variant is a callsite, together with a value of
//! `gpu.name` and the values that the span itself gives to labels.
//!
//! For example, `info_span!("forward", phase = "decode")` and the same callsite with
//! `phase = "prefill"` are two variants. Labels that a span inherits are no part of its variant;
//! `places.rs` adds those. A span holds just its variant's number, so that its hooks neither
//! compare nor hash text.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrayvec::ArrayVec;

use crate::base::interner::Interner;
use crate::base::paged::AppendOnly;
use crate::base::text::{MAX_BYTES, cut};

/// The most labels, and the most quantities, that a profiler can be given.
pub(crate) const MAX_FIELDS: usize = 64;
/// How many labeled series each callsite may have even after other callsites have used up the limit
/// on series.
pub(super) const SERIES_PER_CALLSITE: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct VariantId(pub(crate) u32);

/// Which part of a variant a field sets. It is a label's position among the profiler's labels, or
/// [`VariantPart::NAME`] for `gpu.name`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct VariantPart(pub(crate) u8);

impl VariantPart {
    pub(crate) const NAME: Self = Self(u8::MAX);
}

/// The value, if any, of each of the profiler's labels, in the order of `Schema::labels`.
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
    /// The value of `gpu.name`, which replaces the callsite's name.
    pub(super) name: Option<Box<str>>,
    /// It is `None` in a callsite's overflow variant, which stands for all its variants that are
    /// past the limit.
    pub(super) labels: Option<Labels>,
    /// Whether the callsite declares a label that has no value in this variant.
    lacks_a_label: bool,
}

/// A point in the program's source that makes spans.
pub(super) struct Callsite {
    pub(super) target: Box<str>,
    pub(super) name: Box<str>,
    /// The positions of the labels that it declares as fields.
    pub(super) labels: Box<[VariantPart]>,
    /// The variant that its spans get when there is no room for a new one.
    overflow: VariantId,
    /// How many variants `Variants::change` has made for it.
    variants: AtomicUsize,
    /// How many of its series count towards the limit on series.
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
    pub(crate) fn add_callsite(
        &self,
        target: &str,
        name: &str,
        labels: Box<[VariantPart]>,
    ) -> VariantId {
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

    /// The variant that a span of variant `from` has once a field sets `part` to `text`. `enabled`
    /// says whether the profiler is enabled. If there is no room for a new variant, the error is
    /// the callsite's overflow variant, which the span should take instead.
    pub(crate) fn change(
        &self,
        from: VariantId,
        part: VariantPart,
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
        let is_wanted = |known: &Variant| {
            (known.callsite, known.name.as_deref()) == (old.callsite, name)
                && known.labels.as_ref().is_some_and(|known| known.are(&labels))
        };
        // Fields are set one by one, and each step makes a variant. So one series can need a
        // variant for each label, and more for its name and for late values. Spans that are made
        // while the profiler is disabled may never be counted, so they may fill only half of the
        // room.
        let variants_per_series = (self.label_count + 2) << usize::from(enabled);
        let has_room = || {
            // Each callsite starts with two variants, which do not count towards the limit.
            let made_by_changes =
                self.interner.values.len().saturating_sub(2 * self.callsites.len());
            callsite.variants.load(Relaxed) < SERIES_PER_CALLSITE * variants_per_series
                || made_by_changes < self.max_series.saturating_mul(variants_per_series)
        };
        let make = || {
            callsite.variants.fetch_add(1, Relaxed);
            let is_unset = |part: &VariantPart| labels[usize::from(part.0)].is_none();
            Variant {
                callsite: old.callsite,
                name: name.map(Into::into),
                labels: Some(Labels::new(&labels)),
                lacks_a_label: callsite.labels.iter().any(is_unset),
            }
        };
        let number = self.interner.number((old.callsite, name, &labels), is_wanted, has_room, make);
        number.map(VariantId).ok_or(callsite.overflow)
    }
}
