//! The GPU's side of the timeline: the times of timed entries, and kernels.

use std::sync::Mutex;

use foldhash::HashMap;

use super::entry::{Entry, Kind, SpanKey, Tail, ThreadName};
use super::kept::Call;
use super::ring::Cursor;
use super::{Timeline, start_block};
use crate::base::interner::Names;
use crate::base::sync::lock;
use crate::record::cell::Cell;
use crate::record::kernels::{Batch, NameId, Origin};
use crate::record::{Place, Recorder, SeriesId};
use crate::snapshot::Loss;

const MAX_STREAMS: usize = 4096;

/// All that the GPU did is in one chain of blocks, since it arrives on threads of ours, which can share a lock.
pub(super) struct GpuLane {
    /// The names of the streams. Number zero stands for those past the limit.
    streams: Names<()>,
    pub(super) chain: Cell,
    writer: Mutex<GpuWriter>,
}

#[derive(Default)]
struct GpuWriter {
    cursor: Cursor,
    latest_ns: u64,
    kernels: u64,
}

/// One interval on a stream.
#[derive(Clone, Copy)]
pub(crate) struct GpuWork {
    pub(crate) series: SeriesId,
    /// The number that [`Timeline::stream`] gave.
    pub(crate) stream: u32,
    /// When the GPU began it, on the host's clock, if that is known.
    pub(crate) began_ns: Option<u64>,
    pub(crate) ns: u64,
    /// When its entry exited, by which the two are joined; or when the kernel was launched.
    pub(crate) host_ns: u64,
    pub(crate) what: What,
}

#[derive(Clone, Copy)]
pub(crate) enum What {
    Entry {
        self_ns: u64,
    },
    /// A kernel, a copy or a set. `number` counts up in the order in which they are written.
    Kernel {
        name: NameId,
        number: u64,
        origin: Option<Origin>,
    },
}

impl GpuWork {
    fn words(&self) -> super::entry::Words {
        let Self { series, stream, began_ns, ns, host_ns, what } = *self;
        let mut more = arrayvec::ArrayVec::<u64, 5>::from_iter([began_ns.unwrap_or(0)]);
        let self_ns = match what {
            What::Entry { self_ns } => self_ns,
            What::Kernel { name, number, origin } => {
                more.push(number);
                more.extend(
                    origin
                        .iter()
                        .flat_map(|from| [from.thread, from.span.0.into(), from.entry_start_ns]),
                );
                name.0.into()
            }
        };
        let entry =
            Entry { kind: Kind::Gpu, series, span: SpanKey(stream), end_ns: host_ns, ns, self_ns };
        entry.with_tail(Tail { ancestors: &more, details: &[] })
    }

    /// Undoes `words`, for a record of the kind `Gpu`.
    pub(super) fn read((entry, tail): (Entry, Tail<'_>)) -> Self {
        let kernel =
            |number, origin| What::Kernel { name: NameId(entry.self_ns as u32), number, origin };
        let what = match *tail.ancestors {
            [_, number] => kernel(number, None),
            [_, number, thread, span, entry_start_ns] => kernel(
                number,
                Some(Origin {
                    thread,
                    span: SpanKey(span as u32),
                    entry_start_ns,
                    launch_ns: entry.end_ns,
                }),
            ),
            _ => What::Entry { self_ns: entry.self_ns },
        };
        let began_ns = tail.ancestors.first().copied().filter(|&ns| ns > 0);
        Self {
            series: entry.series,
            stream: entry.span.0,
            began_ns,
            ns: entry.ns,
            host_ns: entry.end_ns,
            what,
        }
    }
}

impl GpuLane {
    pub(super) fn new() -> Self {
        Self {
            streams: Names::new(MAX_STREAMS, [()]),
            chain: Cell::new(0),
            writer: Mutex::default(),
        }
    }
}

impl Timeline {
    /// The number for a stream of this name.
    pub(crate) fn stream(&self, name: &str) -> u32 {
        self.gpu.streams.number(name, || ()).unwrap_or(0)
    }

    pub(super) fn stream_name(&self, number: u32) -> &str {
        self.gpu.streams.name(number).unwrap_or("other GPU streams")
    }

    /// Writes the work to the ring, which numbers its kernels, and gives it to the slow calls that launched it.
    pub(crate) fn add_gpu(&self, recorder: &Recorder, all: &mut [GpuWork]) {
        let (ring, GpuLane { chain, writer, .. }) = (&self.ring, &self.gpu);
        {
            let GpuWriter { cursor, latest_ns, kernels } = &mut *lock(writer);
            for work in &mut *all {
                if let What::Kernel { number, .. } = &mut work.what {
                    *kernels += 1;
                    *number = *kernels;
                }
                *latest_ns = work.host_ns.max(*latest_ns);
                let record = work.words();
                if !ring.append(cursor, *latest_ns, &record)
                    && !start_block(
                        ring,
                        cursor,
                        (chain, &ThreadName::default()),
                        *latest_ns,
                        &record,
                    )
                {
                    recorder.count(Loss::TimelineDropped);
                }
            }
        }
        let times = || all.iter().map(|work| work.host_ns);
        let Some((first_ns, last_ns)) = times().min().zip(times().max()) else { return };
        let overlaps = |call: &Call| {
            call.slow.entry.start_ns() <= last_ns && first_ns <= call.slow.entry.end_ns
        };
        self.kept.select(overlaps).iter().for_each(|call| lock(&call.gpu).take_new(all));
    }

    pub(in crate::record) fn add_kernels(&self, recorder: &Recorder, batch: &Batch) {
        let mut streams: HashMap<(u32, u32), u32> = HashMap::default();
        let mut all = Vec::from_iter(batch.runs.iter().map(|run| {
            let name =
                || self.stream(&format!("GPU {}, kernels on stream {}", run.device, run.stream));
            let began_ns = run.start_ns.wrapping_add(batch.to_our_clock);
            GpuWork {
                series: run.place.unwrap_or(Place::NOWHERE).series,
                stream: *streams.entry((run.device, run.stream)).or_insert_with(name),
                // Work from before our clock's origin would wrap round.
                began_ns: Some(began_ns).filter(|&ns| ns as i64 > 0),
                ns: run.ns,
                host_ns: run.origin.map_or_else(|| recorder.clock.now(), |origin| origin.launch_ns),
                what: What::Kernel { name: run.name, number: 0, origin: run.origin },
            }
        }));
        self.add_gpu(recorder, &mut all);
    }
}
