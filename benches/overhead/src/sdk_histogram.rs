//! The layer that an application would write to get span times into OpenTelemetry metrics.
//!
//! It is as lean as the stable APIs allow: the instrument is made once, a span's attributes are
//! built once and on the stack, and a label's value is the only text that is copied. It keeps one
//! histogram of entries, and no self time, lifetime, inherited labels or tree.

use std::fmt;
use std::time::Instant;

use arrayvec::ArrayVec;
use opentelemetry::KeyValue;
use opentelemetry::metrics::{Histogram, Meter};
use tracing::field::{Field, Visit};
use tracing::span::Attributes;
use tracing::{Id, Subscriber};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::work::LABEL;

pub struct HistogramLayer(Histogram<f64>);

impl HistogramLayer {
    pub fn new(meter: &Meter) -> Self {
        // The default boundaries are meant for milliseconds. These go from 100 ns to 27 s.
        let boundaries = (0..15).map(|step| 1e-7 * 4f64.powi(step)).collect();
        Self(
            meter.f64_histogram("span.duration").with_unit("s").with_boundaries(boundaries).build(),
        )
    }
}

struct Timing {
    attributes: ArrayVec<KeyValue, 2>,
    entered: Option<Instant>,
}

/// The span's own value of the label.
pub fn label_of(attrs: &Attributes<'_>) -> Option<String> {
    struct Label(Option<String>);

    impl Visit for Label {
        fn record_str(&mut self, field: &Field, value: &str) {
            if field.name() == LABEL {
                self.0 = Some(value.to_owned());
            }
        }

        fn record_debug(&mut self, _: &Field, _: &dyn fmt::Debug) {}
    }

    let mut label = Label(None);
    attrs.record(&mut label);
    label.0
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for HistogramLayer {
    fn on_new_span(&self, attrs: &Attributes<'_>, id: &Id, ctx: Context<'_, S>) {
        let Some(span) = ctx.span(id) else { return };
        let mut attributes = ArrayVec::new();
        attributes.push(KeyValue::new("span.name", attrs.metadata().name()));
        attributes.extend(label_of(attrs).map(|value| KeyValue::new(LABEL, value)));
        span.extensions_mut().insert(Timing { attributes, entered: None });
    }

    fn on_enter(&self, id: &Id, ctx: Context<'_, S>) {
        if let Some(span) = ctx.span(id)
            && let Some(timing) = span.extensions_mut().get_mut::<Timing>()
        {
            timing.entered = Some(Instant::now());
        }
    }

    fn on_exit(&self, id: &Id, ctx: Context<'_, S>) {
        if let Some(span) = ctx.span(id)
            && let Some(Timing { attributes, entered: Some(entered) }) = span.extensions().get()
        {
            self.0.record(entered.elapsed().as_secs_f64(), attributes);
        }
    }
}
