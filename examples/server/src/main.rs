//! A small inference service on axum, to watch while it runs. `make serve` starts it, with a load of
//! its own, and `docs/service.md` explains its spans.
//!
//! A request waits in a queue, goes through the model in a batch, and then streams its answer.
//! There is no real model: sleeps stand for its work. One batch in 500 stalls, for you to find.
//!
//! It serves the live page in both ways: on the profiler's own port, and at `/profile` on the port of
//! the service. The password for that is `ADMIN_PASSWORD`, or else one that it makes and prints.
//!
//! With `--stdin` its clients send only the requests that they are given, as `load::from_stdin` describes.

mod admin;
mod batcher;
mod client;
mod handler;
mod load;
mod setup;
mod trouble;

use std::process::ExitCode;

use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

use crate::client::Client;

type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// The sleeps that stand for the model are multiplied by this. `make bench-server` has none.
const MODEL_TIME: u32 = 1;

#[tokio::main]
async fn serve() -> Fallible {
    let from_stdin = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => false,
        [flag] if flag == "--stdin" => true,
        other => return Err(format!("the only argument is --stdin, not {other:?}").into()),
    };

    let profiler = setup::profiler()?.init_with(setup::logs())?;
    let page = profiler.page_address().ok_or("set TRACING_GPU_LISTEN to a port, as in 9464")?;

    let (mut terminate, listener) =
        (signal(SignalKind::terminate())?, TcpListener::bind("127.0.0.1:0").await?);
    let address = listener.local_addr()?;
    println!("Open {page}\nThe service itself is at http://{address}");
    let password = match std::env::var("ADMIN_PASSWORD") {
        Ok(password) if !password.is_empty() => password,
        _ => {
            let password = format!("{:016x}{:016x}", getrandom::u64()?, getrandom::u64()?);
            eprintln!(
                "Its own port has the page too: http://{}:{password}@{address}/profile",
                admin::USER
            );
            password
        }
    };
    let router = admin::add_profile(handler::router(batcher::start()?), &profiler, &password);

    let client = Client::new(address);
    let load = async {
        if from_stdin { load::from_stdin(client).await } else { load::random(client).await }
    };
    // Returning drops the profiler's guard, which prints the report with the calls still in flight.
    tokio::select! {
        served = axum::serve(listener, router) => Ok(served?),
        loaded = load => loaded,
        interrupted = tokio::signal::ctrl_c() => Ok(interrupted?),
        _ = terminate.recv() => Ok(()),
    }
}

fn main() -> ExitCode {
    match serve() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
