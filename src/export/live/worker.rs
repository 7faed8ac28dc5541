//! The one thread that answers requests, keeps the history, and runs the listener if there is one.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use hyper::StatusCode;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::sleep;

use super::Backend;
use super::answer::{Answer, Refusal};
use super::http_service::{HttpService, Queue};
use super::listener::Listener;
use super::routes::Routes;
use crate::base::threads;

const TICK: Duration = Duration::from_secs(1);
/// If there are very many series, ticks come less often, so that they take at most 2% of a core.
const PAUSE_PER_WORK: u32 = 50;

/// The handle of the thread. Dropping it ends the thread.
pub(super) struct Worker {
    pub(super) service: HttpService,
    keep_going: oneshot::Sender<()>,
    /// It is disconnected once every socket is closed.
    is_running: mpsc::Receiver<()>,
}

/// A runtime that may be dropped inside the application's own, where a plain one would panic.
struct OwnRuntime(Option<Runtime>);

impl Drop for OwnRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.0.take() {
            runtime.shutdown_background();
        }
    }
}

impl Worker {
    /// Everything that can fail happens on the calling thread, so the caller hears of it.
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

    pub(super) fn stop(self, patience: Duration) {
        drop(self.keep_going);
        let _ = self.is_running.recv_timeout(patience);
    }
}

/// With no sockets, the runtime takes no file descriptors.
fn build_runtime(has_sockets: bool) -> io::Result<Runtime> {
    let build = || {
        let mut builder = Builder::new_current_thread();
        if has_sockets {
            builder.enable_io();
        }
        builder.enable_time().build()
    };
    // If the application has tokio's `signal` feature, tokio panics when it cannot open a pipe for that.
    catch_unwind(build).unwrap_or_else(|_| Err(io::Error::other("too many open files for tokio")))
}

async fn answer_all(mut queue: Queue, routes: Arc<Routes>) {
    while let Some((question, reply)) = queue.recv().await {
        if reply.is_closed() {
            continue;
        }
        let answer = catch_unwind(AssertUnwindSafe(|| routes.answer(question)));
        let panicked = |_| {
            let reason = "the profiler panicked; its message is on the process's standard error";
            Err(Refusal(StatusCode::INTERNAL_SERVER_ERROR, reason.to_owned()))
        };
        let _ = reply.send(answer.unwrap_or_else(panicked).unwrap_or_else(Answer::from));
        // The listener then sends this answer before the next is made, and `finish` is heard.
        yield_now().await;
    }
}

async fn keep_history(routes: Arc<Routes>) {
    let (mut work, mut latest) = (Duration::ZERO, Duration::ZERO);
    loop {
        sleep(TICK.max(work * PAUSE_PER_WORK).min(TICK * 30).saturating_sub(work)).await;
        let start = Instant::now();
        routes.keep_history();
        // One slow tick may only have lost its core, so it takes two to slow them down.
        let before = std::mem::replace(&mut latest, start.elapsed());
        work = latest.min(before);
    }
}
