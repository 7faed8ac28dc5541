//! Numbers the tracks and the names that the slices of a dump refer to. Each is described once, in
//! the first part of the dump that uses it.

use std::hash::Hash;

use foldhash::HashMap;

use super::gpu::GpuLayout;
use crate::record::kernels::{FunctionId, NameId};
use crate::record::timeline::entry::ThreadName;
use crate::record::timeline::{IdlePart, Timeline};
use crate::record::{Recorder, SeriesId};
use crate::snapshot::{Identity, IdleCause, Track, TrackKind};

/// Identifies a track, which is one row of the timeline.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum TrackKey {
    Thread(ThreadName),
    Waits,
    Calls,
    Stream(u32),
}

/// Identifies what a slice is named after. A `Trace` lists all of these as its `series`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum NameKey {
    Series(SeriesId),
    Kernel(NameId),
    DriverFunction(FunctionId),
    Idle(IdlePart),
}

#[derive(Default)]
pub(super) struct Legend {
    pub(super) tracks: Numbering<TrackKey>,
    pub(super) series: Numbering<NameKey>,
}

/// Gives each new key the next number, from zero up.
pub(super) struct Numbering<K> {
    all: HashMap<K, u32>,
    /// The keys that have not been described yet, in the order of their numbers.
    new: Vec<K>,
}

impl<K> Default for Numbering<K> {
    fn default() -> Self {
        Self { all: HashMap::default(), new: Vec::new() }
    }
}

impl<K: Copy + Eq + Hash> Numbering<K> {
    pub(super) fn number(&mut self, key: K) -> u32 {
        let next = self.all.len() as u32;
        *self.all.entry(key).or_insert_with(|| {
            self.new.push(key);
            next
        })
    }
}

impl Legend {
    pub(super) fn take_new_tracks(&mut self, timeline: &Timeline, gpu: &GpuLayout) -> Vec<Track> {
        let describe = |key| {
            let (name, kind, moved_ns) = match key {
                TrackKey::Thread(thread) => (thread.name(), TrackKind::Thread(thread.id()), 0),
                TrackKey::Waits => ("waits".to_owned(), TrackKind::Calls, 0),
                TrackKey::Calls => ("calls".to_owned(), TrackKind::Calls, 0),
                TrackKey::Stream(number) => (
                    timeline.stream_name(number).to_owned(),
                    TrackKind::Other,
                    gpu.moved_ns(number),
                ),
            };
            Track { name, kind, moved_ns }
        };
        self.tracks.new.drain(..).map(describe).collect()
    }

    pub(super) fn take_new_series(&mut self, recorder: &Recorder) -> Vec<Identity> {
        let named = |name: &str| Identity { name: name.to_owned(), ..Identity::default() };
        let describe = |key| match key {
            NameKey::Series(series) => recorder.identity(series),
            NameKey::Kernel(name) => named(recorder.kernels.names.get(name).0),
            NameKey::DriverFunction(function) => named(recorder.kernels.functions.name(function)),
            NameKey::Idle(IdlePart::Cause(cause)) => named(match cause {
                IdleCause::Host => "idle, waiting for the host",
                IdleCause::Launched => "idle after the launch",
                IdleCause::Unknown => "idle, for an unknown cause",
            }),
            NameKey::Idle(IdlePart::Span(series)) => {
                let id = recorder.identity(series);
                Identity { name: format!("idle in {}", id.name), ..id }
            }
        };
        self.series.new.drain(..).map(describe).collect()
    }
}
