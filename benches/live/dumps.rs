//! The heap that the listener needs for a dump of a full ring. Each case has a process of its own.

#[cfg(feature = "kernels")]
#[path = "../../tests/libcupti/controls.rs"]
mod cupti;
#[cfg(feature = "kernels")]
#[allow(unused)]
#[path = "../../tests/suite/support/library.rs"]
mod library;

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicIsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tracing::info_span;
use tracing_gpu::{Builder, ProfilerGuard};

use super::{Fallible, Row};

const RING_BYTES: usize = 16 << 20;
/// This many plain entries are more than the ring holds.
const ENTRIES: usize = 600_000;

struct Case {
    title: &'static str,
    /// Starts the profiler, and fills its ring.
    fill: fn(Builder) -> Fallible<ProfilerGuard>,
    clients: usize,
    /// How long a client waits after each read of up to 64 KiB.
    pause: Duration,
}

const PLAIN: Case =
    Case { title: "plain entries", fill: with_labels::<0>, clients: 1, pause: Duration::ZERO };

const CASES: &[Case] = &[
    PLAIN,
    Case { title: "four labels of 256 bytes", fill: with_labels::<256>, ..PLAIN },
    Case { title: "two details of 128 bytes", fill: with_details, ..PLAIN },
    Case { title: "waits that all overlap", fill: with_a_backlog, ..PLAIN },
    #[cfg(feature = "kernels")]
    Case { title: "a kernel for each entry", fill: with_kernels, ..PLAIN },
    Case { title: "a slow client", pause: Duration::from_millis(10), ..PLAIN },
    Case { title: "16 clients at once", fill: with_labels::<256>, clients: 16, ..PLAIN },
];

/// Counts only during a dump, so that the other benchmarks do not pay for it.
struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static IS_COUNTING: AtomicBool = AtomicBool::new(false);
static HELD: AtomicIsize = AtomicIsize::new(0);
static PEAK: AtomicIsize = AtomicIsize::new(0);

fn count(bytes: isize) {
    if IS_COUNTING.load(Relaxed) {
        PEAK.fetch_max(HELD.fetch_add(bytes, Relaxed) + bytes, Relaxed);
    }
}

// SAFETY: every call is passed to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size() as isize);
        // SAFETY: the caller's promises carry over.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-(layout.size() as isize));
        // SAFETY: the caller's promises carry over.
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size as isize - layout.size() as isize);
        // SAFETY: the caller's promises carry over.
        unsafe { System.realloc(pointer, layout, size) }
    }
}

fn with_labels<const BYTES: usize>(builder: Builder) -> Fallible<ProfilerGuard> {
    let labels = if BYTES > 0 { &["a", "b", "c", "d"][..] } else { &[] };
    let profiler = labels.iter().copied().fold(builder, Builder::label).init()?;
    let values = Vec::from_iter((0..16).map(|number| format!("{number:0BYTES$}")));
    for value in values.iter().cycle().take(ENTRIES / 2) {
        let _outer = info_span!("outer", a = value, b = value, c = value, d = value).entered();
        info_span!("inner").in_scope(|| {});
    }
    Ok(profiler)
}

fn with_details(builder: Builder) -> Fallible<ProfilerGuard> {
    let profiler = builder.token("bench").detail("a").detail("b").init()?;
    for value in (0..ENTRIES / 8).map(|number| format!("{number:0128}")) {
        info_span!("work", a = value, b = value).in_scope(|| {});
    }
    Ok(profiler)
}

fn with_a_backlog(builder: Builder) -> Fallible<ProfilerGuard> {
    let profiler = builder.init()?;
    drop(Vec::from_iter((0..ENTRIES).map(|_| info_span!("queue", gpu.wait = true))));
    Ok(profiler)
}

#[cfg(feature = "kernels")]
fn with_kernels(builder: Builder) -> Fallible<ProfilerGuard> {
    let folder = tempfile::tempdir()?;
    let [driver, cupti] = ["libcuda.so.1", "libcupti.so.13"].map(|name| folder.path().join(name));
    library::build("libcuda", &["-O2", "-Wl,-soname,libcuda.so.1"], &driver);
    library::build("libcupti", &["-O2"], &cupti);
    cupti::load(&driver, &cupti);
    let profiler = builder.clock(cupti::test_now).cupti_path(cupti).kernels(true).init()?;
    for _ in 0..ENTRIES / 3 {
        let _entered = info_span!("work").entered();
        cupti::test_advance(1000);
        cupti::Work::kernel(c"add", 500).run();
        cupti::test_advance(1000);
    }
    profiler.flush()?;
    Ok(profiler)
}

/// Returns the size of the answer. Its buffer is on the stack, so it adds nothing to the count.
fn download(address: SocketAddr, pause: Duration) -> std::io::Result<usize> {
    let mut stream = TcpStream::connect(address)?;
    stream.write_all(
        b"GET /timeline.pftrace HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer bench\r\n\r\n",
    )?;
    let (mut buffer, mut size) = ([0; 1 << 16], 0);
    while let read @ 1.. = stream.read(&mut buffer)? {
        size += read;
        std::thread::sleep(pause);
    }
    Ok(size)
}

/// The process that is measured. It prints the peak of its extra heap, the size of the smallest
/// answer, and the seconds that all of them took.
pub(super) fn run_case(title: &str) -> Fallible<()> {
    let case = CASES.iter().find(|case| case.title == title).ok_or("no such case")?;
    let builder = tracing_gpu::builder().listen("0").timeline(RING_BYTES).report_stderr(false);
    let profiler = (case.fill)(builder)?;
    let (address, start) = (profiler.listen_address().ok_or("no listener")?, Instant::now());
    IS_COUNTING.store(true, Relaxed);
    let client = |_| std::thread::spawn(move || download(address, case.pause));
    let mut smallest = usize::MAX;
    for client in Vec::from_iter((0..case.clients).map(client)) {
        smallest = smallest.min(client.join().map_err(|_| "a client has panicked")??);
    }
    assert!(smallest > RING_BYTES / 2, "a dump has only {smallest} bytes");
    println!("{} {smallest} {}", PEAK.load(Relaxed), start.elapsed().as_secs_f64());
    Ok(())
}

pub(super) fn rows() -> Fallible<Vec<Row>> {
    let row = |case: &Case| -> Fallible<Row> {
        let output =
            Command::new(std::env::current_exe()?).args(["--dump", case.title]).output()?;
        let printed = String::from_utf8(output.stdout)?;
        let numbers = Vec::from_iter(printed.split_whitespace().flat_map(str::parse::<f64>));
        let [heap, file, seconds] = numbers[..] else {
            return Err(String::from_utf8(output.stderr)?.into());
        };
        let [heap_mib, file_mib] = [heap, file].map(|bytes| bytes / f64::from(1 << 20));
        Ok(Row {
            title: format!("Extra memory for a dump with {}, to the ring", case.title),
            times: format!("{heap_mib:.2} MiB, for a file of {file_mib:.0} MiB in {seconds:.2} s"),
            ratio: heap / RING_BYTES as f64,
            limit: Some(0.25),
        })
    };
    CASES.iter().map(row).collect()
}
