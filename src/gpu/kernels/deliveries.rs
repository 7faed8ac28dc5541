//! Joins a source's records to their launches, and adds them to the totals.

use std::ops::Range;

use super::Attribution;
use super::awaited::Awaited;
use super::clocks::{Comparison, Offset};
use super::launches::CLEARS_MASK;
use crate::base::sync::lock;
use crate::record::kernels::idle::{Event, EventKind};
use crate::record::kernels::{Batch, Began, Device, MAX_AHEAD_NS, MAX_LEAD_NS, NameId, Run, Site};
use crate::snapshot::KernelKind;

/// A launch that was noted longer ago is taken for an earlier one with the same id.
const MAX_AGE_NS: u64 = 3_600_000_000_000;
/// A shorter pause cannot have stretched any work by much.
const LEAST_PAUSE_NS: u64 = 1_000_000;

/// What a source knows of one kernel, copy or set that has run.
pub(crate) struct Record {
    pub(crate) name: NameId,
    pub(crate) kind: KernelKind,
    pub(crate) launch: u32,
    /// It is zero unless it is a node of a graph.
    pub(crate) graph_node: u64,
    pub(crate) device: u32,
    pub(crate) stream: u32,
    /// These are on the source's clock. They are zero if it could not time the work.
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) bytes: u64,
}

/// Records that a source hands over together. With none, it still tells how far the source has come.
#[derive(Default)]
pub(crate) struct Delivery<'a> {
    pub(crate) records: &'a [Record],
    pub(crate) dropped: u64,
    /// It is `None` if the source's clock could not be read.
    pub(crate) clocks: Option<Comparison>,
    /// The source may still have records of work that began after this time on our clock.
    pub(crate) held_since_ns: Option<u64>,
}

/// What one delivery leaves for the next.
#[derive(Default)]
pub(super) struct Progress {
    awaited: Awaited,
    /// When the latest delivery came.
    delivered_ns: u64,
    offset: Option<Offset>,
    /// When the source was last turned off, if it is off; and the latest time for which it was.
    off_since_ns: Option<u64>,
    pause: Range<u64>,
}

impl Progress {
    fn compare(&mut self, clocks: Option<Comparison>) -> Option<Offset> {
        self.offset = Some(clocks?.offset(self.offset));
        self.offset
    }

    /// Whether work seems to have run until the end of the latest pause. Kineto's authors found that work
    /// which is in flight when CUPTI is turned off can end at the time when it is next turned on.
    fn outlasts_the_pause(&self, began: Began, ns: u64) -> bool {
        let Range { start: off_ns, end: on_ns } = self.pause;
        let spans = |start_ns: u64| start_ns < on_ns && start_ns.saturating_add(ns) >= on_ns;
        on_ns.saturating_sub(off_ns) > LEAST_PAUSE_NS && began.known_ns().is_some_and(spans)
    }

    /// The launches that dropped records may be of. Those are the awaited ones, if there are enough of
    /// them; otherwise they may be any since the last delivery too.
    fn suspects_for(&mut self, dropped: u64, now_ns: u64) -> Event {
        let (from_ns, until_ns) = match self.awaited.give_up() {
            Some((launches, first_ns, last_ns)) if launches >= dropped => (first_ns, last_ns),
            Some((_, first_ns, _)) => (first_ns.min(self.delivered_ns), now_ns),
            None => (self.delivered_ns, now_ns),
        };
        Event { ns: from_ns, kind: EventKind::Lost { until_ns } }
    }
}

/// A record's length, if it has one that can be true. `age_ns` is the time since its launch, or more.
fn length_ns(record: &Record, age_ns: u64) -> Option<u64> {
    let ns = record.end_ns.checked_sub(record.start_ns)?;
    (record.start_ns > 0 && ns <= age_ns.saturating_add(MAX_AHEAD_NS)).then_some(ns)
}

/// The event for a run, if its start on our clock is known and can be true.
fn work_event(run: &Run, site: Option<Site>, now_ns: u64) -> Option<Event> {
    let (start_ns, launch) = (run.began.known_ns()?, site.map(Site::launch));
    let end_ns = start_ns.saturating_add(run.ns);
    let earliest_ns = launch.map_or(0, |launch| launch.ns.saturating_sub(MAX_LEAD_NS));
    (earliest_ns <= start_ns && end_ns <= now_ns.saturating_add(MAX_AHEAD_NS))
        .then_some(Event { ns: start_ns, kind: EventKind::Work { end_ns, launch } })
}

/// The event for work that does not count, if it ran on after `since_ns`. The device was not idle then.
fn leftover_event(began: Began, ns: u64, since_ns: u64) -> Option<Event> {
    let start_ns = began.known_ns()?;
    let kind = EventKind::Work { end_ns: start_ns.saturating_add(ns), launch: None };
    (start_ns.saturating_add(ns) > since_ns).then_some(Event { ns: start_ns.max(since_ns), kind })
}

