//! The routes as a `tower::Service`. Its futures do no real work: they pass each request to the
//! worker thread, and wait for the answer.

use std::convert::Infallible;
use std::fmt;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::{Body, Bytes};
use hyper::header::HeaderMap;
use hyper::http::request::Parts;
use hyper::{Request, Response, StatusCode};
use tokio::sync::{Semaphore, mpsc, oneshot};

use super::answer::{Answer, Refusal, bad_request};
use super::body::HttpBody;
use super::routes::{AdmittedRequest, Details, Route};
use super::token::Token;

pub(super) const HAS_FINISHED: &str = "the profiler has finished";
pub(super) const IS_FORKED: &str = "this process is a forked child, and only its parent serves";

const MAX_BODY_BYTES: usize = 16 << 10;
/// The most requests that can be queued for the worker. Any others wait for room.
const MAX_QUEUED: usize = 64;
/// The most dumps of the timeline that can run at once. Any others wait for their turn.
const MAX_DUMPS: usize = 4;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The requests that wait for the worker, each with the channel for its answer.
pub(super) type Queue = mpsc::Receiver<(AdmittedRequest, oneshot::Sender<Answer>)>;

/// The live page, `/metrics` and the profiler's other routes, as a `tower::Service` for your own
/// router. [`Profiler::http_service`](crate::Profiler::http_service) makes it, and it is cheap to
/// clone.
///
/// It works on any executor. It does not keep the profiler alive, and answers with status 503 after
/// [`finish`](crate::Profiler::finish).
///
/// A request's body may have 16 KiB. Four downloads of the timeline can run at once, and a fifth
/// waits. A download ends with an error if its client reads no piece for 30 s. The recent past is
/// kept from the first call of `http_service` on, as at most 256 checkpoints in 24 MiB. Older
/// checkpoints are thinned, so long windows are coarser.
///
/// The answers are made on the profiler's own thread, so a large scrape never holds up your
/// executor. In a forked child the service answers with status 503.
#[derive(Clone)]
pub struct HttpService(Result<Arc<WorkerChannel>, Arc<str>>);

/// The channel to the worker, and the other state that the clones of a service share.
struct WorkerChannel {
    queue: mpsc::Sender<(AdmittedRequest, oneshot::Sender<Answer>)>,
    dump_permits: Arc<Semaphore>,
    /// The token that the user set.
    token: Option<Token>,
    /// The process that the worker runs in.
    pid: u32,
}

impl HttpService {
    pub(super) fn new(token: Option<Token>) -> (Self, Queue) {
        let (queue, receiver) = mpsc::channel(MAX_QUEUED);
        let dump_permits = Arc::new(Semaphore::new(MAX_DUMPS));
        let channel = WorkerChannel { queue, dump_permits, token, pid: std::process::id() };
        (Self(Ok(Arc::new(channel))), receiver)
    }

    /// A service that answers each request with 503 and this reason.
    pub(crate) fn unavailable(reason: &str) -> Self {
        Self(Err(reason.into()))
    }

    fn channel(&self) -> Result<&WorkerChannel, Refusal> {
        match &self.0 {
            Ok(channel) if channel.is_forked() => Err(unavailable(IS_FORKED)),
            Ok(channel) => Ok(channel),
            Err(reason) => Err(unavailable(reason)),
        }
    }

    /// Reads the rest of a request. Only `/control` has a body, and that is read only if the
    /// request has the right token.
    pub(super) async fn receive<B: Body<Error: Into<BoxError>>>(
        &self,
        route: Route,
        mut request: Parts,
        body: B,
        details: Details,
    ) -> Result<AdmittedRequest, Refusal> {
        let body = if route == Route::Control {
            self.channel()?.admit_to_control(&request.headers)?;
            read_body(body).await?
        } else {
            Bytes::new()
        };
        // The extensions belong to the application, so drop them here. Their destructors must not
        // run on the worker.
        request.extensions.clear();
        Ok(AdmittedRequest { route, request, body, details, dump_permit: None })
    }

    /// Sends a request to the worker, and waits for the answer. If this future is dropped while the
    /// request is queued, the worker skips the request.
    pub(super) async fn ask(&self, mut admitted: AdmittedRequest) -> Result<Answer, Refusal> {
        let channel = self.channel()?;
        if admitted.is_for_a_dump() {
            admitted.dump_permit = channel.dump_permits.clone().acquire_owned().await.ok();
        }
        let (reply, mut answer) = oneshot::channel();
        channel.queue.send((admitted, reply)).await.map_err(|_| unavailable(HAS_FINISHED))?;
        // A request that is queued just as the worker ends is neither answered nor dropped, so
        // waiting for the answer alone could last for ever. Also wait for the queue to close.
        let mut has_ended = pin!(channel.queue.closed());
        let answer = poll_fn(|context| match Pin::new(&mut answer).poll(context) {
            Poll::Ready(answer) => Poll::Ready(answer.ok()),
            Poll::Pending => has_ended.as_mut().poll(context).map(|()| None),
        });
        answer.await.ok_or_else(|| unavailable(HAS_FINISHED))
    }
}

impl WorkerChannel {
    fn is_forked(&self) -> bool {
        self.pid != std::process::id()
    }

    /// Checks that a request to `/control` has the token in a header. The login cookie is not
    /// accepted here, so that no other site can make a browser change the settings.
    fn admit_to_control(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        match &self.token {
            Some(token) if token.is_in(headers) => Ok(()),
            Some(_) => Err(Refusal(
                StatusCode::UNAUTHORIZED,
                "this needs the process's token in `Authorization: Bearer` or `Tracing-GPU-Token`"
                    .to_owned(),
            )),
            None => Err(Refusal(
                StatusCode::FORBIDDEN,
                "this needs the process to be given a TRACING_GPU_TOKEN".to_owned(),
            )),
        }
    }
}

impl Drop for WorkerChannel {
    fn drop(&mut self) {
        // Dropping the last sender wakes the worker. In a forked child, that could wait for ever
        // for a lock that the worker held at the fork. So leak a sender there.
        if self.is_forked() {
            std::mem::forget(self.queue.clone());
        }
    }
}

impl<B> tower_service::Service<Request<B>> for HttpService
where
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    type Response = Response<HttpBody>;
    type Error = Infallible;
    type Future = Pin<Box<dyn Future<Output = Result<Self::Response, Infallible>> + Send>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<B>) -> Self::Future {
        let (service, (request, body)) = (self.clone(), request.into_parts());
        let answer = async move {
            let route = Route::of(&request)?;
            // The application's own authentication has let the request in.
            let admitted = service.receive(route, request, body, Details::Shown).await?;
            service.ask(admitted).await
        };
        Box::pin(async { Ok(answer.await.unwrap_or_else(Answer::from)) })
    }
}

impl fmt::Debug for HttpService {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpService").finish_non_exhaustive()
    }
}

fn unavailable(reason: &str) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, reason.to_owned())
}

pub(super) async fn read_body<B: Body<Error: Into<BoxError>>>(body: B) -> Result<Bytes, Refusal> {
    let too_large = || Refusal(StatusCode::PAYLOAD_TOO_LARGE, "the body is over 16 KiB".to_owned());
    if body.size_hint().lower() > MAX_BODY_BYTES as u64 {
        return Err(too_large());
    }
    match Limited::new(body, MAX_BODY_BYTES).collect().await {
        Ok(body) => Ok(body.to_bytes()),
        Err(error) if error.is::<LengthLimitError>() => Err(too_large()),
        Err(_) => Err(bad_request("the body is cut short or malformed")),
    }
}
