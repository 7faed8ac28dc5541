//! The parts of a profiler that the HTTP routes can read and change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::token::Token;
use crate::export::{DumpTimeline, TakeSnapshot};
use crate::snapshot::Error;

/// The functions through which the routes reach the profiler. None of them keeps it alive.
#[derive(Clone)]
pub(crate) struct Backend {
    pub(crate) take_snapshot: TakeSnapshot,
    pub(crate) dump_timeline: DumpTimeline,
    pub(crate) dump_timeline_without_details: DumpTimeline,
    pub(crate) control: Control,
    /// The token that the user set, which `/control` needs.
    pub(crate) token: Option<Token>,
}

/// A function that carries out `POST /control`. It makes all of the changes or none, and returns
/// the settings as they are afterwards.
pub(crate) type Control = Arc<dyn Fn(Switches) -> Result<Switches, Error> + Send + Sync>;

/// The settings that `POST /control` can change. This is the JSON of both the request and the
/// answer. In a request, a setting that is `None` stays as it is.
#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Switches {
    pub(crate) enabled: Option<bool>,
    pub(crate) filter: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) kernels: Option<bool>,
    /// Only in an answer: why the new filter looks like a mistake, if it does.
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    pub(crate) warning: Option<String>,
}
