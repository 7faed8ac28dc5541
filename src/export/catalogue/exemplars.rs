//! Makes exemplars of slow calls, so that a reader can go from a histogram to a trace.
//!
//! The trace id is the only detail that ever reaches a metric, and only if it is a valid one.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::clashes::Renamed;
use super::{Attributes, span_attributes};
use crate::snapshot::{Distribution, SlowCall, Snapshot, bucket_of};

/// The detail that has a call's trace id, and the label that has it in Prometheus.
pub(crate) const TRACE_ID: &str = "trace_id";
/// The most exemplars of one point. Only a merged snapshot has more calls of one series.
const MAX_EXEMPLARS: usize = 10;

#[derive(Clone, Copy)]
pub(crate) struct Exemplar {
    pub(crate) trace_id: u128,
    pub(crate) ns: u64,
    pub(crate) end_unix_ns: u64,
    /// The number of its call, which counts up within a process.
    #[cfg(feature = "otlp")]
    pub(crate) number: u64,
}

/// The calls that may be exemplars of one instrument, by the attributes of their point.
#[derive(Default)]
pub(crate) struct Candidates(HashMap<Attributes, Vec<Exemplar>>);

/// Says whether a call's duration may be among the times of a histogram.
pub(super) type Belongs = fn(&SlowCall) -> bool;

/// The test for the histogram that is this figure of a series, if it can have exemplars.
pub(super) fn belongs_to(figure: &str) -> Option<Belongs> {
    match figure {
        "host_distribution" => Some(|call| call.is_entry),
        // The only entry of a plain call is its whole length too. An entry of a stored span is not, and
        // is left out later, because no lifetime is in its bucket.
        "lifetime_distribution" => Some(|call| !call.is_poll),
        _ => None,
    }
}

/// A W3C trace id has 32 hexadecimal digits, which are not all zero.
fn parse_trace_id(text: &str) -> Option<u128> {
    let is_hex = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u128::from_str_radix(text, 16).ok().filter(|&id| is_hex && id != 0)
}

impl Exemplar {
    fn of(call: &SlowCall) -> Option<Self> {
        Some(Self {
            trace_id: parse_trace_id(call.details.get(TRACE_ID)?)?,
            ns: call.duration_ns,
            end_unix_ns: call.start_unix_ns.saturating_add(call.duration_ns),
            #[cfg(feature = "otlp")]
            number: call.number,
        })
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.ns as f64 / 1e9
    }

    /// Whether the bucket that it falls in has counted anything.
    #[cfg(any(feature = "otlp", feature = "live"))]
    pub(crate) fn is_in(&self, times: &Distribution) -> bool {
        let find = |index| times.buckets().binary_search_by_key(&index, |bucket| bucket.0).ok();
        bucket_of(self.ns).and_then(find).is_some()
    }
}

impl Candidates {
    pub(super) fn new(snapshot: &Snapshot, keys: &Renamed, belongs: Belongs) -> Self {
        let mut all: HashMap<Attributes, Vec<Exemplar>> = HashMap::default();
        for call in snapshot.slow_calls.iter().filter(|call| call.is_finished && belongs(call)) {
            if let Some(exemplar) = Exemplar::of(call) {
                all.entry(span_attributes(&call.id, keys)).or_default().push(exemplar);
            }
        }
        Self(all)
    }

    /// Takes out the exemplars of the point that has these attributes and these times. They are in
    /// the order of their ends, since Prometheus drops one that is older than the one before it.
    #[cfg(any(feature = "otlp", feature = "live"))]
    pub(crate) fn take(&mut self, attributes: &Attributes, times: &Distribution) -> Vec<Exemplar> {
        let mut exemplars = self.0.remove(attributes).unwrap_or_default();
        exemplars.retain(|exemplar| exemplar.is_in(times));
        exemplars.sort_by_key(|exemplar| Reverse(exemplar.ns));
        exemplars.truncate(MAX_EXEMPLARS);
        exemplars.sort_by_key(|exemplar| (exemplar.end_unix_ns, exemplar.ns));
        exemplars
    }
}
