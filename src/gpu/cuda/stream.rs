//! The public trait through which a program gives us a CUDA stream, from any binding to CUDA.

use std::ffi::c_void;
use std::sync::Arc;

/// A CUDA stream that spans can be timed on.
///
/// With the `cuda` feature, `Arc<cudarc::driver::CudaStream>` of cudarc 0.19 is one. Implement it
/// for another binding's stream, or another version's.
///
/// # Safety
///
/// Both methods must always return the same handles, and the stream must belong to the context.
/// Both must stay valid for as long as the value or any clone of it lives. The profiler keeps a
/// clone until the stream's work is collected, and drops it on a thread of its own.
///
/// # Example: raw handles
///
/// ```
/// use std::ffi::c_void;
///
/// /// The legacy default stream of a context that is never destroyed.
/// #[derive(Clone)]
/// struct DefaultStream(usize);
///
/// // SAFETY: the context lives to the end of the process, and a null stream is always valid.
/// unsafe impl tracing_gpu::Stream for DefaultStream {
///     fn raw_context(&self) -> *mut c_void {
///         self.0 as *mut c_void
///     }
///
///     fn raw_stream(&self) -> *mut c_void {
///         std::ptr::null_mut()
///     }
/// }
/// ```
#[allow(unsafe_code)]
pub unsafe trait Stream: Send + Sync + 'static {
    /// The `CUcontext` of the stream.
    fn raw_context(&self) -> *mut c_void;

    /// The `CUstream` or `cudaStream_t`. It may be null or `CU_STREAM_LEGACY` for the legacy
    /// default stream, or `CU_STREAM_PER_THREAD`.
    fn raw_stream(&self) -> *mut c_void;
}

// SAFETY: the value lives as long as any clone of the `Arc`.
#[allow(unsafe_code)]
unsafe impl<T: Stream + ?Sized> Stream for Arc<T> {
    fn raw_context(&self) -> *mut c_void {
        T::raw_context(self)
    }

    fn raw_stream(&self) -> *mut c_void {
        T::raw_stream(self)
    }
}
