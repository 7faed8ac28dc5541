//! The counters of everything that the profiler lost or could not measure.

use std::fmt;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

/// Generates [`Health`] and [`Loss`] from one list. Each counter in the list has its variant of
/// `Loss`, its field of `Health`, which is also its key in the JSON, and the words that explain it
/// in the rustdoc, the report and the exported metrics.
macro_rules! counters {
    ($($variant:ident $field:ident $meaning:literal)*) => {
        /// Counts of everything that the profiler lost or could not measure.
        ///
        /// In a healthy run every counter is zero, which [`is_clean`](Self::is_clean) checks. The
        /// exceptions are `gpu_pending`, `gpu_unestimated` and `kernels_pending`. They count work
        /// whose result is still to come, and so are not losses.
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct Health {
            $(#[doc = concat!("Counts ", $meaning, ".")] pub $field: u64,)*
            /// The entries that have exited, and whose GPU work has not been collected yet. A
            /// program that runs ahead of its GPU always has some.
            pub gpu_pending: u64,
            /// The outermost entries that sampling left untimed, and whose GPU time cannot be
            /// estimated yet because no comparable entry has been timed.
            pub gpu_unestimated: u64,
            /// The pieces of work that have begun on a [`GpuQueue`](crate::GpuQueue), and have not
            /// been given their times yet.
            pub kernels_pending: u64,
            /// The CUDA driver's latest error, if `gpu_failed` is not zero. Otherwise it says why
            /// the latest `attach` or `name_stream` failed, if that call did fail.
            pub gpu_error: Option<String>,
            /// The cause of the latest failed export, if `export_failed` is not zero.
            pub export_error: Option<String>,
            /// Why a device could not be sampled, if `device_samples_missed` is not zero.
            pub device_error: Option<String>,
            /// Why CUPTI last failed to hand over its records, if `kernel_flushes_failed` is not
            /// zero. Otherwise it may say why kernel timing could not start, or why it should not
            /// be left on.
            pub kernel_error: Option<String>,
            /// Why work on a [`GpuQueue`](crate::GpuQueue) is not timed, if the program has given a
            /// reason.
            pub queue_error: Option<String>,
            /// Whether kernel timing was asked for, and could not start or has had a fatal error.
            #[serde(skip)]
            pub(crate) is_kernel_timing_down: bool,
            /// Whether the latest `attach` or `name_stream` failed while the profiler had no other
            /// stream.
            #[serde(skip)]
            pub(crate) is_stream_timing_down: bool,
            /// Whether a later release stored a counter that is not zero and has no field here.
            #[serde(skip)]
            pub(crate) has_unknown_losses: bool,
        }

        /// A kind of thing that the profiler can lose or fail to measure. Each has a counter in
        /// [`Health`].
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

    /// Whether nothing was lost. It is also false for a snapshot that a later release stored with a
    /// kind of loss that this release does not know, and for any interval of that snapshot.
    pub fn is_clean(&self) -> bool {
        Loss::ALL.into_iter().all(|loss| self.get(loss) == 0) && !self.has_unknown_losses
    }
}

/// Reads the keys of the JSON's `health` that this release does not know, and returns whether any
/// of them has a whole number above zero.
fn has_a_count<'de, D: Deserializer<'de>>(from: D) -> Result<bool, D::Error> {
    struct AnyCount;

    impl<'de> Visitor<'de> for AnyCount {
        type Value = bool;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("counters by name")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
            let mut found = false;
            while let Some((IgnoredAny, value)) = map.next_entry::<_, serde_json::Value>()? {
                found |= value.as_u64().is_some_and(|count| count > 0);
            }
            Ok(found)
        }
    }
    from.deserialize_map(AnyCount)
}

/// Stores a [`Health`] as a part of a snapshot, with its private flags beside its public fields.
/// A program that serializes a `Health` by itself gets only the public fields.
pub(super) mod in_snapshot {
    use std::ops::Not;

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{Health, has_a_count};
    use crate::snapshot::row::Row;

    #[derive(Serialize, Deserialize)]
    #[serde(expecting = "health counters by name")]
    struct StoredHealth {
        #[serde(flatten)]
        public: Health,
        #[serde(default, skip_serializing_if = "Not::not")]
        is_kernel_timing_down: bool,
        #[serde(default, skip_serializing_if = "Not::not")]
        is_stream_timing_down: bool,
        #[serde(default, skip_serializing_if = "Not::not")]
        has_unknown_losses: bool,
        /// This is no key of its own. It is worked out from all the keys that no other field takes.
        #[serde(flatten, skip_serializing, deserialize_with = "has_a_count")]
        has_unknown_counts: bool,
    }

    pub(crate) fn serialize<S: Serializer>(health: &Health, to: S) -> Result<S::Ok, S::Error> {
        let stored = StoredHealth {
            public: health.clone(),
            is_kernel_timing_down: health.is_kernel_timing_down,
            is_stream_timing_down: health.is_stream_timing_down,
            has_unknown_losses: health.has_unknown_losses,
            has_unknown_counts: false,
        };
        stored.serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Health, D::Error> {
        let Row(stored) = Row::<StoredHealth>::deserialize(from)?;
        Ok(Health {
            is_kernel_timing_down: stored.is_kernel_timing_down,
            is_stream_timing_down: stored.is_stream_timing_down,
            has_unknown_losses: stored.has_unknown_losses || stored.has_unknown_counts,
            ..stored.public
        })
    }
}
