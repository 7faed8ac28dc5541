//! Turns the marks that one stream has reached into GPU times, self times and backlogs.
//!
//! `M` is the source's type of mark. All that this needs of one is the time between two.

use foldhash::HashMap;

use crate::record::kernels::Began;
use crate::record::timeline::{GpuInterval, What};
use crate::record::{GpuEntry, Place, Recorder, Sample};

/// An end mark that is later than this shows a backlog. Launch latency and the error in tying the
/// two clocks together are normally well under it.
const BACKLOG_FLOOR_NS: u64 = 60_000;
/// Two marks that are this much further apart on the stream than on the host had work between them.
const RESOLUTION_NS: u64 = 1_000;

/// Tells a stream's entries apart. Span ids would not do, as they are reused.
pub(crate) type Serial = u64;

/// What a thread says of a timed entry: a start, then any amounts and metrics, and then an end or
/// a cancellation.
pub(crate) enum Message<M> {
    Start { serial: Serial, mark: M, host_ns: u64, clears: u64 },
    Amount { serial: Serial, quantity: u8, amount: f64 },
    Metric { serial: Serial, metric: u32 },
    End { mark: M, ending: Ending },
    Cancel { serial: Serial, parent: Option<Serial> },
}

impl<M> Message<M> {
    pub(super) fn mark(&self) -> Option<&M> {
        match self {
            Self::Start { mark, .. } | Self::End { mark, .. } => Some(mark),
            Self::Amount { .. } | Self::Metric { .. } | Self::Cancel { .. } => None,
        }
    }
}

/// What is known of an entry when it exits.
pub(crate) struct Ending {
    pub(super) serial: Serial,
    pub(super) host_ns: u64,
    /// It is `None` for a guard, which only feeds metrics.
    pub(super) place: Option<Place>,
    /// Whether it is inside another timed entry of its series.
    pub(super) is_nested: bool,
    /// The nearest timed entry around it on this stream.
    pub(super) parent: Option<Serial>,
    /// If it exits out of order, the nearest timed entry inside it that goes on.
    pub(super) outlasted_by: Option<Serial>,
    /// What it stands for, if sampling is on.
    pub(super) sample: Option<Sample>,
    /// They are needed, and so complete, only if it has a `sample`.
    pub(super) costs: MarkCosts,
}

/// The host's time for each of an entry's marks.
#[derive(Clone, Copy)]
pub(crate) struct MarkCosts {
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
}

impl MarkCosts {
    /// The costs that the stream spent idle. A stream that keeps up with the host waits while a mark
    /// is made, so a timed entry takes longer on it than the entries that were left out. A stream
    /// that has work queued loses nothing.
    fn stalls(self, queue_ns: Option<u64>, host_ns: u64, gpu_ns: u64) -> Self {
        let Self { start_ns, end_ns } = self;
        let between_ns = host_ns.saturating_add(end_ns).saturating_sub(start_ns);
        let waited_ns = queue_ns.unwrap_or(0).saturating_sub(start_ns);
        let ends_idle = gpu_ns.saturating_sub(between_ns) <= RESOLUTION_NS
            && waited_ns.saturating_add(gpu_ns).saturating_sub(between_ns) <= BACKLOG_FLOOR_NS;
        let starts_idle = queue_ns.map_or(ends_idle, |_| waited_ns <= BACKLOG_FLOOR_NS);
        Self {
            start_ns: if starts_idle { start_ns } else { 0 },
            end_ns: if ends_idle { end_ns } else { 0 },
        }
    }
}

/// An entry whose start the stream has reached.
struct Started<M> {
    mark: M,
    host_ns: u64,
    clears: u64,
    queue_ns: Option<u64>,
    /// When the stream reached it, on the host's clock.
    began_ns: Option<u64>,
    children: Covered,
    quantities: Vec<(u8, f64)>,
    metrics: Vec<u32>,
}

/// A part of an entry's time that timed entries inside it account for.
#[derive(Clone, Copy, Default)]
struct Covered {
    ns: u64,
    backlog_ns: u64,
    /// How long the stream waited for marks within `ns`.
    stalled_ns: u64,
    /// How long it waited for their start marks, which is just before `ns`.
    stalled_before_ns: u64,
}

/// How a source measures its marks, which the stream has reached.
pub(super) trait MarkReader<M> {
    type Error;

    /// The time from a reading of the host's clock until the stream reached a mark, if it is known.
    fn delay_ns(&mut self, host_ns: u64, mark: &M) -> Option<u64>;

    fn between_ns(&self, start: &M, end: &M) -> Result<u64, Self::Error>;

    /// The flight recorder's number for the stream.
    fn track(&self) -> u32;
}

/// The entries of one stream that have started and not ended.
pub(super) struct Nesting<M> {
    started: HashMap<Serial, Started<M>>,
    /// The marks that are no longer needed, which the source may use again.
    pub(super) spent: Vec<M>,
    /// When the stream reached its latest mark, on the host's clock.
    reached_ns: u64,
}

impl<M> Default for Nesting<M> {
    fn default() -> Self {
        Self { started: HashMap::default(), spent: Vec::new(), reached_ns: 0 }
    }
}

