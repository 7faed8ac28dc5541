//! The methods that the `kernels` feature adds to the builder and the profiler.

use std::path::PathBuf;

use super::sources::Sources;
use super::{Builder, Profiler, variables};
use crate::base::warn;
use crate::snapshot::{Error, ErrorKind};

/// Settings of the `kernels` feature.
impl Builder {
    /// Sets whether every CUDA kernel, memory copy and memory set is timed, through CUPTI, and
    /// credited to the span that launched it. This needs no `attach`, and works with any binding to
    /// CUDA.
    ///
    /// With `true`, building the profiler starts the CUDA driver. So fork, and set variables such
    /// as `CUDA_VISIBLE_DEVICES`, before you build it. If CUPTI cannot be used, one warning says
    /// why, and the rest of the profiler works as usual.
    ///
    /// A process can have only one user of CUPTI. So kernel timing stays off if
    /// `CUDA_INJECTION64_PATH` or `NV_COMPUTE_PROFILER_PERFWORKS_DIR` is set, as Nsight sets them.
    pub fn kernels(mut self, on: bool) -> Self {
        self.kernels.is_on = on;
        self
    }

    /// Sets the path of CUPTI's library. You need this only if the library is neither on the
    /// loader's path nor under `/usr/local/cuda`.
    ///
    /// Without a path, the profiler takes a copy that the process has already loaded, or else
    /// `libcupti.so.13` or `libcupti.so.12`.
    pub fn cupti_path(mut self, path: impl Into<PathBuf>) -> Self {
        self.kernels.cupti_path = Some(path.into());
        self
    }
}

impl Profiler {
    /// Turns [kernel timing](Builder::kernels) on or off. The totals so far stay. Turning it on for
    /// the first time can take seconds.
    ///
    /// # Errors
    ///
    /// If the driver or CUPTI is missing, if another tool is using CUPTI, or after
    /// [`finish`](Self::finish).
    pub fn set_kernels(&self, on: bool) -> Result<(), Error> {
        let Some(sources) = self.sources() else { return Ok(()) };
        sources.set_kernels(on)
    }
}

impl Sources {
    pub(super) fn set_kernels(&self, on: bool) -> Result<(), Error> {
        let caution =
            self.kernels.switch(on).map_err(|problem| Error::new(ErrorKind::Cuda, problem))?;
        if let Some(caution) = caution {
            warn(caution);
        }
        Ok(())
    }
}

pub(super) fn from_env(mut builder: Builder) -> Result<Builder, Error> {
    const KERNELS: &str = "TRACING_GPU_KERNELS";
    if let Some(value) = variables::read(KERNELS)? {
        builder.kernels.is_on = variables::parse_on_or_off(KERNELS, &value)?;
    }
    builder.kernels.cupti_path = variables::read("TRACING_GPU_CUPTI")?.map(PathBuf::from);
    Ok(builder)
}
