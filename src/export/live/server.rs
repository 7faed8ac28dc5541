//! Takes connections, and keeps any client from costing the program more than a little.
//!
//! A connection carries one request. When there are too many, an old one is closed and the new one
//! is not refused, since otherwise a few silent clients could keep every scrape out.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, TcpListener};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpStream;
use tokio::runtime::Runtime;
use tokio::sync::{Semaphore, oneshot};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::answer::{Answer, Refusal};
use super::routes::{Route, Routes};
use crate::base::sockets::ClosedInChild;
use crate::base::sync::lock_in_parent;

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 16 << 10;
const MAX_BODY_BYTES: usize = 16 << 10;
/// The most that answers may hold while they wait for their clients. The latest may be any size.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// The most dumps of the timeline that are under way at once. Any others wait for their turn.
const MAX_DUMPS: usize = 4;
/// How long a client has for the head of its request, and then again for the body.
const TIME_TO_ASK: Duration = Duration::from_secs(3);
const TIME_IN_ALL: Duration = Duration::from_secs(30);

const TICK: Duration = Duration::from_secs(1);
/// If there are very many series, ticks come less often, so that they take at most 2% of a core.
const PAUSE_PER_WORK: u32 = 50;

pub(super) struct Server {
    closed_in_child: ClosedInChild,
    socket: TcpListener,
}

/// A connection that is being served.
struct Connection {
    task: AbortHandle,
    /// The size of its answer. It is zero while the request has not come.
    answer_bytes: Arc<AtomicUsize>,
}

impl Server {
    pub(super) fn new(socket: TcpListener) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        Ok(Self { closed_in_child: ClosedInChild::new(&socket), socket })
    }

    /// Serves until the sender of `stop` is dropped. Every socket is closed when this returns.
    pub(super) fn run(self, routes: Arc<Routes>, stop: oneshot::Receiver<()>) {
        let serve = |runtime: Runtime| -> io::Result<()> {
            let _inside = runtime.enter();
            let socket = tokio::net::TcpListener::from_std(self.socket)?;
            runtime.spawn(accept(socket, routes.clone()));
            runtime.spawn(keep_history(routes));
            let _ = runtime.block_on(stop);
            drop(self.closed_in_child);
            Ok(())
        };
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build();
        if let Err(error) = runtime.and_then(serve) {
            crate::base::warn(format_args!("cannot start the listener: {error}"));
        }
    }
}

async fn keep_history(routes: Arc<Routes>) {
    let (mut work, mut latest) = (Duration::ZERO, Duration::ZERO);
    loop {
        sleep(TICK.max(work * PAUSE_PER_WORK).min(TICK * 30).saturating_sub(work)).await;
        let start = Instant::now();
        let _ = routes.tick();
        // One slow tick may only have lost its core, so it takes two to slow them down.
        let before = std::mem::replace(&mut latest, start.elapsed());
        work = latest.min(before);
    }
}

async fn accept(socket: tokio::net::TcpListener, routes: Arc<Routes>) {
    let open = Arc::new(std::sync::Mutex::new(Vec::new()));
    let turns = Arc::new(Semaphore::new(MAX_DUMPS));
    loop {
        let Ok((stream, peer)) = socket.accept().await else {
            // The process may be out of file descriptors, and then trying at once would spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let answer_bytes = Arc::new(AtomicUsize::new(0));
        let on_answer = {
            let (open, answer_bytes) = (open.clone(), answer_bytes.clone());
            move |bytes: usize| {
                make_room(&mut lock_in_parent(&open), 0, bytes);
                answer_bytes.store(bytes.max(1), Relaxed);
            }
        };
        let serving = serve(stream, peer.ip(), routes.clone(), turns.clone(), on_answer);
        let task = tokio::spawn(serving).abort_handle();
        {
            let mut open = lock_in_parent(&open);
            make_room(&mut open, 1, 0);
            open.push(Connection { task, answer_bytes });
        }
        // A request that is already here is then answered before newer connections can push it out.
        tokio::task::yield_now().await;
    }
}

/// Closes connections, the oldest first, until there is room for this many more connections and bytes.
fn make_room(open: &mut Vec<Connection>, connections: usize, bytes: usize) {
    let size = |connection: &Connection| connection.answer_bytes.load(Relaxed);
    open.retain(|connection| !connection.task.is_finished());
    if open.len() + connections > MAX_CONNECTIONS {
        let silent = open.iter().position(|connection| size(connection) == 0);
        open.remove(silent.unwrap_or(0)).task.abort();
    }
    while bytes > 0
        && open.iter().map(size).sum::<usize>() + bytes > MAX_WAITING_BYTES
        && let Some(oldest) = open.iter().position(|connection| size(connection) > 0)
    {
        open.remove(oldest).task.abort();
    }
}

async fn serve(
    stream: TcpStream,
    peer: IpAddr,
    routes: Arc<Routes>,
    turns: Arc<Semaphore>,
    on_answer: impl Fn(usize) + Sync,
) {
    let service = service_fn(|request| async {
        let mut answer = answer(&routes, peer, request).await.unwrap_or_else(Answer::from);
        on_answer(answer.body().held_bytes());
        answer.body_mut().wait_for_turn(&turns).await;
        Ok::<_, Infallible>(answer)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_TO_ASK)
        .max_buf_size(MAX_HEAD_BYTES)
        .keep_alive(false)
        .half_close(true)
        .serve_connection(TokioIo::new(stream), service);
    // Hyper has answered a bad request itself, and a client that has gone needs no answer.
    let _ = timeout(TIME_IN_ALL, connection).await;
}

async fn answer(
    routes: &Routes,
    peer: IpAddr,
    request: Request<Incoming>,
) -> Result<Answer, Refusal> {
    let (request, body) = request.into_parts();
    let route = routes.admit(peer, &request)?;
    let body = if route == Route::Control { read(body).await? } else { Bytes::new() };
    routes.answer(route, &request, &body)
}

async fn read(body: Incoming) -> Result<Bytes, Refusal> {
    let refuse = |status: StatusCode, reason: &str| Err(Refusal(status, reason.to_owned()));
    let too_large = || refuse(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 16 KiB");
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return too_large();
    }
    match timeout(TIME_TO_ASK, Limited::new(body, MAX_BODY_BYTES).collect()).await {
        Ok(Ok(body)) => Ok(body.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => too_large(),
        Ok(Err(_)) => refuse(StatusCode::BAD_REQUEST, "the body is cut short or malformed"),
        Err(_) => refuse(StatusCode::REQUEST_TIMEOUT, "the body did not come in time"),
    }
}
