//! What finding slow calls costs the program's threads and our own, in each thread's own CPU time.
//! It prints a Markdown table, and fails if the exit of a job grows with the entries inside the job.

mod support;

use std::collections::BTreeMap;
use std::error::Error;
use std::process::Command;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Barrier, mpsc};
use std::time::{Duration, Instant};

use tracing::{Span, info_span};
use tracing_gpu::{Builder, ProfilerGuard};

use crate::support::median;

type Fallible<T> = Result<T, Box<dyn Error>>;

const ROUNDS: usize = 11;
const SECONDS_OF_LOAD: u64 = 30;
/// The most plain calls that the exit of a job of 500,000 entries may cost. Cold caches make it about
/// a hundred. An exit that read those entries would cost tens of thousands.
const MAX_EXIT_IN_CALLS: f64 = 5000.0;

fn builder(timeline: &str) -> Builder {
    tracing_gpu::builder().timeline(timeline).label("route").detail("request_id")
}

/// The nanoseconds of the calling thread's CPU time that `work` takes, with one reading of that clock.
fn cpu_ns(work: impl FnOnce()) -> f64 {
    let read = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: it only fills in `time`.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        time.tv_sec as f64 * 1e9 + time.tv_nsec as f64
    };
    let before = read();
    work();
    read() - before
}

/// The nanoseconds of the exit of a job, and of one of the plain calls inside it.
fn exit_of_a_job() -> Fallible<[f64; 2]> {
    let _profiler = builder("on").init()?;
    let has_series = || (0..100).for_each(|route| info_span!("other", route).in_scope(|| {}));
    std::thread::spawn(has_series).join().map_err(|_| "the other thread panicked")?;
    let (mut exits, mut calls) = (Vec::new(), Vec::new());
    for request_id in 0..ROUNDS as u64 {
        let job = info_span!("job", request_id).entered();
        // Each job is then the longest so far, and so is kept.
        std::thread::sleep(Duration::from_millis(30 * request_id));
        calls.push(
            cpu_ns(|| (0..500_000).for_each(|_| info_span!("step").in_scope(|| {}))) / 500_000.0,
        );
        let reading_ns = median((0..9).map(|_| cpu_ns(|| {})));
        exits.push(cpu_ns(|| drop(job)) - reading_ns);
    }
    Ok([median(exits.into_iter()), median(calls.into_iter())])
}

/// The nanoseconds of each of 20,000 waiting jobs of 5 µs, after 512 threads have each ended a wait.
fn drain_a_backlog(timeline: &str) -> Fallible<f64> {
    let _profiler = builder(timeline).init()?;
    let wait = |request_id: u64| info_span!("queue", request_id, gpu.wait = true);
    let all_alive = Barrier::new(512);
    std::thread::scope(|scope| {
        for _ in 0..512 {
            scope.spawn(|| (drop(wait(0)), all_alive.wait()));
        }
    });
    let backlog = Vec::from_iter((0..20_000).map(wait));
    let job = || {
        let start = Instant::now();
        while start.elapsed() < Duration::from_micros(5) {}
    };
    let run = |waiting: Span| {
        drop(waiting);
        info_span!("job").in_scope(job);
    };
    Ok(cpu_ns(|| backlog.into_iter().for_each(run)) / 20_000.0)
}

