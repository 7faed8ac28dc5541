//! Answers the requests of the live page.

use std::time::Duration;

use serde_json::Value;

use super::query::Query;
use super::{DETAILS_ARE_HIDDEN, Details, Routes};
use crate::base::sync::lock_in_parent;
use crate::export::live::answer::Refusal;
use crate::render::Report;
use crate::render::html::live::{self, Overview};

/// The window that the page shows when it opens.
const FIRST_WINDOW: Duration = Duration::from_secs(60);

impl Routes {
    /// Makes the page's HTML. The page opens on the last minute, unless its URL has a `last`
    /// parameter. Other parameters are ignored, since chat and mail programs add their own to a URL
    /// that is passed on.
    pub(super) fn page(&self, query: &Query, details: Details) -> Result<String, Refusal> {
        Ok(live::page(&self.page_data(query.last(Some(FIRST_WINDOW))?, None, details)?))
    }

    /// Makes the page's data for the recent past, of about the length `last`, or for the whole run.
    /// It includes the plots of the series whose key is `span`. The default is the most called
    /// series of the outermost span that has the most time.
    pub(super) fn page_data(
        &self,
        last: Option<Duration>,
        span: Option<u64>,
        details: Details,
    ) -> Result<Value, Refusal> {
        let now = self.snapshot_with_checkpoint(details)?;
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

    /// Returns all that is known of the slow call that the `key` parameter names, or null if the
    /// process no longer keeps that call.
    pub(super) fn call(&self, query: &Query, details: Details) -> Result<Value, Refusal> {
        let key = query.text("key").unwrap_or_default();
        Ok(live::call(&Report::new(&self.snapshot(details)?, true), key))
    }

    /// Returns the plots of the series that the `span` parameter names. They run from `from` to
    /// `to`, in nanoseconds since the start of the totals. A paused page needs this route, since
    /// its window no longer ends now.
    pub(super) fn trend(&self, query: &Query, details: Details) -> Result<Value, Refusal> {
        let window = query.number("from")?.unwrap_or(0)..query.number("to")?.unwrap_or(u64::MAX);
        let key = query.span()?;
        let now = self.snapshot_with_checkpoint(details)?;
        let trend = match now.spans.iter().find(|series| Some(series.id.key()) == key) {
            Some(series) => {
                Some((series, lock_in_parent(&self.history).steps(&now, series, window)?))
            }
            None => None,
        };
        Ok(live::trend_alone(&Report::new(&now, true), trend))
    }
}
