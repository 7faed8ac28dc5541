//! Reads a Perfetto file, with none of the product's code, and fails on what Perfetto would misread.

use std::collections::{BTreeMap, HashMap};

#[derive(Clone, Debug, Default)]
pub struct Slice {
    pub name: String,
    pub track: String,
    pub lane: u64,
    pub depth: usize,
    pub start: u64,
    /// It is `None` if the slice never ends.
    pub ns: Option<u64>,
    pub fields: BTreeMap<String, String>,
    pub flow_out: Option<u64>,
    pub flow_in: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Trace {
    pub processes: Vec<String>,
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

    fn number(&self, tag: u64) -> Option<u64> {
        self.0.iter().find_map(|&(at, field)| match field {
            Field::Number(number) if at == tag => Some(number),
            _ => None,
        })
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
    latest: u64,
    open: Vec<usize>,
}

pub fn read(file: &[u8]) -> Trace {
    let mut trace = Trace::default();
    let mut lanes: HashMap<u64, Lane> = HashMap::new();
    let mut names: HashMap<u64, HashMap<u64, String>> = HashMap::new();
    for packet in Message::read(file).all(1).map(Message::read) {
        let (sequence, flags) = (packet.number(10).unwrap(), packet.number(13).unwrap_or(0));
        if flags & 1 != 0 {
            names.insert(sequence, HashMap::new());
        }
        for name in packet.message(12).iter().flat_map(|all| all.all(2)).map(Message::read) {
            names
                .get_mut(&sequence)
                .unwrap()
                .insert(name.number(1).unwrap(), name.text(2).unwrap());
        }
        if let Some(track) = packet.message(60) {
            let process = track.message(3).and_then(|process| process.text(6));
            trace.processes.extend(process.clone());
            assert!(track.number(5).is_none_or(|parent| lanes.contains_key(&parent)));
            let name =
                process.or(track.message(4).and_then(|thread| thread.text(5))).or(track.text(2));
            let lane = Lane { name: name.unwrap(), latest: 0, open: Vec::new() };
            assert!(lanes.insert(track.number(1).unwrap(), lane).is_none(), "a track comes twice");
        }
        let Some(event) = packet.message(11) else { continue };
        let (time, id) = (packet.number(8).unwrap(), event.number(11).unwrap());
        let lane = lanes.get_mut(&id).unwrap();
        // Perfetto sorts by time, so slices that overlap would swap their ends.
        assert!(std::mem::replace(&mut lane.latest, time) <= time, "slices overlap");
        match event.number(9).unwrap() {
            1 => {
                assert_eq!(flags & 2, 2);
                let field = |field: Message<'_>| (field.text(10).unwrap(), field.text(6).unwrap());
                trace.slices.push(Slice {
                    name: names[&sequence][&event.number(10).unwrap()].clone(),
                    track: lane.name.clone(),
                    lane: id,
                    depth: lane.open.len(),
                    start: time,
                    ns: None,
                    fields: event.all(4).map(Message::read).map(field).collect(),
                    flow_out: event.number(47),
                    flow_in: event.number(48),
                });
                lane.open.push(trace.slices.len() - 1);
            }
            2 => {
                let slice = &mut trace.slices[lane.open.pop().unwrap()];
                slice.ns = Some(time - slice.start);
            }
            3 => trace.instants.push((event.text(23).unwrap(), time)),
            other => panic!("event type {other}"),
        }
    }
    let start_of = |slice: &Slice| Some((slice.flow_out?, slice.start));
    let flows: HashMap<u64, u64> = trace.slices.iter().filter_map(start_of).collect();
    for slice in &trace.slices {
        let from = slice.flow_in.and_then(|flow| flows.get(&flow));
        assert!(from.is_none_or(|&from| from <= slice.start), "a flow leads back in time");
    }
    trace
}

impl Trace {
    pub fn named(&self, name: &str) -> Vec<&Slice> {
        self.slices.iter().filter(|slice| slice.name == name).collect()
    }
}
