//! Plays the part of a program and its GPU, through the double of CUPTI in this folder. The suite,
//! the replay and the benchmark share this file, and each uses a part of it.
#![allow(dead_code)]

use std::ffi::{CStr, c_char, c_int};
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, OnceLock};

use libloading::Library;

static LIBRARIES: OnceLock<[Library; 2]> = OnceLock::new();

/// Loads the doubles of the driver and of CUPTI. The profiler then finds them by their names.
pub fn load(driver: &Path, cupti: &Path) {
    // SAFETY: neither has an initialiser that could do harm.
    LIBRARIES.get_or_init(|| [driver, cupti].map(|path| unsafe { Library::new(path) }.unwrap()));
}

macro_rules! functions {
    ($library:literal; $(fn $name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        pub fn $name($($argument: $type),*) -> $result {
            static FUNCTION: LazyLock<extern "C" fn($($type),*) -> $result> = LazyLock::new(|| {
                let library = &LIBRARIES.get().expect("the doubles are loaded")[$library];
                // SAFETY: this is the signature in the library's source, and it stays loaded.
                *unsafe { library.get(stringify!($name)) }.unwrap()
            });
            FUNCTION($($argument),*)
        }
    )*};
}

functions! {
    0;
    fn test_now() -> u64;
    fn test_advance(ns: u64) -> ();
    fn test_use_real_time() -> ();
}

functions! {
    1;
    fn test_timestamp() -> u64;
    fn test_step_clock(ns: i64) -> ();
    fn test_set_version(version: u32) -> ();
    fn test_linger_at_exit() -> ();
    fn test_at_each_call(hook: Option<extern "C" fn()>) -> ();
    fn test_first_breach() -> *const c_char;
    fn test_fail(function: *const c_char, code: u32, times: u64) -> ();
    fn test_calls(function: *const c_char) -> u64;
    fn test_calls_here() -> u64;
    fn test_function(name: *const c_char) -> u32;
    fn test_name_if_on(function: u32) -> *const c_char;
    fn test_callbacks_on() -> u32;
    fn test_refuse_callback(function: u32, refuses: bool) -> ();
    fn test_announce_clones_first() -> ();
    fn test_take_id() -> u32;
    fn test_set_next_id(id: u32) -> ();
    fn test_enter(function: u32, id: u32) -> ();
    fn test_leave(function: u32, id: u32, result: c_int) -> ();
    fn test_make_node(node: u64, original: u64) -> ();
    fn test_record(work: *const Work, is_running: bool) -> ();
    fn test_end_running_work() -> ();
    fn test_drop_records(count: u64) -> ();
    fn test_hand_over(buffer: *mut u8, size: usize) -> ();
    fn test_allow_forced_flush() -> ();
    fn test_forced_flushes() -> u64;
    fn test_meet_fatal_error() -> ();
    fn test_kinds_on() -> u64;
}

fn text(pointer: *const c_char) -> Option<&'static str> {
    // SAFETY: the double returns null, or a C string that it keeps.
    (!pointer.is_null()).then(|| unsafe { CStr::from_ptr(pointer) }.to_str().unwrap())
}

pub fn first_breach() -> Option<&'static str> {
    text(test_first_breach())
}

/// The driver functions whose callbacks are on.
pub fn watched_functions() -> Vec<&'static str> {
    (0..2048).filter_map(|function| text(test_name_if_on(function))).collect()
}

/// Calls a driver function, which does `inside` and returns `result`. It gives the call's id.
pub fn call_with(function: &CStr, result: c_int, inside: impl FnOnce()) -> u32 {
    let (function, id) = (test_function(function.as_ptr()), test_take_id());
    test_enter(function, id);
    inside();
    test_leave(function, id, result);
    id
}

pub fn call(function: &CStr) -> u32 {
    call_with(function, 0, || {})
}

pub const KERNEL: u32 = 10;
pub const COPY: u32 = 1;
pub const SET: u32 = 2;
pub const PEER_COPY: u32 = 22;

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(u8)]
pub enum Memory {
    Unknown = 0,
    Pageable = 1,
    Pinned = 2,
    Device = 3,
}

/// A piece of GPU work. It is `struct work` in `state.h`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Work {
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    pub node: u64,
    pub name: *const c_char,
    pub kind: u32,
    pub id: u32,
    pub device: u32,
    pub stream: u32,
    pub copy_kind: u8,
    pub from: Memory,
    pub to: Memory,
}

