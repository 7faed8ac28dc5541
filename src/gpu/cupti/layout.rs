//! Where the fields that we read are in CUPTI's structures, in bytes.
//!
//! Every offset is the same from CUDA 12.0 to 13.5 on 64-bit Linux. `make interop` checks them
//! against NVIDIA's headers.

/// The fields that every record has. Its kind is at zero.
pub(super) const START: usize = 16;
pub(super) const END: usize = 24;

/// Where one kind of record has the others.
pub(super) struct Layout {
    pub(super) kind: u32,
    pub(super) device: usize,
    pub(super) stream: usize,
    pub(super) correlation: usize,
    pub(super) graph_node: usize,
}

/// It is the concurrent kind. Kind 3 would make kernels run one at a time.
pub(super) const KERNEL: Layout =
    Layout { kind: 10, device: 40, stream: 48, correlation: 92, graph_node: 144 };
pub(super) const COPY: Layout =
    Layout { kind: 1, device: 32, stream: 40, correlation: 44, graph_node: 64 };
pub(super) const SET: Layout = Layout { kind: 2, ..COPY };
pub(super) const PEER_COPY: Layout = Layout { kind: 22, correlation: 60, graph_node: 72, ..COPY };

/// They are turned on together. Until 13.3, a graph's copies and sets leak GPU memory if theirs are off.
pub(super) const RECORDS: [Layout; 4] = [KERNEL, COPY, SET, PEER_COPY];

pub(super) const KERNEL_NAME: usize = 104;
/// In a copy or a set.
pub(super) const BYTES: usize = 8;
/// In a copy, one byte each.
pub(super) const COPY_DIRECTION: usize = 4;
pub(super) const COPY_SOURCE: usize = 5;
pub(super) const COPY_DESTINATION: usize = 6;
pub(super) const PAGEABLE_MEMORY: u8 = 1;

/// In `CUpti_CallbackData`. The site is zero before the call.
pub(super) const CALL_SITE: usize = 0;
/// After the call, a pointer to the `CUresult` that it returns.
pub(super) const CALL_RESULT: usize = 24;
pub(super) const CALL_CORRELATION: usize = 64;

/// The id of a state callback, after which CUPTI finalizes itself.
pub(super) const FATAL_ERROR: u32 = 1;

/// The ids of two resource callbacks.
pub(super) const GRAPH_NODE_CREATED: u32 = 13;
pub(super) const GRAPH_NODE_CLONED: u32 = 20;
/// In `CUpti_ResourceData`, the pointer to a `CUpti_GraphData`, which has the other two.
pub(super) const RESOURCE_DESCRIPTOR: usize = 16;
pub(super) const GRAPH_NODE: usize = 16;
pub(super) const ORIGINAL_GRAPH_NODE: usize = 24;

/// # Safety
///
/// The structure at `start` must have a `T` at that offset.
#[allow(unsafe_code)]
#[inline]
pub(super) unsafe fn field<T>(start: *const u8, offset: usize) -> T {
    // SAFETY: the caller vouches for it.
    unsafe { start.add(offset).cast::<T>().read_unaligned() }
}
