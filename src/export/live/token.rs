//! The secret token that gives a client access.

use std::io;

use hyper::header::{AUTHORIZATION, HeaderMap};
use subtle::ConstantTimeEq;

/// A secret token. It has no `Debug` and no `Display`, so that it cannot be printed by accident.
#[derive(Clone)]
pub(crate) struct Token(String);

impl Token {
    /// Checks a token that the user gave. The error does not quote it.
    pub(crate) fn new(text: String) -> Result<Self, &'static str> {
        let is_usable =
            (1..=1024).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_graphic());
        if !is_usable {
            return Err("it must be 1 to 1,024 ASCII characters, with no space");
        }
        Ok(Self(text))
    }

    /// Generates a token from 128 of the operating system's random bits.
    pub(super) fn random() -> io::Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self(hex(&bytes)))
    }

    /// Derives the value of a browser's login cookie. A browser sends its cookies to every port of
    /// a host, so the value must not give away the token itself, which can also control the
    /// process.
    pub(super) fn for_cookie(&self) -> Self {
        Self(hex(&hmac_sha256::HMAC::mac("tracing-gpu login cookie", &self.0)))
    }

    pub(super) fn reveal(&self) -> &str {
        &self.0
    }

    /// Whether `text` is this token. It compares in constant time, so that the time does not reveal
    /// how much of `text` was right.
    pub(super) fn is(&self, text: impl AsRef<[u8]>) -> bool {
        text.as_ref().ct_eq(self.0.as_bytes()).into()
    }

    /// Whether a request's headers have this token, in `Authorization: Bearer` or in
    /// `Tracing-GPU-Token`. The second is for an application whose own login already uses
    /// `Authorization`.
    pub(super) fn is_in(&self, headers: &HeaderMap) -> bool {
        let given =
            headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
        let is_bearer = given.is_some_and(|(scheme, token)| {
            scheme.eq_ignore_ascii_case("bearer") && self.is(token.trim_start())
        });
        is_bearer || headers.get("tracing-gpu-token").is_some_and(|token| self.is(token))
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
