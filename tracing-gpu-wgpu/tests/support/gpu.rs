//! A device on lavapipe, and passes of a known length. The module above says which version of wgpu
//! that is, since this file is built once for ours and once for wgpu-profiler's.

use std::sync::Mutex;

use super::wgpu;

/// Each step needs the one before, so a shader's time grows in line with its steps.
const SHADER: &str = "
    @group(0) @binding(0) var<storage, read_write> values: array<u32>;

    fn churn(seed: u32, steps: u32) -> u32 {
        var x = seed;
        for (var i = 0u; i < steps; i++) { x = (x ^ (x >> 7u)) * 747796405u + i; }
        return x;
    }

    @compute @workgroup_size(64) fn compute(@builtin(local_invocation_index) at: u32) {
        values[at] = churn(values[at], 1000u);
    }
";

pub struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    compute: wgpu::ComputePipeline,
    values: wgpu::BindGroup,
}

impl Gpu {
    pub fn new(features: wgpu::Features, is_validated: bool) -> Self {
        // Vulkan's loader is not safe to start on two threads at once.
        static STARTING: Mutex<()> = Mutex::new(());
        let _starting = STARTING.lock();
        let flags = if is_validated {
            wgpu::InstanceFlags::debugging()
        } else {
            wgpu::InstanceFlags::empty()
        };
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            flags,
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let options =
            wgpu::RequestAdapterOptions { force_fallback_adapter: true, ..Default::default() };
        let adapter = pollster::block_on(instance.request_adapter(&options))
            .expect("this needs lavapipe, which `make test-wgpu` installs");
        let descriptor =
            wgpu::DeviceDescriptor { required_features: features, ..Default::default() };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor)).unwrap();

        let source = wgpu::ShaderSource::Wgsl(SHADER.into());
        let module =
            &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let compute = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: None,
            layout: None,
            module,
            entry_point: None,
            compilation_options: Default::default(),
            cache: None,
        });
        let buffer = device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size: 256,
            usage: wgpu::BufferUsages::STORAGE,
            mapped_at_creation: false,
        });
        let values = device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &compute.get_bind_group_layout(0),
            entries: &[wgpu::BindGroupEntry { binding: 0, resource: buffer.as_entire_binding() }],
        });

        let gpu = Self { device, queue, compute, values };

        // The driver compiles a pipeline at its first use, which takes far longer than a pass.
        let mut encoder = gpu.encoder();
        gpu.compute(&mut encoder, 1, None);
        gpu.run(encoder);
        gpu
    }

    pub fn encoder(&self) -> wgpu::CommandEncoder {
        self.device.create_command_encoder(&Default::default())
    }

    /// Encodes a compute pass whose time is in proportion to `length`.
    pub fn compute(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        length: u32,
        timestamp_writes: Option<wgpu::ComputePassTimestampWrites<'_>>,
    ) {
        let mut pass = encoder
            .begin_compute_pass(&wgpu::ComputePassDescriptor { label: None, timestamp_writes });
        pass.set_pipeline(&self.compute);
        pass.set_bind_group(0, &self.values, &[]);
        pass.dispatch_workgroups(length, 1, 1);
    }

    pub fn wait(&self) {
        self.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
    }

    /// Submits the encoder, and waits for it.
    pub fn run(&self, encoder: wgpu::CommandEncoder) {
        self.queue.submit([encoder.finish()]);
        self.wait();
    }
}
