//! The secret that lets a client in.

use std::io;

use hyper::header::{AUTHORIZATION, HeaderMap};
use subtle::ConstantTimeEq;

/// It has no `Debug` and no `Display`, so that it cannot reach an output by accident.
#[derive(Clone)]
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

    /// 128 bits from the operating system's generator.
    pub(super) fn random() -> io::Result<Self> {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self(hex(&bytes)))
    }

    /// The value of a browser's cookie. A browser sends its cookies to every port of a host, so the
    /// value must not give away the token, which can also control the process.
    pub(super) fn for_cookie(&self) -> Self {
        Self(hex(&hmac_sha256::HMAC::mac("tracing-gpu login cookie", &self.0)))
    }

    pub(super) fn reveal(&self) -> &str {
        &self.0
    }

    /// The time that this takes does not tell how much of `text` was right.
    pub(super) fn is(&self, text: impl AsRef<[u8]>) -> bool {
        text.as_ref().ct_eq(self.0.as_bytes()).into()
    }

    /// Whether the request has it as a bearer token. It may also be in a header of ours, for where
    /// the application's own login has taken `Authorization`.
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
