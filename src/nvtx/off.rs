//! Stands in for this module in a build without the `nvtx` feature, where no tool can exist.

use tracing_core::Event;

use crate::base::value::Value;
use crate::record::{Recorder, VariantId};

#[derive(Clone, Debug, Default)]
pub(crate) struct Settings {
    pub(crate) marks: bool,
}

pub(crate) enum Interval {}

pub(crate) enum AttachedTool {}

impl AttachedTool {
    pub(crate) fn connect(_: &Settings) -> Result<Option<Self>, crate::snapshot::Error> {
        Ok(None)
    }

    pub(crate) fn set_field(&self, _: &SpanState, _: Field, _: Value<'_>) -> bool {
        match *self {}
    }

    pub(crate) fn interval(&self, _: &str) -> Interval {
        match *self {}
    }

    pub(crate) fn finish(&self) {}

    pub(crate) fn mark(&self, _: &Event<'_>) {}
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Field {}

impl Field {
    pub(crate) fn named(_: &str) -> Option<Self> {
        None
    }
}

#[derive(Default)]
pub(crate) struct SpanState {}

impl SpanState {
    pub(crate) fn reset(&self) {}
}

#[derive(Default)]
pub(crate) struct Ranges {}

impl Ranges {
    pub(crate) fn push(
        &mut self,
        _: &AttachedTool,
        _: &Recorder,
        _: u64,
        _: VariantId,
        _: Option<&SpanState>,
    ) {
    }

    pub(crate) fn push_named(&mut self, _: &AttachedTool, _: u64, _: &str, _: Option<u32>) {}

    pub(crate) fn remove(&mut self, _: u64) {}
}
