//! Says which stream a span is timed on, if it is timed at all.
//!
//! By default that is the stream which is attached to the span's thread. The field
//! `gpu.stream = "copy"` chooses a stream by name instead, and `gpu.timing = false` turns timing
//! off. A span passes both choices on to its children.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crate::base::interner::Names;
use crate::base::value::Value;

pub(crate) const MAX_STREAM_NAMES: usize = 1000;

/// Which stream a span is timed on, if it is timed at all.
///
/// The top bit is [`UNTIMED`]. The other bits are zero for the thread's attached stream, and
/// otherwise one more than the number of a stream's name.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct StreamChoice(pub(crate) u32);

/// The bit that `gpu.timing = false` sets.
const UNTIMED: u32 = 1 << 31;

impl StreamChoice {
    /// The number of the stream's name, or `None` for the thread's attached stream.
    #[inline]
    pub(super) fn name_number(self) -> Option<u32> {
        (self.0 & !UNTIMED).checked_sub(1)
    }

    #[inline]
    pub(super) fn is_untimed(self) -> bool {
        self.0 & UNTIMED != 0
    }

    /// Combines what a span's own fields say (`self`) with what it inherits (`outer`). A stream
    /// that the span names replaces the inherited stream. Timing is off if either turns it off.
    pub(crate) fn within(self, outer: Self) -> Self {
        let inherited = if self.name_number().is_some() { outer.0 & UNTIMED } else { outer.0 };
        Self(self.0 | inherited)
    }
}

/// What a span's own fields say of its stream. It is atomic, since any thread may record a field.
#[derive(Default)]
pub(crate) struct SpanStreamChoice(AtomicU32);

impl SpanStreamChoice {
    pub(crate) fn get(&self) -> StreamChoice {
        StreamChoice(self.0.load(Relaxed))
    }

    pub(crate) fn reset(&self) {
        self.0.store(0, Relaxed);
    }
}

/// One of the span fields `gpu.stream` and `gpu.timing`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum StreamField {
    Stream,
    Timing,
}

impl StreamField {
    /// The field of this name. A build that can have no stream ignores both fields.
    pub(crate) fn named(name: &str) -> Option<Self> {
        match name {
            _ if cfg!(not(feature = "cuda-raw")) => None,
            "gpu.stream" => Some(Self::Stream),
            "gpu.timing" => Some(Self::Timing),
            _ => None,
        }
    }
}

/// Gives each name of a stream a number. A span may use a name before `name_stream` has given it
/// to a stream, so the name gets its number from whichever of the two comes first.
pub(crate) struct StreamNames(Names<()>);

impl Default for StreamNames {
    fn default() -> Self {
        Self(Names::new(MAX_STREAM_NAMES, []))
    }
}

impl StreamNames {
    /// The number of a name, or `None` if the name is new and there is no room for more.
    pub(crate) fn number(&self, name: &str) -> Option<u32> {
        self.0.number(name, || ())
    }

    /// Applies one field to a span. It returns false if the field cannot have that value.
    pub(crate) fn set(
        &self,
        span: &SpanStreamChoice,
        field: StreamField,
        value: Value<'_>,
    ) -> bool {
        let old = span.get().0;
        // A name past the limit gets a number that no stream has, so the span's entries are counted
        // as being on an unknown stream.
        let stream_bits = |name: &str| self.number(name).unwrap_or(MAX_STREAM_NAMES as u32) + 1;
        let with_timing = |on: bool| if on { old & !UNTIMED } else { old | UNTIMED };
        let new = match field {
            StreamField::Stream => value.read(|name| Some(old & UNTIMED | stream_bits(name))),
            StreamField::Timing => value.read(|text| text.parse().ok()).map(with_timing),
        };
        let Some(new) = new else { return false };
        span.0.store(new, Relaxed);
        true
    }
}
