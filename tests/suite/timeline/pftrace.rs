//! Reads a Perfetto file, with none of the product's code, and fails on what Perfetto would misread.

use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Debug, Default)]
pub struct Slice {
    pub name: String,
    pub track: String,
    /// The pid and the tid that Perfetto knows its thread by, if it is on one.
    pub thread: Option<(u64, u64)>,
    pub lane: u64,
    pub depth: usize,
    pub start: u64,
    /// It is `None` if the slice never ends.
    pub ns: Option<u64>,
    pub fields: BTreeMap<String, String>,
    /// The first of the flows that begin at it.
    #[cfg_attr(not(any(feature = "cuda", feature = "kernels")), allow(dead_code))]
    pub flow_out: Option<u64>,
    pub flow_in: Option<u64>,
    /// The position of the slice at which `flow_in` begins.
    pub launcher: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Trace {
    pub processes: Vec<String>,
    /// They come lane by lane, each in the order of its starts. The lanes of threads are first, and
    /// then an earlier lane is before a later one.
    pub slices: Vec<Slice>,
    pub instants: Vec<(String, u64)>,
}

#[derive(Clone, Copy)]
enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

struct Message<'a>(Vec<(u64, Field<'a>)>);

fn varint(bytes: &mut &[u8]) -> u64 {
    let len = bytes.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
    bytes.split_off(..len).unwrap().iter().rfold(0, |sum, byte| sum << 7 | u64::from(byte & 0x7f))
}

impl<'a> Message<'a> {
    fn read(mut bytes: &'a [u8]) -> Self {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = varint(&mut bytes);
            let field = match key & 7 {
                0 => Field::Number(varint(&mut bytes)),
                1 => Field::Number(u64::from_le_bytes(
                    bytes.split_off(..8).unwrap().try_into().unwrap(),
                )),
                2 => {
                    let len = varint(&mut bytes) as usize;
                    Field::Bytes(bytes.split_off(..len).unwrap())
                }
                other => panic!("wire type {other}"),
            };
            fields.push((key >> 3, field));
        }
        Self(fields)
    }

    fn numbers(&self, tag: u64) -> impl Iterator<Item = u64> {
        self.0.iter().filter_map(move |&(at, field)| match field {
            Field::Number(number) if at == tag => Some(number),
            _ => None,
        })
    }

    fn number(&self, tag: u64) -> Option<u64> {
        self.numbers(tag).next()
    }

    fn all(&self, tag: u64) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter_map(move |&(at, field)| match field {
            Field::Bytes(bytes) if at == tag => Some(bytes),
            _ => None,
        })
    }

    fn message(&self, tag: u64) -> Option<Self> {
        self.all(tag).next().map(Self::read)
    }

    fn text(&self, tag: u64) -> Option<String> {
        self.all(tag).next().map(|bytes| String::from_utf8(bytes.into()).unwrap())
    }
}

struct Lane {
    name: String,
    thread: Option<(u64, u64)>,
}

enum Event {
    /// A slice, and the flows that begin at it.
    Begin(Box<Slice>, Vec<u64>),
    End {
        lane: u64,
    },
}

/// The tags of the tables of interned text.
const EVENT_NAMES: u64 = 2;
const FIELD_NAMES: u64 = 3;
const FIELD_VALUES: u64 = 29;

