//! What the `kernels` feature adds to the builder and the profiler.

use std::path::PathBuf;

use super::sources::Sources;
use super::{Builder, Profiler, env};
use crate::base::warn;
use crate::snapshot::{Error, ErrorKind};

#[derive(Default)]
pub(super) struct Settings {
    pub(super) is_on: bool,
    pub(super) path: Option<PathBuf>,
}

/// Settings of the `kernels` feature.
impl Builder {
    /// Credits every kernel, copy and set to the span that launched it, through CUPTI. It needs no
    /// `attach`, and works with any binding to CUDA.
    ///
    /// `build` then starts the CUDA driver, so a process must fork, and set any variable such as
    /// `CUDA_VISIBLE_DEVICES`, before that. If CUPTI cannot be used, one warning says why, and
    /// all else goes on.
    pub fn kernels(mut self, on: bool) -> Self {
        self.kernels.is_on = on;
        self
    }

    /// Names CUPTI's library, for where it is neither on the loader's path nor under `/usr/local/cuda`.
    pub fn cupti_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.kernels.path = Some(path.into());
        self
    }
}

impl Profiler {
    /// Turns [kernel timing](Builder::kernels) on or off. The totals so far stay. The first start
    /// can take seconds.
    ///
    /// # Errors
    ///
    /// If the driver or CUPTI is missing, if another tool has CUPTI, or after [`finish`](Self::finish).
    pub fn set_kernels(&self, on: bool) -> Result<(), Error> {
        self.sources().map_or(Ok(()), |sources| sources.set_kernels(on))
    }
}

impl Sources {
    pub(super) fn set_kernels(&self, on: bool) -> Result<(), Error> {
        let caution =
            self.kernels.switch(on).map_err(|problem| Error::new(ErrorKind::Cuda, problem))?;
        caution.into_iter().for_each(warn);
        Ok(())
    }
}

pub(super) fn from_env(mut builder: Builder) -> Result<Builder, Error> {
    const KERNELS: &str = "TRACING_GPU_KERNELS";
    if let Some(value) = env::read(KERNELS)? {
        builder.kernels.is_on = env::switch(KERNELS, &value)?;
    }
    builder.kernels.path = env::read("TRACING_GPU_CUPTI")?.map(PathBuf::from);
    Ok(builder)
}
