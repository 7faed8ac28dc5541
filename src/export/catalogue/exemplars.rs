//! Makes exemplars from slow calls. An exemplar is one of the times in a histogram, together with
//! the id of its trace, so that a reader can go from the histogram to that trace.
//!
//! The trace id is the only detail field that is ever exported with a metric, and only if it is
//! valid.
//!
//! `lifetime.duration` gets the async calls and the waits, and `host.duration` gets single polls
//! and the entries of stored spans. A call that is entered once goes to both. Over OTLP, a
//! cumulative point has every such call that is still kept, and a delta has only those of its
//! interval.

use std::cmp::Reverse;

use foldhash::HashMap;

use super::clashes::{ExportedNames, span_attributes};
use super::point::Attributes;
use crate::snapshot::{Distribution, SlowCall, Snapshot, bucket_of};

/// The name of the detail field that holds a call's trace id, and of an exemplar's label in
/// Prometheus.
pub(crate) const TRACE_ID: &str = "trace_id";
/// The most exemplars that one point can have. Only a merged snapshot has more slow calls than this
/// in one series.
const MAX_EXEMPLARS: usize = 10;

/// A slow call that has a valid trace id.
#[derive(Clone, Copy)]
pub(crate) struct TracedCall {
    pub(crate) trace_id: u128,
    /// The call's duration.
    pub(crate) ns: u64,
    pub(crate) end_unix_ns: u64,
    /// The slow call's number. Within one process, a later slow call has a higher number.
    #[cfg(feature = "otlp")]
    pub(crate) number: u64,
}

/// The slow calls that may be exemplars of one metric, keyed by the attributes of their series.
#[derive(Default)]
pub(crate) struct ExemplarCandidates(HashMap<Attributes, Vec<TracedCall>>);

/// A test of whether a histogram may have counted a slow call's duration.
pub(super) type CountsCall = fn(&SlowCall) -> bool;

/// Returns the test for the histogram that has this key in the table of figures, or `None` if that
/// histogram has no exemplars.
pub(super) fn call_test_for(figure: &str) -> Option<CountsCall> {
    match figure {
        "host_distribution" => Some(|call| call.is_entry),
        // This also passes slow entries, because a span that is entered only once has a lifetime as
        // long as that entry. An entry of a stored span, which is entered many times, is no
        // lifetime. `ExemplarCandidates::take` leaves such an entry out, since no lifetime is in
        // its bucket.
        "lifetime_distribution" => Some(|call| !call.is_poll),
        _ => None,
    }
}

/// A W3C trace id has 32 hexadecimal digits, which are not all zero.
fn parse_trace_id(text: &str) -> Option<u128> {
    let is_hex = text.len() == 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    u128::from_str_radix(text, 16).ok().filter(|&id| is_hex && id != 0)
}

impl TracedCall {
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

    /// Whether `times` has counted anything in the bucket that this call's duration falls in.
    #[cfg(any(feature = "otlp", feature = "live"))]
    pub(crate) fn is_in(&self, times: &Distribution) -> bool {
        let find = |index| times.buckets().binary_search_by_key(&index, |bucket| bucket.0).ok();
        bucket_of(self.ns).and_then(find).is_some()
    }
}

impl ExemplarCandidates {
    pub(super) fn new(
        snapshot: &Snapshot,
        label_names: &ExportedNames,
        counts_call: CountsCall,
    ) -> Self {
        let mut all: HashMap<Attributes, Vec<TracedCall>> = HashMap::default();
        for call in snapshot.slow_calls.iter().filter(|call| call.is_finished && counts_call(call))
        {
            if let Some(exemplar) = TracedCall::of(call) {
                all.entry(span_attributes(&call.id, label_names)).or_default().push(exemplar);
            }
        }
        Self(all)
    }

    /// Removes and returns the exemplars of the point that has these attributes and these times. If
    /// there are too many, it keeps the longest.
    ///
    /// They are sorted by when they ended, because Prometheus drops an exemplar that is older than
    /// the one before it.
    #[cfg(any(feature = "otlp", feature = "live"))]
    pub(crate) fn take(
        &mut self,
        attributes: &Attributes,
        times: &Distribution,
    ) -> Vec<TracedCall> {
        let mut exemplars = self.0.remove(attributes).unwrap_or_default();
        exemplars.retain(|exemplar| exemplar.is_in(times));
        exemplars.sort_by_key(|exemplar| Reverse(exemplar.ns));
        exemplars.truncate(MAX_EXEMPLARS);
        exemplars.sort_by_key(|exemplar| (exemplar.end_unix_ns, exemplar.ns));
        exemplars
    }
}
