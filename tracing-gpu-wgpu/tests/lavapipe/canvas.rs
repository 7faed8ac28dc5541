//! Render passes of a known length.

const SHADER: &str = "
    @vertex fn vertex(@builtin(vertex_index) corner: u32) -> @builtin(position) vec4f {
        return vec4f(f32(corner & 1u) * 4 - 1, f32(corner >> 1u) * 4 - 1, 0, 1);
    }

    @fragment fn fragment(@builtin(position) at: vec4f) -> @location(0) vec4f {
        var x = at.x + at.y;
        for (var i = 0; i < 100; i++) { x = fract(x * 1.7 + 0.1); }
        return vec4f(x, 0, 0, 0.5);
    }
";

pub struct Canvas {
    render: wgpu::RenderPipeline,
    target: wgpu::TextureView,
}

impl Canvas {
    pub fn new(device: &wgpu::Device) -> Self {
        let source = wgpu::ShaderSource::Wgsl(SHADER.into());
        let module =
            &device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
        let format = wgpu::TextureFormat::Rgba8Unorm;
        let blended = wgpu::ColorTargetState {
            blend: Some(wgpu::BlendState::ALPHA_BLENDING),
            ..format.into()
        };
        let render = device.create_render_pipeline(&wgpu::RenderPipelineDescriptor {
            label: None,
            layout: None,
            vertex: wgpu::VertexState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                buffers: &[],
            },
            fragment: Some(wgpu::FragmentState {
                module,
                entry_point: None,
                compilation_options: Default::default(),
                targets: &[Some(blended)],
            }),
            primitive: Default::default(),
            depth_stencil: None,
            multisample: Default::default(),
            multiview_mask: None,
            cache: None,
        });
        let texture = device.create_texture(&wgpu::TextureDescriptor {
            label: None,
            size: wgpu::Extent3d { width: 64, height: 64, depth_or_array_layers: 1 },
            mip_level_count: 1,
            sample_count: 1,
            dimension: wgpu::TextureDimension::D2,
            format,
            usage: wgpu::TextureUsages::RENDER_ATTACHMENT,
            view_formats: &[],
            texture_binding_view_dimension: None,
        });
        Self { render, target: texture.create_view(&Default::default()) }
    }

    /// Encodes a render pass that fills its target `length` times.
    pub fn draw(
        &self,
        encoder: &mut wgpu::CommandEncoder,
        length: u32,
        timestamp_writes: Option<wgpu::RenderPassTimestampWrites<'_>>,
    ) {
        let attachment = wgpu::RenderPassColorAttachment {
            view: &self.target,
            depth_slice: None,
            resolve_target: None,
            ops: Default::default(),
        };
        let mut pass = encoder.begin_render_pass(&wgpu::RenderPassDescriptor {
            color_attachments: &[Some(attachment)],
            timestamp_writes,
            ..Default::default()
        });
        pass.set_pipeline(&self.render);
        pass.draw(0..3, 0..length);
    }
}
