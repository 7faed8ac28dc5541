//! Makes HTTP responses: an answer with the standard headers, or a refusal.

use std::io;

use hyper::header::{self, HeaderName, HeaderValue};
use hyper::{Response, StatusCode};

use super::body::HttpBody;
use crate::base::text::within;

pub(super) const TEXT: &str = "text/plain; charset=utf-8";
pub(super) const HTML: &str = "text/html; charset=utf-8";

pub(super) type Answer = Response<HttpBody>;

/// The status for a request that is not served, and the reason to give to the client.
pub(super) struct Refusal(pub(super) StatusCode, pub(super) String);

/// Makes a refusal with status 400. The problem may quote the client's own text, so it is cut to
/// length.
pub(super) fn bad_request(problem: impl ToString) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, within(&problem.to_string(), 500))
}

/// Makes an answer whose whole body is already in memory.
pub(super) fn answer(content_type: &'static str, body: impl Into<Vec<u8>>) -> Answer {
    with_headers(content_type, HttpBody::whole(body.into()))
}

/// Makes an answer from any body, and adds the headers that every answer has.
pub(super) fn with_headers(content_type: &'static str, content: HttpBody) -> Answer {
    let mut answer = Response::new(content);
    set_header(&mut answer, header::CONTENT_TYPE, content_type);
    set_header(&mut answer, header::CACHE_CONTROL, "no-store");
    set_header(&mut answer, header::X_CONTENT_TYPE_OPTIONS, "nosniff");
    // A page that refuses a login can have a token in its URL, which a browser must not pass on.
    set_header(&mut answer, header::REFERRER_POLICY, "no-referrer");
    answer
}

pub(super) fn set_header(answer: &mut Answer, name: HeaderName, value: &'static str) {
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
            set_header(&mut answer, header::WWW_AUTHENTICATE, "Bearer");
        }
        answer
    }
}
