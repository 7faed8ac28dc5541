//! The worker: the one background thread that answers requests, keeps the history of totals, and
//! runs the listener if there is one.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::answer::{Answer, Refusal};
use super::backend::Backend;
use super::http_service::{HttpService, Queue};
use super::listener::Listener;
use super::routes::Routes;
use crate::base::threads;

/// The usual time between two checkpoints of the history.
const TICK: Duration = Duration::from_secs(1);
/// The time between ticks is at least this many times as long as a tick takes, up to 30 s. So with
/// very many series, ticks come less often, and take at most 2% of a core.
const PERIOD_PER_COST: u32 = 50;

/// The handle of the thread. Dropping it ends the thread.
pub(super) struct Worker {
    pub(super) service: HttpService,
    /// Nothing is ever sent on this channel. The thread ends when the sender is dropped.
    keep_going: oneshot::Sender<()>,
    /// Nothing is sent on this channel either. It is disconnected once the thread has closed every
    /// socket.
    is_running: mpsc::Receiver<()>,
}

/// A runtime that can be dropped inside the application's own runtime. Dropping a plain `Runtime`
/// there would panic.
struct OwnRuntime(Option<Runtime>);

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Worker {
    /// Starts the thread. Everything that can fail is done first, on the calling thread, so that
    /// the caller gets the error.
    pub(super) fn start(backend: Backend, listener: Option<Listener>) -> io::Result<Self> {
        let (service, queue) = HttpService::new(backend.token.clone());
        let routes = Arc::new(Routes::new(backend));
        let runtime = OwnRuntime(Some(build_runtime(listener.is_some())?));
        let listening = match (listener, &runtime.0) {
            (Some(listener), Some(runtime)) => Some(listener.register(runtime, service.clone())?),
            _ => None,
        };
        let ((keep_going, stop), (running, is_running)) = (oneshot::channel(), mpsc::channel());
        threads::spawn("tracing-gpu-web", move || {
            threads::leave_unprofiled();
            if let Some(runtime) = &runtime.0 {
                if let Some(listening) = listening {
                    runtime.spawn(listening);
                }
                runtime.spawn(answer_all(queue, routes.clone()));
                runtime.spawn(keep_history(routes));
                let _ = runtime.block_on(stop);
            }
            drop(runtime);
            drop(running);
        })?;
        Ok(Self { service, keep_going, is_running })
    }

    /// Ends the thread, and waits at most `timeout` for its sockets to close.
    pub(super) fn stop(self, timeout: Duration) {
        drop(self.keep_going);
        let _ = self.is_running.recv_timeout(timeout);
    }
}

/// Builds the worker's runtime. With no sockets it leaves I/O off, and so takes no file
/// descriptors.
fn build_runtime(has_sockets: bool) -> io::Result<Runtime> {
    let build = || {
        let mut builder = Builder::new_current_thread();
        if has_sockets {
            builder.enable_io();
        }
        builder.enable_time().build()
    };
    // If the application has turned on tokio's `signal` feature, tokio opens a pipe here, and
    // panics if it cannot.
    catch_unwind(build).unwrap_or_else(|_| Err(io::Error::other("too many open files for tokio")))
}

async fn answer_all(mut queue: Queue, routes: Arc<Routes>) {
    while let Some((admitted, reply)) = queue.recv().await {
        // The client has gone.
        if reply.is_closed() {
            continue;
        }
        let answer = catch_unwind(AssertUnwindSafe(|| routes.answer(admitted)));
        let panicked = |_| {
            let reason = "the profiler panicked; its message is on the process's standard error";
            Err(Refusal(StatusCode::INTERNAL_SERVER_ERROR, reason.to_owned()))
        };
        let _ = reply.send(answer.unwrap_or_else(panicked).unwrap_or_else(Answer::from));
        // Let the listener send this answer before the next one is made, and let the thread notice
        // if `finish` has told it to stop.
        yield_now().await;
    }
}

/// Adds a checkpoint to the history at each tick.
async fn keep_history(routes: Arc<Routes>) {
    let (mut tick_cost, mut previous_took) = (Duration::ZERO, Duration::ZERO);
    loop {
        let period = (tick_cost * PERIOD_PER_COST).clamp(TICK, TICK * 30);
        sleep(period.saturating_sub(tick_cost)).await;
        let start = Instant::now();
        routes.keep_history();
        let took = start.elapsed();
        // One tick may be slow only because the thread was descheduled. So take the faster of the
        // last two as the cost.
        tick_cost = took.min(previous_took);
        previous_took = took;
    }
}
