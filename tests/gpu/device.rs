//! The GPU as the checks use it, with no profiler involved.

use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{
    CudaContext, CudaEvent, CudaFunction, CudaGraph, CudaStream, LaunchConfig, PushKernelArg, sys,
};
use cudarc::nvrtc::Ptx;

use crate::Fallible;
use crate::figures::median;

pub struct Device {
    pub context: Arc<CudaContext>,
    pub spin: CudaFunction,
    pub saxpy: CudaFunction,
}

impl Device {
    pub fn open() -> Fallible<Self> {
        // cudarc would panic on its first call.
        // SAFETY: the driver's initialisers are safe to run at any time.
        if !unsafe { sys::is_culib_present() } {
            return Err("no CUDA driver (libcuda) was found".into());
        }
        let context = CudaContext::new(0).map_err(|error| format!("cannot use GPU 0: {error}"))?;
        let ptx = Ptx::from_src(include_str!("../../examples/kernels.ptx"));
        let module = (context.load_module(ptx))
            .map_err(|error| format!("the driver cannot compile the kernels: {error}"))?;
        let (spin, saxpy) = (module.load_function("spin")?, module.load_function("saxpy")?);
        Ok(Self { context, spin, saxpy })
    }

    /// A non-blocking stream, past the cost of its first launch.
    pub fn stream(&self) -> Fallible<Arc<CudaStream>> {
        let stream = self.context.new_stream()?;
        self.warm_up(&stream)?;
        Ok(stream)
    }

    pub fn warm_up(&self, stream: &CudaStream) -> Fallible {
        self.spin(stream, Duration::from_millis(1))?;
        Ok(stream.synchronize()?)
    }

    /// It has one thread, so kernels on other streams can run beside it.
    pub fn spin(&self, stream: &CudaStream, time: Duration) -> Fallible {
        let ns = time.as_nanos() as u64;
        let one = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the kernel takes one u64, and touches no memory.
        unsafe { stream.launch_builder(&self.spin).arg(&ns).launch(one) }?;
        Ok(())
    }

    /// Keeps the stream busy while the host queues what is to be measured. That then runs back to
    /// back, and the host's launch times are no part of it.
    pub fn hold(&self, stream: &CudaStream) -> Fallible {
        self.spin(stream, Duration::from_millis(5))
    }

    pub fn timing_event(&self) -> Fallible<CudaEvent> {
        Ok(self.context.new_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT))?)
    }

    /// The usual way to time a kernel: two events and a synchronise.
    pub fn time_plainly(
        &self,
        stream: &CudaStream,
        [start, end]: &[CudaEvent; 2],
        time: Duration,
    ) -> Fallible<Duration> {
        start.record(stream)?;
        self.spin(stream, time)?;
        end.record(stream)?;
        time_between(start, end)
    }

    /// How far a spin may be from its nominal length: a step of `%globaltimer`, which differs
    /// widely between GPUs, and the time to start and end a kernel.
    ///
    /// A spin of 1 ns lasts until the timer's next step. The first of two lines the second up with
    /// a step, so that it takes a whole one.
    pub fn spin_error(&self, stream: &CudaStream) -> Fallible<Duration> {
        let (events, least) =
            ([self.timing_event()?, self.timing_event()?], Duration::from_nanos(1));
        let sample = |_| {
            self.hold(stream)?;
            self.spin(stream, least)?;
            self.time_plainly(stream, &events, least)
        };
        Ok(median((0..5).map(sample).collect::<Fallible<_>>()?))
    }
}

/// Waits for `end`, and gives the time on the GPU from `start` to it.
pub fn time_between(start: &CudaEvent, end: &CudaEvent) -> Fallible<Duration> {
    end.synchronize()?;
    Ok(Duration::try_from_secs_f64(f64::from(start.elapsed_ms(end)?) / 1e3)?)
}

/// Captures what `work` launches on the stream, in global mode, and instantiates the graph.
pub fn capture(stream: &Arc<CudaStream>, work: impl FnOnce() -> Fallible) -> Fallible<CudaGraph> {
    stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    let launched = work();
    let graph = stream.end_capture(sys::CUgraphInstantiate_flags(0));
    launched.map_err(|error| format!("during the capture: {error}"))?;
    Ok(graph.map_err(|error| format!("the capture was ruined: {error}"))?.ok_or("no graph")?)
}
