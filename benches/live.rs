//! What the listener costs: a span while it is watched, a scrape as the series grow, a `fork` during
//! a snapshot, and the memory of a dump. It prints a Markdown table, and fails if a scrape or a dump
//! grows out of proportion. With `--scrapes`, `--forks` or `--dumps`, it measures only those.

#[path = "live/dumps.rs"]
mod dumps;
#[cfg(unix)]
#[path = "live/forks.rs"]
mod forks;
mod support;

use std::error::Error;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tracing_gpu::Profiler;
use tracing_subscriber::prelude::*;

use crate::support::{MAX_GROWTH, median};

type Fallible<T> = Result<T, Box<dyn Error>>;

const SERIES: u64 = 1000;
const ENTRIES_A_SERIES: u64 = 100;
const SPAN_ROUNDS: usize = 5;
/// It is a whole number of seconds, so that a round holds its full share of requests.
const SECONDS_A_ROUND: u64 = 3;
const SCRAPE_ROUNDS: usize = 9;

const TEXT: &str = "Accept: text/plain";
const PROTOBUF: &str = "Accept: application/vnd.google.protobuf";
const GZIP: &str = "Accept-Encoding: gzip";

/// A row of the table. If it has a `limit`, the benchmark fails when `ratio` is over that.
struct Row {
    title: String,
    times: String,
    ratio: f64,
    limit: Option<f64>,
}

/// The size of the answer, which is not kept.
fn get(address: SocketAddr, path: &str, header: &str) -> Fallible<u64> {
    let mut stream = TcpStream::connect(address)?;
    let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n{header}\r\n\r\n");
    stream.write_all(request.as_bytes())?;
    let mut start = [0; 12];
    stream.read_exact(&mut start)?;
    assert_eq!(&start, b"HTTP/1.1 200", "{path}");
    Ok(std::io::copy(&mut BufReader::with_capacity(1 << 16, stream), &mut std::io::sink())?)
}

/// The process that is measured. It prints its address, makes spans until its standard input ends,
/// and prints their mean cost in nanoseconds. A mean keeps any pause that a request has caused.
fn make_spans(listens: bool) -> Fallible<()> {
    let builder = tracing_gpu::builder().label("id");
    let profiler = if listens { builder.listen("0") } else { builder }.init()?;
    let one_of_each = || (0..SERIES).for_each(|id| tracing::info_span!("work", id).in_scope(|| {}));
    (0..ENTRIES_A_SERIES).for_each(|_| one_of_each());
    println!(
        "{}",
        profiler.listen_address().map(|address| address.to_string()).unwrap_or_default()
    );
    let input = std::thread::spawn(|| std::io::stdin().read_to_end(&mut Vec::new()));
    let (start, mut spans) = (Instant::now(), 0);
    while !input.is_finished() {
        one_of_each();
        spans += SERIES;
    }
    println!("{}", start.elapsed().as_nanos() as f64 / spans as f64);
    Ok(())
}

/// The cost of a span in a new process. If that is watched, it gets a scrape and a refresh of the
/// page each second.
fn span_ns(mode: &str, is_watched: bool) -> Fallible<f64> {
    let mut child = Command::new(std::env::current_exe()?)
        .arg(mode)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(child.stdout.take().ok_or("no pipe")?).lines();
    let mut line = || -> Fallible<String> { Ok(lines.next().ok_or("the process has failed")??) };
    let (address, start) = (line()?, Instant::now());
    for second in 1..=SECONDS_A_ROUND {
        if is_watched {
            get(address.parse()?, "/metrics", GZIP)?;
            get(address.parse()?, "/page.json?last=60s", GZIP)?;
        }
        std::thread::sleep(Duration::from_secs(second).saturating_sub(start.elapsed()));
    }
    drop(child.stdin.take());
    let ns = line()?.parse()?;
    assert!(child.wait()?.success());
    Ok(ns)
}

fn compare_spans() -> Fallible<[Row; 2]> {
    let round = |_| -> Fallible<[f64; 3]> {
        Ok([span_ns("--listen", true)?, span_ns("--listen", false)?, span_ns("--alone", false)?])
    };
    let rounds: Vec<[f64; 3]> = (0..SPAN_ROUNDS).map(round).collect::<Fallible<_>>()?;
    let ns = |at: usize| median(rounds.iter().map(|round| round[at]));
    let row = |baseline: usize, to: &str| Row {
        title: format!("A span with a scrape each second and the page open, to {to}"),
        times: format!("{:.0} ns, {:.0} ns", ns(0), ns(baseline)),
        ratio: median(rounds.iter().map(|round| round[0] / round[baseline])),
        limit: None,
    };
    Ok([row(1, "one with neither"), row(2, "one with no listener")])
}

