//! The launches whose records have not come yet. Only the readers of records use this.
//!
//! Knowing them serves two purposes. A slow kernel keeps its span, however many launches other threads
//! make while it runs. And a gap after such a launch is not counted yet, since its work may fill that gap.

use std::collections::BTreeMap;

use super::generations::Generations;
use super::launches::{LAUNCHES, Launches};
use crate::record::kernels::Site;

/// The most launches that are waited for. Copies are kept in two generations of as many.
const MAX_AWAITED: usize = 1 << 16;
/// Some launches never get a record, such as a copy of no bytes, so we wait only for this long. Work
/// that runs for longer still holds up the count of gaps, through the buffer that its record is in.
const MAX_WAIT_NS: u64 = 10_000_000_000;

#[derive(Default)]
pub(super) struct Awaited {
    /// The id up to which the table of launches has been searched.
    searched_to: Option<u32>,
    /// When each launch was found to have no record, by the time of the launch and its id.
    since_ns: BTreeMap<(u64, u32), u64>,
    /// Copies from the table, by id.
    sites: Generations<u32, Site, MAX_AWAITED>,
}

impl Awaited {
    /// Where the work of a record was launched. That launch is no longer waited for. A graph's launch
    /// has many records, so its site is kept.
    pub(super) fn receive(&mut self, launches: &Launches, id: u32, is_graph: bool) -> Option<Site> {
        let site = launches.find(id).or_else(|| self.sites.get(id))?;
        launches.mark_done(id);
        self.since_ns.remove(&(site.origin.launch_ns, id));
        if is_graph {
            self.sites.insert(id, site);
        }
        Some(site)
    }

    /// Looks through the launches since the last search for those that have no record yet. It also
    /// copies those that still have none, and are now halfway to being overwritten in the table.
    pub(super) fn search(&mut self, launches: &Launches, now_ns: u64) {
        for latest in launches.take_latest_ids() {
            let ahead = self.searched_to.map_or(LAUNCHES, |id| latest.wrapping_sub(id));
            // Another thread's latest launch may have been later than this one.
            if ahead > u32::MAX - LAUNCHES {
                continue;
            }
            self.searched_to = Some(latest);
            let without_records = |last: u32| {
                let ids =
                    (0..ahead.min(LAUNCHES)).rev().map(move |before| last.wrapping_sub(before));
                let ids = ids.filter(|&id| launches.is_done(id) == Some(false));
                ids.filter_map(|id| Some((id, launches.find(id)?)))
            };
            for (id, site) in without_records(latest.wrapping_sub(LAUNCHES / 2)) {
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

    /// The time of the earliest launch that is still waited for.
    pub(super) fn earliest_ns(&mut self, launches: &Launches, now_ns: u64) -> Option<u64> {
        while let Some((&(launch_ns, id), &since_ns)) = self.since_ns.first_key_value() {
            if now_ns.saturating_sub(since_ns) < MAX_WAIT_NS && launches.is_done(id) != Some(true) {
                return Some(launch_ns);
            }
            self.since_ns.pop_first();
        }
        None
    }

    /// Stops waiting, since any of the records may be among those that were dropped. It returns how
    /// many launches were waited for, and the times of the first and the last.
    pub(super) fn give_up(&mut self) -> Option<(u64, u64, u64)> {
        let all = std::mem::take(&mut self.since_ns);
        let ((first_ns, _), (last_ns, _)) = (all.keys().next()?, all.keys().next_back()?);
        Some((all.len() as u64, *first_ns, *last_ns))
    }
}
