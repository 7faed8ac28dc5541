//! The public layer, which passes each of its calls on to a hook.

use std::any::{Any, TypeId};
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tracing_core::span::{Attributes, Id, Record};
use tracing_core::{Event, LevelFilter, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::{self, LookupSpan};

use super::ids::Ids;
use super::last_child;
use super::renumber::Renumbered;
use crate::layer::hooks::SpanLookup;
use crate::layer::{LayerState, local};

/// The layer that times spans. [`Builder::build`](crate::Builder::build) makes it.
///
/// It never hides a span or an event from another layer. Give it
/// [`Profiler::filter`](crate::Profiler::filter): like any layer with no filter, it otherwise turns
/// on every `trace!` in the process.
///
/// On a subscriber that is not built on a `Registry`, the layer takes a lock at each step of a
/// span.
///
/// The profiler's spans share the `Registry` of your other layers, so they can meet these limits of
/// tracing-subscriber:
///
/// - It remembers only each filter's latest answer on a thread. So a `log_enabled!` among the
///   fields of a span or an event can hide that span or event from the logger. An instrumented call
///   among those fields can show the logger a span or an event that it did not want.
/// - It panics if a child span is dropped inside `with_default` of another `Registry`.
/// - It overflows the stack when it closes a chain of some 20,000 nested spans.
pub struct GpuLayer {
    pub(super) layer_state: Arc<LayerState>,
    /// Our own ids for the spans. It is used only if the subscriber is not built on a `Registry`.
    renumbered: Renumbered,
    /// Keeps the profiler's outputs running after the application has dropped its handles to the
    /// profiler.
    _outputs: Arc<dyn Any + Send + Sync>,
}

impl GpuLayer {
    pub(crate) fn new(layer_state: Arc<LayerState>, outputs: Arc<dyn Any + Send + Sync>) -> Self {
        Self { layer_state, renumbered: Renumbered::default(), _outputs: outputs }
    }

    /// The id by which the hooks know a span.
    #[inline(always)]
    fn id<S: Subscriber + for<'a> LookupSpan<'a>>(
        &self,
        span: &Id,
        context: &Context<'_, S>,
    ) -> u64 {
        if is_on_a_registry::<S>() { span.into_u64() } else { self.renumbered.id(span, context) }
    }
}

/// Whether a subscriber's spans are kept by a `Registry`, whose ids index our table of slots.
#[inline(always)]
fn is_on_a_registry<S: LookupSpan<'static> + 'static>() -> bool {
    TypeId::of::<S::Data>() == TypeId::of::<registry::Data<'static>>()
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> SpanLookup for Context<'_, S> {
    fn is_outside(&self) -> bool {
        self.current_span().id().is_none()
    }

    fn parent(&self, span: u64) -> u64 {
        if !is_on_a_registry::<S>() {
            return Ids::global().parent(span);
        }
        let parent = self.span(&Id::from_u64(span)).and_then(|span| span.parent());
        parent.map_or(0, |parent| parent.id().into_u64())
    }

    fn metadata(&self, span: u64) -> Option<&'static Metadata<'static>> {
        if is_on_a_registry::<S>() {
            Context::metadata(self, &Id::from_u64(span))
        } else {
            Ids::global().metadata(span)
        }
    }

    fn is_closed_by_a_child(&self, span: u64) -> bool {
        last_child::has_closed(span)
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for GpuLayer {
    fn max_level_hint(&self) -> Option<LevelFilter> {
        // A per-layer filter answers this in place of its layer, so being asked shows that this
        // layer has no such filter.
        self.layer_state.is_unfiltered.store(true, Relaxed);
        None
    }

    #[inline(always)]
    fn on_new_span(&self, attrs: &Attributes<'_>, span: &Id, context: Context<'_, S>) {
        self.layer_state.open(attrs, self.id(span, &context), &context);
    }

    fn on_record(&self, span: &Id, values: &Record<'_>, context: Context<'_, S>) {
        self.layer_state.record(self.id(span, &context), values, &context);
    }

    fn on_follows_from(&self, span: &Id, follows: &Id, context: Context<'_, S>) {
        self.layer_state.follows_from(|| [span, follows].map(|span| self.id(span, &context)));
    }

    #[inline(always)]
    fn on_enter(&self, span: &Id, context: Context<'_, S>) {
        self.layer_state.enter(self.id(span, &context), &context);
    }

    #[inline(always)]
    fn on_exit(&self, span: &Id, context: Context<'_, S>) {
        self.layer_state.exit(self.id(span, &context));
    }

    #[inline(always)]
    fn on_close(&self, span: Id, context: Context<'_, S>) {
        let renumbered = if is_on_a_registry::<S>() { None } else { self.renumbered.remove(&span) };
        let ours = if is_on_a_registry::<S>() { Some(span.into_u64()) } else { renumbered };
        if let Some(parent) = ours.and_then(|ours| self.layer_state.close(ours, &context))
            && let Some(child) = context.span(&span)
        {
            last_child::watch(&child, parent);
        }
        if let Some(ours) = renumbered {
            Ids::global().drop_handle(ours, &self.layer_state);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        self.layer_state.event(event, |parent| self.id(parent, &context));
    }
}

impl Drop for GpuLayer {
    fn drop(&mut self) {
        local::detach(&self.layer_state);
    }
}

impl fmt::Debug for GpuLayer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GpuLayer").field("filter", &self.layer_state.filter).finish_non_exhaustive()
    }
}
