//! The user and password that an endpoint's URL may hold.

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use ureq::http::{self, HeaderValue, Uri};

/// The `user:password` part of a URL, still percent-encoded.
#[derive(Clone)]
pub(super) struct Login(String);

impl Login {
    /// Removes the login from `url`, and returns it. If it were left there, ureq would send it
    /// without decoding it, and tonic would send it as part of the host's name.
    pub(super) fn take(url: &mut Uri) -> Result<Option<Self>, http::Error> {
        let Some((login, host)) = url.authority().and_then(|all| all.as_str().rsplit_once('@'))
        else {
            return Ok(None);
        };
        let login = Self(login.to_owned());
        *url = http::uri::Builder::from(url.clone()).authority(host).build()?;
        Ok(Some(login))
    }

    /// The value of the `Authorization` header for basic authentication. If the URL has no
    /// password, the password is empty.
    pub(super) fn header(&self) -> Result<HeaderValue, http::Error> {
        let (user, password) = self.0.split_once(':').unwrap_or((&self.0, ""));
        let decoded: Vec<u8> = percent_decode_str(&format!("{user}:{password}")).collect();
        let mut value =
            HeaderValue::try_from(format!("Basic {}", BASE64_STANDARD.encode(decoded)))?;
        value.set_sensitive(true);
        Ok(value)
    }

    /// The texts that no error may show: the login and its password, encoded and decoded.
    pub(super) fn secrets(&self) -> Vec<String> {
        let password = self.0.split_once(':').map(|(_, password)| password);
        let spellings =
            |text: &str| [text.to_owned(), percent_decode_str(text).decode_utf8_lossy().into()];
        [self.0.as_str()].into_iter().chain(password).flat_map(spellings).collect()
    }
}
