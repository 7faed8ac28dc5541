//! Logs a browser in to the listener.
//!
//! The browser gives the token once, in the URL or in a form. It gets a cookie, and is redirected
//! to the same URL without the token. The cookie lets it read, but not use `/control`.

use hyper::StatusCode;
use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use super::answer::{Answer, HTML, Refusal, TEXT, answer};
use super::token::Token;

const COOKIE: &str = "tracing_gpu";
const FORM: &str = include_str!("login.html");

/// Answers a request that has `token=` in its URL, whether the token is right or wrong. It returns
/// `None` for any other request.
pub(super) fn by_address(token: &Token, request: &Parts) -> Option<Answer> {
    let given = token_in(request.uri.query()?.as_bytes())?;
    Some(log_in(token, &given, request))
}

/// Answers the login form, which a browser posts to the URL at which it was shown.
pub(super) fn by_form(token: &Token, request: &Parts, body: &[u8]) -> Answer {
    log_in(token, &token_in(body).unwrap_or_default(), request)
}

pub(super) fn has_cookie(token: &Token, headers: &HeaderMap) -> bool {
    let expected = token.for_cookie();
    // Other services of the host may have set cookies that are not ASCII.
    let lines = headers.get_all(header::COOKIE).iter().map(HeaderValue::as_bytes);
    lines.map(String::from_utf8_lossy).any(|line| {
        let mut cookies = line.split(';').filter_map(|cookie| cookie.trim().split_once('='));
        cookies.any(|(name, value)| name.starts_with(COOKIE) && expected.is(value))
    })
}

pub(super) fn ask_for_token(request: &Parts) -> Answer {
    let reason = "this needs the process's token: send it in `Authorization: Bearer`, or load the \
        page in a browser to log in";
    refuse(request, reason, "")
}

fn token_in(parameters: &[u8]) -> Option<String> {
    let (_, given) = form_urlencoded::parse(parameters).find(|(name, _)| name == "token")?;
    Some(given.into_owned())
}

fn log_in(token: &Token, given: &str, request: &Parts) -> Answer {
    // No token contains a space. So a space in `given` is either stray, at an end, or was a `+` in
    // the URL, as in a base64 token.
    if !(token.is(given.trim()) || token.is(given.replace(' ', "+"))) {
        let notice = "That is not this process's token.";
        return refuse(request, "that is not this process's token", notice);
    }
    let mut answer = answer(
        TEXT,
        "a browser is now logged in; other clients send the token in `Authorization: Bearer`\n",
    );
    *answer.status_mut() = StatusCode::SEE_OTHER;
    let headers = [
        (header::LOCATION, address_without_token(request)),
        (header::SET_COOKIE, cookie(token, &request.headers)),
    ];
    for (name, value) in headers {
        // This cannot fail, since both values are printable ASCII.
        if let Ok(value) = HeaderValue::try_from(value) {
            answer.headers_mut().insert(name, value);
        }
    }
    answer
}

/// The request's URL without its `token` parameter. The result is relative, since a proxy may serve
/// the listener under another host name and a prefix.
fn address_without_token(request: &Parts) -> String {
    let parameters = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
    let others = parameters.filter(|(name, _)| name != "token");
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
    let mark = if query.is_empty() { "" } else { "?" };
    format!(".{}{mark}{query}", request.uri.path())
}

/// Makes the value of the `Set-Cookie` header.
///
/// - The cookie's name includes the port, so that logging in to one rank does not log the browser
///   out of another rank on the same host.
/// - It has no `Path`, so a browser limits it to the prefix under which a proxy serves the
///   listener.
/// - With `SameSite=Lax`, another site's scripts, frames and forms cannot use it, while a link in
///   an alert or a chat still opens the page.
fn cookie(token: &Token, headers: &HeaderMap) -> String {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let port = host.and_then(|host| host.port_u16()).unwrap_or(0);
    let is_behind_tls = headers.get("x-forwarded-proto").is_some_and(|scheme| scheme == "https");
    let secure = if is_behind_tls { "; Secure" } else { "" };
    format!("{COOKIE}_{port}={}; HttpOnly; SameSite=Lax{secure}", token.for_cookie().reveal())
}

/// Makes an answer with status 401. A browser gets the login form with `notice` in it, and any
/// other client gets `reason` as text.
fn refuse(request: &Parts, reason: &str, notice: &'static str) -> Answer {
    let mut refusal = Answer::from(Refusal(StatusCode::UNAUTHORIZED, reason.to_owned()));
    let accepted = request.headers.get(header::ACCEPT).and_then(|value| value.to_str().ok());
    if accepted.is_some_and(|formats| formats.contains("text/html")) {
        let (head, form) = answer(HTML, FORM.replacen("<!--NOTICE-->", notice, 1)).into_parts();
        refusal.headers_mut().extend(head.headers);
        *refusal.body_mut() = form;
    }
    refusal
}
