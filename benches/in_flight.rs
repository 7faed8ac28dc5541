//! What a snapshot costs as the calls in flight grow, and what the program's spans feel of it. It
//! prints a Markdown table, and fails if the time grows out of proportion.

mod support;

use std::error::Error;
use std::io::{BufRead, BufReader, Lines, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use tracing::{Span, info_span};

type Fallible<T> = Result<T, Box<dyn Error>>;

const SIZES: [u64; 2] = [100_000, 1_000_000];
const ROUNDS: usize = 21;

/// Makes a request and the wait inside it, which are two calls in flight.
fn start_request(route: u64) -> [Span; 2] {
    let request = info_span!("request", route);
    request.in_scope(|| {});
    let queue = request.in_scope(|| info_span!("queue", gpu.wait = true));
    [queue, request]
}

/// Holds so many calls in flight, all of them stuck, while another thread makes spans. For each line
/// of its input it takes a snapshot, and prints the seconds of that and of the longest span meanwhile.
fn hold(calls: u64) -> Fallible<()> {
    static NOW: AtomicU64 = AtomicU64::new(1);
    let profiler = tracing_gpu::builder().label("route").clock(|| NOW.load(Relaxed)).init()?;
    (0..1000).for_each(|at| drop(start_request(at % 20)));
    let _held = Vec::from_iter((0..calls / 2).map(|at| start_request(at % 20)));
    NOW.store(60_000_000_000, Relaxed);
    for _ in std::io::stdin().lines() {
        let is_done = AtomicBool::new(false);
        let make_spans = || {
            let mut longest: f64 = 0.0;
            while !is_done.load(Relaxed) {
                let start = Instant::now();
                drop(start_request(0));
                longest = longest.max(start.elapsed().as_secs_f64());
            }
            longest
        };
        std::thread::scope(|scope| {
            let (worker, start) = (scope.spawn(make_spans), Instant::now());
            let snapshot = profiler.snapshot();
            let seconds = start.elapsed().as_secs_f64();
            is_done.store(true, Relaxed);
            assert_eq!(snapshot.spans().iter().map(|row| row.stuck()).sum::<u64>(), calls);
            println!("{seconds} {}", worker.join().expect("the worker"));
        });
    }
    Ok(())
}

/// A process that holds calls in flight.
struct Holder(Child, Lines<BufReader<ChildStdout>>);

impl Holder {
    fn start(calls: u64) -> Fallible<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["--hold", &calls.to_string()]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn()?;
        let answers = BufReader::new(child.stdout.take().ok_or("no pipe")?).lines();
        Ok(Self(child, answers))
    }

    /// The seconds of one snapshot, and of the longest span meanwhile.
    fn time(&mut self) -> Fallible<[f64; 2]> {
        writeln!(self.0.stdin.as_ref().ok_or("no pipe")?)?;
        let line = self.1.next().ok_or("a process of the benchmark ended with no answer")??;
        let (snapshot, pause) = line.split_once(' ').ok_or("an answer has one number")?;
        Ok([snapshot.parse()?, pause.parse()?])
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // Waiting closes its standard input, which ends it.
        let _ = self.0.wait();
    }
}

fn main() -> Fallible<()> {
    if let [flag, calls] = &std::env::args().skip(1).collect::<Vec<_>>()[..]
        && flag == "--hold"
    {
        return hold(calls.parse()?);
    }
    let (mut few, mut many) = (Holder::start(SIZES[0])?, Holder::start(SIZES[1])?);
    let round = |_| Ok([few.time()?, many.time()?]);
    let rounds: Vec<[[f64; 2]; 2]> = (0..ROUNDS).map(round).collect::<Fallible<_>>()?;
    let median = |of: fn(&[[f64; 2]; 2]) -> f64| support::median(rounds.iter().map(of));
    let [few_ms, many_ms, pause_ms] =
        [median(|[few, _]| few[0]), median(|[_, many]| many[0]), median(|[_, many]| many[1])]
            .map(|seconds| seconds * 1e3);
    let (growth, share) = (median(|[few, many]| many[0] / few[0]), pause_ms / many_ms);
    println!("| Benchmark | Times | Ratio |\n|---|---|---|");
    println!(
        "| A snapshot with a million calls in flight, to one with 100,000 \
         | {many_ms:.1} ms, {few_ms:.1} ms | {growth:.2} |"
    );
    println!(
        "| The longest span on another thread meanwhile, to that snapshot \
         | {pause_ms:.3} ms, {many_ms:.1} ms | {share:.3} |"
    );
    Ok(support::check_growth("calls in flight", 10.0, growth)?)
}
