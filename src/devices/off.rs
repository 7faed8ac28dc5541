//! Stands in for this module in a build without the `devices` feature, where nothing is sampled.

use std::sync::Arc;
use std::time::Duration;

use crate::record::Recorder;
use crate::snapshot::{Error, Snapshot};

#[derive(Default)]
pub(crate) struct Settings {}

pub(crate) struct Sampler;

impl Sampler {
    pub(crate) fn start(_: Settings, _: &Arc<Recorder>) -> Result<Self, Error> {
        Ok(Self)
    }

    #[cfg(feature = "cuda-raw")]
    pub(crate) fn attach(&self, _: crate::snapshot::CudaDeviceIds) {}

    pub(crate) fn is_on(&self) -> bool {
        false
    }

    pub(crate) fn sample(&self, _: Duration) {}

    pub(crate) fn stop(&self) {}

    pub(crate) fn add_to(&self, _: &mut Snapshot) {}
}