/// Serves 10,000 requests a second on 100 routes, each of which takes 220 ms on average. Once a
/// second a batch stalls. It returns our thread's share of a core, and how many stalls were told.
fn serve_a_load() -> Fallible<[f64; 2]> {
    static TOLD: AtomicU64 = AtomicU64::new(0);
    let is_planted =
        |call: &tracing_gpu::SlowCall| call.name() == "batch" && call.duration().as_millis() >= 100;
    let profiler: ProfilerGuard = builder("on")
        .on_slow_call(move |call| _ = TOLD.fetch_add(is_planted(call).into(), Relaxed))
        .init()?;
    let ((queue, jobs), start) = (mpsc::channel::<Span>(), Instant::now());
    let batcher = std::thread::spawn(move || {
        let mut stalls = 0;
        while let Ok(first) = jobs.recv() {
            [first].into_iter().chain(jobs.try_iter()).for_each(drop);
            let is_stalled = start.elapsed().as_secs() > stalls;
            stalls += u64::from(is_stalled);
            info_span!("batch").in_scope(|| {
                std::thread::sleep(Duration::from_millis(if is_stalled { 105 } else { 5 }))
            });
        }
    });
    let mut in_flight: BTreeMap<(Duration, u64), [Span; 2]> = BTreeMap::new();
    let mut rng = fastrand::Rng::with_seed(1);
    for request_id in 0..SECONDS_OF_LOAD * 10_000 + 5000 {
        let now = Duration::from_micros(100 * request_id);
        if request_id % 10 == 0 {
            std::thread::sleep(now.saturating_sub(start.elapsed()));
        }
        let request = info_span!("request", route = rng.u32(..100), request_id);
        let handler = request.in_scope(|| info_span!("handler"));
        request
            .in_scope(|| handler.in_scope(|| queue.send(info_span!("queue", gpu.wait = true))))?;
        let length = Duration::from_secs_f64(-0.22 * (1.0 - rng.f64()).ln());
        in_flight.insert((now + length, request_id), [handler, request]);
        while let Some(due) = in_flight.first_entry().filter(|due| due.key().0 <= now) {
            let [handler, request] = due.remove();
            request.in_scope(|| handler.in_scope(|| info_span!("encode").in_scope(|| {})));
            drop(handler);
        }
    }
    let share = cpu_seconds_of_our_threads()? / start.elapsed().as_secs_f64();
    drop(queue);
    batcher.join().map_err(|_| "the batcher panicked")?;
    profiler.finish()?;
    Ok([share, TOLD.load(Relaxed) as f64])
}

fn cpu_seconds_of_our_threads() -> Fallible<f64> {
    let mut seconds = 0.0;
    for thread in std::fs::read_dir("/proc/self/task")? {
        let read = |file: &str| {
            std::fs::read_to_string(thread.as_ref().map_err(ToString::to_string)?.path().join(file))
                .map_err(|error| error.to_string())
        };
        if read("comm")?.starts_with("tracing-gpu") {
            seconds +=
                read("schedstat")?.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9;
        }
    }
    if seconds > 0.0 { Ok(seconds) } else { Err("our thread was not found".into()) }
}

/// Runs one case in a process of its own, since each sets the global subscriber.
fn run(case: &str) -> Fallible<[f64; 2]> {
    let output = Command::new(std::env::current_exe()?)
        .args(["--case", case])
        .stderr(std::io::stderr())
        .output()?;
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn main() -> Fallible<()> {
    if let [flag, case] = &std::env::args().skip(1).collect::<Vec<_>>()[..]
        && flag == "--case"
    {
        let figures = match &**case {
            "exit" => exit_of_a_job()?,
            "load" => serve_a_load()?,
            timeline => [drain_a_backlog(timeline)?, 0.0],
        };
        println!("{figures:?}");
        return Ok(());
    }
    let [exit_ns, call_ns] = run("exit")?;
    let pair = |_| Ok([run("on")?[0], run("off")?[0]]);
    let pairs: Vec<[f64; 2]> = (0..ROUNDS).map(pair).collect::<Fallible<_>>()?;
    let of_pairs = |figure: fn(&[f64; 2]) -> f64| median(pairs.iter().map(figure));
    let [share, told] = run("load")?;
    let rows = [
        (
            "The exit of a job of 500,000 entries, to a plain call",
            format!("{exit_ns:.0} ns, {call_ns:.0} ns"),
            exit_ns / call_ns,
        ),
        (
            "A backlog of waits that drains after 512 threads, to the same with the recorder off",
            format!("{:.0} ns, {:.0} ns", of_pairs(|pair| pair[0]), of_pairs(|pair| pair[1])),
            of_pairs(|[on, off]| on / off),
        ),
        (
            "Our thread's share of a core in percent, at 10,000 requests a second on 100 routes",
            format!("{told} of {SECONDS_OF_LOAD} stalls told"),
            100.0 * share,
        ),
    ];
    println!("| Benchmark | Figures | Result |\n|---|---|---|");
    for (title, figures, result) in &rows {
        println!("| {title} | {figures} | {result:.2} |");
    }
    if told == 0.0 {
        return Err("no stall was told, so our thread's share is not that of its real work".into());
    }
    if exit_ns / call_ns > MAX_EXIT_IN_CALLS {
        return Err("the exit of a job grows with the entries inside it".into());
    }
    Ok(())
}
