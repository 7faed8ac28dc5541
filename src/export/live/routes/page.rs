//! Answers the requests of the live page.

use std::time::Duration;

use serde_json::Value;

use super::query::Query;
use super::{DETAILS_ARE_HIDDEN, Details, Routes};
use crate::base::sync::lock_in_parent;
use crate::export::live::answer::Refusal;
use crate::render::Report;
use crate::render::html::live::{self, Overview};

const FIRST_WINDOW: Duration = Duration::from_secs(60);

impl Routes {
    /// The page opens on the last minute, unless its address has `last`. Other parameters are
    /// ignored, since chat and mail programs add their own to an address that is passed on.
    pub(super) fn page(&self, query: &Query, details: Details) -> Result<String, Refusal> {
        Ok(live::page(&self.page_data(query.last(Some(FIRST_WINDOW))?, None, details)?))
    }

    /// The figures of about the `last` part of the run, with the plots of the series whose key is `span`.
    pub(super) fn page_data(
        &self,
        last: Option<Duration>,
        span: Option<u64>,
        details: Details,
    ) -> Result<Value, Refusal> {
        let now = self.tick(details)?;
        let history = lock_in_parent(&self.history);
        let recent = history.recent(now.clone(), last)?;
        let overview = Overview::of(&now);
        let plotted = match span {
            Some(key) => now.spans.iter().find(|series| series.id.key() == key),
            None => overview.busiest_series().or(now.spans.first()),
        };
        let window = now.elapsed_ns - recent.elapsed_ns..now.elapsed_ns;
        let trend = match plotted {
            Some(series) => Some((series, history.steps(&now, series, window)?)),
            None => None,
        };
        let report = Report::new(&recent, true);
        let mut data = live::data(&self.title, &report, &now, &overview, last, trend);
        if let (Details::Hidden, Some(notes)) = (details, data["notes"].as_array_mut()) {
            notes.insert(0, DETAILS_ARE_HIDDEN.into());
        }
        Ok(data)
    }

    /// Everything of the slow call that has this `key`, or null if the process does not keep it.
    pub(super) fn call(&self, query: &Query, details: Details) -> Result<Value, Refusal> {
        let key = query.text("key").unwrap_or_default();
        Ok(live::call(&Report::new(&self.snapshot(details)?, true), key))
    }

    /// The plots of the series `span`, between the elapsed nanoseconds `from` and `to`. A paused page
    /// needs those, since its window no longer ends now.
    pub(super) fn trend(&self, query: &Query, details: Details) -> Result<Value, Refusal> {
        let window = query.number("from")?.unwrap_or(0)..query.number("to")?.unwrap_or(u64::MAX);
        let key = query.span()?;
        let now = self.tick(details)?;
        let trend = match now.spans.iter().find(|series| Some(series.id.key()) == key) {
            Some(series) => {
                Some((series, lock_in_parent(&self.history).steps(&now, series, window)?))
            }
            None => None,
        };
        Ok(live::trend_alone(&Report::new(&now, true), trend))
    }
}
