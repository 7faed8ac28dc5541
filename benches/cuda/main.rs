//! What a timed entry costs the host, beside the same span with no stream attached, and beside
//! the driver calls that it has to make. It uses whichever libcuda is loaded.
//!
//! The cases take turns in short rounds, so that they meet the same noise, and a ratio is the
//! median of the rounds' ratios. The collector runs meanwhile, as it does in a real program.
//! All these figures depend on the processor, so it fails only if an entry lacks its GPU time.

mod budget;
mod many_series;

use std::error::Error;
use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::{CudaContext, CudaEvent, CudaStream, DriverError, sys};
use tracing::{Span, info_span};
use tracing_gpu::{Profiler, Snapshot};

type Fallible<T = ()> = Result<T, Box<dyn Error>>;

const WARM_UP_ROUNDS: usize = 10;
const ROUNDS: usize = 301;
/// Few enough that their records cannot fill the driver's queue.
const ENTRIES: usize = 200;
/// What a record costs on the test double while the budget is measured.
const RECORD_NS: u64 = 2500;

/// Nanoseconds for one entry in each case.
struct Round {
    detached: f64,
    driver: f64,
    /// The same calls on events that another thread has queried, as the collector does with ours.
    driver_after_queries: f64,
    timed: f64,
    left_out: f64,
    untimed: f64,
}

impl Round {
    fn our_share(&self) -> f64 {
        self.timed - self.detached - self.driver
    }
}

struct Bench<'a> {
    profiler: &'a Profiler,
    stream: Arc<CudaStream>,
    events: Vec<CudaEvent>,
}

impl Bench<'_> {
    fn round(&self) -> Fallible<Round> {
        let step = || info_span!("step");
        let sampled = || info_span!("sampled");
        self.profiler.detach();
        let detached = self.untimed_spans(info_span!("root"), step)?;
        let driver = self.driver_calls()?;
        self.query_on_another_thread()?;
        let driver_after_queries = self.driver_calls()?;
        self.profiler.attach(&self.stream)?;
        // Sampling takes one of each two entries of a root, so one profiler gives both cases.
        let (timed, left_out) = match (self.spans(sampled(), step)?, self.spans(sampled(), step)?) {
            ((timed, true), (left_out, false)) | ((left_out, false), (timed, true)) => {
                (timed, left_out)
            }
            _ => return Err("one of two roots should be timed".into()),
        };
        let untimed = self.untimed_spans(info_span!("root", gpu.timing = false), step)?;
        Ok(Round { detached, driver, driver_after_queries, timed, left_out, untimed })
    }

    fn untimed_spans(&self, root: Span, span: impl Fn() -> Span) -> Fallible<f64> {
        match self.spans(root, span)? {
            (ns, false) => Ok(ns),
            (_, true) => Err("no entry should be timed".into()),
        }
    }

    /// Enters new spans inside `root`, and says whether they got GPU times: all must, or none.
    fn spans(&self, root: Span, span: impl Fn() -> Span) -> Fallible<(f64, bool)> {
        self.profiler.clear();
        let ns = root.in_scope(|| {
            let start = Instant::now();
            (0..ENTRIES).for_each(|i| span().in_scope(|| _ = black_box(i)));
            per_entry(start)
        });
        let snapshot = collected(self.profiler)?;
        let counts = snapshot.find("step", &[]).map(|step| (step.entries(), step.gpu_entries()));
        match counts
            .filter(|&(entries, _)| entries == ENTRIES as u64 && snapshot.health().is_clean())
        {
            Some((entries, timed)) if timed == 0 || timed == entries => Ok((ns, timed > 0)),
            _ => Err(format!("all {ENTRIES} or none should be timed:\n{snapshot}").into()),
        }
    }

    fn driver_calls(&self) -> Result<f64, DriverError> {
        let stream = self.stream.cu_stream();
        let mut context = std::ptr::null_mut();
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let start = Instant::now();
        for event in &self.events {
            // SAFETY: the pointers are to live locals, and `self` holds the event and the stream.
            unsafe {
                sys::cuCtxGetCurrent(&mut context).result()?;
                sys::cuStreamIsCapturing(stream, &mut status).result()?;
                sys::cuEventRecord(event.cu_event(), stream).result()?;
            }
        }
        let ns = per_entry(start);
        self.stream.synchronize()?;
        Ok(ns)
    }

    fn query_on_another_thread(&self) -> Fallible {
        let events = &self.events;
        let query = || events.iter().all(CudaEvent::is_complete);
        match std::thread::scope(|scope| scope.spawn(query).join()) {
            Ok(true) => Ok(()),
            _ => Err("the events should be complete".into()),
        }
    }
}

