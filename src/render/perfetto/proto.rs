//! The parts of Perfetto's protobuf schema that we write. Only the tags are in the file, so the
//! names here are our own. In particular, what the schema calls a track is a [`Lane`].

use prost::{Message, Oneof};

/// A file of one packet. Protobuf messages can be concatenated, so a whole file is many of these,
/// one after another. For the same reason, whole files can be joined with `cat`.
#[derive(Message)]
pub(super) struct File {
    #[prost(message, required, tag = "1")]
    pub(super) packet: Packet,
}

/// The schema's `TracePacket`.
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

/// A flag in `sequence_flags`: the texts that the sequence has interned so far no longer hold.
pub(super) const FORGETS_INTERNED: u32 = 1;
/// A flag in `sequence_flags`: the packet refers to interned texts.
pub(super) const USES_INTERNED: u32 = 2;

#[derive(Oneof)]
pub(super) enum Content {
    #[prost(message, tag = "11")]
    Event(Event),
    #[prost(message, tag = "12")]
    Interned(Interned),
    #[prost(message, tag = "60")]
    Lane(Lane),
}

/// The start or the end of a slice, or a marker. It is the schema's `TrackEvent`.
#[derive(Message)]
pub(super) struct Event {
    #[prost(message, repeated, tag = "4")]
    pub(super) annotations: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    pub(super) kind: i32,
    #[prost(uint64, tag = "10")]
    pub(super) name_id: u64,
    #[prost(uint64, tag = "11")]
    pub(super) lane: u64,
    #[prost(string, tag = "23")]
    pub(super) name: String,
    #[prost(fixed64, repeated, packed = "false", tag = "47")]
    pub(super) flows: Vec<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub(super) ended_flow: Option<u64>,
}

// The values of `Event::kind`.
pub(super) const BEGIN: i32 = 1;
pub(super) const END: i32 = 2;
pub(super) const INSTANT: i32 = 3;

/// A label or a detail of a slice.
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

/// Describes one row that Perfetto draws. It is the schema's `TrackDescriptor`.
#[derive(Message)]
pub(super) struct Lane {
    #[prost(uint64, tag = "1")]
    pub(super) id: u64,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(message, optional, tag = "3")]
    pub(super) process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub(super) thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    pub(super) parent: u64,
}

#[derive(Message)]
pub(super) struct ProcessDescriptor {
    #[prost(int32, required, tag = "1")]
    pub(super) pid: i32,
    #[prost(string, optional, tag = "6")]
    pub(super) name: Option<String>,
    #[prost(string, optional, tag = "8")]
    pub(super) label: Option<String>,
}

#[derive(Message)]
pub(super) struct ThreadDescriptor {
    #[prost(int32, required, tag = "1")]
    pub(super) pid: i32,
    #[prost(int32, required, tag = "2")]
    pub(super) tid: i32,
    #[prost(string, tag = "5")]
    pub(super) name: String,
}
