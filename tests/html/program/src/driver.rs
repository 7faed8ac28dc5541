//! The stand-in driver of `tests/libcuda`, whose clock moves only when it is told to.

use std::ffi::{c_int, c_void};
use std::sync::LazyLock;

use libloading::Library;

type Handle = *mut c_void;

/// Calls a function of the driver. Each argument is followed by its C type.
macro_rules! call {
    ($name:literal($($argument:expr => $kind:ty),*) -> $result:ty) => {
        // SAFETY: the types are those of `tests/libcuda/api.h`.
        unsafe {
            DRIVER.get::<unsafe extern "C" fn($($kind),*) -> $result>($name).unwrap()($($argument),*)
        }
    };
}

static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the stand-in has no initialiser that could do harm.
    unsafe { Library::new("libcuda.so.1") }.unwrap()
});

pub fn now() -> u64 {
    call!("test_now"() -> u64)
}

pub fn advance(ns: u64) {
    call!("test_advance"(ns => u64) -> ())
}

#[derive(Clone)]
pub struct Stream {
    context: usize,
    stream: usize,
}

impl Stream {
    pub fn create() -> Self {
        let [mut context, mut stream]: [Handle; 2] = [std::ptr::null_mut(); 2];
        let codes = [
            call!("cuInit"(0 => u32) -> c_int),
            call!("cuDevicePrimaryCtxRetain"(&mut context => *mut Handle, 0 => c_int) -> c_int),
            call!("cuCtxSetCurrent"(context => Handle) -> c_int),
            call!("cuStreamCreate"(&mut stream => *mut Handle, 1 => u32) -> c_int),
        ];
        assert_eq!(codes, [0; 4]);
        Self { context: context as usize, stream: stream as usize }
    }

    /// Queues a kernel that runs for this long.
    pub fn launch(&self, ns: u64) {
        assert_eq!(call!("test_launch"(self.stream as Handle => Handle, ns => u64) -> c_int), 0);
    }
}

// SAFETY: neither the context nor the stream is ever destroyed.
unsafe impl tracing_gpu::Stream for Stream {
    fn raw_context(&self) -> Handle {
        self.context as Handle
    }

    fn raw_stream(&self) -> Handle {
        self.stream as Handle
    }
}
