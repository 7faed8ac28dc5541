//! Finds the entries that began during a call, and had not ended when it did.
//!
//! A worker that sends its result from inside a span wakes the caller, which may then exit first.
//! That worker's entry is what explains the call, so it counts up to the call's end.

use arrayvec::ArrayVec;

use super::Timeline;
use super::entry::{Entry, Kind, MAX_ANCESTORS, SpanKey, ThreadName, records};
use crate::record::cell::Cell;
use crate::record::{SeriesId, Shard};

/// The keys of a span's parent, of that one's parent, and so on.
pub(crate) type Ancestors = ArrayVec<SpanKey, MAX_ANCESTORS>;

pub(super) struct Late {
    /// It is cut at the call's end, and all of its time is its self time.
    pub(super) entry: Entry,
    pub(super) thread: ThreadName,
    pub(super) ancestors: Ancestors,
}

impl Timeline {
    /// The late entries of one shard, the outermost first. `may_read` is told of each number of
    /// records that has been read, and says whether to go on.
    pub(super) fn late_entries(
        &self,
        shard: &Shard,
        call: &Entry,
        ancestors_of: &dyn Fn(u64) -> Ancestors,
        mut may_read: impl FnMut(usize) -> bool,
    ) -> Vec<Late> {
        let cut = |series: SeriesId, span: SpanKey, start_ns: u64| {
            let ns = call.end_ns.checked_sub(start_ns).filter(|ns| (1..=call.ns).contains(ns))?;
            Some(Entry { kind: Kind::Entry, series, span, end_ns: call.end_ns, ns, self_ns: ns })
        };
        // The open ones come first, so that one which exits meanwhile is seen twice and not missed.
        let open = shard.used_series().filter_map(|(series, cells)| {
            may_read(1);
            Some((SeriesId(series), cells.open.outermost()?))
        });
        let open = Vec::from_iter(open);
        let (mut late, thread) =
            (Vec::new(), ThreadName(shard.lane.thread.each_ref().map(Cell::get)));
        for &(series, (span, start_ns)) in &open {
            let Some(entry) = cut(series, SpanKey::of(span), start_ns) else { continue };
            // As in the ring, an entry inside its parent belongs to whoever has that entry.
            let mut ancestors = ancestors_of(span);
            if open.iter().any(|&(_, (other, _))| ancestors.first() == Some(&SpanKey::of(other))) {
                ancestors.clear();
            }
            late.push(Late { entry, thread, ancestors });
        }
        self.read_chain(&shard.lane.chain, call.end_ns, |block| {
            for (whole, tail) in records(&block.words).take_while(|_| may_read(1)) {
                if whole.kind == Kind::Call {
                    continue;
                }
                let Some(entry) = cut(whole.series, whole.span, whole.start_ns()) else { continue };
                late.retain(|open| (open.entry.span, open.entry.ns) != (entry.span, entry.ns));
                if whole.end_ns > call.end_ns && whole.kind != Kind::Wait {
                    let ancestors = tail.ancestor_keys().collect();
                    late.push(Late { entry, thread: ThreadName(block.owner), ancestors });
                }
            }
            may_read(0)
        });
        late.sort_by_key(|late| late.entry.start_ns());
        late
    }
}
