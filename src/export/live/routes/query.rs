//! Reads the parameters that follow the `?` of a request.

use std::time::Duration;

use hyper::http::request::Parts;

use crate::base::text::positive_time;
use crate::export::live::answer::{Refusal, bad_request};

/// The names and values of a request's parameters. If a name is repeated, its last value counts.
pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub(super) fn of(request: &Parts) -> Self {
        let query = request.uri.query().unwrap_or_default();
        Self(form_urlencoded::parse(query.as_bytes()).into_owned().collect())
    }

    /// Refuses the request if it has any parameter but `known`, so that a misspelt name does not
    /// silently give the wrong figures.
    pub(super) fn only(self, known: &str) -> Result<Self, Refusal> {
        match self.0.iter().find(|(name, _)| name != known) {
            Some((name, value)) => {
                Err(bad_request(format!("{name}={value}: expected only `{known}`")))
            }
            None => Ok(self),
        }
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    /// Reads the `last` parameter, which is how much of the recent past the client wants. `None`
    /// stands for the whole run.
    pub(super) fn last(&self, default: Option<Duration>) -> Result<Option<Duration>, Refusal> {
        match self.text("last") {
            None => Ok(default),
            Some("all") => Ok(None),
            Some(_) => self.parse("last", "a time such as 60s or 15m, or `all`", positive_time),
        }
    }

    /// Reads the `span` parameter, which is the key of the series that the page plots, in
    /// hexadecimal.
    pub(super) fn span(&self) -> Result<Option<u64>, Refusal> {
        self.parse("span", "a key", |text| u64::from_str_radix(text, 16).ok())
    }

    pub(super) fn number(&self, name: &str) -> Result<Option<u64>, Refusal> {
        self.parse(name, "a whole number", |text| text.parse().ok())
    }

    fn parse<T>(
        &self,
        name: &str,
        expected: &str,
        parse: impl Fn(&str) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let Some(text) = self.text(name) else { return Ok(None) };
        match parse(text) {
            Some(value) => Ok(Some(value)),
            None => Err(bad_request(format!("{name}={text}: expected {expected}"))),
        }
    }
}
