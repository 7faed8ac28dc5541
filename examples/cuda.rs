//! Times kernels and copies on two streams, in one phase that the GPU limits and one that the
//! host limits. It needs NVIDIA's driver, and no toolkit.
//!
//! `cargo run --release --features cuda --example cuda`

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg, sys,
};
use cudarc::nvrtc::Ptx;
use tracing::instrument;
use tracing_gpu::{Builder, Unit};

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

const BATCHES: usize = 16;
const LENGTH: usize = 1 << 18;
const FACTOR: f32 = 2.0;

struct Pipeline {
    compute: Arc<CudaStream>,
    copy: Arc<CudaStream>,
    spin: CudaFunction,
    saxpy: CudaFunction,
    /// One for each batch. With one for all, an upload would wait for the kernel before it.
    inputs: Vec<CudaSlice<f32>>,
    sum: CudaSlice<f32>,
}

impl Pipeline {
    fn new(context: &Arc<CudaContext>) -> Fallible<Self> {
        let module = context.load_module(Ptx::from_src(include_str!("kernels.ptx")))?;
        let (compute, copy) = (context.new_stream()?, context.new_stream()?);
        let inputs = (0..BATCHES).map(|_| copy.alloc_zeros(LENGTH)).collect::<Result<_, _>>()?;
        let sum = compute.alloc_zeros(LENGTH)?;
        let (spin, saxpy) = (module.load_function("spin")?, module.load_function("saxpy")?);
        context.synchronize()?;
        Ok(Self { compute, copy, spin, saxpy, inputs, sum })
    }

    /// The host queues every batch in a few milliseconds, and the GPU is left to work them off.
    #[instrument(skip_all)]
    fn heavy_kernels(&mut self) -> Fallible {
        let values = vec![1.0; LENGTH];
        for batch in 0..BATCHES {
            self.upload(batch, &values)?;
            self.saxpy(batch)?;
            self.spin(Duration::from_millis(10))?;
        }
        Ok(())
    }

    /// The GPU is done with each batch long before the host has the next.
    #[instrument(skip_all)]
    fn slow_loader(&mut self) -> Fallible {
        for batch in 0..BATCHES {
            self.upload(batch, &load())?;
            self.saxpy(batch)?;
        }
        Ok(())
    }

    #[instrument(skip_all, fields(gpu.stream = "copy", bytes = size_of_val(values)))]
    fn upload(&mut self, batch: usize, values: &[f32]) -> Fallible {
        Ok(self.copy.memcpy_htod(values, &mut self.inputs[batch])?)
    }

    #[instrument(skip_all, fields(gpu.stream = "copy", bytes = self.sum.num_bytes()))]
    fn download(&self) -> Fallible<Vec<f32>> {
        let values = self.copy.clone_dtoh(&self.sum)?;
        self.copy.synchronize()?;
        Ok(values)
    }

    /// It reads two vectors and writes one. cudarc makes it wait for the batch's upload.
    #[instrument(skip_all, fields(bytes = 3 * self.sum.num_bytes()))]
    fn saxpy(&mut self, batch: usize) -> Fallible {
        let length = LENGTH as u32;
        let mut launch = self.compute.launch_builder(&self.saxpy);
        launch.arg(&length).arg(&FACTOR).arg(&self.inputs[batch]).arg(&mut self.sum);
        // SAFETY: these are the kernel's parameters, and both vectors have `length` elements.
        unsafe { launch.launch(LaunchConfig::for_num_elems(length)) }?;
        Ok(())
    }

    /// Stands for a long kernel, and takes the same time on any GPU.
    #[instrument(skip_all)]
    fn spin(&self, time: Duration) -> Fallible {
        let ns = time.as_nanos() as u64;
        let one = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the kernel takes one u64, and touches no memory.
        unsafe { self.compute.launch_builder(&self.spin).arg(&ns).launch(one) }?;
        Ok(())
    }
}

/// Stands for reading a batch from disk. It launches nothing, so it needs no events.
#[instrument(fields(gpu.timing = false))]
fn load() -> Vec<f32> {
    std::thread::sleep(Duration::from_millis(5));
    vec![1.0; LENGTH]
}

fn open_gpu() -> Fallible<Arc<CudaContext>> {
    // cudarc would panic on its first call.
    // SAFETY: the driver's initialisers are safe to run at any time.
    if !unsafe { sys::is_culib_present() } {
        return Err("this example needs an NVIDIA GPU, and no CUDA driver was found".into());
    }
    CudaContext::new(0).map_err(|error| format!("cannot use GPU 0: {error}").into())
}

fn run() -> Fallible {
    let context = open_gpu()?;
    let mut pipeline = Pipeline::new(&context)?;

    let profiler = Builder::from_env()?.quantity("bytes", Unit::Bytes).init()?;
    profiler.attach(&pipeline.compute)?;
    profiler.name_stream("copy", &pipeline.copy)?;

    // The profiler needs neither wait. They keep one phase's queue out of the next one's figures.
    pipeline.heavy_kernels()?;
    context.synchronize()?;
    pipeline.slow_loader()?;
    context.synchronize()?;
    let sum = pipeline.download()?;

    let expected = FACTOR * (2 * BATCHES) as f32;
    let right = sum.iter().filter(|&&value| value == expected).count();
    profiler.finish()?;
    if right != LENGTH {
        return Err(format!("only {right} of {LENGTH} sums are right").into());
    }
    println!("{}: all {LENGTH} sums are right.", context.name()?);
    Ok(())
}

fn main() -> ExitCode {
    run().map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
