//! The body of an answer, which is either at hand or is made as its client reads it.

use std::convert::Infallible;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Bytes, Frame, SizeHint};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::yield_now;

use crate::export::Dump;

pub(super) enum Content {
    /// It is empty once it has been sent.
    Whole(Bytes),
    Streamed(Stream),
}

pub(super) struct Stream {
    pieces: Dump,
    turn: Option<OwnedSemaphorePermit>,
    /// It comes before each piece, so that a fast client does not keep the thread from other requests.
    pause: Pin<Box<dyn Future<Output = ()> + Send>>,
}

impl Content {
    pub(super) fn whole(bytes: Vec<u8>) -> Self {
        // A box has no spare room, so it holds no more than `held_bytes` says.
        Self::Whole(bytes.into_boxed_slice().into())
    }

    pub(super) fn streamed(pieces: Dump) -> Self {
        Self::Streamed(Stream { pieces, turn: None, pause: Box::pin(yield_now()) })
    }

    /// The memory that it takes while it waits for its client. That of a stream is capped by turns instead.
    pub(super) fn held_bytes(&self) -> usize {
        match self {
            Self::Whole(bytes) => bytes.len(),
            Self::Streamed(_) => 0,
        }
    }

    /// A stream takes one of `turns` before it begins, and keeps that until it is dropped.
    pub(super) async fn wait_for_turn(&mut self, turns: &Arc<Semaphore>) {
        if let Self::Streamed(stream) = self {
            stream.turn = turns.clone().acquire_owned().await.ok();
        }
    }
}

impl Body for Content {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let bytes = match self.get_mut() {
            Self::Whole(bytes) => Some(std::mem::take(bytes)).filter(|bytes| !bytes.is_empty()),
            Self::Streamed(stream) => {
                ready!(stream.pause.as_mut().poll(context));
                stream.pause = Box::pin(yield_now());
                stream.pieces.next().map(Bytes::from)
            }
        };
        Poll::Ready(bytes.map(|bytes| Ok(Frame::data(bytes))))
    }

    fn is_end_stream(&self) -> bool {
        matches!(self, Self::Whole(bytes) if bytes.is_empty())
    }

    fn size_hint(&self) -> SizeHint {
        match self {
            Self::Whole(bytes) => SizeHint::with_exact(bytes.len() as u64),
            Self::Streamed(_) => SizeHint::default(),
        }
    }
}
