//! The fast way, which sets a label or enters a span that is like those that the thread has met
//! lately, also while a stream or a tool is attached.
//!
//! Each function here uses only what the thread has at hand. If that is not enough, it gives `None`
//! before it has counted anything, and the hook starts again in `general.rs`. That is what makes it
//! fast: the compiler saves registers around any call in the middle of a function, however rare.
//!
//! Making, exiting and closing a span have no fast way, since one saves under a tenth of a call there.

use super::{Inheritance, Thread};
use crate::layer::cache::ShortChange;
use crate::layer::slots::{IGNORED, Sharing, Slot};

impl Thread<'_> {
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

    /// Begins an entry that inherits just what the frame below or its parent passes on.
    #[inline(always)]
    pub(in crate::layer) fn enter_fast(&mut self, id: u64) -> Option<()> {
        let slot = self.slot(id)?;
        let state = slot.state();
        if state.variant() == IGNORED {
            return Some(());
        }
        if !self.counts_plainly || !state.inherits_plainly() || std::thread::panicking() {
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
}
