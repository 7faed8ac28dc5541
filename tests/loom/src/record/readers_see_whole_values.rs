//! In each check one thread writes as a hook does, and another reads as a snapshot does.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};

use super::cell::{Amount, Cell};
use super::histogram::Histograms;
use super::instruments::cells::{MemoryCells, StatCells};
use super::places::{Inherited, NodeId, Place, SeriesId};
use super::shard::{Cells, Shard};
use crate::snapshot::{Distribution, Loss, MemoryUse, StatTotals, Unit};

/// Everything that `read` can return while `write` runs. The checks compare the whole set, so they
/// also fail if the two never overlap.
pub(super) fn outcomes<T: Send + Sync + 'static, R: Ord + Debug + Send + 'static>(
    make: fn() -> T,
    write: fn(&T),
    read: fn(&T) -> R,
) -> Vec<R> {
    outcomes_within(None, make, write, read)
}

/// The same, where a thread is interrupted at most this many times.
pub(super) fn outcomes_within<T: Send + Sync + 'static, R: Ord + Debug + Send + 'static>(
    interruptions: Option<usize>,
    make: fn() -> T,
    write: fn(&T),
    read: fn(&T) -> R,
) -> Vec<R> {
    let seen = Arc::new(Mutex::new(BTreeSet::new()));
    let shared = seen.clone();
    let mut model = loom::model::Builder::new();
    (model.max_branches, model.preemption_bound) = (10_000, interruptions);
    // `loom` gives its first thread a stack too small for a shard.
    fn spawn(work: impl FnOnce() + Send + 'static) -> loom::thread::JoinHandle<()> {
        loom::thread::Builder::new().stack_size(1 << 16).spawn(work).unwrap()
    }
    model.check(move || {
        let seen = shared.clone();
        let race = move || {
            let cells = Arc::new(make());
            let for_reader = cells.clone();
            let reader = spawn(move || {
                let outcome = read(&for_reader);
                seen.lock().unwrap().insert(outcome);
            });
            write(&cells);
            reader.join().unwrap();
        };
        spawn(race).join().unwrap();
    });
    std::mem::take(&mut *seen.lock().unwrap()).into_iter().collect()
}

/// The count, and the least and the greatest time.
fn bounds(total: &Distribution) -> (u64, Option<(u128, u128)>) {
    let bounds = total.min().zip(total.max()).map(|(min, max)| (min.as_nanos(), max.as_nanos()));
    let least = bounds.map_or(0, |(min, _)| min);
    assert!(total.sum().as_nanos() >= u128::from(total.count()) * least, "{total:?}");
    (total.count(), bounds)
}

fn with_host_times(all: &[u64]) -> Histograms {
    let times = Histograms::default();
    all.iter().for_each(|&ns| times.record_host(ns));
    times
}

fn cells(shard: &Shard) -> Cells<'_> {
    let for_children = Inherited::new(NodeId(0), SeriesId(0));
    shard.cells(Place { series: SeriesId(0), for_children, is_folded: false })
}

fn shard_with_a_series() -> Shard {
    let shard = Shard::default();
    cells(&shard);
    shard
}

#[test]
fn a_counter_never_goes_back() {
    let write = |cell: &Cell| (cell.add(1), cell.add(2)).1;
    let seen = outcomes(Cell::default, write, |cell| (cell.get(), cell.get()));
    assert_eq!(seen, [(0, 0), (0, 1), (0, 3), (1, 1), (1, 3), (3, 3)]);
}

#[test]
fn a_first_time_comes_with_its_bounds() {
    let read = |times: &Histograms| bounds(&times.read()[0]);
    let seen = outcomes(Histograms::default, |times| times.record_host(100), read);
    assert_eq!(seen, [(0, None), (1, Some((100, 100)))]);
}

#[test]
fn a_later_time_comes_with_its_bounds() {
    let read = |times: &Histograms| bounds(&times.read()[0]);
    let seen = outcomes(|| with_host_times(&[100]), |times| times.record_host(90), read);
    assert_eq!(seen, [(1, Some((90, 100))), (1, Some((100, 100))), (2, Some((90, 100)))]);
}

#[test]
fn a_lifetime_comes_with_its_bounds_and_only_once() {
    let write = |times: &Histograms| {
        times.record_lifetime(100);
        times.record_host(90);
    };
    let seen = outcomes(|| with_host_times(&[100]), write, |times| bounds(&times.read()[1]));
    assert_eq!(seen, [(0, None), (1, Some((100, 100)))]);
}

