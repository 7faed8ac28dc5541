//! The time and size of one export over HTTP, to a loopback server that only reads it. It
//! fails if the time grows out of proportion to the series.

mod support;

use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tracing_subscriber::prelude::*;

const ROUNDS: u64 = 9;
const ENTRIES_A_SERIES: u64 = 100;

static BYTES: AtomicU64 = AtomicU64::new(0);
static REQUESTS: AtomicU64 = AtomicU64::new(0);
static NOW: AtomicU64 = AtomicU64::new(0);

fn serve(socket: TcpStream) -> io::Result<()> {
    let mut reader = BufReader::new(&socket);
    loop {
        let head = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let Some(len) =
            head.filter_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).last()
        else {
            return Ok(());
        };
        BYTES.fetch_add(io::copy(&mut (&mut reader).take(len), &mut io::sink())?, Relaxed);
        REQUESTS.fetch_add(1, Relaxed);
        (&socket).write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")?;
    }
}

/// The median time of a flush, in milliseconds.
fn measure(url: &str, series: u64, gzip: bool) -> Result<f64, Box<dyn Error>> {
    let builder =
        tracing_gpu::builder().label("id").max_series(series as usize).clock(|| NOW.load(Relaxed));
    let (layer, profiler) = builder
        .otlp_endpoint(url)
        .otlp_gzip(gzip)
        .finish_timeout(Duration::from_secs(60))
        .build()?;
    tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
        for entry in 0..series * ENTRIES_A_SERIES {
            // From 0.1 to 1 ms, which fills some 27 buckets.
            let ns = 100_000 + (entry.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % 900_000;
            tracing::info_span!("work", id = entry / ENTRIES_A_SERIES)
                .in_scope(|| NOW.fetch_add(ns, Relaxed));
        }
    });
    let flush = |_| {
        let start = Instant::now();
        profiler.flush().map(|()| start.elapsed())
    };
    let mut times: Vec<Duration> = (0..ROUNDS).map(flush).collect::<Result<_, _>>()?;
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e3)
}

fn main() -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    std::thread::spawn(move || {
        listener.incoming().flatten().for_each(|socket| drop(std::thread::spawn(|| serve(socket))))
    });

    println!(
        "| Series | gzip | Time | Ratio to the first | Size | Requests |\n|---|---|---|---|---|---|"
    );
    let mut times_ms = Vec::new();
    for (series, gzip) in [(1000, false), (1000, true), (10_000, false), (10_000, true)] {
        let ms = measure(&url, series, gzip)?;
        let (kib, requests) =
            (BYTES.swap(0, Relaxed) / ROUNDS / 1024, REQUESTS.swap(0, Relaxed) / ROUNDS);
        times_ms.push(ms);
        let (ratio, gzip) = (ms / times_ms[0], if gzip { "yes" } else { "no" });
        println!("| {series} | {gzip} | {ms:.0} ms | {ratio:.1} | {kib} KiB | {requests} |");
    }
    Ok(support::check_growth("series", 10.0, times_ms[2] / times_ms[0])?)
}
