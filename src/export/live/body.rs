//! The body of an HTTP response. It is either whole in memory, or, for a dump of the timeline, is
//! made piece by piece on the worker thread as the client reads it.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use hyper::body::{Body, Bytes, Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::task::yield_now;
use tokio::time::timeout;

use crate::export::TimelineDump;

/// If a client reads no piece of a dump for this long, the dump is cut short. Only a few dumps may
/// run at once, and a client that has stalled must not keep the others waiting.
const TIME_FOR_A_PIECE: Duration = Duration::from_secs(30);

/// The body of a response from an [`HttpService`](super::HttpService). It implements
/// `http_body::Body`.
pub struct HttpBody(Content);

enum Content {
    /// The whole body. It is empty once it has been sent.
    Whole(Bytes),
    /// `None` follows the last piece. If the channel closes before that, the dump was cut short.
    Streamed(mpsc::Receiver<Option<Bytes>>),
}

impl HttpBody {
    pub(super) fn whole(bytes: Vec<u8>) -> Self {
        // A boxed slice has no spare capacity, so the length of `in_memory` is all the memory that
        // the body holds.
        Self(Content::Whole(bytes.into_boxed_slice().into()))
    }

    /// Starts a task on the current runtime, which makes each piece once the client has taken the
    /// previous one. The task holds `permit`, which limits the dumps that run at once, until it
    /// ends.
    pub(super) fn streamed(mut pieces: TimelineDump, permit: Option<OwnedSemaphorePermit>) -> Self {
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let _permit = permit;
            while let Ok(Ok(room)) = timeout(TIME_FOR_A_PIECE, sender.reserve()).await {
                let piece = pieces.next().map(Bytes::from);
                let is_end = piece.is_none();
                room.send(piece);
                if is_end {
                    break;
                }
                // Let other requests run, or a fast client would keep the worker to itself.
                yield_now().await;
            }
        });
        Self(Content::Streamed(receiver))
    }

    /// The bytes that the body holds while it waits for its client. A streamed body counts as
    /// empty, since the memory of dumps is limited by how many may run at once.
    pub(super) fn in_memory(&self) -> &[u8] {
        match &self.0 {
            Content::Whole(bytes) => bytes,
            Content::Streamed(_) => &[],
        }
    }
}

impl Body for HttpBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<io::Result<Frame<Bytes>>>> {
        let content = &mut self.get_mut().0;
        Poll::Ready(match content {
            Content::Whole(bytes) if bytes.is_empty() => None,
            Content::Whole(bytes) => Some(Ok(Frame::data(std::mem::take(bytes)))),
            Content::Streamed(pieces) => match ready!(pieces.poll_recv(context)) {
                Some(Some(piece)) => Some(Ok(Frame::data(piece))),
                Some(None) => {
                    *content = Content::Whole(Bytes::new());
                    None
                }
                None => Some(Err(io::Error::other(
                    "the timeline is cut short: the profiler has finished, or the client stopped reading",
                ))),
            },
        })
    }

    fn is_end_stream(&self) -> bool {
        matches!(&self.0, Content::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Content::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Content::Streamed(_) => SizeHint::default(),
        }
    }
}

impl fmt::Debug for HttpBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("HttpBody").finish_non_exhaustive()
    }
}
