//! Other ways to launch a kernel than `cuLaunchKernel` on the main thread.

use std::ptr::null_mut;
use std::sync::Barrier;
use std::time::Duration;

use cudarc::driver::{CudaStream, sys};
use tracing::{Span, info_span};
use tracing_gpu::KernelKind;

use crate::Fallible;
use crate::cublas::Cublas;
use crate::figures::{assert_all, has_kernels, kernel_time, ms, us};
use crate::rig::Rig;

/// cuBLAS has a runtime of its own inside it, so only the driver's callbacks can see its launches.
pub fn cublas_is_seen(rig: &Rig) -> Fallible {
    let cublas = Cublas::open(&rig.stream)?;
    let snapshot = rig.with_kernels(|| info_span!("matmul").in_scope(|| cublas.multiply()))?;
    println!("  {:.1?} in matmul", kernel_time(&snapshot, "matmul"));
    for row in snapshot.kernels() {
        println!("  {}", row.name());
        assert!(row.span().is_some() && !row.name().starts_with("_Z"));
    }
    assert!(snapshot.kernels().iter().any(|row| row.kind() == KernelKind::Kernel));
    Ok(())
}

/// The threads launch at once, so their ids are mixed. Their kernels differ in length, so a kernel
/// that went to the other thread's span would show in the times.
pub fn a_second_thread_is_seen(rig: &Rig) -> Fallible {
    const LAUNCHES: u32 = 300;
    let (other_stream, start) = (rig.device.stream()?, Barrier::new(2));
    let launch_all = |span: Span, stream: &CudaStream, time: Duration| {
        let _entered = span.enter();
        start.wait();
        (0..LAUNCHES).try_for_each(|_| rig.device.spin(stream, time))
    };
    rig.profiler.detach();
    let snapshot = rig.with_kernels(|| {
        std::thread::scope(|scope| {
            let second = scope.spawn(|| launch_all(info_span!("second"), &other_stream, us(600)));
            launch_all(info_span!("first"), &rig.stream, us(200))?;
            second.join().map_err(|_| "the second thread panicked")?
        })
    })?;
    assert_all(&[
        has_kernels(&snapshot, "first", LAUNCHES, us(200), rig.spin_error),
        has_kernels(&snapshot, "second", LAUNCHES, us(600), rig.spin_error),
    ]);
    Ok(())
}

/// Triton and CUTLASS launch this way, since it takes attributes such as the size of a cluster.
pub fn launch_kernel_ex_is_seen(rig: &Rig) -> Fallible {
    let priority = sys::CUlaunchAttribute {
        id: sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PRIORITY,
        pad: [0; 4],
        value: sys::CUlaunchAttributeValue { pad: [0; 64] },
    };
    let snapshot = rig.with_kernels(|| {
        for _ in 0..10 {
            info_span!("plain").in_scope(|| spin_through_ex(rig, ms(2), &mut []))?;
            info_span!("with_attribute")
                .in_scope(|| spin_through_ex(rig, ms(3), &mut [priority]))?;
        }
        Ok(())
    })?;
    assert_all(&[
        has_kernels(&snapshot, "plain", 10, ms(2), rig.spin_error),
        has_kernels(&snapshot, "with_attribute", 10, ms(3), rig.spin_error),
    ]);
    Ok(())
}

fn spin_through_ex(
    rig: &Rig,
    time: Duration,
    attributes: &mut [sys::CUlaunchAttribute],
) -> Fallible {
    let config = sys::CUlaunchConfig {
        gridDimX: 1,
        gridDimY: 1,
        gridDimZ: 1,
        blockDimX: 1,
        blockDimY: 1,
        blockDimZ: 1,
        sharedMemBytes: 0,
        hStream: rig.stream.cu_stream(),
        attrs: if attributes.is_empty() { null_mut() } else { attributes.as_mut_ptr() },
        numAttrs: attributes.len().try_into()?,
    };
    let mut ns = time.as_nanos() as u64;
    let mut parameters = [(&raw mut ns).cast()];
    let kernel = rig.device.spin.cu_function();
    // SAFETY: the kernel takes one u64 and touches no memory, and the pointers are to live locals.
    unsafe { sys::cuLaunchKernelEx(&config, kernel, parameters.as_mut_ptr(), null_mut()) }
        .result()?;
    Ok(())
}
