//! Tells who a request is from.

use std::net::IpAddr;

use hyper::header::{AUTHORIZATION, HOST, HeaderMap};
use hyper::http::uri::Authority;
use subtle::ConstantTimeEq;

/// The bearer token. It has no `Debug` and no `Display`, so that it cannot reach any output.
pub(crate) struct Token(String);

impl Token {
    /// The error does not repeat the text.
    pub(crate) fn new(text: String) -> Result<Self, &'static str> {
        let is_usable =
            (1..=1024).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_graphic());
        is_usable
            .then_some(Self(text))
            .ok_or("it must be 1 to 1,024 ASCII characters, with no space")
    }

    pub(super) fn is_in(&self, headers: &HeaderMap) -> bool {
        let given =
            headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        given.is_some_and(|(scheme, token)| {
            let is_equal = token.trim_start().as_bytes().ct_eq(self.0.as_bytes());
            scheme.eq_ignore_ascii_case("bearer") && bool::from(is_equal)
        })
    }
}

/// Whether a request is from this machine, and was meant for it. A web page can have a browser on
/// this machine connect to us under the page's own name, which is DNS rebinding. `Host` shows that.
pub(super) fn is_local(peer: IpAddr, headers: &HeaderMap) -> bool {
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
