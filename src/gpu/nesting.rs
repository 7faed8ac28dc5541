//! Works out the GPU time, self time and backlog of the entries that were timed on one stream.
//!
//! A thread puts a *mark* on the stream at each enter and exit, and sends it here in a [`Message`].
//! Each message is handled once the GPU has reached its mark, so in the order of the stream. The
//! type `M` is the mark, such as a CUDA event, and a [`MarkReader`] reads its time.
//!
//! An entry's *backlog* is the time from its exit on the host until the GPU reached its end mark.
//! The GPU was still working through queued work for that long, so it limited the program.

use foldhash::HashMap;

use crate::record::kernels::Began;
use crate::record::timeline::{GpuInterval, GpuIntervalKind};
use crate::record::{GpuEntry, Place, Recorder, Sample};

/// A mark that the GPU reaches later than this shows that the stream had work queued. The latency
/// of a launch, and our error in relating the GPU's clock to the host's, are normally well under
/// it.
const BACKLOG_FLOOR_NS: u64 = 60_000;
/// If two marks are this much further apart on the stream than on the host, there was work between.
const RESOLUTION_NS: u64 = 1_000;

/// A number that tells a stream's entries apart. Span ids would not do, as they are reused.
pub(crate) type Serial = u64;

/// What a thread reports of a timed entry. It sends one `Start`, then any number of `Amount` and
/// `Metric`, and then one `End` or `Cancel`.
pub(crate) enum Message<M> {
    /// The entry began at `host_ns`, when the totals had been cleared `clears` times.
    Start { serial: Serial, mark: M, host_ns: u64, clears: u64 },
    /// The entry handled this much of a quantity, such as bytes.
    Amount { serial: Serial, quantity: u8, amount: f64 },
    /// The entry's GPU time is to be added to this metric.
    Metric { serial: Serial, metric: u32 },
    /// The entry has exited.
    End { mark: M, ending: Ending },
    /// The entry has no end mark, and so gets no GPU time.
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

/// What a thread knows of an entry when it exits.
pub(crate) struct Ending {
    pub(super) serial: Serial,
    /// The time of the exit, on the host's clock.
    pub(super) host_ns: u64,
    /// Where the entry is counted. It is `None` for the guard of a metric, which is in no series.
    pub(super) place: Option<Place>,
    /// Whether the entry is inside another timed entry of the same series.
    pub(super) is_nested: bool,
    /// The nearest timed entry around it on this stream.
    pub(super) parent: Option<Serial>,
    /// If the entry exits out of order, the nearest timed entry inside it that has not exited yet.
    pub(super) outlasted_by: Option<Serial>,
    /// The entry's weight in the estimates, if sampling is on.
    pub(super) sample: Option<Sample>,
    /// Only the estimates need these, so `costs.end_ns` is measured only if there is a `sample`.
    pub(super) costs: MarkCosts,
}

/// How long the host took to make each of an entry's two marks.
#[derive(Clone, Copy)]
pub(crate) struct MarkCosts {
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
}

impl MarkCosts {
    /// Keeps each cost if the stream was idle while that mark was made, and sets it to zero if not.
    ///
    /// A stream that keeps up with the host has to wait while the host makes a mark. So a timed
    /// entry takes longer on that stream than the entries that sampling left out, and the estimates
    /// for those entries must not include the wait. A stream that has work queued loses no time.
    ///
    /// `queue_ns` is the time from the enter until the GPU reached the start mark, and `host_ns`
    /// and `gpu_ns` are the entry's length on the host and on the stream.
    fn spent_idle(self, queue_ns: Option<u64>, host_ns: u64, gpu_ns: u64) -> Self {
        let Self { start_ns, end_ns } = self;
        // Each of these is counted from the moment at which the host had made the start mark.
        let host_between_ns = host_ns.saturating_add(end_ns).saturating_sub(start_ns);
        let start_late_ns = queue_ns.unwrap_or(0).saturating_sub(start_ns);

        let end_late_ns = start_late_ns.saturating_add(gpu_ns).saturating_sub(host_between_ns);
        let ends_idle = gpu_ns.saturating_sub(host_between_ns) <= RESOLUTION_NS
            && end_late_ns <= BACKLOG_FLOOR_NS;
        let starts_idle =
            if queue_ns.is_some() { start_late_ns <= BACKLOG_FLOOR_NS } else { ends_idle };
        Self {
            start_ns: if starts_idle { start_ns } else { 0 },
            end_ns: if ends_idle { end_ns } else { 0 },
        }
    }
}

/// An entry whose start mark the GPU has reached.
struct Started<M> {
    mark: M,
    /// The time of the enter, on the host's clock.
    host_ns: u64,
    clears: u64,
    /// The time from the enter until the GPU reached the mark.
    queue_ns: Option<u64>,
    /// When the GPU reached the mark, on the host's clock.
    began_ns: Option<u64>,
    children: ChildTimes,
    quantities: Vec<(u8, f64)>,
    metrics: Vec<u32>,
}

/// The part of an entry's time that belongs to timed entries inside it. It is either the part of
/// one child, or the sum over all children so far.
#[derive(Clone, Copy, Default)]
struct ChildTimes {
    ns: u64,
    backlog_ns: u64,
    /// For how much of `ns` the stream was idle because the host was making marks.
    mark_wait_ns: u64,
    /// How long the stream was idle while the host made the children's own start marks. A child's
    /// time begins after its start mark, so this is part of the parent's self time and not of `ns`.
    start_mark_wait_ns: u64,
}

/// Reads the times of marks that the GPU has reached on one stream.
pub(super) trait MarkReader<M> {
    type Error;

