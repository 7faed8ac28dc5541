//! The CPU time of a request to the example server with everything on, beside that with its logger
//! alone. The model takes no time here, which is the worst case.

#![allow(dead_code)]

#[path = "src/batcher.rs"]
mod batcher;
#[path = "src/client.rs"]
mod client;
#[path = "src/handler.rs"]
mod handler;
#[path = "src/setup.rs"]
mod setup;
#[path = "src/trouble.rs"]
mod trouble;

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use tokio::net::TcpListener;
use tracing_subscriber::prelude::*;

use crate::client::{Client, Order};
use crate::handler::{MODELS, Prompt};

type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The server's sleeps are multiplied by this.
const MODEL_TIME: u32 = 0;

const SETS: usize = 5;
const ROUNDS: usize = 4;
const CLIENTS: u64 = 64;
const REQUESTS_A_CLIENT: u64 = 160;

async fn serve(has_profiler: bool) -> Fallible {
    let _profiler = if has_profiler {
        Some(setup::profiler()?.listen("0").init_with(setup::logs())?)
    } else {
        tracing_subscriber::registry().with(setup::logs()).init();
        None
    };
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    // Otherwise each answer would wait for a delayed acknowledgement, and the server would mostly idle.
    let listener =
        axum::serve::ListenerExt::tap_io(listener, |stream| _ = stream.set_nodelay(true));
    Ok(axum::serve(listener, handler::router(batcher::start()?)).await?)
}

/// A server in a process of its own, so that the clients' time is not counted.
struct Server(Child, Client);

impl Server {
    fn start(mode: &str) -> Fallible<Self> {
        let mut child = Command::new(std::env::current_exe()?)
            .arg(mode)
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let mut lines = BufReader::new(child.stdout.take().ok_or("no pipe")?).lines();
        let address = lines.next().ok_or("the server did not start")??.parse()?;
        Ok(Self(child, Client::new(address)))
    }

    /// The CPU time of all its threads so far, ours among them.
    fn cpu_ns(&self) -> Fallible<f64> {
        let mut ns = 0.0;
        for thread in std::fs::read_dir(format!("/proc/{}/task", self.0.id()))? {
            let times = std::fs::read_to_string(thread?.path().join("schedstat"))?;
            ns += times.split(' ').next().unwrap_or_default().parse::<f64>()?;
        }
        Ok(ns)
    }

    async fn send_requests(&self) -> Fallible {
        let send = |at: u64| {
            let client = self.1.clone();
            tokio::spawn(async move {
                let mut tokens = 0;
                for request_id in (0..REQUESTS_A_CLIENT).map(|nth| at * REQUESTS_A_CLIENT + nth) {
                    let prompt = Prompt { prompt_tokens: 100, answer_tokens: 7, trouble: None };
                    let order = Order {
                        model: MODELS[at as usize % 2].to_owned(),
                        prompt,
                        timeout_ms: None,
                    };
                    tokens += client.clone().send(request_id, order).await.tokens;
                }
                tokens
            })
        };
        for client in Vec::from_iter((0..CLIENTS).map(send)) {
            if client.await? as u64 != 7 * REQUESTS_A_CLIENT {
                return Err("a request failed".into());
            }
        }
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// The microseconds of a request on a new pair of servers, which take turns.
async fn compare() -> Fallible<[f64; 2]> {
    let servers = [Server::start("--profiled")?, Server::start("--logged")?];
    let mut spent_ns = [0.0; 2];
    for round in 0..=ROUNDS {
        for (server, spent_ns) in servers.iter().zip(&mut spent_ns) {
            let before_ns = server.cpu_ns()?;
            server.send_requests().await?;
            // The first round is a warm-up.
            if round > 0 {
                *spent_ns += server.cpu_ns()? - before_ns;
            }
        }
    }
    Ok(spent_ns.map(|ns| ns / 1e3 / (ROUNDS as u64 * CLIENTS * REQUESTS_A_CLIENT) as f64))
}

#[tokio::main]
async fn main() -> Fallible {
    if let Some(mode) = std::env::args().nth(1) {
        return serve(mode == "--profiled").await;
    }
    let mut sets = Vec::new();
    for _ in 0..SETS {
        sets.push(compare().await?);
    }
    sets.sort_by(|a, b| (a[0] / a[1]).total_cmp(&(b[0] / b[1])));
    let [on_us, off_us] = sets[SETS / 2];
    println!("| Benchmark | Figures | Result |\n|---|---|---|");
    println!(
        "| A request to the example server with everything on, to one with its logger alone \
         | {on_us:.1} µs, {off_us:.1} µs | {:.2} |",
        on_us / off_us
    );
    Ok(())
}
