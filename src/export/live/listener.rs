//! Takes the connections on the profiler's own port, and limits the time and memory that clients
//! can cost the program.
//!
//! A connection carries one request. When there are too many connections, an old one is closed to
//! make room. Refusing the new one instead would let a few silent clients keep every scrape out.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::access::{Access, Verdict};
use super::answer::{Answer, Refusal};
use super::http_service::{HttpService, read_body};
use super::routes::{Details, Route};
use super::{address, login};
use crate::base::sockets::ClosedInChild;
use crate::base::sync::lock_in_parent;
use crate::export::Ranks;
use crate::snapshot::Error;

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 16 << 10;
/// The most memory that all the answers may hold while they wait for their clients to read them.
/// The newest answer is always kept, whatever its size.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// How long a client has to send the head of its request, and then as long again to send the body.
const TIME_TO_ASK: Duration = Duration::from_secs(3);
/// How long a connection may stay open.
const TIME_IN_ALL: Duration = Duration::from_secs(30);

/// A socket that is bound to its port, and is not being served yet.
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    pub(crate) access: Access,
    socket: std::net::TcpListener,
}

/// The listening socket. A forked child closes its copy, so that it does not keep the port open.
struct Socket {
    // This field comes first, because it must be dropped before the socket.
    _closed_in_child: ClosedInChild,
    inner: TcpListener,
}

/// The state that all the connections share.
struct ListenerState {
    access: Access,
    service: HttpService,
    /// The open connections, from the oldest.
    open: Mutex<Vec<Connection>>,
}

/// A connection that is being served.
struct Connection {
    task: AbortHandle,
    /// How far the connection has got. It is 0 until the whole request has come, and then 1. Once
    /// there is an answer in memory, it is the size of that answer.
    answer_bytes: Arc<AtomicUsize>,
}

impl Listener {
    /// Binds the socket. `setting` is the method or the variable that gave the address, for errors.
    pub(crate) fn bind(
        setting: &str,
        address: &str,
        ranks: Ranks,
        access: Access,
    ) -> Result<Self, Error> {
        let (socket, address) = address::bind(setting, address, ranks)?;
        Ok(Self { address, access, socket })
    }

    /// Registers the socket with `runtime`, and returns the future that serves it, for the caller
    /// to spawn there.
    pub(super) fn register(
        self,
        runtime: &Runtime,
        service: HttpService,
    ) -> io::Result<impl Future<Output = ()> + use<>> {
        let _inside = runtime.enter();
        self.socket.set_nonblocking(true)?;
        let inner = TcpListener::from_std(self.socket)?;
        let socket = Socket { _closed_in_child: ClosedInChild::new(&inner), inner };
        Ok(accept(
            socket,
            Arc::new(ListenerState { access: self.access, service, open: Mutex::default() }),
        ))
    }
}

async fn accept(socket: Socket, state: Arc<ListenerState>) {
    loop {
        let Ok((stream, peer)) = socket.inner.accept().await else {
            // The process may be out of file descriptors, and then trying at once would spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let answer_bytes = Arc::new(AtomicUsize::new(0));
        let serving = state.clone().serve(stream, peer.ip(), answer_bytes.clone());
        let task = tokio::spawn(serving).abort_handle();
        {
            let mut open = lock_in_parent(&state.open);
            make_room(&mut open, 1, 0);
            open.push(Connection { task, answer_bytes });
        }
        // Let the new connection read a request that has already arrived. Otherwise it would look
        // silent, and a burst of newer connections could have it closed.
        tokio::task::yield_now().await;
    }
}

/// Closes connections until there is room for this many more connections, and this many more bytes
/// of answers.
///
/// To make room for a connection, it closes the oldest that has sent no request, or else the oldest
/// of all. To make room for bytes, it closes the oldest that hold an answer.
fn make_room(open: &mut Vec<Connection>, connections: usize, bytes: usize) {
    let size = |connection: &Connection| connection.answer_bytes.load(Relaxed);
    open.retain(|connection| !connection.task.is_finished());
    if open.len() + connections > MAX_CONNECTIONS {
        let silent = open.iter().position(|connection| size(connection) == 0);
        open.remove(silent.unwrap_or(0)).task.abort();
    }
    while bytes > 0
        && open.iter().map(size).sum::<usize>() + bytes > MAX_WAITING_BYTES
        && let Some(oldest) = open.iter().position(|connection| size(connection) > 1)
    {
        open.remove(oldest).task.abort();
    }
}

impl ListenerState {
    async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        peer: IpAddr,
        answer_bytes: Arc<AtomicUsize>,
    ) {
        let service = service_fn(|request| async {
            let answer = self.answer(peer, request, || answer_bytes.store(1, Relaxed)).await;
            let answer = answer.unwrap_or_else(Answer::from);
            let bytes = answer.body().in_memory().len();
            make_room(&mut lock_in_parent(&self.open), 0, bytes);
            answer_bytes.store(bytes.max(1), Relaxed);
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

    /// Checks that a request is allowed, and gets its answer from the worker. It calls
    /// `on_received` once the whole request has come.
    async fn answer(
        &self,
        peer: IpAddr,
        request: Request<Incoming>,
        on_received: impl FnOnce(),
    ) -> Result<Answer, Refusal> {
        let (request, body) = request.into_parts();
        // A POST to a route that is only for reading is a browser sending the login form.
        if request.method == Method::POST
            && Route::at(request.uri.path()).is_some_and(Route::is_for_readers)
            && let Some(token) = self.access.token()
        {
            return Ok(login::by_form(token, &request, &in_time(read_body(body)).await?));
        }
        let route = Route::of(&request)?;
        let details = if route.is_for_readers() {
            match self.access.judge(peer, &request) {
                Verdict::Admit(details) => details,
                Verdict::TurnAway(answer) => return Ok(answer),
            }
        } else {
            Details::Hidden
        };
        let admitted = in_time(self.service.receive(route, request, body, details)).await?;
        on_received();
        self.service.ask(admitted).await
    }
}

/// Gives up on reading a request's body after [`TIME_TO_ASK`].
async fn in_time<T>(reading: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let reason = "the body did not come in time";
    let too_late = |_| Err(Refusal(StatusCode::REQUEST_TIMEOUT, reason.to_owned()));
    timeout(TIME_TO_ASK, reading).await.unwrap_or_else(too_late)
}