    /// The time from `host_ns` on the host's clock until the GPU reached `mark`, if it is known.
    fn delay_ns(&mut self, host_ns: u64, mark: &M) -> Option<u64>;

    fn between_ns(&self, start: &M, end: &M) -> Result<u64, Self::Error>;

    /// The flight recorder's number for the stream.
    fn timeline_number(&self) -> u32;
}

/// The entries of one stream that have started and not ended.
pub(super) struct Nesting<M> {
    started: HashMap<Serial, Started<M>>,
    /// The marks that are no longer needed. The caller may take them and use them again.
    pub(super) spent: Vec<M>,
    /// When the GPU reached the stream's latest mark, on the host's clock.
    reached_ns: u64,
}

impl<M> Default for Nesting<M> {
    fn default() -> Self {
        Self { started: HashMap::default(), spent: Vec::new(), reached_ns: 0 }
    }
}

impl<M> Nesting<M> {
    /// Handles the stream's next message. An error means that an entry has ended whose time could
    /// not be read.
    pub(super) fn handle<R: MarkReader<M>>(
        &mut self,
        message: Message<M>,
        reader: &mut R,
        recorder: &Recorder,
    ) -> Result<(), R::Error> {
        match message {
            Message::Start { serial, mark, host_ns, clears } => {
                let queue_ns = reader.delay_ns(host_ns, &mark);
                // The delay can be wrong by microseconds. A stream runs in order, so do not let
                // that error put this mark before the previous one.
                let began_ns = queue_ns.map(|queue_ns| (host_ns + queue_ns).max(self.reached_ns));
                self.reached_ns = began_ns.unwrap_or(self.reached_ns);
                let started = Started {
                    mark,
                    host_ns,
                    clears,
                    queue_ns,
                    began_ns,
                    children: ChildTimes::default(),
                    quantities: Vec::new(),
                    metrics: Vec::new(),
                };
                self.started.insert(serial, started);
            }
            Message::Amount { serial, quantity, amount } => {
                if let Some(started) = self.started.get_mut(&serial) {
                    started.quantities.push((quantity, amount));
                }
            }
            Message::Metric { serial, metric } => {
                if let Some(started) = self.started.get_mut(&serial) {
                    started.metrics.push(metric);
                }
            }
            Message::End { mark, ending } => {
                let times = self.add_to_totals(&mark, &ending, reader, recorder);
                self.spent.push(mark);
                self.remove(ending.serial, ending.parent, times.as_ref().ok().copied());
                times?;
            }
            Message::Cancel { serial, parent } => self.remove(serial, parent, None),
        }
        Ok(())
    }

