//! Reads Prometheus's protobuf from the wire, by the field numbers of its `metrics.proto`. It shares
//! no message type with the code that it checks.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

pub const COUNTER: u64 = 0;
pub const GAUGE: u64 = 1;
pub const HISTOGRAM: u64 = 4;

/// One series.
#[derive(Debug)]
pub struct Sample {
    pub name: String,
    pub kind: u64,
    pub labels: BTreeMap<String, String>,
    /// That of a counter or a gauge.
    pub value: Option<f64>,
    pub histogram: Option<Native>,
    pub exemplars: Vec<Exemplar>,
    /// Those of the classic buckets, each with its bucket's bound.
    pub classic_exemplars: Vec<(f64, Exemplar)>,
    /// Each classic bucket's bound and cumulative count.
    pub classic: Vec<(f64, u64)>,
    pub created: Option<SystemTime>,
}

#[derive(Debug, PartialEq)]
pub struct Exemplar {
    pub labels: BTreeMap<String, String>,
    pub value: f64,
    pub time: SystemTime,
}

#[derive(Debug, PartialEq)]
pub struct Native {
    pub count: u64,
    pub sum: f64,
    pub schema: i64,
    pub zero_count: u64,
    /// Indices and counts.
    pub buckets: Vec<(i64, i64)>,
}

/// Each field's number, with its value as a number or as bytes.
struct Message<'a>(Vec<(u64, u64, &'a [u8])>);

fn varint(bytes: &mut &[u8]) -> u64 {
    prost::encoding::decode_varint(bytes).unwrap()
}

fn take<'a>(bytes: &mut &'a [u8], len: u64) -> &'a [u8] {
    bytes.split_off(..len as usize).unwrap()
}

fn delimited<'a>(bytes: &mut &'a [u8]) -> &'a [u8] {
    let len = varint(bytes);
    take(bytes, len)
}

fn signed(zigzag: u64) -> i64 {
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

impl<'a> Message<'a> {
    fn read(mut bytes: &'a [u8]) -> Self {
        let mut fields = Vec::new();
        while !bytes.is_empty() {
            let key = varint(&mut bytes);
            let (number, bytes) = match key & 7 {
                0 => (varint(&mut bytes), &[][..]),
                1 => (u64::from_le_bytes(take(&mut bytes, 8).try_into().unwrap()), &[][..]),
                2 => (0, delimited(&mut bytes)),
                other => panic!("wire type {other}"),
            };
            fields.push((key >> 3, number, bytes));
        }
        Self(fields)
    }

    fn all(&self, tag: u64) -> impl Iterator<Item = (u64, &'a [u8])> {
        self.0.iter().filter(move |field| field.0 == tag).map(|&(_, number, bytes)| (number, bytes))
    }

    fn number(&self, tag: u64) -> u64 {
        self.all(tag).next().unwrap().0
    }

    fn text(&self, tag: u64) -> String {
        String::from_utf8(self.all(tag).next().unwrap().1.into()).unwrap()
    }

    fn messages(&self, tag: u64) -> impl Iterator<Item = Message<'a>> {
        self.all(tag).map(|(_, bytes)| Message::read(bytes))
    }
}

fn native(histogram: Message<'_>) -> Native {
    let (mut deltas, mut buckets) = (histogram.all(13), Vec::new());
    let (mut index, mut count) = (0, 0);
    for run in histogram.messages(12) {
        index += signed(run.number(1));
        for _ in 0..run.number(2) {
            count += signed(deltas.next().unwrap().0);
            buckets.push((index, count));
            index += 1;
        }
    }
    assert_eq!(deltas.count(), 0);
    Native {
        count: histogram.number(1),
        sum: f64::from_bits(histogram.number(2)),
        schema: signed(histogram.number(5)),
        zero_count: histogram.number(7),
        buckets,
    }
}

fn labels(message: &Message<'_>) -> BTreeMap<String, String> {
    message.messages(1).map(|label| (label.text(1), label.text(2))).collect()
}

fn time(time: Message<'_>) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::new(time.number(1), time.number(2) as u32)
}

fn exemplar(exemplar: Message<'_>) -> Exemplar {
    Exemplar {
        labels: labels(&exemplar),
        value: f64::from_bits(exemplar.number(2)),
        time: time(exemplar.messages(3).next().unwrap()),
    }
}

pub fn decode(mut bytes: &[u8]) -> Vec<Sample> {
    let mut samples = Vec::new();
    while !bytes.is_empty() {
        let family = Message::read(delimited(&mut bytes));
        let kind = family.number(3);
        samples.extend(family.messages(4).map(|metric| {
            let number = metric.messages(if kind == GAUGE { 2 } else { 3 }).next();
            let histogram = metric.messages(7).next().unwrap_or(Message(Vec::new()));
            let bound = |bucket: &Message<'_>| f64::from_bits(bucket.number(2));
            let with_exemplar =
                |bucket: Message<'_>| Some((bound(&bucket), exemplar(bucket.messages(3).next()?)));
            let created = match &number {
                Some(number) => number.messages(3).next(),
                None => histogram.messages(15).next(),
            };
            Sample {
                name: family.text(1),
                kind,
                labels: labels(&metric),
                value: number.map(|number| f64::from_bits(number.number(1))),
                histogram: metric.messages(7).next().map(native),
                exemplars: histogram.messages(16).map(exemplar).collect(),
                classic_exemplars: histogram.messages(3).filter_map(with_exemplar).collect(),
                classic: histogram.messages(3).map(|one| (bound(&one), one.number(1))).collect(),
                created: created.map(time),
            }
        }));
    }
    samples
}
