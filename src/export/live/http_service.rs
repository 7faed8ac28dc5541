//! The routes as a `tower::Service`, whose futures only pass a request to our thread and wait.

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
use super::routes::{Details, Question, Route};
use super::token::Token;

pub(super) const HAS_FINISHED: &str = "the profiler has finished";
pub(super) const IS_FORKED: &str = "this process is a forked child, and only its parent serves";

const MAX_BODY_BYTES: usize = 16 << 10;
/// The most requests that are queued for our thread. Any others wait for room.
const MAX_QUEUED: usize = 64;
/// The most dumps of the timeline that are under way at once. Any others wait for their turn.
const MAX_DUMPS: usize = 4;

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The requests that wait for our thread, each with the way back for its answer.
pub(super) type Queue = mpsc::Receiver<(Question, oneshot::Sender<Answer>)>;

/// The live page, `/metrics` and the other routes, as a `tower::Service` for your own router.
/// [`Profiler::http_service`](crate::Profiler::http_service) makes it, and it is cheap to clone.
///
/// It works on any executor. It does not keep the profiler alive, and answers 503 after `finish`.
#[derive(Clone)]
pub struct HttpService(Result<Arc<Link>, Arc<str>>);

/// The way to our thread.
struct Link {
    queue: mpsc::Sender<(Question, oneshot::Sender<Answer>)>,
    dump_turns: Arc<Semaphore>,
    /// The token that the user set.
    token: Option<Token>,
    pid: u32,
}

impl HttpService {
    pub(super) fn new(token: Option<Token>) -> (Self, Queue) {
        let (queue, receiver) = mpsc::channel(MAX_QUEUED);
        let dump_turns = Arc::new(Semaphore::new(MAX_DUMPS));
        (Self(Ok(Arc::new(Link { queue, dump_turns, token, pid: std::process::id() }))), receiver)
    }

    /// A service that answers each request with 503 and this reason.
    pub(crate) fn unavailable(reason: &str) -> Self {
        Self(Err(reason.into()))
    }

    fn link(&self) -> Result<&Link, Refusal> {
        match &self.0 {
            Ok(link) if link.is_forked() => Err(unavailable(IS_FORKED)),
            Ok(link) => Ok(link),
            Err(reason) => Err(unavailable(reason)),
        }
    }

    /// Takes in the rest of a request. Only `/control` has a body, which is read once its token is right.
    pub(super) async fn receive<B: Body<Error: Into<BoxError>>>(
        &self,
        route: Route,
        mut request: Parts,
        body: B,
        details: Details,
    ) -> Result<Question, Refusal> {
        let body = if route == Route::Control {
            self.link()?.admit_to_control(&request.headers)?;
            read_body(body).await?
        } else {
            Bytes::new()
        };
        // They are the application's, so our thread is not to run their destructors.
        request.extensions.clear();
        Ok(Question { route, request, body, details, dump_turn: None })
    }

    /// Has our thread answer. If this future is dropped first, the thread passes the question over.
    pub(super) async fn ask(&self, mut question: Question) -> Result<Answer, Refusal> {
        let link = self.link()?;
        if question.is_for_a_dump() {
            question.dump_turn = link.dump_turns.clone().acquire_owned().await.ok();
        }
        let (reply, mut answer) = oneshot::channel();
        link.queue.send((question, reply)).await.map_err(|_| unavailable(HAS_FINISHED))?;
        // A question that is queued just as our thread ends is neither answered nor dropped.
        let mut has_ended = pin!(link.queue.closed());
        let answer = poll_fn(|context| match Pin::new(&mut answer).poll(context) {
            Poll::Ready(answer) => Poll::Ready(answer.ok()),
            Poll::Pending => has_ended.as_mut().poll(context).map(|()| None),
        });
        answer.await.ok_or_else(|| unavailable(HAS_FINISHED))
    }
}

impl Link {
    fn is_forked(&self) -> bool {
        self.pid != std::process::id()
    }

    /// A cookie never does here, so no other site can have a browser change the settings.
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

impl Drop for Link {
    fn drop(&mut self) {
        // The last sender wakes our thread, and in a child that could wait for a lock that it held.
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
            let question = service.receive(route, request, body, Details::Shown).await?;
            service.ask(question).await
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
