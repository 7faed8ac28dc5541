//! The parts of Perfetto's schema that we write.

use prost::{Message, Oneof};

/// A file is any number of these, one after another. So files can be joined with `cat`.
#[derive(Message)]
pub(super) struct File {
    #[prost(message, required, tag = "1")]
    pub(super) packet: Packet,
}

#[derive(Message)]
pub(super) struct Packet {
    #[prost(uint64, optional, tag = "8")]
    pub(super) timestamp: Option<u64>,
    /// The packets of one sequence share their interned texts.
    #[prost(uint32, required, tag = "10")]
    pub(super) sequence: u32,
    #[prost(oneof = "Content", tags = "11, 12, 60")]
    pub(super) content: Option<Content>,
    #[prost(uint32, tag = "13")]
    pub(super) sequence_flags: u32,
}

pub(super) const FORGETS_INTERNED: u32 = 1;
pub(super) const USES_INTERNED: u32 = 2;

#[derive(Oneof)]
pub(super) enum Content {
    #[prost(message, tag = "11")]
    Event(Event),
    #[prost(message, tag = "12")]
    Interned(Interned),
    #[prost(message, tag = "60")]
    Track(Track),
}

#[derive(Message)]
pub(super) struct Event {
    #[prost(message, repeated, tag = "4")]
    pub(super) annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    pub(super) kind: i32,
    #[prost(uint64, tag = "10")]
    pub(super) name_id: u64,
    #[prost(uint64, tag = "11")]
    pub(super) track: u64,
    #[prost(string, tag = "23")]
    pub(super) name: String,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    pub(super) flows: Vec<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub(super) ended_flow: Option<u64>,
}

pub(super) const BEGIN: i32 = 1;
pub(super) const END: i32 = 2;
pub(super) const INSTANT: i32 = 3;

#[derive(Message)]
pub(super) struct Annotation {
    #[prost(uint64, tag = "1")]
    pub(super) name_id: u64,
    #[prost(oneof = "Value", tags = "6, 17")]
    pub(super) value: Option<Value>,
}

#[derive(Oneof)]
pub(super) enum Value {
    #[prost(string, tag = "6")]
    Text(String),
    #[prost(uint64, tag = "17")]
    Id(u64),
}

/// Texts that later packets refer to by their ids.
#[derive(Message)]
pub(super) struct Interned {
    #[prost(message, repeated, tag = "2")]
    pub(super) event_names: Vec<Text>,
    #[prost(message, repeated, tag = "3")]
    pub(super) field_names: Vec<Text>,
    #[prost(message, repeated, tag = "29")]
    pub(super) field_values: Vec<Text>,
}

#[derive(Message)]
pub(super) struct Text {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(string, required, tag = "2")]
    pub(super) text: String,
}

#[derive(Message)]
pub(super) struct Track {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(message, optional, tag = "3")]
    pub(super) process: Option<Process>,
    #[prost(message, optional, tag = "4")]
    pub(super) thread: Option<Thread>,
    #[prost(uint64, tag = "5")]
    pub(super) parent: u64,
}

#[derive(Message)]
pub(super) struct Process {
    #[prost(int32, required, tag = "1")]
    pub(super) pid: i32,
    #[prost(string, optional, tag = "6")]
    pub(super) name: Option<String>,
    #[prost(string, optional, tag = "8")]
    pub(super) label: Option<String>,
}

#[derive(Message)]
pub(super) struct Thread {
    #[prost(int32, required, tag = "1")]
    pub(super) pid: i32,
    #[prost(int32, required, tag = "2")]
    pub(super) tid: i32,
    #[prost(string, tag = "5")]
    pub(super) name: String,
}