// SAFETY: its only pointer is to a name that never changes.
unsafe impl Send for Work {}
// SAFETY: as above.
unsafe impl Sync for Work {}

impl Work {
    /// It starts now, on stream 7 of device 0.
    fn new(kind: u32, ns: u64, bytes: u64) -> Self {
        let (start, name, unknown) = (test_timestamp(), std::ptr::null(), Memory::Unknown);
        let (end, from, to) = (start + ns, unknown, unknown);
        Self {
            start,
            end,
            bytes,
            node: 0,
            name,
            kind,
            id: 0,
            device: 0,
            stream: 7,
            copy_kind: 0,
            from,
            to,
        }
    }

    pub fn kernel(name: &'static CStr, ns: u64) -> Self {
        Self { name: name.as_ptr(), ..Self::new(KERNEL, ns, 0) }
    }

    pub fn copy(from: Memory, to: Memory, bytes: u64, ns: u64) -> Self {
        let copy_kind = match (from == Memory::Device, to == Memory::Device) {
            (false, true) => 1,
            (true, false) => 2,
            (true, true) => 8,
            (false, false) => 9,
        };
        Self { copy_kind, from, to, ..Self::new(COPY, ns, bytes) }
    }

    pub fn peer_copy(bytes: u64, ns: u64) -> Self {
        Self {
            kind: PEER_COPY,
            copy_kind: 10,
            ..Self::copy(Memory::Device, Memory::Device, bytes, ns)
        }
    }

    pub fn set(bytes: u64, ns: u64) -> Self {
        Self::new(SET, ns, bytes)
    }

    pub fn after(self, ns: u64) -> Self {
        Self { start: self.start + ns, end: self.end + ns, ..self }
    }

    pub fn on(self, device: u32, stream: u32) -> Self {
        Self { device, stream, ..self }
    }

    fn function(&self) -> &'static CStr {
        match self.kind {
            COPY => c"cuMemcpyAsync",
            SET => c"cuMemsetD8Async",
            PEER_COPY => c"cuMemcpyPeerAsync",
            _ => c"cuLaunchKernel",
        }
    }

    /// Makes the driver call. The record comes only when the test asks for it.
    #[must_use]
    pub fn launch(self) -> Self {
        Self { id: call(self.function()), ..self }
    }

    pub fn record(self) {
        test_record(&self, false);
    }

    pub fn run(self) {
        self.launch().record();
    }

    /// The work runs until `test_end_running_work`.
    pub fn start_running(self) {
        test_record(&self.launch(), true);
    }
}

pub struct Graph {
    id: u64,
    nodes: Vec<Work>,
}

impl Graph {
    pub fn new() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        Self { id: NEXT.fetch_add(1, Relaxed), nodes: Vec::new() }
    }

    /// Captures what `body` adds, and instantiates the graph.
    pub fn capture(body: impl FnOnce(&mut Self)) -> Self {
        let mut graph = Self::new();
        call(c"cuStreamBeginCapture_v2");
        body(&mut graph);
        call(c"cuStreamEndCapture");
        graph.instantiate()
    }

    fn make_node(&mut self, work: Work) {
        let node = self.id << 32 | self.nodes.len() as u64;
        test_make_node(node, work.node);
        self.nodes.push(Work { node, ..work });
    }

    /// A launch during a capture, which makes a node and no record.
    pub fn add(&mut self, work: Work) {
        call_with(work.function(), 0, || self.make_node(work));
    }

    /// A node that the program adds by itself, with no capture.
    pub fn add_by_hand(&mut self, work: Work) {
        call_with(c"cuGraphAddKernelNode", 0, || self.make_node(work));
    }

    /// It clones each node, and records carry the ids of the clones.
    pub fn instantiate(&self) -> Self {
        let mut clone = Self::new();
        let clone_nodes = || self.nodes.iter().for_each(|&node| clone.make_node(node));
        call_with(c"cuGraphInstantiateWithFlags", 0, clone_nodes);
        clone
    }

    /// The nodes run one after another, and all their records carry the id of this call.
    pub fn launch(&self) -> Vec<Work> {
        let (id, mut end) = (call(c"cuGraphLaunch"), test_timestamp());
        let place = |node: &Work| {
            let start = end;
            end += node.end - node.start;
            Work { id, start, end, ..*node }
        };
        self.nodes.iter().map(place).collect()
    }

    pub fn run(&self) {
        self.launch().into_iter().for_each(Work::record);
    }
}
