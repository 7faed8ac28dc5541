//! Fetches the snapshot of a running process from its HTTP listener.

use std::fmt;
use std::io::Read;
use std::time::Duration;

use ureq::http::StatusCode;

use super::Fallible;
use crate::base::text::excerpt;
use crate::base::{input, warn};
use crate::snapshot::MAX_JSON_BYTES;

const TIME_TO_CONNECT: Duration = Duration::from_secs(5);
const TIME_IN_ALL: Duration = Duration::from_secs(30);
const TOKEN_VARIABLE: &str = "TRACING_GPU_TOKEN";

/// The parts of an address such as `http://host:9464/?token=abc`, which is the form that a process
/// prints when it starts to listen.
pub(super) struct Address<'a> {
    scheme: &'a str,
    /// The `user:password` before an `@`.
    login: Option<&'a str>,
    host: &'a str,
    path: &'a str,
    /// The query's parameters, apart from the token.
    parameters: Vec<&'a str>,
    token: Option<&'a str>,
}

/// Writes the address without its token and its login, since results and errors end up in logs and
/// pull requests.
impl fmt::Display for Address<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}{}{}", self.scheme, self.host, self.path, self.query())
    }
}

impl<'a> Address<'a> {
    /// Returns `None` if the text is not an HTTP address, in which case it names a file.
    pub(super) fn parse(text: &'a str) -> Option<Self> {
        let (scheme, rest) = text.split_once("://")?;
        if !["http", "https"].contains(&scheme) {
            return None;
        }
        let rest = rest.split_once('#').map_or(rest, |(before, _)| before);
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (login, host) = match authority.rsplit_once('@') {
            Some((login, host)) => (Some(login), host),
            None => (None, authority),
        };
        let all = || query.split('&').filter(|parameter| !parameter.is_empty());
        let token = all().find_map(|parameter| parameter.strip_prefix("token="));
        let parameters = all().filter(|parameter| !parameter.starts_with("token=")).collect();
        Some(Self { scheme, login, host, path, parameters, token })
    }

    fn query(&self) -> String {
        if self.parameters.is_empty() {
            String::new()
        } else {
            format!("?{}", self.parameters.join("&"))
        }
    }

    /// The URL of the snapshot. The address may be that of the page, or of one of the routes beside
    /// it.
    fn snapshot_url(&self) -> String {
        let login = self.login.map(|login| format!("{login}@")).unwrap_or_default();
        let routes = ["/snapshot.json", "/report.txt", "/metrics"];
        let folder = routes.iter().find_map(|route| self.path.strip_suffix(route));
        let folder = folder.unwrap_or(self.path).trim_end_matches('/');
        format!("http://{login}{}{folder}/snapshot.json{}", self.host, self.query())
    }

    /// The token to send, and words for where it came from. The token in the environment is used
    /// only if the address has neither a token nor a login. An error never repeats the token.
    fn bearer(&self) -> Fallible<Option<(String, &'static str)>> {
        let (token, source) = match (self.token, self.login) {
            (Some(token), _) => (token.to_owned(), "the address"),
            (None, Some(_)) => return Ok(None),
            (None, None) => {
                let value = std::env::var_os(TOKEN_VARIABLE).unwrap_or_default();
                (value.to_string_lossy().trim().to_owned(), TOKEN_VARIABLE)
            }
        };
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            let problem = format!("the token in {source} must be ASCII characters, with no space");
            return Err(problem.into());
        }
        Ok((!token.is_empty()).then_some((token, source)))
    }

    /// Fetches the snapshot's JSON. It covers about the `last` part of the run, or with `None` the
    /// whole run.
    pub(super) fn snapshot_json(&self, last: Option<Duration>) -> Fallible<String> {
        if self.scheme != "http" {
            return Err("only http:// can be read; for another scheme, pipe `curl` into `-`".into());
        }
        // The token must go only to this address, so neither proxies nor redirects are followed.
        let settings = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .timeout_connect(Some(TIME_TO_CONNECT))
            .timeout_global(Some(TIME_IN_ALL));
        let mut request = settings.build().new_agent().get(self.snapshot_url());
        if let Some(last) = last {
            request = request.query("last", format!("{}ms", last.as_millis().max(1)));
        }
        let bearer = self.bearer()?;
        if let Some((token, _)) = &bearer {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let (head, body) = request.call()?.into_parts();
        let token_advice = match &bearer {
            Some((_, source)) => format!("it did not accept the token in {source}"),
            None => format!(
                "set {TOKEN_VARIABLE} to the process's token, or give the address with `?token=` \
                 that it printed"
            ),
        };
        if head.status.is_success() {
            if head.headers.contains_key("tracing-gpu-details") {
                warn(format_args!("warning: {self} left out the details; {token_advice}"));
            }
            return Ok(input::text(body.into_reader(), MAX_JSON_BYTES)?);
        }
        let mut reason = input::text(body.into_reader().take(4000), 4000).unwrap_or_default();
        if let Some((token, _)) = &bearer {
            // Some servers repeat a request's headers in their error pages.
            reason = reason.replace(token, "…");
        }
        let challenge = head.headers.get("www-authenticate");
        let wants_a_login = challenge.is_some_and(|value| value.as_bytes().starts_with(b"Basic"));
        let advice = match head.status {
            StatusCode::UNAUTHORIZED if self.login.is_some() && bearer.is_none() => String::new(),
            StatusCode::UNAUTHORIZED if wants_a_login => {
                "; give its login in the address, as in http://user:password@host".to_owned()
            }
            StatusCode::UNAUTHORIZED => format!("; {token_advice}"),
            _ => String::new(),
        };
        Err(format!("it answered {}: {}{advice}", head.status, excerpt(reason.trim())).into())
    }
}
