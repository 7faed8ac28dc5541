//! Finds the launch of each record that CUPTI delivers, and adds the record's work to the totals.
//!
//! A record gives up to two things. A [`GpuOperation`] is work that is credited to a span. An
//! [`Event`] goes to the search for the device's idle time. It says either when the device was
//! busy, or that work was launched whose times are lost, so that the gaps after that launch may not
//! be real.

use super::attribution::Attribution;
use super::clocks::{ClockComparison, ClockOffset};
use super::delivery_state::DeliveryState;
use super::launches::CLEARS_MASK;
use crate::base::sync::lock;
use crate::record::Control;
use crate::record::kernels::idle::{Event, EventKind};
use crate::record::kernels::{
    Batch, Began, Device, GpuOperation, LaunchSite, MAX_AHEAD_NS, MAX_LEAD_NS, NameId,
};
use crate::snapshot::KernelKind;

/// Ids wrap round. So if the launch that has a record's id is older than this, we take it for an
/// earlier launch with the same id, and not for the record's own.
const MAX_LAUNCH_AGE_NS: u64 = 3_600_000_000_000;

/// What CUPTI knows of one kernel, copy or set that has run.
pub(crate) struct Record {
    pub(crate) name: NameId,
    pub(crate) kind: KernelKind,
    /// The id of the call to the driver that launched the work.
    pub(crate) launch: u32,
    /// The id of the work's node in a graph, or zero if it is in no graph.
    pub(crate) graph_node: u64,
    pub(crate) device: u32,
    pub(crate) stream: u32,
    /// The start and the end are on CUPTI's clock. They are zero if it could not time the work.
    pub(crate) start_ns: u64,
    pub(crate) end_ns: u64,
    pub(crate) bytes: u64,
}

/// Records that CUPTI hands over together. A delivery with no records is still of use, since it
/// says up to which time all the work has been handed over.
#[derive(Default)]
pub(crate) struct Delivery<'a> {
    pub(crate) records: &'a [Record],
    /// How many records have been lost since the last delivery.
    pub(crate) dropped: u64,
    /// It is `None` if CUPTI's clock was not read, or could not be.
    pub(crate) clocks: Option<ClockComparison>,
    /// CUPTI may still hold records of work that began after this time on our clock.
    pub(crate) held_since_ns: Option<u64>,
}

/// The state of the profiler when a delivery arrived, by which all its records are judged.
struct Arrival {
    now_ns: u64,
    control: Control,
    /// Whether kernel timing is on. The last records come after it has been turned off.
    is_on: bool,
    offset: Option<ClockOffset>,
    /// Since when the devices' idle time has been followed, if it is being followed.
    watched_since_ns: Option<u64>,
}

impl Arrival {
    /// When a record's work began, on our clock.
    fn began(&self, record: &Record) -> Began {
        match self.offset {
            Some(offset) => Began::from_offset(record.start_ns, offset.at(record.start_ns)),
            None => Began::Unknown,
        }
    }

    /// Whether work belongs in the totals. It does if it was launched since the last clear, while
    /// the profiler was enabled. If its launch was not seen, it does if the profiler is enabled
    /// now.
    fn counts(&self, site: Option<LaunchSite>) -> bool {
        match site {
            Some(site) => site.clears == Some(self.control.clears & CLEARS_MASK),
            None => self.control.enabled,
        }
    }

    /// The event which says that the device was busy with a run. It is `None` if the run's times on
    /// our clock are unknown or cannot be true.
    fn work_event(&self, run: &GpuOperation, site: Option<LaunchSite>) -> Option<Event> {
        // If CUPTI's clock has been set, we cannot tell which records were stamped before that.
        if self.offset.is_some_and(|offset| offset.has_jumped) {
            return None;
        }
        let (start_ns, launch) = (run.began.known_ns()?, site.map(LaunchSite::launch));
        let end_ns = start_ns.saturating_add(run.ns);
        let earliest_ns = launch.map_or(0, |launch| launch.ns.saturating_sub(MAX_LEAD_NS));
        (earliest_ns <= start_ns && end_ns <= self.now_ns.saturating_add(MAX_AHEAD_NS))
            .then_some(Event { ns: start_ns, kind: EventKind::Work { end_ns, launch } })
    }

    /// The event for work that does not belong in the totals, such as a kernel from before a clear.
    /// If that work ran on into the time that we follow, the device was still not idle then.
    fn uncounted_work_event(&self, began: Began, ns: u64) -> Option<Event> {
        let (since_ns, start_ns) = (self.watched_since_ns?, began.known_ns()?);
        let end_ns = start_ns.saturating_add(ns);
        let kind = EventKind::Work { end_ns, launch: None };
        (end_ns > since_ns).then_some(Event { ns: start_ns.max(since_ns), kind })
    }
}

/// What the records of one delivery add to the totals.
struct Additions {
    runs: Vec<GpuOperation>,
    /// An event with no device is for all CUDA devices.
    events: Vec<(Option<Device>, Event)>,
    /// How many records had no length that can be true.
    untimed: u64,
    /// How many runs are credited to no span because their launch was not seen.
    unseen: u64,
}

/// A record's length, if it has one that can be true. Work cannot have run for longer than the time
/// since its launch, which is at most `age_ns`.
fn length_ns(record: &Record, age_ns: u64) -> Option<u64> {
    let ns = record.end_ns.checked_sub(record.start_ns)?;
    (record.start_ns > 0 && ns <= age_ns.saturating_add(MAX_AHEAD_NS)).then_some(ns)
}

