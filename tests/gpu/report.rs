//! Profiles a small model server with everything on, and writes its report in each form.
//!
//! A request has a prefill, which multiplies matrices through cuBLAS, and then steps of decoding,
//! each of which replays a graph and reads a token back. One request waits for a slow cache.

use std::path::Path;
use std::sync::Arc;
use std::thread::sleep;

use cudarc::driver::{CudaGraph, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};
use tracing::{info_span, instrument};

use crate::Fallible;
use crate::cublas::Cublas;
use crate::device::{Device, capture};
use crate::figures::{assert_all, is_equal, ms, us};

const FILES: [&str; 4] = ["report.txt", "report.json", "report.html", "report.pftrace"];
const REQUESTS: u64 = 100;
const SLOW_REQUEST: u64 = 77;
const TOKENS: u64 = 8;
const LAYERS: u64 = 4;
const LENGTH: u32 = 1 << 22;

struct Model {
    device: Device,
    stream: Arc<CudaStream>,
    cublas: Option<Cublas>,
    weights: CudaSlice<f32>,
    activations: CudaSlice<f32>,
}

impl Model {
    #[instrument(skip_all)]
    fn load() -> Fallible<Self> {
        let device = Device::open()?;
        // SAFETY: there is one stream, so cudarc need not order the uses of memory with events.
        unsafe { device.context.disable_event_tracking() };
        let stream = device.stream()?;
        // A report without cuBLAS is still worth having, and `cublas_is_seen` fails in that case.
        let cublas = Cublas::open(&stream)
            .inspect_err(|error| println!("  a spin takes the place of cuBLAS: {error}"))
            .ok();
        let weights = stream.clone_htod(&vec![0.5; LENGTH as usize])?;
        let activations = stream.alloc_zeros(LENGTH as usize)?;
        Ok(Self { device, stream, cublas, weights, activations })
    }

    #[instrument(skip_all)]
    fn matmul(&self) -> Fallible {
        match &self.cublas {
            Some(cublas) => cublas.multiply(),
            None => self.device.spin(&self.stream, us(400)),
        }
    }

    #[instrument(skip_all)]
    fn mlp(&mut self) -> Fallible {
        let mut launch = self.stream.launch_builder(&self.device.saxpy);
        launch.arg(&LENGTH).arg(&0.25_f32).arg(&self.weights).arg(&mut self.activations);
        // SAFETY: these are the kernel's parameters, and both vectors have `LENGTH` elements.
        unsafe { launch.launch(LaunchConfig::for_num_elems(LENGTH)) }?;
        Ok(())
    }

    #[instrument(skip_all, fields(phase = "prefill"))]
    fn prefill(&mut self, prompt: &[f32]) -> Fallible {
        info_span!("upload").in_scope(|| self.stream.memcpy_htod(prompt, &mut self.activations))?;
        for _ in 0..LAYERS {
            let _layer = info_span!("layer").entered();
            self.matmul()?;
            self.mlp()?;
        }
        Ok(())
    }

    #[instrument(skip_all)]
    fn capture_decoding(&mut self) -> Fallible<CudaGraph> {
        capture(&self.stream.clone(), || {
            for _ in 0..LAYERS {
                let _layer = info_span!("layer").entered();
                info_span!("attention").in_scope(|| self.device.spin(&self.stream, us(100)))?;
                self.mlp()?;
            }
            Ok(())
        })
    }

    #[instrument(skip_all)]
    fn sample(&self) -> Fallible {
        let mut logits = vec![0.0; 32_000];
        self.stream.memcpy_dtoh(&self.activations.slice(..logits.len()), &mut logits)?;
        Ok(self.stream.synchronize()?)
    }

    #[instrument(name = "request", skip(self, decoding))]
    fn serve(&mut self, request_id: u64, decoding: &CudaGraph) -> Fallible {
        info_span!("tokenize").in_scope(|| sleep(ms(2)));
        if request_id == SLOW_REQUEST {
            info_span!("cache_miss").in_scope(|| sleep(ms(400)));
        }
        self.prefill(&vec![1.0; 1 << 16])?;
        for _ in 0..TOKENS {
            info_span!("decode", phase = "decode").in_scope(|| decoding.launch())?;
            self.sample()?;
        }
        Ok(())
    }
}

pub fn of_a_small_server_is_written(folder: &Path) -> Fallible {
    let mut builder = crate::rig::builder().kernels(true).sample_devices(true).gpu_budget(0.01);
    builder = builder.device_interval(ms(100)).label("phase").detail("request_id");
    for file in FILES {
        builder = builder.report_file(folder.join(file));
    }
    let profiler = builder.init()?;

    let mut model = Model::load()?;
    // cuBLAS loads its kernels at their first use.
    info_span!("warm_up").in_scope(|| model.matmul())?;
    let decoding = model.capture_decoding()?;
    profiler.attach(&model.stream)?;
    for request_id in 0..REQUESTS {
        model.serve(request_id, &decoding)?;
    }
    // This leaves a report behind even if `finish` should hang.
    profiler.flush()?;
    let snapshot = profiler.finish()?;

    for file in FILES {
        println!("  {file}: {} bytes", std::fs::metadata(folder.join(file))?.len());
    }
    let in_decoding = |span| snapshot.find(span, &[("phase", "decode")])?.launches();
    let layers = REQUESTS * TOKENS * LAYERS;
    assert_all(&[
        is_equal("kernels in decode", in_decoding("decode").unwrap_or(0), 2 * layers),
        is_equal("kernels in its attention", in_decoding("attention").unwrap_or(0), layers),
    ]);
    assert!(snapshot.health().is_clean(), "{:?}", snapshot.health());
    Ok(())
}
