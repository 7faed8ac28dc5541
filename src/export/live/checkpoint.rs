//! A checkpoint: an earlier snapshot, compressed to about a twentieth of its size in memory.
//!
//! A plot needs one series from each of many checkpoints. So the series are compressed in groups,
//! and a plot unpacks only one group of each checkpoint.

use std::io::{self, Read};

use flate2::Compression;
use flate2::bufread::DeflateDecoder;
use flate2::write::DeflateEncoder;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::snapshot::{Series, SlowCall, Snapshot};

const GROUPS: u64 = 32;

/// A value as compressed JSON.
type Packed = Box<[u8]>;

pub(super) struct Checkpoint {
    pub(super) elapsed_ns: u64,
    /// The snapshot without its series, its slow calls and its calls in flight.
    rest: Packed,
    /// The series, in groups. [`group_of`] gives the group from a series' key.
    groups: Vec<Packed>,
}

impl Checkpoint {
    /// Compresses `snapshot`. To avoid a copy, it takes some lists out of the snapshot meanwhile,
    /// and puts them back before it returns.
    pub(super) fn new(snapshot: &mut Snapshot) -> io::Result<Self> {
        let mut encoder = DeflateEncoder::new(Vec::new(), Compression::new(2));
        let spans = std::mem::take(&mut snapshot.spans);
        let slow_calls = std::mem::take(&mut snapshot.slow_calls);
        let open_calls = std::mem::take(&mut snapshot.open_calls);
        // To tell which slow calls are new, `Snapshot::since` needs only the latest one's number.
        snapshot.slow_calls.extend(SlowCall::latest_number(&slow_calls));
        let rest = pack(&mut encoder, snapshot);
        (snapshot.spans, snapshot.slow_calls, snapshot.open_calls) =
            (spans, slow_calls, open_calls);
        let mut groups: [Vec<&Series>; GROUPS as usize] = Default::default();
        for series in &snapshot.spans {
            groups[group_of(series.id.key())].push(series);
        }
        let groups = groups.iter().map(|group| pack(&mut encoder, group));
        Ok(Self {
            elapsed_ns: snapshot.elapsed_ns,
            rest: rest?,
            groups: groups.collect::<Result<_, _>>()?,
        })
    }

    pub(super) fn bytes(&self) -> usize {
        self.groups.iter().chain([&self.rest]).map(|part| size_of::<Packed>() + part.len()).sum()
    }

    pub(super) fn snapshot(&self) -> io::Result<Snapshot> {
        let mut snapshot: Snapshot = unpack(&self.rest)?;
        for group in &self.groups {
            snapshot.spans.append(&mut unpack(group)?);
        }
        Ok(snapshot)
    }

    /// Unpacks the series that has this key. If that series did not exist yet, the result is empty.
    pub(super) fn series(&self, key: u64) -> io::Result<Series> {
        let group: Vec<Series> = unpack(&self.groups[group_of(key)])?;
        Ok(group.into_iter().find(|series| series.id.key() == key).unwrap_or_default())
    }
}

fn group_of(key: u64) -> usize {
    (key % GROUPS) as usize
}

fn pack(encoder: &mut DeflateEncoder<Vec<u8>>, value: &impl Serialize) -> io::Result<Packed> {
    io::Write::write_all(encoder, &serde_json::to_vec(value)?)?;
    Ok(encoder.reset(Vec::new())?.into())
}

fn unpack<T: DeserializeOwned>(packed: &[u8]) -> io::Result<T> {
    let mut json = String::new();
    DeflateDecoder::new(packed).read_to_string(&mut json)?;
    Ok(serde_json::from_str(&json)?)
}
