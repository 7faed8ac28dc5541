//! What a request gets: a body with its headers, or a refusal.

use std::io;

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

use super::body::HttpBody;
use crate::base::text::within;

pub(super) const TEXT: &str = "text/plain; charset=utf-8";
pub(super) const HTML: &str = "text/html; charset=utf-8";

pub(super) type Answer = Response<HttpBody>;

/// Why a request is not served, in words for its sender.
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

pub(super) fn bad_request(problem: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, within(&problem.to_string(), 500))
}

pub(super) fn answer(content_type: &'static str, body: impl Into<Vec<u8>>) -> Answer {
    with_headers(content_type, HttpBody::whole(body.into()))
}

pub(super) fn with_headers(content_type: &'static str, content: HttpBody) -> Answer {
    let mut answer = Response::new(content);
    set(&mut answer, header::CONTENT_TYPE, content_type);
    set(&mut answer, header::CACHE_CONTROL, "no-store");
    set(&mut answer, header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    // The address of a page that refuses a login can have a token in it.
    set(&mut answer, header::REFERRER_POLICY, "no-referrer");
    answer
}

pub(super) fn set(answer: &mut Answer, name: HeaderName, value: &'static str) {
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
