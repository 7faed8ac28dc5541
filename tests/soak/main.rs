//! A hundred million entries, with all at once that could lose one or leak. `make soak` runs it.

#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../suite/support/allocator.rs"]
mod allocator;
#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../suite/otlp/collector.rs"]
mod collector;
#[allow(dead_code, reason = "make builds the driver")]
#[path = "../suite/support/library.rs"]
mod library;
mod memory;
#[allow(dead_code, reason = "the suite uses the rest")]
#[path = "../suite/timeline/pftrace.rs"]
mod pftrace;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cudarc::driver::{CudaContext, CudaStream};
use libloading::Library;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest as Export;
use opentelemetry_proto::tonic::metrics::v1::metric::Data;
use opentelemetry_proto::tonic::metrics::v1::number_data_point::Value;
use tracing::{Span, info_span};
use tracing_gpu::{Health, Profiler, Series, Snapshot, Unit};

use self::collector::{Answer, Collector};
use self::memory::Sample;

const ROUNDS: u64 = 100;
/// A round is this many waves of new threads.
const WAVES: u64 = 50;
const THREADS_A_WAVE: u64 = 4;
const REQUESTS_A_THREAD: u64 = 1000;
/// Each request enters each of these once.
const NAMES: [&str; 5] = ["request", "step", "kernel", "copy", "stored"];
const BYTES: u64 = 3;
/// In one wave of this many, a thread has a stream.
const GPU_EVERY: u64 = 2;

const THREADS: u64 = ROUNDS * WAVES * THREADS_A_WAVE;
const REQUESTS: u64 = THREADS * REQUESTS_A_THREAD;
const ENTRIES: u64 = REQUESTS * NAMES.len() as u64;
const ON_GPU: u64 = ENTRIES / THREADS_A_WAVE / GPU_EVERY;

static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the test driver has no initialiser that could do harm.
    unsafe { Library::new("libcuda.so") }.expect("run this through `make soak`")
});

library::controls! {
    DRIVER;
    fn test_launch(stream: *mut c_void, ns: u64) -> c_int;
    fn test_forbid_waits(on: c_int) -> ();
    fn test_breaches() -> u64;
    fn test_live_events() -> u64;
}

/// The life of one thread. No two requests have the same label.
fn serve(profiler: &Profiler, stored: &Span, stream: Option<&Arc<CudaStream>>) {
    static NEXT_ID: AtomicU64 = AtomicU64::new(0);
    stream.into_iter().for_each(|stream| profiler.attach(stream).unwrap());
    let first = NEXT_ID.fetch_add(REQUESTS_A_THREAD, Relaxed);
    for id in first..first + REQUESTS_A_THREAD {
        info_span!("request", id, twin = id).in_scope(|| stored.in_scope(|| {}));
        let _step =
            info_span!("step", phase = ["prefill", "decode"][id as usize % 2], twin = id % 2)
                .entered();
        info_span!("copy", bytes = BYTES).in_scope(|| {});
        let _kernel = info_span!("kernel").entered();
        if let Some(stream) = stream {
            assert_eq!(test_launch(stream.cu_stream().cast(), 100), 0);
        }
    }
}

fn sum(snapshot: &Snapshot, names: &[&str], figure: fn(&Series) -> u64) -> u64 {
    snapshot.spans().iter().filter(|series| names.contains(&series.name())).map(figure).sum()
}

/// The ring wraps while it is read, so an entry that was torn would have another's detail.
/// Returns how many entries it could judge.
fn assert_dump_is_whole(profiler: &Profiler) -> u64 {
    let mut compared = 0;
    for slice in pftrace::read(&profiler.to_pftrace().unwrap()).slices {
        assert!(NAMES.contains(&&*slice.name), "{slice:?}");
        let phase = slice.fields.get("phase").map(|phase| u8::from(phase == "decode").to_string());
        if let Some((twin, label)) =
            slice.fields.get("twin").zip(slice.fields.get("id").or(phase.as_ref()))
        {
            assert!(twin == label || slice.ns.is_none(), "{slice:?}");
            compared += u64::from(slice.ns.is_some());
        }
    }
    compared
}

/// Returns how many snapshots it took.
fn watch(profiler: &Profiler, is_done: &AtomicBool) -> u64 {
    let (mut taken, mut seen, mut compared) = (0, 0, 0);
    while !is_done.load(Relaxed) {
        let entries = sum(&profiler.snapshot(), &NAMES, Series::entries);
        assert!(entries >= seen, "the total fell from {seen} to {entries}");
        (taken, seen) = (taken + 1, entries);
        compared += assert_dump_is_whole(profiler);
        std::thread::sleep(Duration::from_millis(100));
    }
    assert!(compared > 0, "no dump had a finished entry with both a label and its twin");
    taken
}

