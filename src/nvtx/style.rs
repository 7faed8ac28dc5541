//! The `nvtx.*` fields, and the bare names that NVIDIA's own layer reads.

use super::Tool;
use super::attributes::opaque;
use crate::base::value::Value;

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Color,
    Category,
    Payload,
    Range,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Field {
    kind: Kind,
    bare: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Payload {
    Unsigned(u64),
    Signed(i64),
    Float(f64),
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Extent {
    #[default]
    Entry,
    /// A start/end range as well, from the first enter to the close.
    Lifetime,
    None,
}

pub(super) enum Setting {
    Color(u32),
    Category(u32),
    Payload(Payload),
    Extent(Extent),
}

/// An attribute for which `nvtx.x` outranks a bare `x`.
#[derive(Clone, Copy)]
pub(super) struct Ranked<T> {
    prefixed: Option<T>,
    bare: Option<T>,
}

impl<T> Default for Ranked<T> {
    fn default() -> Self {
        Self { prefixed: None, bare: None }
    }
}

impl<T: Copy> Ranked<T> {
    pub(super) fn get(&self) -> Option<T> {
        self.prefixed.or(self.bare)
    }

    fn set(&mut self, field: Field, value: T) {
        *(if field.bare { &mut self.bare } else { &mut self.prefixed }) = Some(value);
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Style {
    pub(super) color: Ranked<u32>,
    pub(super) category: Ranked<u32>,
    pub(super) payload: Ranked<Payload>,
    pub(super) extent: Extent,
}

impl Style {
    pub(super) fn apply(&mut self, field: Field, setting: Setting) {
        match setting {
            Setting::Color(color) => self.color.set(field, color),
            Setting::Category(category) => self.category.set(field, category),
            Setting::Payload(payload) => self.payload.set(field, payload),
            Setting::Extent(extent) => self.extent = extent,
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
        Some(Self { kind, bare: prefixed.is_none() })
    }

    /// A bare name may be the application's own field, so a value that we cannot use is no fault.
    pub(super) fn is_bare(self) -> bool {
        self.bare
    }

    pub(super) fn read(self, tool: &Tool, value: Value<'_>) -> Option<Setting> {
        // `payload = ?request` could be megabytes, and was not meant for us.
        if self.bare && matches!(value, Value::Debug(_)) {
            return None;
        }
        match self.kind {
            Kind::Color => value.read(color).map(Setting::Color),
            Kind::Category => {
                let category = |text: &str| text.parse().ok().or_else(|| tool.category(text));
                value.read(category).map(Setting::Category)
            }
            Kind::Payload => payload(value).map(Setting::Payload),
            Kind::Range => value.read(extent).map(Setting::Extent),
        }
    }
}

/// An integer (`0xRRGGBB` or `0xAARRGGBB`), or a colour as CSS writes it.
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
