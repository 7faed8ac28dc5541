//! Tests on lavapipe, a real Vulkan driver that runs on the CPU, under Vulkan's validation layers.

#[path = "../support/ours.rs"]
mod ours;
#[path = "../support/peer.rs"]
mod peer;

mod canvas;
mod program_is_undisturbed;
mod times_are_right;
mod trouble_gives_no_stale_time;

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use tracing::info_span;
use tracing_gpu::{Profiler, ProfilerGuard};
use tracing_gpu_wgpu::Timer;

use self::ours::Gpu;

/// What wgpu and the validation layers have logged as errors.
static LOGGED: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Errors;

impl log::Log for Errors {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.level() == log::Level::Error
    }

    fn log(&self, record: &log::Record<'_>) {
        let message = record.args().to_string();
        // Older validation layers do not know WGSL's number among the source languages. The
        // indented lines only list the objects of the message before them.
        if !message.contains("Invalid source language operand") && !message.starts_with('\t') {
            LOGGED.lock().unwrap().push(message);
        }
    }

    fn flush(&self) {}
}

struct Rig {
    gpu: Gpu,
    timer: Timer,
    profiler: &'static Profiler,
    /// How many errors wgpu has given the program.
    errors: Arc<AtomicUsize>,
}

/// Runs `body` on a new device, and fails if that caused an error which it did not take.
fn on_lavapipe(body: impl FnOnce(&Rig)) {
    with_features(wgpu::Features::TIMESTAMP_QUERY, body);
}

/// The tests take turns, since they share the profiler, the log and the cores that lavapipe runs on.
fn with_features(features: wgpu::Features, body: impl FnOnce(&Rig)) {
    static TURN: Mutex<()> = Mutex::new(());
    static PROFILER: LazyLock<ProfilerGuard> = LazyLock::new(|| {
        log::set_logger(&Errors).unwrap();
        log::set_max_level(log::LevelFilter::Error);
        tracing_gpu::builder().label("phase").init().unwrap()
    });
    let _turn = TURN.lock();
    PROFILER.enable();
    PROFILER.clear();
    LOGGED.lock().unwrap().clear();
    let gpu = set_up(|| Gpu::new(features, true));
    let libraries = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(
        libraries.contains("khronos_validation"),
        "`make test-wgpu` installs the validation layers"
    );

    let errors = Arc::new(AtomicUsize::new(0));
    let counter = errors.clone();
    gpu.device.on_uncaptured_error(Arc::new(move |error| {
        eprintln!("{error}");
        counter.fetch_add(1, SeqCst);
    }));
    let timer = Timer::new(&PROFILER, &gpu.device, &gpu.queue);
    let rig = Rig { gpu, timer, profiler: &PROFILER, errors };
    body(&rig);
    assert_eq!(rig.take_errors(), 0);
    drop(rig);
    let logged = LOGGED.lock().unwrap().clone();
    assert_eq!(logged, [""; 0]);
}

/// Forgets what is logged while a device is made. The loader may complain then of drivers that it has
/// no hardware for, and the validation layers of a driver that is newer than they are.
fn set_up<T>(make: impl FnOnce() -> T) -> T {
    let logged = LOGGED.lock().unwrap().len();
    let device = make();
    LOGGED.lock().unwrap().truncate(logged);
    device
}

fn another_gpu() -> Gpu {
    set_up(|| Gpu::new(wgpu::Features::TIMESTAMP_QUERY, true))
}

impl Rig {
    /// A new encoder with one timed pass.
    fn encode(&self, name: &str, length: u32) -> wgpu::CommandEncoder {
        let mut encoder = self.gpu.encoder();
        self.gpu.timed(&self.timer, name, &mut encoder, length);
        encoder
    }

    fn collect_all(&self) {
        self.gpu.collect_all(&self.timer);
    }

    fn take_errors(&self) -> usize {
        self.errors.swap(0, SeqCst)
    }

    /// How many passes are timed, pending and lost.
    fn counts(&self) -> (u64, u64, u64) {
        let snapshot = self.profiler.snapshot();
        let (timed, health) =
            (snapshot.kernels().iter().map(|row| row.count()).sum(), snapshot.health());
        (timed, health.kernels_pending, health.kernels_untimed)
    }

    /// How many passes of this name were timed, and their time.
    fn row(&self, name: &str) -> (u64, Duration) {
        let snapshot = self.profiler.snapshot();
        let rows = || snapshot.kernels().iter().filter(|row| row.name() == name);
        (rows().map(|row| row.count()).sum(), rows().map(|row| row.time()).sum())
    }
}
