//! Decodes the buffers in which CUPTI hands over its records of the work that has run.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};

use super::api::Api;
use super::buffers;
use super::demangle::demangle;
use super::layout::{self, field};
use crate::gpu::kernels::Record;
use crate::record::kernels::KernelNames;
use crate::snapshot::{KernelKind, PAGEABLE};

/// If CUPTI has more buffers than this, we have fallen behind. To catch up, we then count the
/// records that come back as dropped, and do not decode them.
const MAX_LENT: usize = 1024;

/// Returns the records in a buffer, and how many records have been lost since the last call.
///
/// # Safety
///
/// CUPTI must have filled `len` bytes of `buffer`.
pub(super) unsafe fn read_buffer(
    api: &Api,
    buffer: *mut u8,
    len: usize,
    names: &KernelNames,
) -> (Vec<Record>, u64) {
    let is_behind = buffers::lent_count() > MAX_LENT;
    let (mut records, mut skipped) = (Vec::new(), 0);
    // SAFETY: the caller vouches for the buffer, and CUPTI gives us the start of each whole record.
    // It keeps the names that the records point to.
    let is_read_to_end = unsafe {
        api.for_each_record(buffer, len, |record| {
            if is_behind {
                skipped += 1;
            } else if let Some(record) = decode(record, names) {
                records.push(record);
            }
        })
    };
    // If a record could not be read, we cannot tell how many followed it, and count only that one.
    (records, api.take_dropped() + skipped + u64::from(!is_read_to_end))
}

/// Decodes one record, or gives `None` if it is of a kind that we did not ask for.
///
/// # Safety
///
/// `record` must be the start of a whole record.
unsafe fn decode(record: *const u8, names: &KernelNames) -> Option<Record> {
    // SAFETY: each field is read only from the kinds of record that have it.
    unsafe {
        let offsets = layout::RECORDS.iter().find(|known| known.kind == field::<u32>(record, 0))?;
        let (kind, name) = if offsets.kind == layout::KERNEL.kind {
            let name: *const c_char = field(record, layout::KERNEL_NAME);
            let name = if name.is_null() { c"(no name)" } else { CStr::from_ptr(name) };
            (KernelKind::Kernel, names.number(KernelKind::Kernel, name.to_bytes(), demangle))
        } else if offsets.kind == layout::SET.kind {
            (KernelKind::Set, names.number(KernelKind::Set, &[], |_| "set".to_owned()))
        } else {
            let ends =
                [layout::COPY_SOURCE, layout::COPY_DESTINATION].map(|at| field::<u8>(record, at));
            let key = [
                field(record, layout::COPY_DIRECTION),
                ends.contains(&layout::PAGEABLE_MEMORY).into(),
            ];
            (KernelKind::Copy, names.number(KernelKind::Copy, &key, describe_copy))
        };
        Some(Record {
            name,
            kind,
            launch: field(record, offsets.correlation),
            graph_node: field(record, offsets.graph_node),
            device: field(record, offsets.device),
            stream: field(record, offsets.stream),
            start_ns: field(record, layout::START),
            end_ns: field(record, layout::END),
            bytes: if kind == KernelKind::Kernel { 0 } else { field(record, layout::BYTES) },
        })
    }
}

/// The name of a copy. The first byte of `key` is its `CUpti_ActivityMemcpyKind`, and the second
/// says whether its source or its destination is pageable memory.
fn describe_copy(key: &[u8]) -> String {
    let direction = match key[0] {
        1 | 3 => "copy to the device",
        2 | 4 => "copy to the host",
        5..=8 => "copy on the device",
        9 => "copy on the host",
        10 => "copy between devices",
        _ => "copy",
    };
    [direction, if key[1] == 0 { "" } else { PAGEABLE }].concat()
}
