//! Reads the fields that say how a range or a mark looks: `nvtx.color`, `nvtx.category`,
//! `nvtx.payload` and `nvtx.range`.
//!
//! NVIDIA's own layer for `tracing` reads the first three without the prefix, so we accept that
//! too.

use super::AttachedTool;
use super::attributes::opaque;
use crate::base::value::Value;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Color,
    Category,
    Payload,
    Range,
}

/// One of the fields that this file reads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Field {
    kind: Kind,
    /// Whether its name lacks the prefix `nvtx.`.
    is_unprefixed: bool,
}

/// A number that the tool shows with a range or a mark.
#[derive(Clone, Copy)]
pub(super) enum Payload {
    Unsigned(u64),
    Signed(i64),
    Float(f64),
}

/// The value of `nvtx.range`, which says what ranges a span gets.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Extent {
    /// One range for each entry.
    #[default]
    Entry,
    /// One range for each entry, and also a start/end range from the first enter to the close.
    Lifetime,
    None,
}

/// The value of a field, once it has been understood.
pub(super) enum ParsedValue {
    Color(u32),
    Category(u32),
    Payload(Payload),
    Extent(Extent),
}

/// An attribute that a span may give twice, as with `nvtx.color` and `color`. The prefixed field
/// wins.
#[derive(Clone, Copy)]
pub(super) struct Attribute<T> {
    prefixed: Option<T>,
    unprefixed: Option<T>,
}

impl<T> Default for Attribute<T> {
    fn default() -> Self {
        Self { prefixed: None, unprefixed: None }
    }
}

impl<T: Copy> Attribute<T> {
    pub(super) fn get(&self) -> Option<T> {
        self.prefixed.or(self.unprefixed)
    }

    fn set(&mut self, field: Field, value: T) {
        if field.is_unprefixed {
            self.unprefixed = Some(value);
        } else {
            self.prefixed = Some(value);
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Style {
    pub(super) color: Attribute<u32>,
    pub(super) category: Attribute<u32>,
    pub(super) payload: Attribute<Payload>,
    pub(super) extent: Extent,
}

impl Style {
    pub(super) fn apply(&mut self, field: Field, value: ParsedValue) {
        match value {
            ParsedValue::Color(color) => self.color.set(field, color),
            ParsedValue::Category(category) => self.category.set(field, category),
            ParsedValue::Payload(payload) => self.payload.set(field, payload),
            ParsedValue::Extent(extent) => self.extent = extent,
        }
    }
}

impl Field {
    pub(crate) fn named(name: &str) -> Option<Self> {
        let prefixed = name.strip_prefix("nvtx.");
        let kind = match prefixed.unwrap_or(name) {
            "color" => Kind::Color,
            "category" => Kind::Category,
            "payload" => Kind::Payload,
            "range" if prefixed.is_some() => Kind::Range,
            _ => return None,
        };
        Some(Self { kind, is_unprefixed: prefixed.is_none() })
    }

    pub(super) fn is_unprefixed(self) -> bool {
        self.is_unprefixed
    }

    /// Parses a value of this field, or gives `None` if we cannot use it.
    pub(super) fn read(self, tool: &AttachedTool, value: Value<'_>) -> Option<ParsedValue> {
        // A field such as `payload = ?request` is the application's own, and could take megabytes
        // to format.
        if self.is_unprefixed && matches!(value, Value::Debug(_)) {
            return None;
        }
        match self.kind {
            Kind::Color => value.read(color).map(ParsedValue::Color),
            Kind::Category => {
                let category = |text: &str| text.parse().ok().or_else(|| tool.category(text));
                value.read(category).map(ParsedValue::Category)
            }
            Kind::Payload => payload(value).map(ParsedValue::Payload),
            Kind::Range => value.read(extent).map(ParsedValue::Extent),
        }
    }
}

/// Parses an integer (`0xRRGGBB` or `0xAARRGGBB`), or a colour as CSS writes it, to `0xAARRGGBB`.
fn color(text: &str) -> Option<u32> {
    if let Ok(number) = text.parse::<i64>() {
        return u32::try_from(number).ok().map(opaque);
    }
    let [r, g, b, a] = csscolorparser::parse(text).ok()?.to_rgba8();
    Some(u32::from_be_bytes([a, r, g, b]))
}

fn payload(value: Value<'_>) -> Option<Payload> {
    match value {
        Value::Unsigned(number) => Some(Payload::Unsigned(number)),
        Value::Signed(number) => Some(Payload::Signed(number)),
        Value::Bool(flag) => Some(Payload::Signed(flag.into())),
        _ => value.number().map(Payload::Float),
    }
}

fn extent(text: &str) -> Option<Extent> {
    match text {
        "entry" => Some(Extent::Entry),
        "lifetime" => Some(Extent::Lifetime),
        "none" => Some(Extent::None),
        _ => None,
    }
}
