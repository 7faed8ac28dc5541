//! Counts of everything that was lost or could not be measured.

use std::collections::BTreeMap;
use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::OVERFLOW_NAME;
use crate::base::text::{MAX_BYTES, cut};

/// Declares each counter once: its variant, its field and JSON key, and the words that explain it
/// in the docs, the report and the export.
macro_rules! counters {
    ($($variant:ident $field:ident $meaning:literal)*) => {
        /// Counts of what was lost or could not be measured. In a healthy run all are zero, except
        /// for `gpu_pending`, `gpu_unestimated` and `kernels_pending`, which are no losses.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct Health {
            $(#[doc = concat!("Counts ", $meaning, ".")] pub $field: u64,)*
            /// The entries that have exited, and whose GPU work has not been collected yet. A program
            /// that runs ahead of its GPU always has some.
            pub gpu_pending: u64,
            /// The outermost entries that sampling left out, and that are in no estimate yet because
            /// none that could stand for them has been timed.
            pub gpu_unestimated: u64,
            /// The pieces of work that have begun on a [`GpuQueue`](crate::GpuQueue), and have not been
            /// given their times yet.
            pub kernels_pending: u64,
            /// The driver's latest error, if `gpu_failed` is not zero; or else why the latest
            /// `attach` or `name_stream` failed, if it did.
            pub gpu_error: Option<String>,
            /// Why the latest export that failed did, if `export_failed` is not zero.
            pub export_error: Option<String>,
            /// Why a device could not be sampled, if `device_samples_missed` is not zero.
            pub device_error: Option<String>,
            /// Why the latest flush failed, if `kernel_flushes_failed` is not zero; or else why kernel
            /// timing could not start, or why it should not be left on.
            pub kernel_error: Option<String>,
            /// Why work on a [`GpuQueue`](crate::GpuQueue) is not timed, if its program has said so.
            pub queue_error: Option<String>,
            /// Whether kernel timing was asked for, and could not start or has had a fatal error.
            #[serde(skip)]
            pub(crate) is_kernel_timing_down: bool,
            /// Whether the latest stream was refused while there was no other.
            #[serde(skip)]
            pub(crate) is_stream_timing_down: bool,
            /// The counters that a later release stored. They are written by [`in_snapshot`].
            #[serde(skip)]
            pub(crate) unknown: UnknownCounters,
        }

        #[derive(Clone, Copy, PartialEq)]
        pub(crate) enum Loss {
            $($variant,)*
        }

        impl Loss {
            pub(crate) const COUNT: usize = [$(Self::$variant),*].len();
            pub(crate) const ALL: [Self; Self::COUNT] = [$(Self::$variant),*];

            pub(crate) fn key(self) -> &'static str {
                match self { $(Self::$variant => stringify!($field),)* }
            }

            pub(crate) fn meaning(self) -> &'static str {
                match self { $(Self::$variant => $meaning,)* }
            }
        }

        impl Health {
            pub(crate) fn get(&self, loss: Loss) -> u64 {
                match loss { $(Loss::$variant => self.$field,)* }
            }

            pub(crate) fn counter(&mut self, loss: Loss) -> &mut u64 {
                match loss { $(Loss::$variant => &mut self.$field,)* }
            }
        }
    };
}

counters! {
    SeriesOverflowed series_overflowed
        "entries folded into overflow rows, because labels or `gpu.name` took more values than `max_series`"
    TreeFolded tree_folded
        "entries folded into an ancestor in the call tree, past `max_tree_nodes` or `max_tree_depth`"
    NamesOverflowed names_overflowed
        "uses of an instrument's name that went to an overflow row, past `max_names`"
    AllocationsUntracked allocations_untracked
        "allocations left out, because about four million had not been freed"
    TextCut text_cut
        "names and labels cut to 256 bytes, and details cut to 128"
    ValuesRefused values_refused
        "values that could not be used, such as a quantity or a statistic that is not a number"
    ClockBackwards clock_backwards
        "entries counted with no time, because the clock ran backwards"
    UnmatchedExits unmatched_exits
        "exits on a thread that had not entered the span, as when a guard is held across `.await`"
    EntriesAbandoned entries_abandoned
        "entries left out because their guard was forgotten or moved to another thread"
    EntriesCutShort entries_cut_short
        "entries ended early, because a thread was inside 4,096 spans at once"
    EntriesMissed entries_missed
        "entries left out because their thread was shutting down, or was inside the profiler"
    RecursionsRelabeled recursions_relabeled
        "recursive entries whose label came so late that a row's total has some time twice, or lacks it"
    SpansSeenLate spans_seen_late
        "spans counted without their fields, because they were made before the layer was added"
    TimelineDropped timeline_dropped
        "entries left out of the timeline, because it has fewer blocks of 4 KiB than there are threads"
    SlowCallsSkipped slow_calls_skipped
        "calls that may have been stalls, and were not judged because thousands came at once"
    SlowCallsUntold slow_calls_untold
        "slow calls that `on_slow_call` did not take, because it panicked or had fallen 4,096 behind"
    ExportFailed export_failed
        "exports that the collector did not take in full"
    ExportPointsDropped export_points_dropped
        "points of delta exports that the collector refused, and that are not sent again"
    DeviceSamplesMissed device_samples_missed
        "samples of a device that could not be taken"
    KernelsDropped kernels_dropped
        "kernels, copies and sets left out because they came faster than they could be taken, or too many were pending"
    KernelFlushesFailed kernel_flushes_failed
        "times that CUPTI did not hand over its records when asked"
    KernelsUntimed kernels_untimed
        "kernels, copies and sets left out because they got no time, as when they were given up or were still pending at `finish`"
    KernelsLaunchUnseen kernels_launch_unseen
        "kernels, copies and sets credited to no span, because their launch was not seen or was too long ago"
    KernelRowsOverflowed kernel_rows_overflowed
        "kernels, copies and sets in an overflow row, past 4,096 names or 20,000 pairs of a name and a span"
    KernelsLate kernels_late
        "kernels, copies and sets that came after the gaps around them were counted, so that the idle time may be wrong"
    QueuesOverflowed queues_overflowed
        "pieces of work that are in no queue's busy time, because the program has over 256 GPU queues"
    GpuDropped gpu_dropped
        "entries not timed on the GPU, because their stream had too many pending"
    GpuSkippedInCapture gpu_skipped_in_capture
        "entries not timed on the GPU, because their stream was capturing a graph"
    GpuUnknownStream gpu_unknown_stream
        "entries not timed on the GPU, because their `gpu.stream` was never given to `name_stream`"
    GpuFailed gpu_failed
        "entries not timed on the GPU, because the driver gave an error"
    GpuUnfinished gpu_unfinished
        "entries not timed on the GPU, because `finish` could not wait for their work to end"
}

