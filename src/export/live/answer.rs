//! What the listener sends back: a body with its headers, or a refusal.

use std::io;

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

use super::body::Content;
use crate::base::text::within;
use crate::export::Dumps;
use crate::snapshot::TIMELINE_IS_OFF;

pub(super) const TEXT: &str = "text/plain; charset=utf-8";
pub(super) const PERFETTO: &str = "application/octet-stream";

pub(super) type Answer = Response<Content>;

/// Why a request is not served, in words for its sender.
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

/// The flight recorder's contents, which are read only as the client takes them.
pub(super) fn timeline(dumps: &Dumps) -> Result<Answer, Refusal> {
    let is_off = || Refusal(StatusCode::NOT_FOUND, TIMELINE_IS_OFF.to_owned());
    Ok(with_headers(PERFETTO, Content::streamed(dumps().ok_or_else(is_off)?)))
}

pub(super) fn bad_request(problem: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, within(&problem.to_string(), 500))
}

pub(super) fn answer(content_type: &'static str, body: impl Into<Vec<u8>>) -> Answer {
    with_headers(content_type, Content::whole(body.into()))
}

fn with_headers(content_type: &'static str, content: Content) -> Answer {
    let mut answer = Response::new(content);
    set(&mut answer, header::CONTENT_TYPE, content_type);
    set(&mut answer, header::CACHE_CONTROL, "no-store");
    set(&mut answer, header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    answer
}

fn set(answer: &mut Answer, name: HeaderName, value: &'static str) {
    answer.headers_mut().insert(name, HeaderValue::from_static(value));
}

impl From<io::Error> for Refusal {
    fn from(error: io::Error) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, error.to_string())
    }
}

impl From<Refusal> for Answer {
    fn from(Refusal(status, reason): Refusal) -> Self {
        let mut answer = answer(TEXT, reason + "\n");
        *answer.status_mut() = status;
        if status == StatusCode::UNAUTHORIZED {
            set(&mut answer, header::WWW_AUTHENTICATE, "Bearer");
        }
        answer
    }
}