fn collected(profiler: &Profiler) -> Fallible<Snapshot> {
    let start = Instant::now();
    loop {
        let snapshot = profiler.snapshot();
        if snapshot.health().gpu_pending == 0 {
            return Ok(snapshot);
        }
        if start.elapsed() > Duration::from_secs(10) {
            return Err("the GPU's times did not arrive in ten seconds".into());
        }
        // A sleep would let the core cool down, at a cost to whichever case comes next.
        std::thread::yield_now();
    }
}

fn per_entry(start: Instant) -> f64 {
    start.elapsed().as_nanos() as f64 / ENTRIES as f64
}

fn median<T>(rounds: &[T], figure: impl Fn(&T) -> f64) -> f64 {
    let mut values: Vec<f64> = rounds.iter().map(figure).collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn print(rounds: &[Round]) {
    println!("| Case | Per entry | Ratio to (a) | Ratio to (b) |\n|---|---|---|---|");
    let row = |title: &str, ns: fn(&Round) -> f64| {
        println!(
            "| {title} | {:.0} ns | {:.2} | {:.2} |",
            median(rounds, ns),
            median(rounds, |round| ns(round) / round.detached),
            median(rounds, |round| ns(round) / round.driver),
        );
    };
    row("(a) span with no stream attached", |round| round.detached);
    row("(b) the bare driver calls of two records", |round| round.driver);
    row("timed entry", |round| round.timed);
    row("our share of it: less (a) and (b)", Round::our_share);
    row("(c) those calls after another thread's queries", |round| round.driver_after_queries);
    row("our share, less (a) and (c)", |r| r.timed - r.detached - r.driver_after_queries);
    row("entry left out by sampling", |round| round.left_out);
    row("entry under `gpu.timing = false`", |round| round.untimed);
}

fn run() -> Fallible {
    // cudarc would panic on its first call.
    // SAFETY: the driver's initialisers are safe to run at any time.
    if !unsafe { sys::is_culib_present() } {
        return Err("no CUDA driver was found; `make bench-cuda` uses a test double".into());
    }
    let context = CudaContext::new(0).map_err(|error| format!("cannot use GPU 0: {error}"))?;
    // SAFETY: the library is loaded already, and that is the function's signature in the double.
    let set_record_cost =
        unsafe { sys::culib().get::<extern "C" fn(u64)>(b"test_set_record_cost") };
    if set_record_cost.is_ok() {
        println!("On the test double of libcuda: (b) says nothing about a real driver.\n");
    } else {
        println!("On {}.\n", context.name()?);
    }

    let profiler = tracing_gpu::builder().gpu_sample_every(2).init()?;
    let event = |_| context.new_event(Some(sys::CUevent_flags::CU_EVENT_DEFAULT));
    let events = (0..2 * ENTRIES).map(event).collect::<Result<_, _>>()?;
    let bench = Bench { profiler: &profiler, stream: context.new_stream()?, events };
    let rounds: Vec<Round> =
        (0..WARM_UP_ROUNDS + ROUNDS).map(|_| bench.round()).collect::<Fallible<_>>()?;
    print(&rounds[WARM_UP_ROUNDS..]);
    profiler.detach();

    if let Ok(set_record_cost) = set_record_cost {
        println!("\nFrom here on, a record costs {RECORD_NS} ns.");
        set_record_cost(RECORD_NS);
    }
    budget::run(&bench.stream)?;
    many_series::run(&bench.stream)
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
