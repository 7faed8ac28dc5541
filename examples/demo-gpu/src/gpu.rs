//! The device, its matrices, and the launching of a kernel. Only the `timer` is there for the profiler.

use std::collections::HashMap;

use tracing_gpu::Profiler;
use tracing_gpu_wgpu::Timer;
use wgpu::BufferUsages;
use wgpu::util::{BufferInitDescriptor, DeviceExt};

use crate::Fallible;

const KERNELS: [&str; 5] = ["matmul", "matmul_relu", "scores", "weighted_mean", "add_tanh"];
const WORKGROUP_SIZE: u32 = 64;

pub struct Gpu {
    device: wgpu::Device,
    queue: wgpu::Queue,
    timer: Timer,
    pipelines: HashMap<&'static str, wgpu::ComputePipeline>,
}

pub struct Matrix {
    buffer: wgpu::Buffer,
    rows: u32,
    columns: u32,
}

impl Gpu {
    /// It reads wgpu's variables, such as `WGPU_BACKEND` and `WGPU_ADAPTER_NAME`.
    pub async fn new(profiler: &Profiler) -> Fallible<Self> {
        let instance =
            wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle_from_env());
        let adapter = wgpu::util::initialize_adapter_from_env_or_default(&instance, None).await?;
        let required_features = adapter.features() & wgpu::Features::TIMESTAMP_QUERY;
        let descriptor = wgpu::DeviceDescriptor { required_features, ..Default::default() };
        let (device, queue) = adapter.request_device(&descriptor).await?;
        let timer = Timer::new(profiler, &device, &queue);

        let module = device.create_shader_module(wgpu::include_wgsl!("transformer.wgsl"));
        let pipeline = |kernel| {
            device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(kernel),
                layout: None,
                module: &module,
                entry_point: Some(kernel),
                compilation_options: Default::default(),
                cache: None,
            })
        };
        let pipelines = KERNELS.map(|kernel| (kernel, pipeline(kernel))).into();
        Ok(Self { device, queue, timer, pipelines })
    }

    pub fn name(&self) -> String {
        self.device.adapter_info().name
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    fn storage(&self, contents: &[u8]) -> wgpu::Buffer {
        self.device.create_buffer_init(&BufferInitDescriptor {
            label: None,
            contents,
            usage: BufferUsages::STORAGE,
        })
    }

    fn empty(&self, size: u64, usage: BufferUsages) -> wgpu::Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        })
    }

    pub fn upload(&self, values: &[f32], columns: usize) -> Matrix {
        let buffer = self.storage(bytemuck::cast_slice(values));
        Matrix { buffer, rows: (values.len() / columns) as u32, columns: columns as u32 }
    }

    /// Encodes a pass that runs one kernel, whose result has a row for each of `a`'s.
    pub fn launch(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        kernel: &str,
        [a, b]: [&Matrix; 2],
        columns: usize,
    ) -> Matrix {
        let (rows, columns, pipeline) = (a.rows, columns as u32, &self.pipelines[kernel]);
        let shape = self.storage(bytemuck::cast_slice(&[rows, a.columns, columns]));
        let out = self
            .empty(u64::from(4 * rows * columns), BufferUsages::STORAGE | BufferUsages::COPY_SRC);
        let buffers = (0..).zip([&shape, &a.buffer, &b.buffer, &out]);
        let entries = buffers.map(|(binding, buffer)| wgpu::BindGroupEntry {
            binding,
            resource: buffer.as_entire_binding(),
        });
        let bindings = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &pipeline.get_bind_group_layout(0),
            entries: &Vec::from_iter(entries),
        });

        // The pass is credited to the span that is current here.
        let timed = self.timer.pass(kernel, encoder);
        let mut pass = encoder.begin_compute_pass(&wgpu::ComputePassDescriptor {
            label: None,
            timestamp_writes: timed.compute(),
        });
        pass.set_pipeline(pipeline);
        pass.set_bind_group(0, &bindings, &[]);
        pass.dispatch_workgroups(columns / WORKGROUP_SIZE, rows, 1);
        Matrix { buffer: out, rows, columns }
    }

    /// Submits the encoder, and waits for this result of it.
    pub fn read(&self, mut encoder: wgpu::CommandEncoder, matrix: &Matrix) -> Fallible<Vec<f32>> {
        let copy =
            self.empty(matrix.buffer.size(), BufferUsages::COPY_DST | BufferUsages::MAP_READ);
        encoder.copy_buffer_to_buffer(&matrix.buffer, 0, &copy, 0, None);
        encoder.map_buffer_on_submit(&copy, wgpu::MapMode::Read, .., drop);
        self.queue.submit([encoder.finish()]);
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        Ok(bytemuck::pod_collect_to_vec(&copy.get_mapped_range(..)?))
    }

    /// Brings in the times of the last passes, which no later pass has fetched.
    pub fn collect_times(&self) -> Fallible {
        self.device.poll(wgpu::PollType::wait_indefinitely())?;
        while let Some(commands) = self.timer.collect() {
            self.queue.submit([commands]);
            self.device.poll(wgpu::PollType::wait_indefinitely())?;
        }
        Ok(())
    }
}
