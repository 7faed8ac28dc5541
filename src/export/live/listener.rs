//! Takes the connections of our own port, and keeps any client from costing the program more than a little.
//!
//! A connection carries one request. When there are too many, an old one is closed and the new one
//! is not refused, since otherwise a few silent clients could keep every scrape out.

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
/// The most that answers may hold while they wait for their clients. The latest may be any size.
const MAX_WAITING_BYTES: usize = 64 << 20;
/// How long a client has for the head of its request, and then again for the body.
const TIME_TO_ASK: Duration = Duration::from_secs(3);
const TIME_IN_ALL: Duration = Duration::from_secs(30);

/// A port that has been taken, and is not served yet.
pub(crate) struct Listener {
    pub(crate) address: SocketAddr,
    pub(crate) access: Access,
    socket: std::net::TcpListener,
}

struct Socket {
    // Dropped first.
    _closed_in_child: ClosedInChild,
    inner: TcpListener,
}

/// What all the connections share.
struct Server {
    access: Access,
    service: HttpService,
    open: Mutex<Vec<Connection>>,
}

/// A connection that is being served.
struct Connection {
    task: AbortHandle,
    /// The size of its answer. It is zero while the request has not come, and at least 1 afterwards.
    answer_bytes: Arc<AtomicUsize>,
}

impl Listener {
    /// Takes the port. `setting` is the method or the variable that gave the address.
    pub(crate) fn bind(
        setting: &str,
        address: &str,
        ranks: Ranks,
        access: Access,
    ) -> Result<Self, Error> {
        let (socket, address) = address::bind(setting, address, ranks)?;
        Ok(Self { address, access, socket })
    }

    /// Gives the port to `runtime`, and returns the task that serves it there.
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
            Arc::new(Server { access: self.access, service, open: Mutex::default() }),
        ))
    }
}

async fn accept(socket: Socket, server: Arc<Server>) {
    loop {
        let Ok((stream, peer)) = socket.inner.accept().await else {
            // The process may be out of file descriptors, and then trying at once would spin.
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        let answer_bytes = Arc::new(AtomicUsize::new(0));
        let serving = server.clone().serve(stream, peer.ip(), answer_bytes.clone());
        let task = tokio::spawn(serving).abort_handle();
        {
            let mut open = lock_in_parent(&server.open);
            make_room(&mut open, 1, 0);
            open.push(Connection { task, answer_bytes });
        }
        // A request that is already here is then read before newer connections can push it out.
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
        && let Some(oldest) = open.iter().position(|connection| size(connection) > 1)
    {
        open.remove(oldest).task.abort();
    }
}

impl Server {
    async fn serve(
        self: Arc<Self>,
        stream: TcpStream,
        peer: IpAddr,
        answer_bytes: Arc<AtomicUsize>,
    ) {
        let service = service_fn(|request| async {
            let answer = self.answer(peer, request, || answer_bytes.store(1, Relaxed)).await;
            let answer = answer.unwrap_or_else(Answer::from);
            let bytes = answer.body().at_hand().len();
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

    /// `on_received` is called once the whole request has come.
    async fn answer(
        &self,
        peer: IpAddr,
        request: Request<Incoming>,
        on_received: impl FnOnce(),
    ) -> Result<Answer, Refusal> {
        let (request, body) = request.into_parts();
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
        let question = in_time(self.service.receive(route, request, body, details)).await?;
        on_received();
        self.service.ask(question).await
    }
}

async fn in_time<T>(reading: impl Future<Output = Result<T, Refusal>>) -> Result<T, Refusal> {
    let reason = "the body did not come in time";
    let too_late = |_| Err(Refusal(StatusCode::REQUEST_TIMEOUT, reason.to_owned()));
    timeout(TIME_TO_ASK, reading).await.unwrap_or_else(too_late)
}