impl Attribution {
    /// Notes that the source is about to be turned on or off.
    pub(crate) fn note_switch(&self, on: bool, clocks: Option<Comparison>) {
        let (progress, now_ns) = (&mut *lock(&self.progress), self.recorder.clock.now());
        if !on {
            progress.off_since_ns.get_or_insert(now_ns);
            return;
        }
        progress.compare(clocks);
        if let Some(off_ns) = progress.off_since_ns.take() {
            progress.pause = off_ns..now_ns;
        }
    }

    /// Adds a delivery to the totals.
    pub(crate) fn take(&self, delivery: &Delivery<'_>) {
        let Delivery { records, dropped, clocks, held_since_ns } = *delivery;
        let (recorder, control) = (&*self.recorder, self.recorder.control());
        // It is held to the end, so that no launch has left `awaited` whose work is not in the totals.
        let progress = &mut *lock(&self.progress);
        let (now_ns, is_on) = (recorder.clock.now(), recorder.kernels.is_on());
        let offset = progress.compare(clocks);
        // It cannot be told which of the records were stamped before a step of their clock.
        let has_stepped = offset.is_some_and(|offset| offset.has_stepped);
        let (mut runs, mut events) =
            (Vec::with_capacity(records.len()), Vec::with_capacity(records.len()));
        let watched_since_ns =
            recorder.kernels.histories_since_ns().map(|ns| ns.max(control.cleared_at));
        let (mut untimed, mut unseen) = (0, 0);

        for record in records {
            let site =
                progress.awaited.receive(&self.launches, record.launch, record.graph_node != 0);
            let site =
                site.filter(|site| now_ns.saturating_sub(site.origin.launch_ns) < MAX_AGE_NS);
            let began = offset.map_or(Began::Unknown, |offset| {
                Began::from_offset(record.start_ns, offset.at(record.start_ns))
            });
            let (device, launch_ns) =
                (Device::Cuda(record.device), site.map(|site| site.origin.launch_ns));
            let age_ns = launch_ns.map_or(MAX_AGE_NS, |launch_ns| now_ns.saturating_sub(launch_ns));
            let mut lost = Event::lost(launch_ns.unwrap_or(progress.delivered_ns));
            let ns =
                length_ns(record, age_ns).filter(|&ns| !progress.outlasts_the_pause(began, ns));
            // Work counts if it was launched since the last clear, while the profiler was enabled.
            if !site
                .map_or(control.enabled, |site| site.clears == Some(control.clears & CLEARS_MASK))
            {
                let event =
                    watched_since_ns.and_then(|since_ns| leftover_event(began, ns?, since_ns));
                events.extend(event.map(|event| (Some(device), event)));
                continue;
            }
            let Some(ns) = ns else {
                if !is_on {
                    // The last flush hands over work that is still running.
                    lost.kind = EventKind::Lost { until_ns: now_ns };
                }
                events.push((Some(device), lost));
                untimed += 1;
                continue;
            };
            unseen += u64::from(site.is_none());
            let run = self.run(record, site, began, ns);
            let event = work_event(&run, site, now_ns).filter(|_| !has_stepped);
            events.push((Some(device), event.unwrap_or(lost)));
            runs.push(run);
        }

        // A later launch cannot fill a gap between work that has ended, so only new records need a search.
        if !records.is_empty() || dropped > 0 {
            progress.awaited.search(&self.launches, now_ns);
        }
        let mut awaited_ns = progress.awaited.earliest_ns(&self.launches, now_ns).filter(|_| is_on);
        if dropped > 0 {
            events.push((None, progress.suspects_for(dropped, now_ns)));
            awaited_ns = None;
        }
        progress.delivered_ns = now_ns;
        let complete_until_ns =
            awaited_ns.into_iter().chain(held_since_ns).min().unwrap_or(u64::MAX);
        let dropped = if control.enabled { dropped } else { 0 };
        let batch = Batch { runs: &runs, events: &events, dropped, untimed, unseen };
        recorder.add_kernels(&batch, control.clears, complete_until_ns);
    }

    fn run(&self, record: &Record, site: Option<Site>, began: Began, ns: u64) -> Run {
        let Record { name, kind, graph_node, device, stream, start_ns, bytes, .. } = *record;
        let place = site.and_then(|site| match graph_node {
            0 => site.place,
            node => self.graphs.place_of(&self.recorder, node, site.place),
        });
        let (origin, device) = (site.and_then(Site::origin_in_a_span), Device::Cuda(device));
        Run {
            name,
            kind,
            place,
            origin,
            device,
            stream,
            start_ns: Some(start_ns),
            began,
            ns,
            bytes,
        }
    }
}