/// The reader passes the buckets in rising order, and the writer fills them in that order too, so
/// one pass can find a later time and miss an earlier one.
#[test]
fn a_waiting_time_is_neither_lost_nor_doubled_on_its_way_to_a_bucket() {
    let write = |times: &Histograms| [100, 110].into_iter().for_each(|ns| times.record_host(ns));
    let read = |times: &Histograms| -> Vec<u64> {
        let [host, _] = times.read_once();
        let nearest_ten = |rank: u64| (host.nth_ns(rank).unwrap() + 5) / 10 * 10;
        (1..=host.count()).map(nearest_ten).collect()
    };
    let seen = outcomes(|| with_host_times(&[80, 90]), write, read);
    assert_eq!(seen, [&[80, 90][..], &[80, 90, 100], &[80, 90, 100, 110]]);
}

#[test]
fn a_statistic_shows_nothing_from_before_its_reset() {
    let make = || {
        let cells = StatCells::default();
        cells.add(1000.0);
        cells.reset();
        cells
    };
    let read = |cells: &StatCells| {
        let mut totals = StatTotals {
            name: String::new(),
            unit: Unit::Count,
            count: 0,
            sum: 0.0,
            min: None,
            max: None,
        };
        cells.add_to(&mut totals);
        let whole = |value: Option<f64>| value.map(|value| value as u64);
        (totals.count, totals.sum as u64, whole(totals.min), whole(totals.max))
    };
    let seen = outcomes(make, |cells| cells.add(5.0), read);
    assert_eq!(seen, [(0, 0, None, None), (1, 5, Some(5), Some(5))]);
}

#[test]
fn an_allocation_comes_with_its_bytes() {
    let write = |cells: &MemoryCells| {
        cells.add(MemoryUse { allocations: 1, total_bytes: 64, peak_bytes: 64 })
    };
    let read = |cells: &MemoryCells| {
        let used = cells.get();
        (used.allocations > 0).then_some((used.total_bytes, used.peak_bytes))
    };
    assert_eq!(outcomes(MemoryCells::default, write, read), [None, Some((64, 64))]);
}

#[test]
fn a_quantity_that_two_threads_give_and_take_counts_once() {
    loom::model(|| {
        let pending: Arc<[Amount]> = Arc::new([Amount::default()]);
        let give_and_take = |pending: &Amount, amount: f64| {
            pending.add_shared(amount);
            pending.take_shared().unwrap_or(0.0)
        };
        let shared = pending.clone();
        let other = loom::thread::spawn(move || give_and_take(&shared[0], 1.0));
        let taken = give_and_take(&pending[0], 2.0) + other.join().unwrap();
        assert_eq!((taken, pending[0].get()), (3.0, None));
    });
}

#[test]
fn an_open_entry_never_has_an_earlier_start_than_its_own() {
    let write = |shard: &Shard| {
        let open = &cells(shard).series.open;
        open.begin(1, 10);
        open.end();
        open.begin(2, 20);
    };
    let read = |shard: &Shard| shard.used_series().next().unwrap().1.open.outermost();
    let seen = outcomes(shard_with_a_series, write, read);
    assert_eq!(seen, [None, Some((1, 10)), Some((1, 20)), Some((2, 20))]);
}

#[test]
fn a_new_series_is_whole_when_it_is_found() {
    let read = |shard: &Shard| shard.used_series().next().map(|(_, cells)| cells.entries.get());
    let seen = outcomes(Shard::default, |shard| cells(shard).series.entries.add(1), read);
    assert_eq!(seen, [None, Some(0), Some(1)]);
}

#[test]
fn a_shard_that_has_caught_up_shows_nothing_from_before_the_clear() {
    let make = || {
        let shard = Shard::default();
        let series = cells(&shard).series;
        series.entries.add(7);
        series.times.record_host(0);
        series.times.record_host(0);
        series.quantities(1)[0].add(7.0);
        shard.metrics.at(0).entries.add(7);
        shard.count(Loss::TextCut);
        shard
    };
    let write = |shard: &Shard| {
        shard.catch_up(1);
        cells(shard).series.entries.add(1);
    };
    let read = |shard: &Shard| {
        // The test that `Recorder::current_shards` makes.
        (shard.clears.get() == 1).then(|| {
            let (_, series) = shard.used_series().next().unwrap();
            assert!(series.times.read()[0].is_empty());
            assert_eq!(series.quantities.get().unwrap()[0].get(), None);
            assert_eq!(shard.metrics.get(0).unwrap().entries.get(), 0);
            assert_eq!(shard.losses[Loss::TextCut as usize].get(), 0);
            series.entries.get()
        })
    };
    assert_eq!(outcomes(make, write, read), [None, Some(0), Some(1)]);
}
