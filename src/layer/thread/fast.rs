//! Shortcuts for entering a span and for setting a label, which work when the thread has done the
//! same lately. They also work while a stream or an NVTX tool is attached.
//!
//! Each function here uses only the recent answers in the thread's cache. If those are not enough,
//! it returns `None` before it has counted anything, and the hook starts again in `general.rs`.
//! Giving up is what makes these functions fast: if they called the general code midway, however
//! rarely, the compiler would save registers for that call every time.
//!
//! Making, exiting and closing a span have no shortcut, since each of those would save well under a
//! tenth of what a span costs.

use super::{Inheritance, Thread};
use crate::layer::cache::ShortChange;
use crate::layer::slots::{IGNORED, Sharing, SpanSlot};

impl Thread<'_> {
    /// Sets a span's label or name, if the thread has lately set the same value on a span like it.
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

    /// Begins an entry that simply inherits from the frame below it, or from its span's parent if
    /// the stack is empty.
    #[inline(always)]
    pub(in crate::layer) fn enter_fast(&mut self, id: u64) -> Option<()> {
        let slot = self.slot(id)?;
        let state = slot.state();
        if state.variant() == IGNORED {
            return Some(());
        }
        if !self.may_enter_fast || !state.inherits_plainly() || std::thread::panicking() {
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
    fn inherit_from_parent_fast(&self, slot: &SpanSlot) -> Option<Inheritance> {
        let parent = self.layer_state.slots.get(slot.parent_id())?;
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
}
