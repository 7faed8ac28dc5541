//! Stands in for this module in a build without the `cuda-raw` feature, where no stream can exist.

use std::sync::Arc;
use std::time::Duration;

use super::nesting::{Ending, Message, Serial};
use crate::record::{Recorder, StreamLabels};
use crate::snapshot::{Loss, Snapshot};

pub(crate) enum TimedStream {}

impl TimedStream {
    pub(super) fn labels(&self) -> Option<StreamLabels> {
        match *self {}
    }
}

pub(crate) struct Streams;

impl Streams {
    pub(super) fn new(_: usize, _: Arc<Recorder>) -> Self {
        Self
    }

    pub(super) fn is_timing(&self) -> bool {
        false
    }

    pub(super) fn named(&self, _: u32) -> Option<Arc<TimedStream>> {
        None
    }

    pub(super) fn labels_of_name(&self, _: u32) -> Option<StreamLabels> {
        None
    }

    pub(super) fn mark_start(
        &self,
        on: &TimedStream,
        _: u64,
        _: u64,
    ) -> Result<Serial, Option<Loss>> {
        match *on {}
    }

    pub(super) fn mark_end(
        &self,
        on: &TimedStream,
        _: impl Iterator<Item = Message<()>>,
        _: Ending,
    ) -> Result<(), Option<Loss>> {
        match *on {}
    }

    pub(super) fn send(&self, _: &TimedStream, _: Message<()>) {}

    pub(super) fn let_go(&self, _: Arc<TimedStream>) {}

    pub(crate) fn snapshot(&self, take: impl FnOnce() -> Snapshot) -> Snapshot {
        take()
    }

    pub(crate) fn finish(&self, _: Duration) {}
}