/// A listener whose series each have times from 0.1 to 1 ms, which fill some 27 buckets.
fn filled(series: u64) -> Fallible<Profiler> {
    static NOW: AtomicU64 = AtomicU64::new(0);
    let builder = tracing_gpu::builder().label("id").max_series(series as usize).listen("0");
    let (layer, profiler) = builder.clock(|| NOW.load(Relaxed)).build()?;
    let mut rng = fastrand::Rng::with_seed(series);
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        for id in (0..series * ENTRIES_A_SERIES).map(|entry| entry % series) {
            tracing::info_span!("work", id)
                .in_scope(|| NOW.fetch_add(rng.u64(100_000..1_000_000), Relaxed));
        }
    });
    assert_eq!(profiler.snapshot().spans().len() as u64, series);
    Ok(profiler)
}

fn compare_scrapes(profilers: &[Profiler; 2], format: &str, header: &str) -> Fallible<Row> {
    let scrape_ms = |profiler: &Profiler| -> Fallible<f64> {
        let start = Instant::now();
        get(profiler.listen_address().ok_or("no listener")?, "/metrics", header)?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    let round = |_| Ok([scrape_ms(&profilers[0])?, scrape_ms(&profilers[1])?]);
    let rounds: Vec<[f64; 2]> = (0..SCRAPE_ROUNDS).map(round).collect::<Fallible<_>>()?;
    let [many, few] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at])));
    Ok(Row {
        title: format!("A scrape of 10,000 series in {format}, to one of 1,000"),
        times: format!("{many:.1} ms, {few:.1} ms"),
        ratio: median(rounds.iter().map(|[many, few]| many / few)),
        limit: Some(10.0 * MAX_GROWTH),
    })
}

/// What gzip saves of a scrape's size, and what it adds to its time.
fn compare_gzip(profiler: &Profiler) -> Fallible<[Row; 2]> {
    let address = profiler.listen_address().ok_or("no listener")?;
    let scrape = |header: &str| -> Fallible<[f64; 2]> {
        let start = Instant::now();
        let bytes = get(address, "/metrics", header)?;
        Ok([bytes as f64 / 1e3, start.elapsed().as_secs_f64() * 1e3])
    };
    let round = |_| Ok([scrape(GZIP)?, scrape(TEXT)?]);
    let rounds: Vec<[[f64; 2]; 2]> = (0..SCRAPE_ROUNDS).map(round).collect::<Fallible<_>>()?;
    Ok([(0, "size", "kB"), (1, "time", "ms")].map(|(figure, name, unit)| {
        let [packed, plain] = [0, 1].map(|at| median(rounds.iter().map(|round| round[at][figure])));
        Row {
            title: format!("The {name} of a scrape of 1,000 series with gzip, to one without"),
            times: format!("{packed:.0} {unit}, {plain:.0} {unit}"),
            ratio: packed / plain,
            limit: None,
        }
    }))
}

fn scrape_rows() -> Fallible<Vec<Row>> {
    let profilers = [filled(10 * SERIES)?, filled(SERIES)?];
    let mut rows = vec![
        compare_scrapes(&profilers, "text", TEXT)?,
        compare_scrapes(&profilers, "protobuf", PROTOBUF)?,
    ];
    rows.extend(compare_gzip(&profilers[1])?);
    Ok(rows)
}

fn all_rows() -> Fallible<Vec<Row>> {
    let mut rows = Vec::from(compare_spans()?);
    rows.extend(scrape_rows()?);
    #[cfg(unix)]
    rows.push(forks::row()?);
    rows.extend(dumps::rows()?);
    Ok(rows)
}

fn main() -> Fallible<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let rows = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [mode @ ("--listen" | "--alone")] => return make_spans(mode == "--listen"),
        ["--dump", title] => return dumps::run_case(title),
        ["--dumps", ..] => dumps::rows()?,
        ["--scrapes", ..] => scrape_rows()?,
        #[cfg(unix)]
        ["--forks", ..] => vec![forks::row()?],
        _ => all_rows()?,
    };

    println!("| Benchmark | Times | Ratio | Limit |\n|---|---|---|---|");
    for Row { title, times, ratio, limit } in &rows {
        let limit = limit.map(|limit| limit.to_string()).unwrap_or_default();
        println!("| {title} | {times} | {ratio:.2} | {limit} |");
    }
    match rows.iter().find(|row| row.limit.is_some_and(|limit| row.ratio > limit)) {
        Some(row) => Err(format!("over its limit: {}", row.title).into()),
        None => Ok(()),
    }
}
