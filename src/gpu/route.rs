//! The fields `gpu.stream` and `gpu.timing`, which a span passes on to its children.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::base::interner::Names;
use crate::base::value::Value;

pub(crate) const MAX_STREAM_NAMES: usize = 1000;

/// Which stream a span is timed on, if it is timed at all. The low bits are the number of a
/// stream's name plus one, or zero for the thread's attached stream.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Route(pub(crate) u32);

const UNTIMED: u32 = 1 << 31;

impl Route {
    /// The number of the stream's name, unless the route leads to the thread's attached stream.
    #[inline]
    pub(super) fn name(self) -> Option<u32> {
        (self.0 & !UNTIMED).checked_sub(1)
    }

    #[inline]
    pub(super) fn is_untimed(self) -> bool {
        self.0 & UNTIMED != 0
    }

    /// The route of a span whose own fields give this one, inside a span that has `outer`.
    pub(crate) fn within(self, outer: Self) -> Self {
        Self(if self.name().is_some() { self.0 | outer.0 & UNTIMED } else { self.0 | outer.0 })
    }
}

/// The route that a span's own fields give.
#[derive(Default)]
pub(crate) struct SpanRoute(AtomicU32);

impl SpanRoute {
    pub(crate) fn get(&self) -> Route {
        Route(self.0.load(Relaxed))
    }

    pub(crate) fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Field {
    Stream,
    Timing,
}

impl Field {
    /// The field of this name. A build that can have no stream reads neither.
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name {
            _ if cfg!(not(feature = "cuda-raw")) => None,
            "gpu.stream" => Some(Self::Stream),
            "gpu.timing" => Some(Self::Timing),
            _ => None,
        }
    }
}

/// The names of streams. A span may give a name before any stream has it, so either can number it.
pub(crate) struct Routes(Names<()>);

impl Default for Routes {
    fn default() -> Self {
        Self(Names::new(MAX_STREAM_NAMES, []))
    }
}

impl Routes {
    /// The number of a name, or `None` if it is past the limit.
    pub(crate) fn number(&self, name: &str) -> Option<u32> {
        self.0.number(name, || ())
    }

    /// Applies one field of a span. It returns false if the value means nothing.
    pub(crate) fn set(&self, span: &SpanRoute, field: Field, value: Value<'_>) -> bool {
        let own = span.get().0;
        // A name past the limit gets a number that no stream has, so its entries are counted.
        let stream = |name: &str| self.number(name).unwrap_or(MAX_STREAM_NAMES as u32) + 1;
        let timing = |on: bool| if on { own & !UNTIMED } else { own | UNTIMED };
        let new = match field {
            Field::Stream => value.read(|name| Some(own & UNTIMED | stream(name))),
            Field::Timing => value.read(|text| text.parse().ok()).map(timing),
        };
        new.inspect(|&new| span.0.store(new, Relaxed)).is_some()
    }
}
