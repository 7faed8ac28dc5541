//! Writes and reads the flight recorder's records of the GPU: the GPU times of timed entries, the
//! kernels, and the gaps between kernels.

use std::sync::Mutex;

use arrayvec::ArrayVec;
use foldhash::HashMap;

use super::entry::{Entry, Kind, SpanKey, Tail, ThreadName, records};
use super::ring::{BlockCopy, Cursor};
use super::{Timeline, start_block};
use crate::base::interner::Names;
use crate::base::sync::lock;
use crate::record::cell::Cell;
use crate::record::kernels::{Began, Device, GpuOperation, NameId, Origin};
use crate::record::{Place, Recorder, SeriesId};
use crate::snapshot::{IdleCause, Loss};

const MAX_STREAMS: usize = 4096;
/// The bit that is set in a record's start time if that time is only an estimate.
const IS_ESTIMATE: u64 = 1 << 63;

/// The one chain of blocks that holds all the GPU's records. Most of them arrive on the profiler's
/// own threads, which can afford to share a lock.
pub(super) struct GpuChain {
    /// The names of the GPU's tracks in the timeline, which are mostly streams. Number zero stands
    /// for all those past the limit.
    streams: Names<()>,
    latest_block: Cell,
    writer: Mutex<GpuWriter>,
}

#[derive(Default)]
struct GpuWriter {
    cursor: Cursor,
    /// The latest `host_ns` so far. Records are dated with it, so that the dates of the blocks
    /// never go back.
    latest_ns: u64,
    /// The number in `GpuChain::streams` for each stream or queue that has run kernels. A key with
    /// no stream is for the track that shows the device's gaps.
    kernel_streams: HashMap<(Device, Option<u32>), u32>,
}

/// How far the GPU's records have been read: a block's serial, and how many records of that block.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) struct GpuPosition(u64, usize);

/// A period on one of the GPU's tracks: a timed entry, a kernel, or a part of a gap.
#[derive(Clone, Copy)]
pub(crate) struct GpuInterval {
    pub(crate) series: SeriesId,
    /// The number that [`Timeline::stream`] gave.
    pub(crate) stream: u32,
    pub(crate) began: Began,
    pub(crate) ns: u64,
    /// A time on the host's clock, whose meaning depends on `what`:
    ///
    /// - For a timed entry, when the entry exited. That is how the entry's own record is found.
    /// - For a kernel, when it was launched. If no span is known to have launched it, when it was
    ///   reported.
    /// - For a part of a gap, when that part ended.
    pub(crate) host_ns: u64,
    pub(crate) what: GpuIntervalKind,
}

/// What a [`GpuInterval`] stands for.
#[derive(Clone, Copy)]
pub(crate) enum GpuIntervalKind {
    /// The GPU time of an entry that was timed on a stream.
    Entry {
        self_ns: u64,
    },
    /// A kernel, a copy or a set.
    Kernel {
        name: NameId,
        origin: Option<Origin>,
    },
    Idle(IdlePart),
}

/// A part of a gap between two pieces of work.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum IdlePart {
    /// All of the gap's time that has this cause.
    Cause(IdleCause),
    /// A time in which the launching thread was in this series. It lies inside the part whose cause
    /// is the host.
    Span(SeriesId),
}

const IDLE_CAUSES: [IdleCause; 3] = [IdleCause::Host, IdleCause::Launched, IdleCause::Unknown];

impl GpuInterval {
    /// Encodes it as the head and the tail of a record. The head's span key holds the stream.
    ///
    /// The tail's first word is the start, and its length tells the kinds apart. A timed entry has
    /// one word, a kernel has two, a part of a gap has three, and a kernel with an origin has five.
    fn words(&self) -> ([u64; 5], ArrayVec<u64, 5>) {
        let Self { series, stream, began, ns, host_ns, what } = *self;
        let mut tail_words = ArrayVec::from_iter([match began {
            Began::At(ns) => ns & !IS_ESTIMATE,
            Began::About(ns) => ns | IS_ESTIMATE,
            Began::Unknown => 0,
        }]);
        let self_ns = match what {
            GpuIntervalKind::Entry { self_ns } => self_ns,
            GpuIntervalKind::Kernel { name, origin } => {
                tail_words.push(name.0.into());
                if let Some(from) = origin {
                    tail_words.extend([from.thread, from.span.0.into(), from.entry_start_ns]);
                }
                0
            }
            GpuIntervalKind::Idle(part) => {
                tail_words.extend(match part {
                    IdlePart::Cause(cause) => [0, cause as u64],
                    IdlePart::Span(series) => [1, series.0.into()],
                });
                0
            }
        };
        let entry =
            Entry { kind: Kind::Gpu, series, span: SpanKey(stream), end_ns: host_ns, ns, self_ns };
        (entry.head_for(Tail { ancestors: &tail_words, details: &[] }), tail_words)
    }

