//! Reads an object that has `#[serde(flatten)]` fields without keeping what it does not know.
//!
//! To read such an object, serde first stores every key that is not the type's own, with its whole
//! value, and then lets the flattened fields pick from those. A stored `[[0]]` takes fifty times its
//! length. All our flattened fields are single values, except for `labels`, which is a map of them.
//! So [`Row`] gives serde an empty list or map in place of any other, and skips the real one.

use std::borrow::Cow;
use std::fmt;

use serde::de::value::{BorrowedStrDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeSeed, Error, IgnoredAny, IntoDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

/// serde still stores each key, so their number has a limit.
const MAX_KEYS: usize = 1 << 16;

/// A `T` that is read in this way. A type with no flattened field is read as ever.
pub(super) struct Row<T>(pub(super) T);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Row<T> {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        T::deserialize(Object(from)).map(Self)
    }
}

/// Wraps the row's deserializer, and then its visitor.
struct Object<T>(T);

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Object<D> {
    type Error = D::Error;

    /// A type with flattened fields asks for a map, and not for a struct.
    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_map(Object(visitor))
    }

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.0.deserialize_any(visitor)
    }

    forward_to_deserialize_any! {
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
        unit_struct newtype_struct seq tuple tuple_struct struct enum identifier ignored_any
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Object<V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        self.0.visit_map(Entries { map, keys: 0, is_row: true, is_at_labels: false })
    }
}

/// The entries of a row, or of its labels.
struct Entries<A> {
    map: A,
    keys: usize,
    is_row: bool,
    is_at_labels: bool,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Entries<A> {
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
        self.map.next_value_seed(Field { inner: seed, is_labels: self.is_at_labels })
    }
}

/// Wraps the seed of one entry's value, then its deserializer, and then its visitor.
struct Field<T> {
    inner: T,
    is_labels: bool,
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Field<S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, from: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(Field { inner: from, is_labels: self.is_labels })
    }
}

/// Passes on the requests that name a type, which come from the row's own fields.
macro_rules! pass_on_requests {
    ($($method:ident($($argument:ident: $type:ty),*))*) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $type,)* visitor: V) -> Result<V::Value, D::Error> {
            self.inner.$method($($argument,)* visitor)
        }
    )*};
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Field<D> {
    type Error = D::Error;

    /// This is how serde asks for a value that it is going to store.
    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_any(Field { inner: visitor, is_labels: self.is_labels })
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

/// Passes on the single values that JSON has.
macro_rules! pass_on_values {
    ($($method:ident($($value:ident: $type:ty)?))*) => {$(
        fn $method<E: Error>(self, $($value: $type)?) -> Result<V::Value, E> {
            self.inner.$method($($value)?)
        }
    )*};
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Field<V> {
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
            let labels = Entries { map, keys: 0, is_row: false, is_at_labels: false };
            return self.inner.visit_map(labels);
        }
        IgnoredAny.visit_map(map)?;
        self.inner.visit_map(MapDeserializer::new(std::iter::empty::<((), ())>()))
    }
}
