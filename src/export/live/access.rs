//! Decides who may read what through the listener.
//!
//! A proxy on this host makes each of its clients look like a client on loopback. So once the user
//! has set a token, loopback needs the token too. And loopback alone never gives access to the
//! detail fields, whose values can identify people.
//!
//! A request that lacks the token gets status 401, or 403 if no token would help.

use std::io;
use std::net::{IpAddr, SocketAddr};

use hyper::StatusCode;
use hyper::header::{HOST, HeaderMap};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;

use super::answer::{Answer, Refusal};
use super::login;
use super::routes::Details;
use super::token::Token;

/// Who may read. This applies to every route except `/metrics`, which is open to all, and
/// `/control`, which always needs the user's token.
pub(crate) enum Access {
    /// There is no token. Loopback reads everything, since the profiler has no detail fields.
    Loopback,
    /// Loopback reads everything but the details. The details, and any other client, need this
    /// token, which the profiler generated.
    GeneratedToken(Token),
    /// Everyone needs the token that the user has set.
    UsersToken(Token),
}

/// The decision on a request to read.
pub(super) enum Verdict {
    /// The request is served, with or without the details.
    Admit(Details),
    /// The request gets this answer instead, which is a refusal or a step of the login.
    TurnAway(Answer),
}

impl Access {
    pub(crate) fn new(users_token: Option<Token>, has_details: bool) -> io::Result<Self> {
        Ok(match users_token {
            Some(token) => Self::UsersToken(token),
            None if has_details => Self::GeneratedToken(Token::random()?),
            None => Self::Loopback,
        })
    }

    pub(crate) fn has_generated_a_token(&self) -> bool {
        matches!(self, Self::GeneratedToken(_))
    }

    pub(super) fn token(&self) -> Option<&Token> {
        match self {
            Self::Loopback => None,
            Self::GeneratedToken(token) | Self::UsersToken(token) => Some(token),
        }
    }

    /// The URL to open in a browser. It contains the token only if the profiler generated that
    /// token.
    pub(crate) fn page_address(&self, address: SocketAddr) -> String {
        let host = match self {
            _ if !address.ip().is_unspecified() => address.to_string(),
            Self::Loopback => format!("localhost:{}", address.port()),
            _ => format!("{}:{}", gethostname::gethostname().display(), address.port()),
        };
        match self {
            Self::GeneratedToken(token) => format!("http://{host}/?token={}", token.reveal()),
            _ => format!("http://{host}"),
        }
    }

    pub(super) fn judge(&self, peer: IpAddr, request: &Parts) -> Verdict {
        let headers = &request.headers;
        if let Some(token) = self.token() {
            if let Some(answer) = login::by_address(token, request) {
                return Verdict::TurnAway(answer);
            }
            if token.is_in(headers) || login::has_cookie(token, headers) {
                return Verdict::Admit(Details::Shown);
            }
        }
        match self {
            Self::Loopback if is_local(peer, headers) => Verdict::Admit(Details::Shown),
            Self::GeneratedToken(_) if is_local(peer, headers) => Verdict::Admit(Details::Hidden),
            Self::GeneratedToken(_) | Self::UsersToken(_) => {
                Verdict::TurnAway(login::ask_for_token(request))
            }
            Self::Loopback => {
                let reason = "this needs the process to be given a TRACING_GPU_TOKEN, or a request \
                    to localhost";
                Verdict::TurnAway(Refusal(StatusCode::FORBIDDEN, reason.to_owned()).into())
            }
        }
    }
}

/// Whether a request comes from this machine, and was also addressed to this machine.
///
/// The second check is against DNS rebinding, in which a web page makes a browser on this machine
/// connect to the listener under the page's own host name. The `Host` header then has that name.
fn is_local(peer: IpAddr, headers: &HeaderMap) -> bool {
    let is_loopback = |address: IpAddr| address.to_canonical().is_loopback();
    let host = headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    is_loopback(peer)
        && host.is_some_and(|host| {
            host.host().eq_ignore_ascii_case("localhost")
                || host.host().trim_matches(['[', ']']).parse().is_ok_and(is_loopback)
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The other tests can connect only from loopback.
    #[test]
    fn a_peer_elsewhere_is_not_local_whatever_host_it_names() {
        let headers = HeaderMap::from_iter([(HOST, "localhost:9464".parse().unwrap())]);
        let peers = ["127.0.0.1", "::1", "::ffff:127.0.0.1", "192.0.2.1", "::ffff:192.0.2.1"];
        let local = peers.map(|peer| is_local(peer.parse().unwrap(), &headers));
        assert_eq!(local, [true, true, true, false, false]);
    }
}
