//! The subscriber that `init` installs.
//!
//! A `Registry` costs more than our hooks do, mostly for what only other layers need: extensions,
//! per-layer filters, and guarded access to both. With no other layer, this keeps just each span's
//! callsite, parent and number of handles, and each thread's current span.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracing_core::span::{Attributes, Current, Id, Record};
use tracing_core::{Event, LevelFilter, Metadata, Subscriber};

use super::ids::Ids;
use super::{GpuLayer, entered};
use crate::layer::LayerState;
use crate::layer::hooks::SpanLookup;

/// The subscriber of `init`. Its table of ids is static, since a process has one global subscriber
/// and never drops it.
pub(crate) struct Standalone {
    layer: GpuLayer,
    ids: &'static Ids,
}

/// A span that the calling thread is in.
pub(super) struct Entered {
    pub(super) id: Id,
    /// If the span is hidden from the application's layers (see `beside/mod.rs`), the id by which
    /// the program knows it.
    pub(super) hidden_as: Option<Id>,
    pub(super) metadata: &'static Metadata<'static>,
}

impl Standalone {
    pub(crate) fn new(layer: GpuLayer) -> Self {
        layer.layer_state.is_unfiltered.store(true, Relaxed);
        layer.layer_state.sees_handles.store(true, Relaxed);
        Self { layer, ids: Ids::global() }
    }

    #[inline(always)]
    pub(super) fn layer_state(&self) -> &Arc<LayerState> {
        &self.layer.layer_state
    }

    /// See [`Ids::hide`].
    #[inline(always)]
    pub(super) fn hide(
        &self,
        span: &Id,
        choose: impl FnOnce(Option<Id>) -> Option<Id>,
    ) -> Option<Id> {
        self.ids.hide(span.into_u64(), choose)
    }

    /// Ends a span's call, however many handles we have counted.
    pub(super) fn drop_all_handles(&self, span: &Id) {
        self.ids.drop_all_handles(span.into_u64(), self.layer_state());
    }

    pub(super) fn metadata(&self, span: &Id) -> Option<&'static Metadata<'static>> {
        self.ids.metadata(span.into_u64())
    }

    /// The spans that the thread is in, innermost first.
    pub(super) fn entered(&self) -> impl Iterator<Item = Entered> {
        (0..).map_while(entered::at_depth).filter_map(|span| {
            let (id, hidden_as) = (Id::from_u64(span), self.ids.hidden_as(span));
            Some(Entered { id, hidden_as, metadata: self.ids.metadata(span)? })
        })
    }
}

// `Builder::init` and the methods that every span goes through are marked inline, so that they are
// compiled in the application's crate. Code in an executable reaches thread-local storage directly,
// while code in a library needs a function call for it.
impl Subscriber for Standalone {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.layer_state().filter.wants(metadata)
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.layer_state().filter.max_level())
    }

    #[inline(always)]
    fn new_span(&self, attrs: &Attributes<'_>) -> Id {
        let parent = if attrs.is_contextual() {
            entered::innermost(|span| self.ids.add_child(span))
        } else {
            attrs.parent().map(Id::into_u64).filter(|&span| self.ids.add_child(span))
        };
        let span = self.ids.open(attrs.metadata(), parent.unwrap_or(0));
        self.layer_state().open(attrs, span.get(), self.ids);
        Id::from_non_zero_u64(span)
    }

    fn record(&self, span: &Id, values: &Record<'_>) {
        self.layer_state().record(span.into_u64(), values, self.ids);
    }

    fn record_follows_from(&self, span: &Id, follows: &Id) {
        self.layer_state().follows_from(|| [span, follows].map(Id::into_u64));
    }

    fn event(&self, event: &Event<'_>) {
        self.layer_state().event(event, Id::into_u64);
    }

    #[inline]
    fn enter(&self, span: &Id) {
        entered::push(span.into_u64());
        self.layer_state().enter(span.into_u64(), self.ids);
    }

    #[inline]
    fn exit(&self, span: &Id) {
        self.layer_state().exit(span.into_u64());
        entered::remove(span.into_u64());
    }

    fn clone_span(&self, span: &Id) -> Id {
        self.ids.add_handle(span.into_u64());
        span.clone()
    }

    #[inline]
    fn try_close(&self, span: Id) -> bool {
        self.ids.drop_handle(span.into_u64(), self.layer_state())
    }

    fn current_span(&self) -> Current {
        let describe = |span| Some(Current::new(Id::from_u64(span), self.ids.metadata(span)?));
        self.ids.current().and_then(describe).unwrap_or_else(Current::none)
    }
}
