//! Times the compute and render passes of [wgpu], and credits each to the [`tracing`] span in which
//! it was encoded. The passes appear as kernels in every output of [`tracing_gpu`].
//!
//! ```
//! # fn main() -> Result<(), Box<dyn std::error::Error>> { pollster::block_on(async {
//! let profiler = tracing_gpu::init()?;
//! let adapter = wgpu::Instance::default().request_adapter(&Default::default()).await?;
//! let (device, queue) = adapter.request_device(&wgpu::DeviceDescriptor {
//!     required_features: adapter.features() & wgpu::Features::TIMESTAMP_QUERY,
//!     ..Default::default()
//! }).await?;
//! let timer = tracing_gpu_wgpu::Timer::new(&profiler, &device, &queue);
//!
//! tracing::info_span!("frame").in_scope(|| {
//!     let mut encoder = device.create_command_encoder(&Default::default());
//!     let pass = timer.pass("blur", &mut encoder);
//!     encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
//!         label: None,
//!         timestamp_writes: pass.compute(),
//!     });
//!     queue.submit([encoder.finish()]);
//! });
//!
//! // Later passes bring in the times of earlier ones. The last ones need this.
//! device.poll(wgpu::PollType::wait_indefinitely())?;
//! while let Some(commands) = timer.collect() {
//!     queue.submit([commands]);
//!     device.poll(wgpu::PollType::wait_indefinitely())?;
//! }
//! assert_eq!(profiler.finish()?.find("frame", &[]).unwrap().launches(), Some(1));
//! # Ok(()) }) }
//! ```
//!
//! A [`Timer`] never waits, polls or submits. It adds a few commands to the program's encoders, and
//! wgpu hands it the results during the program's own later calls to `submit` or `poll`.
//!
//! [`tracing`]: https://docs.rs/tracing

#![warn(unreachable_pub, missing_debug_implementations)]

mod batch;
mod batches;
mod encoded;
mod schedule;
mod timer;

pub use self::timer::{Pass, Timer};

/// Runs the manual's example as a test.
#[cfg(doctest)]
#[doc = include_str!("../../docs/wgpu.md")]
struct Manual;
