//! Makes, labels, enters and exits any span. It is the general code, behind the shortcuts of
//! `fast.rs`.
//!
//! `repair.rs` handles the cases in which the stack has to be mended, and `calls.rs` ends a call
//! and closes a span.

use tracing_core::Metadata;

use super::{Frame, Thread};
use crate::base::value::Value;
use crate::layer::pending::Given;
use crate::layer::slots::{IGNORED, Parent, Sharing};
use crate::record::VariantPart;

impl Thread<'_> {
    /// Gives a new span its slot. It returns the callsite's number if the callsite has fields that
    /// we read.
    #[inline(always)]
    pub(in crate::layer) fn open(
        &mut self,
        id: u64,
        metadata: &'static Metadata<'static>,
        parent: Parent,
    ) -> Option<u32> {
        let callsite = self.cache.callsite(metadata);
        self.slot = self.layer_state.slots.table.at(id);
        // We may have missed the close of the slot's previous span, if `reload` took the layer out
        // for a while.
        if !self.slot.state().is_empty() {
            self.slot.empty();
        }
        self.slot.open(id, callsite.variant, parent);
        callsite.callsite_to_read
    }

    /// Sets a span's label or name. `text` is `value`, formatted.
    pub(in crate::layer) fn set(
        &mut self,
        id: u64,
        part: VariantPart,
        value: Value<'_>,
        text: &str,
    ) {
        if let Some(slot) = self.slot(id) {
            slot.change_variant(|old| self.cache.variant(old, part, value, text));
        }
    }

    /// Adds an amount to one of a span's quantities, where it is held until an exit.
    #[inline]
    pub(in crate::layer) fn give_quantity(
        &mut self,
        id: u64,
        sharing: Sharing,
        quantity: u8,
        amount: f64,
    ) {
        if let Some(slot) = self.slot(id) {
            let given = if sharing == Sharing::Alone { Given::AtCreation } else { Given::ByRecord };
            slot.pending.add(given, quantity, amount);
            slot.note_quantities(sharing);
        }
    }

    /// Begins an entry. It returns false if the span has no slot, because we did not see it made.
    pub(in crate::layer) fn enter(&mut self, id: u64) -> bool {
        let Some(slot) = self.slot(id) else { return false };
        let state = slot.state();
        if state.variant() == IGNORED {
            return true;
        }
        if self.is_full() || self.frames.last().is_some_and(Frame::is_outdated) {
            self.make_ready();
        }
        if !self.control.enabled {
            let nowhere = self.cache.nowhere;
            self.frames.push(Frame::uncounted(id, slot, state.variant(), nowhere, self.self_ns));
            slot.call.stop_counting();
        } else if !self.cache.is_wanted(state.variant()) {
            self.leave_out(id, slot);
        } else {
            let from = self.inherit(slot, state, self.frames.len());
            let cells = self.cache.cells(from.inherited, state.variant());
            self.begin(id, slot, state, from, cells, std::thread::panicking());
        }
        true
    }

    /// Ends an entry.
    #[inline(always)]
    pub(in crate::layer) fn exit(&mut self, id: u64) {
        self.fail_if_unwinding(id);
        if self.exit_innermost(id).is_none() {
            self.exit_and_repair(id);
        }
    }

    /// Ends the top frame's entry, which is the usual exit. It returns `None`, having done nothing,
    /// if the top frame is another span's, or if the span's name or labels have changed since the
    /// frame was last updated.
    #[inline(always)]
    fn exit_innermost(&mut self, id: u64) -> Option<()> {
        let (top, below) = self.frames.split_last()?;
        let (slot, level) = (top.slot, below.len());
        if top.id != id {
            return None;
        }
        self.slot = slot;
        if !top.is_counted {
            self.frames.truncate(level);
            if slot.state().has_quantities() {
                slot.pending.discard();
            }
            self.update_history(|thread| thread.recorder.clock.now());
        } else if slot.variant() == top.variant {
            let now = self.recorder.clock.now();
            let top = &self.frames[level];
            let children_ns = self.self_ns.wrapping_sub(top.self_ns_before);
            let self_ns = now.saturating_sub(top.start).saturating_sub(children_ns);
            self.finish(level, now, self_ns);
            self.frames.truncate(level);
            self.update_history(|_| now);
        } else {
            return None;
        }
        if !self.deferred.is_empty() {
            self.settle_deferred();
        }
        Some(())
    }
}
