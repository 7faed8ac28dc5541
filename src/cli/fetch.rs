//! Asks a running process for its snapshot.

use std::io::Read;
use std::time::Duration;

use super::Fallible;
use crate::base::input;
use crate::base::text::excerpt;
use crate::snapshot::MAX_JSON_BYTES;

const TIME_TO_CONNECT: Duration = Duration::from_secs(5);
const TIME_IN_ALL: Duration = Duration::from_secs(30);

/// The JSON of the process at `address`: of about the `last` part of its run, or of all of it.
pub(super) fn snapshot_json(address: &str, last: Option<Duration>) -> Fallible<String> {
    if !address.starts_with("http://") {
        return Err("only http:// can be read; for another scheme, pipe `curl` into `-`".into());
    }
    let url = match address.contains("/snapshot.json") {
        true => address.to_owned(),
        false => format!("{}/snapshot.json", address.trim_end_matches('/')),
    };
    // The token must go to this address alone, and so to no proxy and no redirect.
    let settings = ureq::Agent::config_builder()
        .proxy(None)
        .max_redirects(0)
        .http_status_as_error(false)
        .timeout_connect(Some(TIME_TO_CONNECT))
        .timeout_global(Some(TIME_IN_ALL));
    let mut request = settings.build().new_agent().get(url);
    if let Some(last) = last {
        request = request.query("last", format!("{}ms", last.as_millis().max(1)));
    }
    if let Some(token) = token()? {
        request = request.header("Authorization", format!("Bearer {token}"));
    }
    let (head, body) = request.call()?.into_parts();
    if !head.status.is_success() {
        let reason = input::text(body.into_reader().take(1000), 1000).unwrap_or_default();
        return Err(format!("it answered {}: {}", head.status, excerpt(reason.trim())).into());
    }
    Ok(input::text(body.into_reader(), MAX_JSON_BYTES)?)
}

/// The error does not repeat the text.
fn token() -> Fallible<Option<String>> {
    let value = std::env::var_os("TRACING_GPU_TOKEN").unwrap_or_default();
    let token = value.to_string_lossy().trim().to_owned();
    if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err("TRACING_GPU_TOKEN must be ASCII characters, with no space".into());
    }
    Ok(Some(token).filter(|token| !token.is_empty()))
}
