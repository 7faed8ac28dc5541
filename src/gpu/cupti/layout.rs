//! The offsets in bytes of the fields that we read from CUPTI's structures, and some of its
//! constants.
//!
//! Every offset is the same from CUDA 12.0 to 13.5 on 64-bit Linux. `make interop` checks them
//! against NVIDIA's headers.

/// Every kind of record has its start and end times at these offsets, and its kind at offset zero.
pub(super) const START: usize = 16;
pub(super) const END: usize = 24;

/// The offsets that differ between the kinds of record.
pub(super) struct Layout {
    /// The `CUpti_ActivityKind` that these offsets are for.
    pub(super) kind: u32,
    pub(super) device: usize,
    pub(super) stream: usize,
    /// The field with the id of the launch, which CUPTI calls its correlation id.
    pub(super) correlation: usize,
    pub(super) graph_node: usize,
}

/// CUPTI has two kinds of record for kernels. We use the concurrent kind, since asking for the
/// other, kind 3, would make kernels run one at a time.
pub(super) const KERNEL: Layout =
    Layout { kind: 10, device: 40, stream: 48, correlation: 92, graph_node: 144 };
pub(super) const COPY: Layout =
    Layout { kind: 1, device: 32, stream: 40, correlation: 44, graph_node: 64 };
pub(super) const SET: Layout = Layout { kind: 2, ..COPY };
pub(super) const PEER_COPY: Layout = Layout { kind: 22, correlation: 60, graph_node: 72, ..COPY };

/// The kinds of record that we ask for. They are always turned on together, because until CUDA 13.3
/// a graph's copies and sets leak GPU memory if the records for those two kinds are off.
pub(super) const RECORDS: [Layout; 4] = [KERNEL, COPY, SET, PEER_COPY];

pub(super) const KERNEL_NAME: usize = 104;
/// The size, in the record of a copy or a set.
pub(super) const BYTES: usize = 8;
/// These three fields of a copy's record have one byte each.
pub(super) const COPY_DIRECTION: usize = 4;
pub(super) const COPY_SOURCE: usize = 5;
pub(super) const COPY_DESTINATION: usize = 6;
/// The value of a copy's source or destination if that is host memory which is not pinned.
pub(super) const PAGEABLE_MEMORY: u8 = 1;

// The next three fields are in `CUpti_CallbackData`. CUPTI calls us before and after a driver call.
/// This field is zero in the callback before the call.
pub(super) const CALL_SITE: usize = 0;
/// After the call, this field points to the `CUresult` that the call returns.
pub(super) const CALL_RESULT: usize = 24;
/// The id of the call, which the records of its work will have too.
pub(super) const CALL_CORRELATION: usize = 64;

/// The id of the callback, in the state domain, after which CUPTI shuts itself down.
pub(super) const FATAL_ERROR: u32 = 1;

/// The ids of two callbacks in the resource domain.
pub(super) const GRAPH_NODE_CREATED: u32 = 13;
pub(super) const GRAPH_NODE_CLONED: u32 = 20;
/// Those two callbacks get a `CUpti_ResourceData`, in which this field points to a
/// `CUpti_GraphData`.
pub(super) const RESOURCE_DESCRIPTOR: usize = 16;
/// In `CUpti_GraphData`, the new node, and the node of which it is a clone.
pub(super) const GRAPH_NODE: usize = 16;
pub(super) const ORIGINAL_GRAPH_NODE: usize = 24;

/// Reads one field of a structure of CUPTI's.
///
/// # Safety
///
/// The structure at `start` must have a `T` at that offset.
#[allow(unsafe_code)]
#[inline]
pub(super) unsafe fn field<T>(start: *const u8, offset: usize) -> T {
    // SAFETY: the caller vouches for the field.
    unsafe { start.add(offset).cast::<T>().read_unaligned() }
}
