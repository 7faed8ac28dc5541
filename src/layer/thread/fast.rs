//! The fast way, which serves a span that nests properly and is like those that the thread has met
//! lately, also while a stream or a tool is attached.
//!
//! Each function here uses only what the thread has at hand. If that is not enough, it gives `None`
//! before it has counted anything, and the hook starts again in `general.rs`. That is what makes it
//! fast: the compiler saves registers around any call in the middle of a function, however rare.

use tracing_core::span::Attributes;

use super::{Frame, Inheritance, Thread};
use crate::layer::cache::ShortChange;
use crate::layer::slots::{IGNORED, Parent, Sharing, Slot};

impl Thread<'_> {
    /// Gives a slot to a new span that names no parent, and returns what [`Thread::open`] would.
    #[inline(always)]
    pub(in crate::layer) fn open_fast(
        &mut self,
        id: u64,
        attrs: &Attributes<'_>,
    ) -> Option<Option<u32>> {
        let parent = Parent { id: self.current_span()?, is_named: false };
        let mut slot = self.slot;
        if !slot.has_position_of(id) {
            slot = self.tracker.slots.table.get(id)?;
            self.slot = slot;
        }
        if !attrs.is_contextual() || !slot.state().is_empty() {
            return None;
        }
        let callsite = *self.cache.recent_callsite(attrs.metadata())?;
        slot.open(id, callsite.variant, parent);
        Some(callsite.plan_to_read)
    }

    /// Sets a span's label or name, if the value is one that the thread has met lately.
    #[inline(always)]
    pub(in crate::layer) fn set_fast(
        &mut self,
        id: u64,
        sharing: Sharing,
        change: ShortChange,
    ) -> Option<()> {
        let slot = self.slot(id)?;
        let old = slot.state();
        let new = self.cache.recent_variant(old.variant(), change)?;
        slot.replace_variant(sharing, old, new).then_some(())
    }

    /// Begins an entry that inherits just what the frame below or its parent passes on, or that does not count.
    #[inline(always)]
    pub(in crate::layer) fn enter_fast(&mut self, id: u64) -> Option<()> {
        let slot = self.slot(id)?;
        let state = slot.state();
        if state.variant() == IGNORED {
            return Some(());
        }
        if !self.counts_plainly {
            if self.control.enabled || self.frames.last().is_some_and(Frame::is_outdated) {
                return None;
            }
            return self.begin_uncounted(id, slot, state.variant());
        }
        if !state.inherits_plainly() || std::thread::panicking() {
            return None;
        }
        let is_full = self.is_full();
        let from = match self.frames.last_mut() {
            Some(below) if is_full || below.is_outdated() => return None,
            Some(below) => below.pass_on(),
            None if slot.parent_id() == 0 => Inheritance::nothing(),
            None => self.inherit_from_parent_fast(slot)?,
        };
        slot.set_inherited_stream_choice(from.stream_choice);
        let cells = *self.cache.recent_cells(from.inherited, state.variant())?;
        self.begin(id, slot, state, from, cells, false)
    }

    /// What a spawned task inherits from a parent that has been entered, and has no extras.
    #[inline(always)]
    fn inherit_from_parent_fast(&self, slot: &Slot) -> Option<Inheritance> {
        let parent = self.tracker.slots.get(slot.parent_id())?;
        let (inherited, state) = (parent.inherited()?, parent.state());
        if state.has_extras() {
            return None;
        }
        let inherited = self.cache.recent_cells(inherited, state.variant())?.place.for_children;
        Some(Inheritance {
            inherited,
            stream_choice: parent.inherited_stream_choice(),
            ..Inheritance::nothing()
        })
    }

    /// Ends an entry that no panic is unwinding through.
    #[inline(always)]
    pub(in crate::layer) fn exit_fast(&mut self, id: u64) -> Option<()> {
        if std::thread::panicking() { None } else { self.exit_innermost(id) }
    }

    /// Ends the innermost entry, if it still has the labels that it was placed by.
    #[inline(always)]
    pub(super) fn exit_innermost(&mut self, id: u64) -> Option<()> {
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
            self.note_move(|thread| thread.recorder.clock.now());
        } else if slot.variant() == top.variant {
            let now = self.recorder.clock.now();
            let top = &self.frames[level];
            let children_ns = self.self_ns.wrapping_sub(top.self_ns_before);
            let self_ns = now.saturating_sub(top.start).saturating_sub(children_ns);
            self.finish(level, now, self_ns);
            self.frames.truncate(level);
            self.note_move(|_| now);
        } else {
            return None;
        }
        if !self.deferred.is_empty() {
            self.settle_deferred();
        }
        Some(())
    }

    /// Closes the span that the thread used last, if it has no call or was entered only once. Its
    /// parent must be the innermost span, which has a handle and so cannot close along with it.
    #[inline(always)]
    pub(in crate::layer) fn close_fast(&mut self, id: u64) -> Option<()> {
        let slot = self.slot;
        let state = slot.state();
        if !slot.is_of(id) || !state.is_empty() || slot.parent_id() != self.innermost_span() {
            return None;
        }
        let Some(first_enter) = slot.call.first_enter() else {
            slot.close(id);
            return Some(());
        };
        if slot.call.is_entered_again() || first_enter < self.control.cleared_at {
            return None;
        }
        let ns = slot.call.last_exit(self.control.clears)?.checked_sub(first_enter)?;
        let series = self.cache.recent_cells(slot.inherited()?, state.variant())?.series;
        slot.close(id);
        series.times.record_lifetime(ns);
        Some(())
    }
}
