//! What the `cuda` feature adds to `cuda-raw`: the streams of cudarc 0.19.

use std::ffi::c_void;

use cudarc::driver::CudaStream;

use super::stream::Stream;

// SAFETY: a `CudaStream` holds its context, and destroys its stream only when it is dropped.
#[allow(unsafe_code)]
unsafe impl Stream for CudaStream {
    fn raw_context(&self) -> *mut c_void {
        self.context().cu_ctx().cast()
    }

    fn raw_stream(&self) -> *mut c_void {
        self.cu_stream().cast()
    }
}
