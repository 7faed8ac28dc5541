//! Reads one row of a stored snapshot without spending memory on the values of unknown keys.
//!
//! Many rows have `#[serde(flatten)]` fields. To read such a type, serde first buffers every key
//! that is not a direct field, with its whole value, and then lets the flattened fields pick from
//! the buffer. A buffered value such as `[[0]]` takes fifty times the memory of its text, so a file
//! with a large list under an unknown key could use up the machine's memory.
//!
//! In a snapshot, the fields inside a flattened type are all single values, except for `labels`,
//! which is a map of single values. So any other list or map that serde wants to buffer is of no
//! use. [`Row`] skips it, and gives serde an empty one in its place.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, Error, IgnoredAny, IntoDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

/// The most keys in one object. serde still buffers the unknown keys themselves, so they need a
/// limit.
const MAX_KEYS: usize = 1 << 16;

/// Reads a `T`, and skips the lists and maps under its unknown keys. It makes no difference to a
/// type that has no flattened field.
pub(super) struct Row<T>(pub(super) T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Row<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::deserialize(GuardedRow(from)).map(Self)
    }
}

/// Wraps first the row's deserializer and then its visitor, in order to put a [`GuardedMap`]
/// between them.
struct GuardedRow<T>(T);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for GuardedRow<D> {
    type Error = D::Error;

    /// Only this request is wrapped, since a type with flattened fields asks for a map and not a
    /// struct.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(GuardedRow(visitor))
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct struct enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for GuardedRow<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(GuardedMap { map, keys: 0, is_row: true, is_at_labels: false })
    }
}

/// The keys and values of a row, or of its labels. It counts the keys, and wraps each value in a
/// [`GuardedValue`].
struct GuardedMap<A> {
    map: A,
    keys: usize,
    /// Whether this is the row itself, and not its labels.
    is_row: bool,
    /// Whether the key that was just read is the row's `labels`.
    is_at_labels: bool,
}

/// A key, which is borrowed from the text where that is possible.
#[derive(Deserialize)]
#[serde(transparent)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for GuardedMap<A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let Some(Key(key)) = self.map.next_key()? else { return Ok(None) };
        self.keys += 1;
        if self.keys > MAX_KEYS {
            return Err(A::Error::custom("an object has over 65,536 keys"));
        }
        self.is_at_labels = self.is_row && key == "labels";
        match key {
            Cow::Borrowed(key) => seed.deserialize(BorrowedStrDeserializer::new(key)).map(Some),
            Cow::Owned(key) => seed.deserialize(key.into_deserializer()).map(Some),
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.map.next_value_seed(GuardedValue { inner: seed, is_labels: self.is_at_labels })
    }
}

/// Wraps in turn the seed, the deserializer and the visitor of one value. If serde is going to
/// buffer the value, the visitor replaces a list or a map by an empty one.
struct GuardedValue<T> {
    inner: T,
    is_labels: bool,
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for GuardedValue<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(GuardedValue { inner: from, is_labels: self.is_labels })
    }
}

/// Forwards the requests for a particular type unchanged. They come from the row's direct fields,
/// which serde does not buffer.
macro_rules! pass_on_requests {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($argument,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for GuardedValue<D> {
    type Error = D::Error;

    /// This is how serde asks for a value that it is going to buffer.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_any(GuardedValue { inner: visitor, is_labels: self.is_labels })
    }

    pass_on_requests! {
        deserialize_option() deserialize_seq() deserialize_map() deserialize_ignored_any()
        deserialize_newtype_struct(name: &'static str)
        deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: &'static str, len: usize)
        deserialize_struct(name: &'static str, fields: &'static [&'static str])
        deserialize_enum(name: &'static str, variants: &'static [&'static str])
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct
        identifier
    }
}

/// Forwards JSON's single values unchanged: null, booleans, numbers and strings.
macro_rules! pass_on_values {
    ($($method:ident($($value:ident: $type:ty)?))*) => {$(
        fn $method<E: Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($value)?)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for GuardedValue<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner.expecting(f)
    }

    pass_on_values! {
        visit_unit() visit_bool(value: bool) visit_i64(value: i64) visit_u64(value: u64)
        visit_f64(value: f64) visit_str(value: &str) visit_borrowed_str(value: &'de str)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<V::Value, A::Error> {
        IgnoredAny.visit_seq(items)?;
        self.inner.visit_seq(SeqDeserializer::new(std::iter::empty::<()>()))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        if self.is_labels {
            let labels = GuardedMap { map, keys: 0, is_row: false, is_at_labels: false };
            return self.inner.visit_map(labels);
        }
        IgnoredAny.visit_map(map)?;
        self.inner.visit_map(MapDeserializer::new(std::iter::empty::<((), ())>()))
    }
}
