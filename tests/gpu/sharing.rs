//! Set-ups in which the collector cannot have the GPU as it normally does. A figure may then be
//! missing, but it must not be wrong, and the program must go on as before.

use std::ffi::{c_int, c_uint, c_void};
use std::path::Path;
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUresult};
use tracing::info_span;

use crate::Fallible;
use crate::figures::{ROUNDS, assert_all, is_close, is_under, ms, series};
use crate::rig::Rig;

/// With one connection all streams share one queue, so the event that ties the two clocks together
/// waits behind the program's kernels.
pub fn one_connection_gives_no_wrong_delay(_: &Path) -> Fallible {
    // SAFETY: the process has no other thread yet.
    unsafe { std::env::set_var("CUDA_DEVICE_MAX_CONNECTIONS", "1") };
    let rig = Rig::new()?;
    let rounds = rig.rounds(|| {
        rig.spin(ms(200))?;
        info_span!("behind").in_scope(|| rig.spin(ms(10)))
    })?;
    let delays = rounds.0.iter().filter_map(|round| series(round, "behind").mean_queue_delay());
    let mut comparisons: Vec<bool> =
        delays.map(|delay| is_close("queue delay", delay, ms(200), rig.spin_error)).collect();
    println!("  {} of {ROUNDS} rounds have a queue delay", comparisons.len());
    comparisons.push(is_close("GPU time", rounds.time("behind"), ms(10), rig.spin_error));
    assert_all(&comparisons);
    Ok(())
}

/// A green context may be current on one thread only, and here the program's thread keeps it.
pub fn a_green_context_is_timed_or_counted_as_failed(rig: &Rig) -> Fallible {
    extern "C" fn occupy(_: *mut c_void) {
        std::thread::sleep(ms(20));
    }
    let green = GreenStream::new(rig.device.context.cu_device())?;
    // SAFETY: the context is live.
    unsafe { sys::cuCtxSetCurrent(green.context as _) }.result()?;
    rig.profiler.attach(&green)?;
    for _ in 0..ROUNDS {
        // SAFETY: the stream is live, and the function makes no driver call.
        let launch =
            || unsafe { sys::cuLaunchHostFunc(green.stream as _, Some(occupy), null_mut()) };
        info_span!("work").in_scope(launch).result()?;
        // SAFETY: the stream is live.
        unsafe { sys::cuStreamSynchronize(green.stream as _) }.result()?;
    }
    let mut current = null_mut();
    // SAFETY: the pointer is to a live local.
    unsafe { sys::cuCtxGetCurrent(&mut current) }.result()?;
    assert_eq!(current as usize, green.context, "the program's context was changed");

    let snapshot = rig.collected()?;
    let (work, health) = (series(&snapshot, "work"), snapshot.health());
    println!("  {} of {ROUNDS} entries were timed; {:?}", work.gpu_entries(), health.gpu_error);
    assert_eq!(work.gpu_entries() + health.gpu_failed, ROUNDS as u64);
    if let Some(time) = work.gpu_time() {
        let mean = time / u32::try_from(work.gpu_entries())?;
        assert_all(&[is_under("error in the time", mean.abs_diff(ms(20)), ms(2))]);
    }
    Ok(())
}

/// A stream of a green context that has all the device's processors, and is never destroyed.
#[derive(Clone)]
struct GreenStream {
    context: usize,
    stream: usize,
}

/// Calls a driver function that is newer than the version of CUDA that the tests are built for.
macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*)) => {{
        let name = stringify!($name);
        let function = sys::culib().get::<unsafe extern "C" fn($($type),*) -> CUresult>(name.as_bytes());
        function.map_err(|_| format!("{name} needs a driver for CUDA 12.5"))?($($argument),*).result()
    }};
}

impl GreenStream {
    fn new(device: c_int) -> Fallible<Self> {
        type Handle = *mut c_void;
        const RESOURCE_TYPE_SM: c_uint = 1;
        const DEFAULT_STREAM: c_uint = 1;
        const NON_BLOCKING: c_uint = 1;
        // This has more room than a `CUdevResource` needs.
        let mut resource = [0_u64; 128];
        let resource = resource.as_mut_ptr();
        let [mut description, mut green, mut context, mut stream]: [Handle; 4] = [null_mut(); 4];
        // SAFETY: these are the functions' types, and each pointer is to a live local.
        unsafe {
            call!(cuDeviceGetDevResource(device => c_int, resource => *mut u64, RESOURCE_TYPE_SM => c_uint))?;
            call!(cuDevResourceGenerateDesc(&mut description => *mut Handle, resource => *mut u64, 1 => c_uint))?;
            call!(cuGreenCtxCreate(&mut green => *mut Handle, description => Handle, device => c_int, DEFAULT_STREAM => c_uint))?;
            call!(cuCtxFromGreenCtx(&mut context => *mut Handle, green => Handle))?;
            call!(cuGreenCtxStreamCreate(&mut stream => *mut Handle, green => Handle, NON_BLOCKING => c_uint, 0 => c_int))?;
        }
        Ok(Self { context: context as usize, stream: stream as usize })
    }
}

// SAFETY: the stream belongs to the context, and both live to the end of the process.
unsafe impl tracing_gpu::Stream for GreenStream {
    fn raw_context(&self) -> *mut c_void {
        self.context as _
    }

    fn raw_stream(&self) -> *mut c_void {
        self.stream as _
    }
}
