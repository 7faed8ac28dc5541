//! Answers `Span::current()` inside a span that is hidden from the application's layers.
//!
//! The answer is the span that it would be without us, so that `in_current_span`, `SpanTrace` and
//! OpenTelemetry's contexts work as ever. But `Span::current().record("phase", …)` also has to
//! reach a hidden span that declares the label `phase`. So inside a hidden span whose fields we
//! read, the handle has the fields of both spans, and each value goes to whichever of the two
//! declares it.

use tracing_core::field::{Field, FieldSet, Value};
use tracing_core::span::{Current, Id, Record};
use tracing_core::{Kind, Metadata, Subscriber};
use tracing_subscriber::{Layer, Registry};

use super::Beside;
use super::each_value::EachValue;
use crate::base::once_map::OnceMap;
use crate::layer::callsite::address;
use crate::layer::subscribers::standalone::Entered;
use crate::snapshot::Loss;

type Static = &'static Metadata<'static>;

/// The metadata of the handles that have the fields of two spans, by the addresses of the two
/// callsites. Each is made once, and never freed.
#[derive(Default)]
pub(super) struct Joined(OnceMap<([usize; 2], Static)>);

impl Joined {
    /// The visible span's metadata, with the fields of both spans. All these fields name the hidden
    /// span's callsite, which is how `Beside::record` recognises them.
    fn get(&self, visible: Static, hidden: Static) -> Static {
        let key = [visible, hidden].map(address);
        if let Some(&(_, known)) = self.0.find(key, |(known, _)| *known == key) {
            return known;
        }
        let more =
            hidden.fields().iter().filter(|field| visible.fields().field(field.name()).is_none());
        let names: Vec<&str> =
            visible.fields().iter().chain(more).map(|field| field.name()).collect();
        let joined = Box::leak(Box::new(Metadata::new(
            visible.name(),
            visible.target(),
            *visible.level(),
            visible.file(),
            visible.line(),
            visible.module_path(),
            FieldSet::new(names.leak(), hidden.callsite()),
            Kind::SPAN,
        )));
        self.0.insert(key, (key, joined));
        joined
    }
}

impl<L: Layer<Registry>> Beside<L> {
    pub(super) fn current(&self) -> Current {
        let theirs = self.app.layers().current_span();
        let reads_fields = |metadata| self.ours.layer_state().reads_fields_of(metadata);
        let matters = |span: &Entered| span.hidden_as.is_none() || reads_fields(span.metadata);
        let Some(Entered { hidden_as: Some(id), metadata: hidden, .. }) =
            self.ours.entered().find(matters)
        else {
            return theirs;
        };
        match theirs.into_inner() {
            Some((id, visible)) => Current::new(id, self.joined.get(visible, hidden)),
            None => Current::new(id, hidden),
        }
    }

    /// Records values that came through a handle which has the fields of two spans. `own` is the
    /// real metadata of the `visible` span.
    ///
    /// The application's layers get each value that the visible span declares. Our layer records a
    /// value on the hidden span if that declares it, and otherwise on the visible span.
    #[cold]
    pub(super) fn record_on_both(&self, (visible, own): (&Id, Static), values: &Record<'_>) {
        values.record(&mut EachValue(|field: &Field, value: &dyn Value| {
            let declares = |metadata: Static| metadata.fields().field(field.name()).is_some();
            let give = |metadata: Static, record: &dyn Fn(&Record<'_>)| {
                if let Some(field) = metadata.fields().field(field.name()) {
                    record(&Record::new(&metadata.fields().value_set(&[(&field, Some(value))])));
                }
            };
            give(own, &|values| self.app.layers().record(visible, values));
            let hidden =
                self.ours.entered().find(|span| span.metadata.callsite() == field.callsite());
            let hidden = hidden.map(|span| (span.id, span.metadata));
            let mut spans = hidden.into_iter().chain([(self.find(visible).ours, own)]);
            match spans.find(|&(_, metadata)| declares(metadata)) {
                Some((span, metadata)) => give(metadata, &|values| self.ours.record(&span, values)),
                None => self.ours.layer_state().recorder.count(Loss::ValuesRefused),
            }
        }));
    }
}