fn answer(round: u64) -> Answer {
    match round % 7 {
        0 => Answer::status("503 Service Unavailable"),
        1 => Answer::Hang,
        2 => Answer::status("429 Too Many Requests"),
        3 => Answer::Raw(b"not HTTP"),
        4 => Answer::status("400 Bad Request"),
        5 => Answer::Raw(b""),
        _ => Answer::status("200 OK"),
    }
}

fn exported_entries(export: &Export) -> u64 {
    let metrics = &export.resource_metrics[0].scope_metrics[0].metrics;
    let entries = metrics.iter().find(|metric| metric.name == "tracing_gpu.span.entries");
    let Some(Data::Sum(sum)) = entries.and_then(|metric| metric.data.as_ref()) else { return 0 };
    let count = |value| if let Some(Value::AsInt(count)) = value { count as u64 } else { 0 };
    sum.data_points.iter().map(|point| count(point.value)).sum()
}

fn assert_whole(last: &Snapshot) {
    for name in NAMES {
        assert_eq!(sum(last, &[name], Series::entries), REQUESTS, "entries of {name}");
        assert_eq!(sum(last, &[name], |series| series.host_distribution().count()), REQUESTS);
        let closed = if name == "stored" { 0 } else { REQUESTS };
        assert_eq!(sum(last, &[name], Series::closed), closed, "closes of {name}");
    }
    let bytes = sum(last, &NAMES, |series| series.quantity("bytes").unwrap_or(0.0) as u64);
    assert_eq!(bytes, REQUESTS * BYTES);

    let (health, timed) = (last.health(), sum(last, &NAMES, Series::gpu_entries));
    println!("GPU: {timed} entries timed, {} counted as dropped", health.gpu_dropped);
    println!(
        "{} series, {} entries in overflow rows",
        last.spans().len(),
        health.series_overflowed
    );
    assert_eq!(timed + health.gpu_dropped, ON_GPU);
    assert!(timed > 0 && health.series_overflowed > 0 && health.export_failed > 0, "{health:?}");
    let mut others = health.clone();
    (others.gpu_dropped, others.series_overflowed) = (0, 0);
    println!("{} slow calls kept", last.slow_calls().len());
    (others.export_failed, others.export_error) = (0, None);
    assert_eq!(others, Health::default());
}

fn main() {
    test_forbid_waits(1);
    let collector = Collector::start();
    let profiler = tracing_gpu::builder()
        .label("id")
        .label("phase")
        .quantity("bytes", Unit::Bytes)
        .detail("twin")
        .timeline("256KiB")
        // Low enough to be reached at once, so that the queue has its full size when memory is read.
        .max_gpu_pending(2048)
        .otlp_endpoint(&collector.url)
        .otlp_interval(Duration::from_millis(500))
        .otlp_timeout(Duration::from_secs(1))
        .finish_timeout(Duration::from_secs(60))
        .init()
        .unwrap();
    let stream = CudaContext::new(0).unwrap().new_stream().unwrap();
    let (stored, start) = (info_span!("stored"), Instant::now());
    let (mut samples, mut requests) = (Vec::with_capacity((ROUNDS * WAVES) as usize), 0);
    let is_done = Arc::new(AtomicBool::new(false));
    let watcher = std::thread::spawn({
        let (profiler, is_done) = (profiler.clone(), is_done.clone());
        move || watch(&profiler, &is_done)
    });

    for round in 0..ROUNDS {
        collector.answer([answer(round)]);
        for wave in 0..WAVES {
            std::thread::scope(|scope| {
                let spawn = |number: u64| {
                    let stream = (number == 0 && wave % GPU_EVERY == 0).then_some(&stream);
                    let (profiler, stored) = (&profiler, &stored);
                    scope.spawn(move || serve(profiler, stored, stream))
                };
                let threads: Vec<_> = (0..THREADS_A_WAVE).map(spawn).collect();
                // Unlike the end of the scope, this waits for their thread-locals.
                threads.into_iter().for_each(|thread| thread.join().unwrap());
            });
            requests += collector.all().len();
            samples.push(Sample::take());
        }
    }
    is_done.store(true, Relaxed);
    let snapshots = watcher.join().unwrap();
    collector.answer([Answer::status("200 OK")]);
    let last = profiler.finish().unwrap();

    let (seconds, failed) = (start.elapsed().as_secs(), last.health().export_failed);
    println!("{ENTRIES} entries on {THREADS} threads in {seconds} s, with {snapshots} snapshots");
    println!("the collector got {requests} requests meanwhile, and {failed} exports failed");
    assert_whole(&last);
    let exported = collector.all().iter().map(|request| exported_entries(&request.export)).max();
    assert_eq!(exported, Some(ENTRIES), "the last export");
    assert_eq!((test_breaches(), test_live_events()), (0, 0), "breaches and events in the driver");
    memory::assert_flat(&samples);
    println!("no entry is lost, and memory is flat");
}