pub fn read(file: &[u8]) -> Trace {
    let (mut trace, mut events) = (Trace::default(), Vec::new());
    let mut lanes: HashMap<u64, Lane> = HashMap::new();
    let mut processes: HashMap<u64, u64> = HashMap::new();
    let mut interned: HashMap<u64, HashMap<(u64, u64), String>> = HashMap::new();
    for packet in Message::read(file).all(1).map(Message::read) {
        let (sequence, flags) = (packet.number(10).unwrap(), packet.number(13).unwrap_or(0));
        if flags & 1 != 0 {
            interned.insert(sequence, HashMap::new());
        }
        let texts = interned.get_mut(&sequence).unwrap();
        for table in [EVENT_NAMES, FIELD_NAMES, FIELD_VALUES] {
            for text in packet.message(12).iter().flat_map(|all| all.all(table)) {
                let text = Message::read(text);
                let earlier = texts.insert((table, text.number(1).unwrap()), text.text(2).unwrap());
                assert_eq!(earlier, None, "an id is interned twice");
            }
        }
        if let Some(track) = packet.message(60) {
            let id = track.number(1).unwrap();
            if let Some(process) = track.message(3) {
                let known = *processes.entry(process.number(1).unwrap()).or_insert(id);
                assert_eq!(known, id, "two processes have one pid, and Perfetto would merge them");
                trace.processes.extend(process.text(6));
                continue;
            }
            let is_known = |id| lanes.contains_key(&id) || processes.values().any(|&own| own == id);
            assert!(track.number(5).is_none_or(is_known));
            let thread = track.message(4);
            let name = thread.as_ref().and_then(|thread| thread.text(5)).or(track.text(2)).unwrap();
            let thread = thread.map(|ids| (ids.number(1).unwrap(), ids.number(2).unwrap()));
            assert!(thread.is_none_or(|(pid, _)| processes.contains_key(&pid)));
            assert!(lanes.insert(id, Lane { name, thread }).is_none(), "a track comes twice");
        }
        let Some(event) = packet.message(11) else { continue };
        let (time, lane) = (packet.number(8).unwrap(), event.number(11).unwrap());
        match event.number(9).unwrap() {
            1 => {
                assert_eq!(flags & 2, 2);
                let text = |table, id: Option<u64>| texts[&(table, id.unwrap())].clone();
                let field = |field: Message<'_>| {
                    let name = field.text(10).unwrap_or_else(|| text(FIELD_NAMES, field.number(1)));
                    (name, field.text(6).unwrap_or_else(|| text(FIELD_VALUES, field.number(17))))
                };
                let slice = Slice {
                    name: text(EVENT_NAMES, event.number(10)),
                    track: lanes[&lane].name.clone(),
                    thread: lanes[&lane].thread,
                    lane,
                    start: time,
                    fields: event.all(4).map(Message::read).map(field).collect(),
                    flow_out: event.number(47),
                    flow_in: event.number(48),
                    ..Slice::default()
                };
                events.push((time, Event::Begin(slice.into(), event.numbers(47).collect())));
            }
            2 => events.push((time, Event::End { lane })),
            3 => trace.instants.push((event.text(23).unwrap(), time)),
            other => panic!("event type {other}"),
        }
    }
    trace.slices = pair_up(events);
    trace
}

/// Perfetto sorts events by time, and keeps the file's order among those of one time. An end then
/// goes to the innermost slice of its lane, so slices that overlap there would get wrong lengths.
fn pair_up(mut events: Vec<(u64, Event)>) -> Vec<Slice> {
    events.sort_by_key(|&(time, _)| time);
    let mut lane_order: HashMap<u64, (bool, u64, u64)> = HashMap::new();
    for (time, event) in &events {
        if let Event::Begin(slice, _) = event {
            lane_order.entry(slice.lane).or_insert((slice.thread.is_none(), *time, slice.lane));
        }
    }
    events.sort_by_key(|(_, event)| match event {
        Event::Begin(slice, _) => lane_order[&slice.lane],
        Event::End { lane } => lane_order[lane],
    });
    let mut slices: Vec<Slice> = Vec::new();
    let mut open: HashMap<u64, Vec<usize>> = HashMap::new();
    let mut flows: HashMap<u64, usize> = HashMap::new();
    for (time, event) in events {
        match event {
            Event::Begin(slice, flows_out) => {
                let around = open.entry(slice.lane).or_default();
                flows.extend(flows_out.into_iter().map(|flow| (flow, slices.len())));
                slices.push(Slice { depth: around.len(), ..*slice });
                around.push(slices.len() - 1);
            }
            Event::End { lane } => {
                let at = open.get_mut(&lane).and_then(Vec::pop).expect("an end has no slice");
                slices[at].ns = Some(time - slices[at].start);
            }
        }
    }
    for at in 0..slices.len() {
        let launcher = slices[at].flow_in.and_then(|flow| flows.remove(&flow));
        let is_forward = launcher.is_none_or(|from| slices[from].start <= slices[at].start);
        assert!(is_forward, "a flow leads back in time");
        slices[at].launcher = launcher;
    }
    slices
}

impl Trace {
    pub fn named(&self, name: &str) -> Vec<&Slice> {
        self.slices.iter().filter(|slice| slice.name == name).collect()
    }
}
