//! Gives CUPTI buffers to fill, and decodes the ones that it gives back.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};

use super::buffers;
use super::demangle::demangle;
use super::hub::{self, Hub};
use super::layout::{self, field};
use crate::gpu::cuda::Visit;
use crate::gpu::kernels::{Delivery, Record};
use crate::record::kernels::KernelNames;
use crate::snapshot::{KernelKind, PAGEABLE};

/// While CUPTI has more buffers than this, those that come back are only counted, so that we catch up.
const MAX_LENT: usize = 1024;

/// It never declines, since that crashes CUPTI before 12.9.
pub(super) unsafe extern "system" fn give_buffer(
    buffer: *mut *mut u8,
    size: *mut usize,
    most_records: *mut usize,
) {
    let now_ns = hub::owner().map_or(u64::MAX, |owner| owner.recorder.clock.now());
    // SAFETY: CUPTI gives three places to write to.
    unsafe { (*buffer, *size, *most_records) = (buffers::lend(now_ns), buffers::BYTES, 0) };
}

/// It runs on a thread of CUPTI's, or inside a flush.
pub(super) unsafe extern "system" fn take_buffer(
    _: *mut c_void,
    _: u32,
    buffer: *mut u8,
    _: usize,
    len: usize,
) {
    if buffer.is_null() {
        return;
    }
    if let (Some(hub @ Hub { api, .. }), Some(owner), Some(_visit)) =
        (hub::get(), hub::owner(), Visit::begin())
    {
        let (names, mut records) = (&owner.recorder.kernels.names, Vec::new());
        let (is_behind, mut skipped) = (buffers::lent() > MAX_LENT, 0);
        // SAFETY: CUPTI has filled that much of it with whole records, whose names it keeps.
        let is_whole = unsafe {
            api.each_record(buffer, len, |record| match is_behind {
                true => skipped += 1,
                false => records.extend(decode(record, names)),
            })
        };
        // There is no telling how many records followed the one that could not be read.
        let dropped = api.take_dropped() + skipped + u64::from(!is_whole);
        let (clocks, held_since_ns) = (hub.compare_clocks(&owner), buffers::held_since_ns(buffer));
        owner.take(&Delivery { records: &records, dropped, clocks, held_since_ns });
    }
    buffers::take_back(buffer);
}

/// # Safety
///
/// `record` must be the start of a whole record.
unsafe fn decode(record: *const u8, names: &KernelNames) -> Option<Record> {
    // SAFETY: each field is read only from the kinds of record that have it.
    unsafe {
        let of = layout::RECORDS.iter().find(|layout| layout.kind == field::<u32>(record, 0))?;
        let (kind, name) = if of.kind == layout::KERNEL.kind {
            let name: *const c_char = field(record, layout::KERNEL_NAME);
            let name = if name.is_null() { c"(no name)" } else { CStr::from_ptr(name) };
            (KernelKind::Kernel, names.number(KernelKind::Kernel, name.to_bytes(), demangle))
        } else if of.kind == layout::SET.kind {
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
            launch: field(record, of.correlation),
            graph_node: field(record, of.graph_node),
            device: field(record, of.device),
            stream: field(record, of.stream),
            start_ns: field(record, layout::START),
            end_ns: field(record, layout::END),
            bytes: if kind == KernelKind::Kernel { 0 } else { field(record, layout::BYTES) },
        })
    }
}

/// `key` is a `CUpti_ActivityMemcpyKind`, and whether either end is pageable.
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
