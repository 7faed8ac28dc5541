//! The layer on a subscriber that is not a `Registry`, and whose span ids count up for ever.

use std::collections::HashMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber, info_span};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::{Extensions, ExtensionsMut, LookupSpan, SpanData};

use crate::support::allocator::growth_in;
use crate::support::*;

#[derive(Default)]
struct CountsUp {
    last: AtomicU64,
    live: Mutex<HashMap<Id, Data>>,
}

#[derive(Clone)]
struct Data {
    id: Id,
    parent: Option<Id>,
    metadata: &'static Metadata<'static>,
}

impl Subscriber for CountsUp {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn new_span(&self, attrs: &Attributes<'_>) -> Id {
        let id = Id::from_u64(self.last.fetch_add(1, SeqCst) + 1);
        let data =
            Data { id: id.clone(), parent: attrs.parent().cloned(), metadata: attrs.metadata() };
        self.live.lock().unwrap().insert(id.clone(), data);
        id
    }

    fn try_close(&self, id: Id) -> bool {
        self.live.lock().unwrap().remove(&id).is_some()
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event<'_>) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

impl LookupSpan<'_> for CountsUp {
    type Data = Data;

    fn span_data(&self, id: &Id) -> Option<Data> {
        self.live.lock().unwrap().get(id).cloned()
    }
}

impl SpanData<'_> for Data {
    fn id(&self) -> Id {
        self.id.clone()
    }

    fn metadata(&self) -> &'static Metadata<'static> {
        self.metadata
    }

    fn parent(&self) -> Option<&Id> {
        self.parent.as_ref()
    }

    fn extensions(&self) -> Extensions<'_> {
        unreachable!("the layer uses no extensions")
    }

    fn extensions_mut(&self) -> ExtensionsMut<'_> {
        unreachable!("the layer uses no extensions")
    }
}

#[test]
fn memory_follows_the_live_spans_and_the_totals_are_right() {
    isolated(|| {
        let (layer, profiler) = mocked().label("phase").build().unwrap();
        tracing::subscriber::set_global_default(CountsUp::default().with(layer)).unwrap();
        let requests = |count: usize| {
            for _ in 0..count {
                let request = info_span!("request", phase = "decode");
                request.in_scope(|| info_span!("nested").in_scope(|| advance(1)));
                info_span!(parent: &request, "stolen").in_scope(|| advance(2));
            }
        };
        requests(1000);
        assert_eq!(growth_in(|| requests(99_000)), 0);
        assert_eq!(
            tree(&profiler.snapshot()),
            [
                "request:decode 100000 100000 0",
                "request:decode/nested:decode 100000 100000 100000",
                "request:decode/stolen:decode 100000 200000 200000"
            ]
        );
        assert_eq!(row(&profiler, "stolen", &[("phase", "decode")]).closed(), 100_000);
    });
}
