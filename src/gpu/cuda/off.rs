//! Stands in for this module in a build without the `cuda-raw` feature. No stream can exist in such
//! a build, so nothing is ever timed.

use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::sampling::{Sampling, TimedSpan};
use super::settings::Settings;
use super::stream_choice::{StreamChoice, StreamNames};
use crate::record::instruments::MetricList;
use crate::record::{Place, Recorder, SeriesId, Shard, StreamLabels};
use crate::snapshot::Snapshot;

pub(crate) struct StreamTiming {
    pub(crate) stream_names: StreamNames,
    pub(crate) sampling: Sampling,
    pub(crate) streams: Streams,
}

impl StreamTiming {
    pub(crate) fn new(settings: Settings, _: &Arc<Recorder>) -> Self {
        let sampling = Sampling::new(settings.targets, settings.sample_every, settings.budget);
        Self { stream_names: StreamNames::default(), sampling, streams: Streams }
    }
}

pub(crate) struct Streams;

impl Streams {
    pub(crate) fn snapshot(&self, take: impl FnOnce() -> Snapshot) -> Snapshot {
        take()
    }

    pub(crate) fn finish(&self, _: Duration) {}
}

pub(crate) struct Timer<'a>(PhantomData<&'a StreamTiming>);

impl<'a> Timer<'a> {
    pub(crate) fn new(_: &'a StreamTiming, _: &'a Recorder, _: &'a Shard) -> Self {
        Self(PhantomData)
    }

    #[inline(always)]
    pub(crate) fn may_time(&self, _: StreamChoice) -> bool {
        false
    }

    pub(crate) fn has_stream_labels(&self) -> bool {
        false
    }

    #[inline(always)]
    pub(crate) fn stream_labels(&self, _: StreamChoice) -> Option<StreamLabels> {
        None
    }

    pub(crate) fn start(
        &mut self,
        _: u64,
        _: StreamChoice,
        _: Option<TimedSpan>,
        _: &MetricList,
        _: u64,
    ) {
    }

    pub(crate) fn is_timing(&self, _: u64) -> bool {
        false
    }

    pub(crate) fn move_to(&mut self, _: u64, _: SeriesId) {}

    pub(crate) fn end(
        &mut self,
        _: u64,
        _: Option<u64>,
        _: Option<Place>,
        _: impl Iterator<Item = (u8, f64)>,
    ) {
    }
}
