//! Helpers for serde that write floats and durations to the JSON, and read them back exactly.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use serde::de::{Error, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serializer};

/// A finite float that is parsed exactly from its text in the JSON, wherever that text is
/// available.
///
/// The floats that `serde_json` parses can be off in their last bits. Its feature `float_roundtrip`
/// mends this, but would also change how the application's own JSON is read. So this type asks
/// `serde_json` for the number's text, and parses that itself.
struct ExactFloat(f64);

/// The private name by which `serde_json`'s `RawValue` asks the deserializer for a value's text.
///
/// `RawValue` itself cannot be used, because it fails if serde has already parsed and buffered the
/// value. Should `serde_json` ever change the name, floats are still read, though not exactly, and
/// the test of their last bits fails.
const RAW_VALUE: &str = "$serde_json::private::RawValue";

impl<'de> Deserialize<'de> for ExactFloat {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let number = from.deserialize_newtype_struct(RAW_VALUE, FloatVisitor)?;
        let finite = number.filter(|number| number.is_finite());
        finite.map(Self).ok_or_else(|| D::Error::custom("expected a finite number"))
    }
}

/// Accepts both answers that a request for a [`RAW_VALUE`] can get: the number's text, or a number
/// that has already been parsed. It gives `None` if the value is not a number.
struct FloatVisitor;

impl<'de> Visitor<'de> for FloatVisitor {
    type Value = Option<f64>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a finite number")
    }

    /// Parses the text, which `serde_json` hands over as the only value of a map.
    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        Ok(map.next_entry::<IgnoredAny, String>()?.and_then(|(_, text)| text.parse().ok()))
    }

    /// Accepts a number that has already been parsed. serde parses and buffers everything inside a
    /// tagged or untagged enum, or inside a flattened field.
    fn visit_newtype_struct<D: Deserializer<'de>>(self, from: D) -> Result<Self::Value, D::Error> {
        Ok(serde_json::Value::deserialize(from)?.as_f64())
    }
}

pub(super) fn float<'de, D: Deserializer<'de>>(from: D) -> Result<f64, D::Error> {
    ExactFloat::deserialize(from).map(|exact| exact.0)
}

pub(super) fn float_or_null<'de, D: Deserializer<'de>>(from: D) -> Result<Option<f64>, D::Error> {
    Ok(Option::<ExactFloat>::deserialize(from)?.map(|exact| exact.0))
}

/// Stores a map from the names of span fields to their sums.
pub(super) mod sums {
    use super::{BTreeMap, Deserialize, Deserializer, ExactFloat, Serializer};

    /// Writes 4096 rather than 4096.0, which a reader that expects an integer would refuse.
    pub(crate) fn serialize<S: Serializer>(
        sums: &BTreeMap<String, f64>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_map(sums.iter().map(|(field, &sum)| {
            let is_whole = sum.fract() == 0.0 && (0.0..u64::MAX as f64).contains(&sum);
            let number: serde_json::Value = if is_whole { (sum as u64).into() } else { sum.into() };
            (field, number)
        }))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeMap<String, f64>, D::Error> {
        let sums = BTreeMap::<String, ExactFloat>::deserialize(from)?;
        Ok(sums.into_iter().map(|(field, sum)| (field, sum.0)).collect())
    }
}

fn saturating_ns(time: Duration) -> u64 {
    time.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// Stores a `Duration` as a whole number of nanoseconds.
pub(super) mod nanos {
    use super::{Deserialize, Deserializer, Duration, Serializer, saturating_ns};

    pub(crate) fn serialize<S: Serializer>(time: &Duration, to: S) -> Result<S::Ok, S::Error> {
        to.serialize_u64(saturating_ns(*time))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Duration, D::Error> {
        u64::deserialize(from).map(Duration::from_nanos)
    }
}

/// Stores an `Option<Duration>` as a whole number of nanoseconds, or as `null`.
pub(super) mod nanos_or_null {
    use serde::Serialize;

    use super::{Deserialize, Deserializer, Duration, Serializer, saturating_ns};

    pub(crate) fn serialize<S: Serializer>(
        time: &Option<Duration>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        time.map(saturating_ns).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Duration>, D::Error> {
        Ok(Option::<u64>::deserialize(from)?.map(Duration::from_nanos))
    }
}