impl<M> Nesting<M> {
    /// Takes the stream's next message. An error means that an entry has ended with no time.
    pub(super) fn take<T: MarkReader<M>>(
        &mut self,
        message: Message<M>,
        measure: &mut T,
        recorder: &Recorder,
    ) -> Result<(), T::Error> {
        match message {
            Message::Start { serial, mark, host_ns, clears } => {
                let queue_ns = measure.delay_ns(host_ns, &mark);
                // The two clocks are tied to within microseconds, but marks never change their order.
                let began_ns = queue_ns.map(|queue_ns| (host_ns + queue_ns).max(self.reached_ns));
                self.reached_ns = began_ns.unwrap_or(self.reached_ns);
                let (children, quantities, metrics) = Default::default();
                let started = Started {
                    mark,
                    host_ns,
                    clears,
                    queue_ns,
                    began_ns,
                    children,
                    quantities,
                    metrics,
                };
                self.started.insert(serial, started);
            }
            Message::Amount { serial, quantity, amount } => {
                self.started
                    .entry(serial)
                    .and_modify(|entry| entry.quantities.push((quantity, amount)));
            }
            Message::Metric { serial, metric } => {
                self.started.entry(serial).and_modify(|entry| entry.metrics.push(metric));
            }
            Message::End { mark, ending } => {
                let covered = self.add_to_totals(&mark, &ending, measure, recorder);
                self.spent.push(mark);
                self.remove(ending.serial, ending.parent, covered.as_ref().ok().copied());
                covered?;
            }
            Message::Cancel { serial, parent } => self.remove(serial, parent, None),
        }
        Ok(())
    }

    /// Adds an entry that has ended, and returns what it covers of its parent.
    fn add_to_totals<T: MarkReader<M>>(
        &mut self,
        end: &M,
        ending: &Ending,
        measure: &T,
        recorder: &Recorder,
    ) -> Result<Covered, T::Error> {
        let Some(started) = self.started.get(&ending.serial) else { return Ok(Covered::default()) };
        let ns = measure.between_ns(&started.mark, end)?;
        // It stopped being the innermost when an entry that outlasts it began.
        let innermost_ns = match ending.outlasted_by.and_then(|inner| self.started.get(&inner)) {
            Some(inner) => measure.between_ns(&started.mark, &inner.mark)?,
            None => ns,
        };
        // From the exit until the end mark, the stream was working through a queue.
        let host_ns = ending.host_ns.saturating_sub(started.host_ns);
        let late_ns = (started.queue_ns.unwrap_or(0) + ns).saturating_sub(host_ns);
        let own_backlog_ns = if late_ns > BACKLOG_FLOOR_NS { late_ns } else { 0 };
        let backlog_ns = own_backlog_ns.max(started.children.backlog_ns).min(ns);
        let self_ns = innermost_ns.saturating_sub(started.children.ns);
        if let Some((timeline, place)) = recorder.timeline().zip(ending.place) {
            let (series, stream, what) = (place.series, measure.track(), What::Entry { self_ns });
            let (began, host_ns) =
                (started.began_ns.map_or(Began::Unknown, Began::At), ending.host_ns);
            timeline.add_gpu(recorder, &GpuInterval { series, stream, began, ns, host_ns, what });
            self.reached_ns = started.began_ns.map_or(self.reached_ns, |began_ns| began_ns + ns);
        }
        let stalls = ending.costs.stalls(started.queue_ns, host_ns, ns);
        let self_stalled_ns = stalls.end_ns.saturating_add(started.children.stalled_before_ns);
        let stalled_ns = self_stalled_ns.saturating_add(started.children.stalled_ns);
        recorder.gpu.add(&GpuEntry {
            clears: started.clears,
            place: ending.place,
            metrics: &started.metrics,
            is_nested: ending.is_nested,
            ns,
            self_ns,
            queue_ns: started.queue_ns,
            backlog_ns,
            quantities: &started.quantities,
            sample: ending.sample,
            untimed_ns: ns.saturating_sub(stalled_ns),
            untimed_self_ns: self_ns.saturating_sub(self_stalled_ns),
        });
        Ok(Covered { ns: innermost_ns, backlog_ns, stalled_ns, stalled_before_ns: stalls.start_ns })
    }

    /// Forgets an entry, and takes what it covers out of its parent's self time. An entry that got
    /// no time still covers what its children did, or that would count as self time twice.
    fn remove(&mut self, serial: Serial, parent: Option<Serial>, covered: Option<Covered>) {
        let Some(started) = self.started.remove(&serial) else { return };
        self.spent.push(started.mark);
        if let Some(parent) = parent.and_then(|parent| self.started.get_mut(&parent)) {
            let (covered, sum) = (covered.unwrap_or(started.children), &mut parent.children);
            sum.ns = sum.ns.saturating_add(covered.ns);
            sum.backlog_ns = sum.backlog_ns.saturating_add(covered.backlog_ns);
            sum.stalled_ns = sum.stalled_ns.saturating_add(covered.stalled_ns);
            sum.stalled_before_ns = sum.stalled_before_ns.saturating_add(covered.stalled_before_ns);
        }
    }

    /// Gives up every entry, with those in `waiting`, and leaves all their marks in `spent`.
    pub(super) fn abandon(&mut self, waiting: impl Iterator<Item = Message<M>>) {
        for message in waiting {
            if let Message::Start { mark, .. } | Message::End { mark, .. } = message {
                self.spent.push(mark);
            }
        }
        self.spent.extend(self.started.drain().map(|(_, started)| started.mark));
    }
}
