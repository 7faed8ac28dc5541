//! The settings of direct export.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use ureq::http::{HeaderMap, HeaderName, HeaderValue};

/// No wait is longer, so that adding one to an `Instant` cannot overflow.
pub(crate) const LONGEST: Duration = Duration::from_secs(365 * 86_400);

/// A value that can be judged only at `build`.
pub(crate) struct Given<T> {
    pub(crate) value: T,
    /// The variable or method that gave it.
    pub(crate) by: &'static str,
}

/// It has no `Debug`, because headers hold secrets.
pub(crate) struct Settings {
    pub(crate) enabled: bool,
    pub(crate) endpoint: Option<Given<String>>,
    /// Whether the endpoint is the whole URL, with no `/v1/metrics` to add.
    pub(crate) is_whole_url: bool,
    /// For a gRPC endpoint that has no scheme.
    pub(crate) is_insecure: bool,
    pub(crate) grpc: bool,
    pub(crate) headers: HeaderMap,
    pub(crate) gzip: bool,
    pub(crate) timeout: Duration,
    pub(crate) certificate: Option<Given<PathBuf>>,
    pub(crate) interval: Duration,
    pub(crate) delta: bool,
    pub(crate) explicit_buckets: bool,
    pub(crate) resource: BTreeMap<String, String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            enabled: true,
            endpoint: None,
            is_whole_url: false,
            is_insecure: false,
            grpc: false,
            headers: HeaderMap::new(),
            gzip: false,
            timeout: Duration::from_secs(10),
            certificate: None,
            interval: Duration::from_secs(60),
            delta: false,
            explicit_buckets: false,
            resource: BTreeMap::new(),
        }
    }
}

/// The error holds neither text, since a slip can put the secret in the name.
pub(crate) fn add_header(
    headers: &mut HeaderMap,
    name: &str,
    value: &str,
) -> Result<(), &'static str> {
    let name = HeaderName::try_from(name).or(Err("a header's name is not valid"))?;
    let value = HeaderValue::try_from(value).ok().filter(|value| value.to_str().is_ok());
    let mut value = value.ok_or("a header's value is not printable ASCII")?;
    value.set_sensitive(true);
    headers.try_insert(name, value).map(drop).or(Err("there are too many headers"))
}
