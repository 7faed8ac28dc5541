//! A small inference service to watch while it runs. `make serve` starts it, with a load of its own.
//!
//! A request waits in a queue, goes through the model in a batch, and then streams its answer.
//! There is no real model: sleeps stand for its work. One batch in 500 stalls, for you to find.
//!
//! With `--stdin` it serves only the requests that it is given, as `load::from_stdin` describes.

mod batcher;
mod handler;
mod load;

use std::process::ExitCode;

use tracing_gpu::{Builder, Unit};
use tracing_subscriber::{EnvFilter, fmt, prelude::*};

type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

fn serve() -> Fallible {
    let from_stdin = match &std::env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => false,
        [flag] if flag == "--stdin" => true,
        other => return Err(format!("the only argument is --stdin, not {other:?}").into()),
    };

    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("info"));
    let logs = fmt::layer().json().with_writer(std::io::stderr).with_filter(filter);
    let profiler = Builder::from_env()?
        .label("model")
        .quantity("tokens", Unit::Count)
        .detail("batch_id")
        .detail("request_id")
        .init_with(logs)?;
    let address =
        profiler.listen_address().ok_or("set TRACING_GPU_LISTEN to a port, as in 9464")?;
    println!("Open http://{address}");

    let queue = batcher::start()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
    if from_stdin {
        load::from_stdin(&runtime, &queue)
    } else {
        runtime.block_on(load::random(&queue))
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
