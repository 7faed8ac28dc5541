//! A matrix product through cuBLAS, which is loaded at run time.

use std::ffi::{c_int, c_void};
use std::sync::Arc;

use cudarc::driver::{CudaSlice, CudaStream, DevicePtrMut, sys};
use libloading::Library;

use crate::{Fallible, machine};

const SIDE: c_int = 2048;
const MATRIX_BYTES: usize = 4 * (SIDE * SIDE) as usize;

type Handle = *mut c_void;
type Create = unsafe extern "C" fn(*mut Handle) -> c_int;
type SetStream = unsafe extern "C" fn(Handle, sys::CUstream) -> c_int;
#[rustfmt::skip]
type Multiply = unsafe extern "C" fn(
    Handle, c_int, c_int, c_int, c_int, c_int, *const f32, u64, c_int, u64, c_int, *const f32, u64, c_int,
) -> c_int;

pub struct Cublas {
    handle: Handle,
    multiply: Multiply,
    /// The address of the input. The output follows it.
    input: u64,
    _matrices: CudaSlice<u8>,
}

/// A cuBLAS of a later major version than the driver's would load, and then fail to start.
fn load() -> Fallible<&'static Library> {
    let (driver_major, _) = machine::driver_version()?;
    let mut problems = Vec::new();
    for major in (12..=driver_major).rev() {
        // SAFETY: its initialisers are safe to run at any time.
        match unsafe { Library::new(format!("libcublas.so.{major}")) } {
            Ok(library) => return Ok(Box::leak(Box::new(library))),
            Err(error) => problems.push(format!("{error:?}")),
        }
    }
    let problems = problems.join("; ");
    Err(format!("put a cuBLAS for this driver on LD_LIBRARY_PATH ({problems})").into())
}

fn check(status: c_int) -> Fallible {
    if status == 0 { Ok(()) } else { Err(format!("cuBLAS gave error {status}").into()) }
}

impl Cublas {
    pub fn open(stream: &Arc<CudaStream>) -> Fallible<Self> {
        let library = load()?;
        println!("  cuBLAS: {}", machine::loaded_library("libcublas.so")?.display());
        let mut matrices = stream.alloc_zeros::<u8>(2 * MATRIX_BYTES)?;
        let input = matrices.device_ptr_mut(stream).0;
        let mut handle = std::ptr::null_mut();
        // SAFETY: these are the signatures in `cublas_api.h`, and the matrices keep the stream alive.
        let multiply = unsafe {
            check(library.get::<Create>("cublasCreate_v2")?(&mut handle))?;
            check(library.get::<SetStream>("cublasSetStream_v2")?(handle, stream.cu_stream()))?;
            *library.get::<Multiply>("cublasSgemm_v2")?
        };
        Ok(Self { handle, multiply, input, _matrices: matrices })
    }

    /// Queues the square of the input on the stream.
    pub fn multiply(&self) -> Fallible {
        let Self { handle, multiply, input, .. } = *self;
        let output = input + MATRIX_BYTES as u64;
        // SAFETY: both matrices are that large, and are freed on the stream that uses them.
        check(unsafe {
            multiply(
                handle, 0, 0, SIDE, SIDE, SIDE, &1.0, input, SIDE, input, SIDE, &0.0, output, SIDE,
            )
        })
    }
}