impl Attribution {
    /// Notes that CUPTI is about to be turned on or off.
    pub(crate) fn note_switch(&self, on: bool, clocks: Option<ClockComparison>) {
        let (state, now_ns) = (&mut *lock(&self.delivery_state), self.recorder.clock.now());
        if on {
            state.update_offset(clocks);
            state.end_pause(now_ns);
        } else {
            state.begin_pause(now_ns);
        }
    }

    /// Adds a delivery to the totals.
    pub(crate) fn add_delivery(&self, delivery: &Delivery<'_>) {
        let Delivery { records, dropped, clocks, held_since_ns } = *delivery;
        let (recorder, control) = (&*self.recorder, self.recorder.control());
        // The lock is held to the end. Otherwise another delivery could find that a launch is no
        // longer awaited, and count a gap, before that launch's work has reached the totals.
        let state = &mut *lock(&self.delivery_state);
        let arrival = Arrival {
            now_ns: recorder.clock.now(),
            control,
            is_on: recorder.kernels.is_on(),
            offset: state.update_offset(clocks),
            watched_since_ns: recorder
                .kernels
                .histories_since_ns()
                .map(|ns| ns.max(control.cleared_at)),
        };
        let mut additions = Additions {
            runs: Vec::with_capacity(records.len()),
            events: Vec::with_capacity(records.len()),
            untimed: 0,
            unseen: 0,
        };
        for record in records {
            self.add_record(record, &arrival, state, &mut additions);
        }
        let awaited_ns = self.update_awaited(delivery, &arrival, state, &mut additions);
        state.delivered_ns = arrival.now_ns;

        // All the work that began before this time has now been delivered.
        let complete_until_ns =
            awaited_ns.unwrap_or(u64::MAX).min(held_since_ns.unwrap_or(u64::MAX));
        let Additions { runs, events, untimed, unseen } = additions;
        let dropped = if control.enabled { dropped } else { 0 };
        let batch = Batch { runs: &runs, events: &events, dropped, untimed, unseen };
        recorder.add_kernels(&batch, control.clears, complete_until_ns);
    }

    /// Finds the launch of one record, and puts the record's run and event in `additions`.
    fn add_record(
        &self,
        record: &Record,
        arrival: &Arrival,
        state: &mut DeliveryState,
        additions: &mut Additions,
    ) {
        let age_ns = |site: LaunchSite| arrival.now_ns.saturating_sub(site.origin.launch_ns);
        let site = state.awaited.receive(&self.launches, record.launch, record.graph_node != 0);
        let site = site.filter(|&site| age_ns(site) < MAX_LAUNCH_AGE_NS);
        let (device, began) = (Some(Device::Cuda(record.device)), arrival.began(record));
        let ns = length_ns(record, site.map_or(MAX_LAUNCH_AGE_NS, age_ns))
            .filter(|&ns| !state.outlasts_the_pause(began, ns));

        if !arrival.counts(site) {
            if let Some(event) = ns.and_then(|ns| arrival.uncounted_work_event(began, ns)) {
                additions.events.push((device, event));
            }
            return;
        }
        // For a launch that was not seen, the time of the last delivery stands in.
        let mut lost = Event::lost(site.map_or(state.delivered_ns, |site| site.origin.launch_ns));
        let Some(ns) = ns else {
            if !arrival.is_on {
                // The last flush hands over work that is still running, so it may last until now.
                lost.kind = EventKind::Lost { until_ns: arrival.now_ns };
            }
            additions.events.push((device, lost));
            additions.untimed += 1;
            return;
        };
        additions.unseen += u64::from(site.is_none());
        let run = self.make_run(record, site, began, ns);
        additions.events.push((device, arrival.work_event(&run, site).unwrap_or(lost)));
        additions.runs.push(run);
    }

    fn make_run(
        &self,
        record: &Record,
        site: Option<LaunchSite>,
        began: Began,
        ns: u64,
    ) -> GpuOperation {
        let place = site.and_then(|site| match record.graph_node {
            0 => site.place,
            node => self.graphs.place_of(&self.recorder, node, site.place),
        });
        GpuOperation {
            name: record.name,
            kind: record.kind,
            place,
            origin: site.and_then(LaunchSite::origin_in_a_span),
            device: Device::Cuda(record.device),
            stream: record.stream,
            start_ns: Some(record.start_ns),
            began,
            ns,
            bytes: record.bytes,
        }
    }

    /// Brings the launches that await their records up to date after a delivery. It returns the
    /// time of the earliest, if there is one whose record can still come.
    fn update_awaited(
        &self,
        delivery: &Delivery<'_>,
        arrival: &Arrival,
        state: &mut DeliveryState,
        additions: &mut Additions,
    ) -> Option<u64> {
        // An empty delivery needs no search. A launch that was made since the last search is later
        // than all the work that has been delivered, so it cannot fill a gap in that work.
        if !delivery.records.is_empty() || delivery.dropped > 0 {
            state.awaited.search(&self.launches, arrival.now_ns);
        }
        let earliest_ns = state.awaited.earliest_ns(&self.launches, arrival.now_ns);
        if delivery.dropped > 0 {
            let lost = state.give_up_on_dropped(delivery.dropped, arrival.now_ns);
            additions.events.push((None, lost));
            return None;
        }
        if arrival.is_on { earliest_ns } else { None }
    }
}
