//! The device of `gpu.rs`, on the version of wgpu that wgpu-profiler uses.

#[allow(clippy::duplicate_mod)]
#[path = "gpu.rs"]
mod gpu;

use wgpu_profiler::{GpuProfiler, GpuProfilerSettings};
pub use wgpu30 as wgpu;

pub use self::gpu::Gpu;

impl Gpu {
    pub fn profiler(&self) -> GpuProfiler {
        let settings = GpuProfilerSettings { enable_debug_groups: false, ..Default::default() };
        GpuProfiler::new(&self.device, settings).unwrap()
    }

    pub fn timed(
        &self,
        profiler: &GpuProfiler,
        name: &str,
        encoder: &mut wgpu::CommandEncoder,
        length: u32,
    ) {
        let query = profiler.begin_pass_query(name, encoder);
        self.compute(encoder, length, query.compute_pass_timestamp_writes());
        profiler.end_query(encoder, query);
    }

    /// The seconds of each pass of the oldest frame whose times have come.
    pub fn take_frame(&self, profiler: &mut GpuProfiler) -> Vec<f64> {
        let passes = profiler.process_finished_frame(self.queue.get_timestamp_period());
        let times = passes.into_iter().flatten().map(|pass| pass.time.unwrap());
        times.map(|time| time.end - time.start).collect()
    }
}
