//! Encodes lanes and slices as the packets of one Perfetto file. Its ids differ from those of any
//! other file, so that several files can be joined.

use std::hash::BuildHasher;

use foldhash::HashMap;
use prost::Message;

use super::arrows::Arrows;
use super::proto::{self, Annotation, Content, Event, Interned, Packet, Text, Value};
use crate::snapshot::{Identity, Process, TraceSlice};

/// Linux has no pid or tid this high, so a pid that we make up from here on is no thread's id.
const FIRST_MADE_UP_PID: u64 = 1 << 22;

pub(super) struct Packets {
    out: Vec<u8>,
    /// The id of the process's own lane. It is a hash of the process and the file's number. All
    /// other lanes' ids count up from it, so that the files of several ranks have no id in common.
    first_id: u64,
    /// The id of the latest lane.
    last_id: u64,
    real_pid: Option<u32>,
    /// For each series, the ids of the interned name and value of each of its labels. To *intern* a
    /// text is to write it once with an id, by which later packets refer to it.
    labels: Vec<Vec<(u64, u64)>>,
    /// The ids of the interned names of labels and details.
    field_names: HashMap<String, u64>,
    last_value_id: u64,
    pub(super) arrows: Arrows,
}

impl Packets {
    /// `number` tells this file from the other files of the same process.
    pub(super) fn new(process: &Process, number: u64) -> Self {
        let first_id = foldhash::quality::FixedState::default().hash_one((process, number)) >> 1;
        let mut packets = Self {
            out: Vec::new(),
            first_id,
            last_id: first_id,
            real_pid: process.pid,
            labels: Vec::new(),
            field_names: HashMap::default(),
            last_value_id: 0,
            arrows: Arrows::default(),
        };
        packets.write(None, Content::Interned(Interned::default()), proto::FORGETS_INTERNED);
        packets.describe_process(None);
        packets
    }

    /// The size of what has been written since the last `take`.
    pub(super) fn len(&self) -> usize {
        self.out.len()
    }

    pub(super) fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.out)
    }

    /// The made-up pid that the process has in the file. Perfetto merges all processes that have
    /// the same pid, and ranks in containers often do. The real pid is shown as a label of the
    /// process.
    fn pid(&self) -> i32 {
        (FIRST_MADE_UP_PID + self.first_id % (i32::MAX as u64 - FIRST_MADE_UP_PID)) as i32
    }

    /// Writes the packet that describes the process. Perfetto keeps the first name that a process
    /// is given, so `name` is `None` until the final name is known.
    pub(super) fn describe_process(&mut self, name: Option<String>) {
        let label = self.real_pid.filter(|_| name.is_some()).map(|pid| format!("pid {pid}"));
        let process = Some(proto::ProcessDescriptor { pid: self.pid(), name, label });
        let lane = proto::Lane { id: self.first_id, process, ..Default::default() };
        self.write(None, Content::Lane(lane), 0);
    }

    /// Adds the first lane of a thread, and returns its id.
    pub(super) fn add_thread_lane(&mut self, name: &str, tid: u64) -> u64 {
        let thread =
            proto::ThreadDescriptor { pid: self.pid(), tid: tid as i32, name: name.to_owned() };
        self.describe_lane(proto::Lane { thread: Some(thread), ..Default::default() })
    }

    /// Adds a lane under the lane `parent`, or else under the process, and returns its id.
    pub(super) fn add_lane(&mut self, name: &str, parent: Option<u64>) -> u64 {
        let (name, parent) = (name.to_owned(), parent.unwrap_or(self.first_id));
        self.describe_lane(proto::Lane { name, parent, ..Default::default() })
    }

    fn describe_lane(&mut self, lane: proto::Lane) -> u64 {
        self.last_id += 1;
        self.write(None, Content::Lane(proto::Lane { id: self.last_id, ..lane }), 0);
        self.last_id
    }

    /// Interns the name and the labels of the next series, so that its slices need only their ids.
    pub(super) fn add_series(&mut self, Identity { name, labels, .. }: Identity) {
        let (mut interned, mut ids) = (Interned::default(), Vec::with_capacity(labels.len()));
        interned.event_names.push(Text { id: self.labels.len() as u64 + 1, text: name });
        for (field, text) in labels {
            self.last_value_id += 1;
            interned.field_values.push(Text { id: self.last_value_id, text });
            ids.push((self.field_name_id(field), self.last_value_id));
        }
        self.labels.push(ids);
        self.write(None, Content::Interned(interned), 0);
    }

    fn field_name_id(&mut self, name: String) -> u64 {
        if let Some(&id) = self.field_names.get(&name) {
            return id;
        }
        let id = self.field_names.len() as u64 + 1;
        self.field_names.insert(name.clone(), id);
        let field_names = vec![Text { id, text: name }];
        self.write(None, Content::Interned(Interned { field_names, ..Interned::default() }), 0);
        id
    }

    pub(super) fn start_slice(&mut self, lane: u64, slice: TraceSlice) {
        let first_id = self.first_id;
        let flow = |arrow: u64| arrow.wrapping_add(first_id);
        let label =
            |&(name_id, id): &(u64, u64)| Annotation { name_id, value: Some(Value::Id(id)) };
        let mut event = Event {
            kind: proto::BEGIN,
            lane,
            name_id: u64::from(slice.series) + 1,
            annotations: self.labels[slice.series as usize].iter().map(label).collect(),
            flows: self.arrows.leaving(&slice).map(flow).collect(),
            ended_flow: slice.from.map(flow),
            ..Event::default()
        };
        // The values of details are not interned. They seldom come twice, and remembering them
        // would take memory.
        for (name, value) in slice.details {
            let name_id = self.field_name_id(name);
            event.annotations.push(Annotation { name_id, value: Some(Value::Text(value)) });
        }
        self.write(Some(slice.start_ns), Content::Event(event), proto::USES_INTERNED);
    }

    pub(super) fn end_slice(&mut self, lane: u64, ns: u64) {
        let event = Event { kind: proto::END, lane, ..Event::default() };
        self.write(Some(ns), Content::Event(event), 0);
    }

    /// Puts a marker with this text on the process's own lane.
    pub(super) fn add_marker(&mut self, ns: u64, text: &str) {
        let (lane, name) = (self.first_id, text.to_owned());
        let event = Event { kind: proto::INSTANT, lane, name, ..Event::default() };
        self.write(Some(ns), Content::Event(event), 0);
    }

    fn write(&mut self, timestamp: Option<u64>, content: Content, sequence_flags: u32) {
        // Every packet has this number, so a short one keeps the file small. It does no harm if two
        // joined files have the same number, since each file begins by clearing the interned texts.
        let sequence = 2 + (self.first_id % 16_000) as u32;
        let packet = Packet { timestamp, sequence, content: Some(content), sequence_flags };
        // Encoding fails only if the buffer is full, and a `Vec` grows.
        let _ = proto::File { packet }.encode(&mut self.out);
    }
}
