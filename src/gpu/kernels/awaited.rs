//! Keeps a list of the launches whose records have not come yet. Only the threads that read records
//! use this, so it costs a launch nothing.
//!
//! The list serves two purposes:
//!
//! - The table of launches is a ring, in which new launches overwrite old ones. We copy a launch
//!   that is still awaited out of it, so that a slow kernel keeps its span however many launches
//!   other threads make while it runs.
//! - A gap in a device's work is not counted as idle time while an earlier launch is awaited, since
//!   the work of that launch may turn out to fill the gap.

use std::collections::BTreeMap;

use super::generations::Generations;
use super::launches::{Launches, RING_SIZE};
use crate::record::kernels::LaunchSite;

/// The most launches that are waited for. At least as many copies of launches are kept.
const MAX_AWAITED: usize = 1 << 16;
/// Some launches never get a record, such as a copy of no bytes, so we wait only for this long.
/// That does no harm to work which really runs for longer. CUPTI keeps the buffer that has its
/// record, and later gaps are not counted until that buffer has come back either.
const MAX_WAIT_NS: u64 = 10_000_000_000;

#[derive(Default)]
pub(super) struct Awaited {
    /// The id up to which the table of launches has been searched.
    searched_to: Option<u32>,
    /// The awaited launches, the earliest first. The key is a launch's time and id, and the value
    /// is the time at which we began to wait for it.
    since_ns: BTreeMap<(u64, u32), u64>,
    /// Copies of launches that are still needed after the table has overwritten them, by id.
    sites: Generations<u32, LaunchSite, MAX_AWAITED>,
}

impl Awaited {
    /// Notes that a record of launch `id` has come, and returns where that launch was made. The
    /// launch of a graph has a record for each node, so we keep a copy of it for the later records.
    pub(super) fn receive(
        &mut self,
        launches: &Launches,
        id: u32,
        is_graph: bool,
    ) -> Option<LaunchSite> {
        let site = launches.find(id).or_else(|| self.sites.get(id))?;
        launches.mark_done(id);
        self.since_ns.remove(&(site.origin.launch_ns, id));
        if is_graph {
            self.sites.insert(id, site);
        }
        Some(site)
    }

    /// Looks through the launches since the last search, and begins to wait for those that have no
    /// record yet. It also copies each older launch that still has no record when it is halfway to
    /// being overwritten in the table.
    pub(super) fn search(&mut self, launches: &Launches, now_ns: u64) {
        for latest in launches.take_latest_ids() {
            let ahead = self.searched_to.map_or(RING_SIZE, |id| latest.wrapping_sub(id));
            // `ahead` has wrapped below zero if we have searched past this id already, because
            // another thread's latest launch was later.
            if ahead > u32::MAX - RING_SIZE {
                continue;
            }
            self.searched_to = Some(latest);
            // This gives the launches that have no record, among the `ahead` ids that end at
            // `last`.
            let without_records = |last: u32| {
                let ids =
                    (0..ahead.min(RING_SIZE)).rev().map(move |before| last.wrapping_sub(before));
                let ids = ids.filter(|&id| launches.is_done(id) == Some(false));
                ids.filter_map(|id| Some((id, launches.find(id)?)))
            };
            for (id, site) in without_records(latest.wrapping_sub(RING_SIZE / 2)) {
                self.sites.insert(id, site);
            }
            for (id, site) in without_records(latest) {
                self.since_ns.insert((site.origin.launch_ns, id), now_ns);
                if self.since_ns.len() > MAX_AWAITED {
                    self.since_ns.pop_first();
                }
            }
        }
    }

    /// The time of the earliest launch that is still waited for. On the way to it, this stops
    /// waiting for launches that are done or have been awaited for too long.
    pub(super) fn earliest_ns(&mut self, launches: &Launches, now_ns: u64) -> Option<u64> {
        while let Some((&(launch_ns, id), &since_ns)) = self.since_ns.first_key_value() {
            if now_ns.saturating_sub(since_ns) < MAX_WAIT_NS && launches.is_done(id) != Some(true) {
                return Some(launch_ns);
            }
            self.since_ns.pop_first();
        }
        None
    }

    /// Stops waiting for all launches, since CUPTI has dropped records that may be theirs. It
    /// returns how many launches were waited for, and the times of the first and the last.
    pub(super) fn give_up(&mut self) -> Option<(u64, u64, u64)> {
        let all = std::mem::take(&mut self.since_ns);
        let ((first_ns, _), (last_ns, _)) = (all.keys().next()?, all.keys().next_back()?);
        Some((all.len() as u64, *first_ns, *last_ns))
    }
}