impl Health {
    pub(crate) fn add(&mut self, loss: Loss, amount: u64) {
        *self.counter(loss) = self.get(loss).saturating_add(amount);
    }

    pub(crate) fn add_export_failure(&mut self, cause: &str) {
        self.export_failed += 1;
        self.export_error = Some(cause.to_owned());
    }

    #[cfg(feature = "devices")]
    pub(crate) fn miss_device_samples(&mut self, count: u64, cause: &str) {
        self.add(Loss::DeviceSamplesMissed, count);
        self.device_error.get_or_insert_with(|| cause.to_owned());
    }

    /// Whether nothing was lost. In a snapshot that a later release stored, that includes the
    /// counters which have no field here. The report names them.
    pub fn is_clean(&self) -> bool {
        Loss::ALL.into_iter().all(|loss| self.get(loss) == 0) && self.unknown.0.is_empty()
    }
}

/// The counters of a stored snapshot that this release does not know, by name. None of them is zero.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct UnknownCounters(BTreeMap<String, u64>);

impl UnknownCounters {
    /// The most names that are kept. The counts of the others are summed under [`OVERFLOW_NAME`].
    const MAX_NAMES: usize = 64;

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, &count)| (name.as_str(), count))
    }

    /// Adds to a counter. Past the limit, the name that sorts last gives way, so that the result
    /// of a merge does not depend on its order.
    pub(crate) fn add(&mut self, name: &str, amount: u64) {
        if amount == 0 {
            return;
        }
        let count = self.0.entry(cut(name, MAX_BYTES).to_owned()).or_default();
        *count = count.saturating_add(amount);
        let mut names = self.0.keys().filter(|name| *name != OVERFLOW_NAME);
        let extra = names.nth(Self::MAX_NAMES).cloned();
        if let Some(count) = extra.and_then(|name| self.0.remove(&name)) {
            self.add(OVERFLOW_NAME, count);
        }
    }

    /// Takes away the counts of an earlier snapshot. A name that has given way since then is taken
    /// from the overflow.
    pub(crate) fn subtract(&mut self, earlier: &Self) {
        for (name, amount) in earlier.iter() {
            let name = if self.0.contains_key(name) { name } else { OVERFLOW_NAME };
            if let Some(count) = self.0.get_mut(name) {
                *count = count.saturating_sub(amount);
            }
        }
        self.0.retain(|_, count| *count > 0);
    }
}

/// Keeps the keys whose values are counts, and ignores the rest.
impl<'de> Deserialize<'de> for UnknownCounters {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        struct Counts;

        impl<'de> Visitor<'de> for Counts {
            type Value = UnknownCounters;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("counters by name")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                let mut counters = UnknownCounters::default();
                while let Some((name, value)) = map.next_entry::<String, serde_json::Value>()? {
                    counters.add(&name, value.as_u64().unwrap_or(0));
                }
                Ok(counters)
            }
        }
        from.deserialize_map(Counts)
    }
}

/// Stores a [`Health`] as a part of a snapshot, with the unknown counters beside the known ones.
/// `Health` does not do this itself, since formats such as CSV cannot write a flattened field.
pub(super) mod in_snapshot {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Health, UnknownCounters};
    use crate::snapshot::row::Row;

    #[derive(Serialize, Deserialize)]
    #[serde(expecting = "health counters by name")]
    struct Stored {
        #[serde(flatten)]
        known: Health,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_kernel_timing_down: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_stream_timing_down: bool,
        #[serde(flatten)]
        unknown: UnknownCounters,
    }

    pub(crate) fn serialize<S: Serializer>(health: &Health, to: S) -> Result<S::Ok, S::Error> {
        let (known, unknown) = (health.clone(), health.unknown.clone());
        let Health { is_kernel_timing_down, is_stream_timing_down, .. } = known;
        Stored { known, is_kernel_timing_down, is_stream_timing_down, unknown }.serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Health, D::Error> {
        let Row(Stored { known, is_kernel_timing_down, is_stream_timing_down, unknown }) =
            Row::deserialize(from)?;
        Ok(Health { is_kernel_timing_down, is_stream_timing_down, unknown, ..known })
    }
}
