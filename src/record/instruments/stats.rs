//! The names and units of the statistics. Their values are in the threads' shards.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::check_name;
use crate::base::interner::Names;
use crate::base::sync::lock;
use crate::record::Recorder;
use crate::snapshot::{OVERFLOW_NAME, StatTotals, Throughput, Unit};

pub(crate) struct Stats {
    /// The unit of each statistic. The first numbers are the overflow rows, one for each unit.
    names: Names<Unit>,
    max_throughputs: usize,
    /// The numbers of each pair of statistics, an amount and a time, that is reported as a
    /// throughput.
    throughputs: Mutex<BTreeSet<(u32, u32)>>,
}

impl Stats {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            names: Names::new(limit, Unit::ALL),
            max_throughputs: limit,
            throughputs: Mutex::default(),
        }
    }

    /// The number of a statistic, which is added if it is new. It is an error if the name is in use
    /// with another unit.
    pub(crate) fn number(
        &self,
        recorder: &Recorder,
        name: &str,
        unit: Unit,
    ) -> Result<u32, String> {
        let number = self.names.number(name, || unit);
        check_name(recorder, name, number.is_some());
        let number = number.unwrap_or(unit as u32);
        match self.names.get(number).filter(|&&known| known != unit) {
            Some(known) => Err(format!("{name:?} is in {known:?}, and cannot also be in {unit:?}")),
            None => Ok(number),
        }
    }

    /// Pairs two statistics, so that the report shows the first divided by the second as a
    /// throughput.
    pub(crate) fn add_throughput(&self, amount: u32, time: u32) -> Result<(), String> {
        let mut pairs = lock(&self.throughputs);
        if let Some(unit) = self.names.get(time).filter(|&&unit| unit != Unit::Seconds) {
            return Err(format!("the time {:?} is in {unit:?}, not Seconds", self.name(time)));
        } else if [amount, time].iter().any(|&stat| self.names.name(stat).is_none())
            || pairs.len() >= self.max_throughputs && !pairs.contains(&(amount, time))
        {
            return Err(format!("it is past the limit of {} names", self.max_throughputs));
        }
        pairs.insert((amount, time));
        Ok(())
    }

    pub(crate) fn name(&self, number: u32) -> String {
        self.names.name(number).unwrap_or(OVERFLOW_NAME).to_owned()
    }

    /// The totals of one statistic. The caller must hold the guard of `Recorder::hold_still`.
    pub(crate) fn read(&self, recorder: &Recorder, number: u32, unit: Unit) -> StatTotals {
        let mut totals = StatTotals::empty(self.name(number), unit);
        for cells in recorder.current_shards().filter_map(|shard| shard.stats.get(number)) {
            cells.add_to(&mut totals);
        }
        totals
    }

    pub(super) fn totals(&self, recorder: &Recorder) -> (Vec<StatTotals>, Vec<Throughput>) {
        let read = |number: u32| Some(self.read(recorder, number, *self.names.get(number)?));
        let stats: Vec<StatTotals> =
            self.names.numbers().filter_map(read).filter(|stat| stat.count > 0).collect();
        let pair = |&(amount, time): &(u32, u32)| Throughput {
            amount: self.name(amount),
            time: self.name(time),
        };
        (stats, lock(&self.throughputs).iter().map(pair).collect())
    }
}
