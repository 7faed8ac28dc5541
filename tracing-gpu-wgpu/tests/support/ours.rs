//! The device of `gpu.rs`, on the version of wgpu that we use.

#[path = "gpu.rs"]
mod gpu;

use tracing_gpu_wgpu::Timer;
// `gpu.rs` takes wgpu from here.
#[allow(clippy::single_component_path_imports)]
use wgpu;

pub use self::gpu::Gpu;

impl Gpu {
    pub fn timed(
        &self,
        timer: &Timer,
        name: &str,
        encoder: &mut wgpu::CommandEncoder,
        length: u32,
    ) {
        let pass = timer.pass(name, encoder);
        self.compute(encoder, length, pass.compute());
    }

    /// The manual's way to collect the last passes.
    pub fn collect_all(&self, timer: &Timer) {
        self.wait();
        while let Some(commands) = timer.collect() {
            self.queue.submit([commands]);
            self.wait();
        }
    }
}