    /// Decodes a record of the kind `Gpu`. It is the inverse of `words`.
    pub(super) fn read((entry, tail): (Entry, Tail<'_>)) -> Self {
        let kernel =
            |name: u64, origin| GpuIntervalKind::Kernel { name: NameId(name as u32), origin };
        let what = match *tail.ancestors {
            [_, name] => kernel(name, None),
            [_, 0, cause] => {
                GpuIntervalKind::Idle(IdlePart::Cause(IDLE_CAUSES[(cause as usize).min(2)]))
            }
            [_, _, series] => GpuIntervalKind::Idle(IdlePart::Span(SeriesId(series as u32))),
            [_, name, thread, span, entry_start_ns] => kernel(
                name,
                Some(Origin {
                    thread,
                    span: SpanKey(span as u32),
                    entry_start_ns,
                    launch_ns: entry.end_ns,
                }),
            ),
            _ => GpuIntervalKind::Entry { self_ns: entry.self_ns },
        };
        let began = match tail.ancestors.first() {
            None | Some(0) => Began::Unknown,
            Some(word) if word & IS_ESTIMATE != 0 => Began::About(word & !IS_ESTIMATE),
            Some(&ns) => Began::At(ns),
        };
        Self {
            series: entry.series,
            stream: entry.span.0,
            began,
            ns: entry.ns,
            host_ns: entry.end_ns,
            what,
        }
    }
}

impl GpuChain {
    pub(super) fn new() -> Self {
        Self {
            streams: Names::new(MAX_STREAMS, [()]),
            latest_block: Cell::new(0),
            writer: Mutex::default(),
        }
    }
}

impl Timeline {
    /// The number for a stream of this name.
    pub(crate) fn stream(&self, name: &str) -> u32 {
        self.gpu.streams.number(name, || ()).unwrap_or(0)
    }

    pub(crate) fn stream_name(&self, number: u32) -> &str {
        self.gpu.streams.name(number).unwrap_or("other GPU streams")
    }

    pub(crate) fn add_gpu(&self, recorder: &Recorder, work: &GpuInterval) {
        self.write_gpu(recorder, &mut lock(&self.gpu.writer), work);
    }

    fn write_gpu(&self, recorder: &Recorder, writer: &mut GpuWriter, work: &GpuInterval) {
        let GpuWriter { cursor, latest_ns, .. } = writer;
        *latest_ns = work.host_ns.max(*latest_ns);
        let ((head, tail), owner) = (work.words(), ThreadName::default());
        let record = [&head[..], &tail];
        if !self.ring.append(cursor, *latest_ns, record)
            && !start_block(
                &self.ring,
                cursor,
                (&self.gpu.latest_block, &owner),
                *latest_ns,
                record,
            )
        {
            recorder.count(Loss::TimelineDropped);
        }
    }

    /// The intervals that were written after the position `after`, in the order of writing and each
    /// with its position. Blocks that have nothing from `since_ns` or later are skipped.
    pub(crate) fn read_gpu(
        &self,
        after: GpuPosition,
        since_ns: u64,
    ) -> impl Iterator<Item = (GpuPosition, GpuInterval)> {
        let chain = self.ring.chain_from(self.gpu.latest_block.get());
        let wanted =
            chain.take_while(|&(serial, latest_ns)| serial >= after.0 && latest_ns >= since_ns);
        let mut block = BlockCopy::default();
        let read_block = move |(serial, _)| {
            let words = if self.ring.copy(serial, 0, &mut block) { &block.words[..] } else { &[] };
            let positions = (1..).map(|records| GpuPosition(serial, records));
            Vec::from_iter(positions.zip(records(words).map(GpuInterval::read)))
        };
        let oldest_first = Vec::from_iter(wanted).into_iter().rev();
        oldest_first.flat_map(read_block).filter(move |(position, _)| *position > after)
    }

    pub(in crate::record) fn add_kernels(&self, recorder: &Recorder, runs: &[GpuOperation]) {
        let writer = &mut *lock(&self.gpu.writer);
        for run in runs {
            let work = GpuInterval {
                series: run.place.unwrap_or(Place::NOWHERE).series,
                stream: self.stream_of(recorder, writer, (run.device, Some(run.stream))),
                began: run.began,
                ns: run.ns,
                host_ns: run.origin.map_or_else(|| recorder.clock.now(), |origin| origin.launch_ns),
                what: GpuIntervalKind::Kernel { name: run.name, origin: run.origin },
            };
            self.write_gpu(recorder, writer, &work);
        }
    }

    /// Writes the parts of a gap, each of which has a start and a length.
    pub(in crate::record) fn add_idle(
        &self,
        recorder: &Recorder,
        device: Device,
        parts: &[(IdlePart, u64, u64)],
    ) {
        let writer = &mut *lock(&self.gpu.writer);
        let (series, stream) =
            (Place::NOWHERE.series, self.stream_of(recorder, writer, (device, None)));
        for &(part, start_ns, ns) in parts {
            let (began, host_ns, what) =
                (Began::At(start_ns), start_ns + ns, GpuIntervalKind::Idle(part));
            self.write_gpu(
                recorder,
                writer,
                &GpuInterval { series, stream, began, ns, host_ns, what },
            );
        }
    }

    /// The number of the track for a device's stream. With no stream, it is the track for the
    /// device's gaps.
    fn stream_of(
        &self,
        recorder: &Recorder,
        writer: &mut GpuWriter,
        key: (Device, Option<u32>),
    ) -> u32 {
        let known = &mut writer.kernel_streams;
        if let Some(&number) = known.get(&key) {
            return number;
        }
        if known.len() == MAX_STREAMS {
            return 0;
        }
        let name = match key {
            (Device::Cuda(device), Some(stream)) => {
                Some(format!("GPU {device}, kernels on stream {stream}"))
            }
            (Device::Cuda(device), None) => Some(format!("GPU {device}, idle")),
            (Device::Queue(queue), stream) => {
                let ending = if stream.is_some() { "" } else { ", idle" };
                recorder.kernels.queue_name(queue).map(|name| format!("GPU queue {name}{ending}"))
            }
        };
        let number = name.map_or(0, |name| self.stream(&name));
        known.insert(key, number);
        number
    }
}
