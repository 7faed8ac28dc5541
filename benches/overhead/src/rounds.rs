//! Times several subscribers on the same work, in turns, so that they meet the same noise.

use crate::Fallible;
use crate::server::Process;

/// Where a process's memory happens to lie moves its times, so each subscriber gets several.
const PROCESSES: usize = 7;
const ROUNDS_A_PROCESS: usize = 15;
const ROUND_NS: f64 = 4e6;
const TRIAL_SPANS: usize = 2000;

/// Nanoseconds a span in each round, by subscriber.
pub struct Rounds(Vec<(String, Vec<f64>)>);

impl Rounds {
    /// A subscriber given as `name@program` runs in another build of this program.
    pub fn run(work: &str, subscribers: &[&str]) -> Fallible<Self> {
        let mut rounds: Vec<_> =
            subscribers.iter().map(|&name| (name.to_owned(), Vec::new())).collect();
        for _ in 0..PROCESSES {
            let start = |name: &&str| {
                let mut process = match name.split_once('@') {
                    Some((name, program)) => Process::start_as(program.into(), &["--serve", name])?,
                    None => Process::start(&["--serve", name])?,
                };
                let spans = (ROUND_NS / process.time(work, TRIAL_SPANS)?) as usize;
                Ok((process, spans.max(TRIAL_SPANS)))
            };
            let mut processes: Vec<_> = subscribers.iter().map(start).collect::<Fallible<_>>()?;
            for _ in 0..ROUNDS_A_PROCESS {
                for ((process, spans), (_, times)) in processes.iter_mut().zip(&mut rounds) {
                    times.push(process.time(work, *spans)?);
                }
            }
        }
        Ok(Self(rounds))
    }

    fn times(&self, subscriber: &str) -> impl Iterator<Item = f64> {
        let (_, times) = self.0.iter().find(|(name, _)| *name == subscriber).expect("it was run");
        times.iter().copied()
    }

    pub fn ns(&self, subscriber: &str) -> f64 {
        median(self.times(subscriber))
    }

    /// The median of the rounds' ratios.
    pub fn ratio(&self, subscriber: &str, baseline: &str) -> f64 {
        median(self.times(subscriber).zip(self.times(baseline)).map(|(ns, base)| ns / base))
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
