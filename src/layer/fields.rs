//! Reads the values of a span's fields, and stores them in the span's slot.
//!
//! Formatting a value runs the application's `Debug`, which may make spans of its own and so call
//! the hooks again. Values are therefore formatted with no lock held, and while the thread's state
//! is not in use.

use std::sync::Arc;

use tracing_core::field::{Field, Visit};

use super::cache::ShortChange;
use super::callsite::{FieldRole, SpecialField};
use super::slots::Sharing;
use super::{LayerState, local};
use crate::base::text::{Bounded, cut};
use crate::base::value::{Value, Visitor};
use crate::record::VariantPart;
use crate::record::timeline::MAX_DETAIL_BYTES;
use crate::snapshot::Loss;

/// Reads field values into the slot of one span.
#[derive(Clone, Copy)]
pub(super) struct FieldReader<'a> {
    pub(super) layer_state: &'a Arc<LayerState>,
    pub(super) span: u64,
    pub(super) sharing: Sharing,
}

impl FieldReader<'_> {
    /// A visitor for the fields of a callsite that have these roles.
    #[inline(always)]
    pub(super) fn visitor(self, roles: &[FieldRole]) -> impl Visit {
        Visitor(
            #[inline(always)]
            move |field: &Field, value: Value<'_>| {
                if let Some(role) = roles.get(field.index()) {
                    self.read(role, value);
                }
            },
        )
    }

    #[inline(always)]
    fn read(&self, role: &FieldRole, value: Value<'_>) {
        if let Some(part) = role.label {
            self.set(part, value);
        }
        if let Some(quantity) = role.quantity {
            self.add_quantity(quantity, &value);
        }
        if let Some(detail) = role.detail.filter(|_| cfg!(feature = "timeline")) {
            self.set_detail(detail, &value);
        }
        if let Some(special) = role.special {
            self.read_special(special, &value);
        }
    }

    /// Sets a label or the name. A short value that the thread has seen before needs no formatting.
    #[inline(always)]
    fn set(&self, part: VariantPart, value: Value<'_>) {
        let Self { layer_state, span, sharing } = *self;
        let Some(change) = ShortChange::new(part, value) else {
            self.format_and_set(part, value);
            return;
        };
        // With an `if` in place of the last closure, the compiler copies `value` on the fast way
        // too, which makes a labeled call a tenth dearer.
        local::with_latest(
            layer_state,
            #[inline(always)]
            |thread| thread.set_fast(span, sharing, change),
        )
        .unwrap_or_else(|| self.format_and_set(part, value));
    }

    #[cold]
    #[inline(never)]
    fn format_and_set(&self, part: VariantPart, value: Value<'_>) {
        let mut text = Bounded::default();
        let is_readable = value.write(&mut text);
        local::with(self.layer_state, |thread| {
            if !is_readable {
                thread.count(Loss::ValuesRefused);
                return;
            }
            if text.was_cut() {
                thread.count(Loss::TextCut);
            }
            thread.set(self.span, part, value, text.as_str());
        });
    }

    /// Adds an amount to one of the span's quantities. A negative amount is refused, because a
    /// quantity's sum is exported as a counter.
    #[inline(never)]
    fn add_quantity(&self, quantity: u8, value: &Value<'_>) {
        let amount = value.number().filter(|amount| amount.is_finite() && *amount >= 0.0);
        let Self { layer_state, span, sharing } = *self;
        local::with(layer_state, move |thread| match amount {
            Some(amount) => thread.give_quantity(span, sharing, quantity, amount),
            None => thread.count(Loss::ValuesRefused),
        });
    }

    #[inline(never)]
    fn set_detail(&self, position: u8, value: &Value<'_>) {
        let LayerState { slots, recorder, .. } = &**self.layer_state;
        let mut text = Bounded::default();
        if !value.write(&mut text) {
            recorder.count(Loss::ValuesRefused);
            return;
        }
        let kept = cut(text.as_str(), MAX_DETAIL_BYTES);
        if kept.len() < text.as_str().len() {
            recorder.count(Loss::TextCut);
        }
        if let Some(slot) = slots.get(self.span) {
            slot.details_to_set(position, self.sharing).set(
                position.into(),
                recorder.schema.details.len(),
                kept,
            );
        }
    }

    #[inline(never)]
    fn read_special(&self, special: SpecialField, value: &Value<'_>) {
        let LayerState { slots, gpu, nvtx, recorder, .. } = &**self.layer_state;
        let Some(slot) = slots.get(self.span) else { return };
        let is_usable = match special {
            SpecialField::Name => {
                self.set(VariantPart::NAME, *value);
                true
            }
            SpecialField::Status => {
                if value.read(|text| Some(text.eq_ignore_ascii_case("error"))) == Some(true) {
                    local::with(self.layer_state, |thread| thread.fail_span(self.span));
                }
                true
            }
            SpecialField::StreamChoice(field) => {
                gpu.stream_names.set(&slot.extras_or_init().stream_choice, field, *value)
            }
            SpecialField::MetricOption(field) => {
                slot.extras_or_init().metric_options.set(recorder, field, *value).is_some()
            }
            SpecialField::Nvtx(field) => match nvtx {
                Some(tool) => tool.set_field(&slot.extras_or_init().nvtx, field, *value),
                None => true,
            },
        };
        if !is_usable {
            recorder.count(Loss::ValuesRefused);
        }
    }
}