    /// Adds an entry that has ended to the totals and to the flight recorder. It returns the part
    /// of its parent's time that belongs to this entry.
    fn add_to_totals<R: MarkReader<M>>(
        &mut self,
        end: &M,
        ending: &Ending,
        reader: &R,
        recorder: &Recorder,
    ) -> Result<ChildTimes, R::Error> {
        let Some(started) = self.started.get(&ending.serial) else {
            return Ok(ChildTimes::default());
        };
        let ns = reader.between_ns(&started.mark, end)?;
        // If an entry inside this one has not exited yet, the time since its start is that entry's.
        let innermost_ns = match ending.outlasted_by.and_then(|inner| self.started.get(&inner)) {
            Some(inner) => reader.between_ns(&started.mark, &inner.mark)?,
            None => ns,
        };
        let self_ns = innermost_ns.saturating_sub(started.children.ns);

        let host_ns = ending.host_ns.saturating_sub(started.host_ns);
        // This is the time from the exit on the host until the GPU reached the end mark.
        let late_ns = (started.queue_ns.unwrap_or(0) + ns).saturating_sub(host_ns);
        let own_backlog_ns = if late_ns > BACKLOG_FLOOR_NS { late_ns } else { 0 };
        let backlog_ns = own_backlog_ns.max(started.children.backlog_ns).min(ns);

        if let (Some(timeline), Some(place)) = (recorder.timeline(), ending.place) {
            let interval = GpuInterval {
                series: place.series,
                stream: reader.timeline_number(),
                began: started.began_ns.map_or(Began::Unknown, Began::At),
                ns,
                host_ns: ending.host_ns,
                what: GpuIntervalKind::Entry { self_ns },
            };
            timeline.add_gpu(recorder, &interval);
            self.reached_ns = started.began_ns.map_or(self.reached_ns, |began_ns| began_ns + ns);
        }

        let idle = ending.costs.spent_idle(started.queue_ns, host_ns, ns);
        let self_mark_wait_ns = idle.end_ns.saturating_add(started.children.start_mark_wait_ns);
        let mark_wait_ns = self_mark_wait_ns.saturating_add(started.children.mark_wait_ns);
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
            ns_without_marks: ns.saturating_sub(mark_wait_ns),
            self_ns_without_marks: self_ns.saturating_sub(self_mark_wait_ns),
        });
        let start_mark_wait_ns = idle.start_ns;
        Ok(ChildTimes { ns: innermost_ns, backlog_ns, mark_wait_ns, start_mark_wait_ns })
    }

    /// Forgets an entry, and adds its `times` to those of its parent's children, so that they stay
    /// out of the parent's self time.
    ///
    /// An entry that got no time passes on its own children's times instead. Otherwise they would
    /// count twice: as the self time of those children, and as that of the parent.
    fn remove(&mut self, serial: Serial, parent: Option<Serial>, times: Option<ChildTimes>) {
        let Some(started) = self.started.remove(&serial) else { return };
        self.spent.push(started.mark);
        if let Some(parent) = parent.and_then(|parent| self.started.get_mut(&parent)) {
            let (times, sum) = (times.unwrap_or(started.children), &mut parent.children);
            sum.ns = sum.ns.saturating_add(times.ns);
            sum.backlog_ns = sum.backlog_ns.saturating_add(times.backlog_ns);
            sum.mark_wait_ns = sum.mark_wait_ns.saturating_add(times.mark_wait_ns);
            sum.start_mark_wait_ns =
                sum.start_mark_wait_ns.saturating_add(times.start_mark_wait_ns);
        }
    }

    /// Gives up every entry that has started, and the messages in `waiting`, which have not been
    /// handled. All their marks go to `spent`.
    pub(super) fn abandon(&mut self, waiting: impl Iterator<Item = Message<M>>) {
        for message in waiting {
            if let Message::Start { mark, .. } | Message::End { mark, .. } = message {
                self.spent.push(mark);
            }
        }
        self.spent.extend(self.started.drain().map(|(_, started)| started.mark));
    }
}
