//! What each check starts with: a device, a global profiler, and an attached stream.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::CudaStream;
use tracing_gpu::{Builder, ProfilerGuard, Snapshot};

use crate::Fallible;
use crate::device::Device;
use crate::figures::{ROUNDS, Rounds};

/// A builder that takes the path of CUPTI from the environment, and no other setting.
pub fn builder() -> Builder {
    match std::env::var_os("TRACING_GPU_CUPTI") {
        Some(path) => tracing_gpu::builder().cupti_path(path),
        None => tracing_gpu::builder(),
    }
}

pub struct Rig {
    pub profiler: ProfilerGuard,
    pub stream: Arc<CudaStream>,
    pub device: Device,
    /// See [`Device::spin_error`].
    pub spin_error: Duration,
}

impl Rig {
    pub fn new() -> Fallible<Self> {
        let device = Device::open()?;
        let stream = device.stream()?;
        let spin_error = device.spin_error(&stream)?;
        let profiler = builder().init()?;
        profiler.attach(&stream)?;
        Ok(Self { profiler, stream, device, spin_error })
    }

    pub fn spin(&self, time: Duration) -> Fallible {
        self.device.spin(&self.stream, time)
    }

    pub fn hold(&self) -> Fallible {
        self.device.hold(&self.stream)
    }

    /// The totals once no entry is pending. It makes no driver call, so it is safe in a capture.
    pub fn collected(&self) -> Fallible<Snapshot> {
        let start = Instant::now();
        loop {
            let snapshot = self.profiler.snapshot();
            if snapshot.health().gpu_pending == 0 {
                return Ok(snapshot);
            }
            if start.elapsed() > Duration::from_secs(10) {
                return Err(format!("entries stay pending: {:?}", snapshot.health()).into());
            }
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// The totals of `work` alone, begun on an idle GPU. It fails if anything was lost.
    pub fn profile(&self, work: impl FnOnce() -> Fallible) -> Fallible<Snapshot> {
        self.device.context.synchronize()?;
        self.profiler.clear();
        work()?;
        let snapshot = self.collected()?;
        assert!(snapshot.health().is_clean(), "something was lost:\n{snapshot}");
        Ok(snapshot)
    }

    /// The totals once the GPU is idle and CUPTI has been asked for its records.
    pub fn flushed(&self) -> Fallible<Snapshot> {
        self.device.context.synchronize()?;
        self.profiler.flush()?;
        Ok(self.profiler.snapshot())
    }

    /// The totals of `work` alone, with kernel timing on. It fails if anything was lost.
    pub fn with_kernels(&self, work: impl FnOnce() -> Fallible) -> Fallible<Snapshot> {
        self.profiler.set_kernels(true)?;
        self.profile(|| {
            work()?;
            self.flushed().map(drop)
        })
    }

    pub fn rounds(&self, mut work: impl FnMut() -> Fallible) -> Fallible<Rounds> {
        (0..ROUNDS).map(|_| self.profile(&mut work)).collect::<Fallible<_>>().map(Rounds)
    }
}
