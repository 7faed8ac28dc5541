//! Gives ids of our own to the spans of a subscriber that is not built on a `Registry`.
//!
//! Such a subscriber's ids may count up for ever, and a table indexed by them would grow without
//! end. Our ids are reused, so memory grows only with the number of live spans. The price is a lock
//! in each hook.

use std::sync::Mutex;

use foldhash::HashMap;
use tracing_core::Subscriber;
use tracing_core::span::Id;
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::ids::Ids;
use crate::base::sync::lock;

/// Our id for each of the subscriber's live spans.
#[derive(Default)]
pub(super) struct Renumbered(Mutex<HashMap<u64, u64>>);

impl Renumbered {
    /// Our id for a span, which is given out now if the span is new. It is zero if the subscriber
    /// has no such span.
    pub(super) fn id<S: Subscriber + for<'a> LookupSpan<'a>>(
        &self,
        span: &Id,
        context: &Context<'_, S>,
    ) -> u64 {
        let known = |span: &Id| lock(&self.0).get(&span.into_u64()).copied();
        let new = || {
            let (theirs, ids) = (context.span(span)?, Ids::global());
            let parent = theirs.parent().and_then(|parent| known(&parent.id()));
            let parent = parent.filter(|&parent| ids.add_child(parent)).unwrap_or(0);
            let metadata = theirs.metadata();
            let open = || ids.open(metadata, parent).get();
            Some(*lock(&self.0).entry(span.into_u64()).or_insert_with(open))
        };
        known(span).or_else(new).unwrap_or(0)
    }

    /// Forgets a span, and returns the id that we had for it.
    pub(super) fn remove(&self, span: &Id) -> Option<u64> {
        lock(&self.0).remove(&span.into_u64())
    }
}
