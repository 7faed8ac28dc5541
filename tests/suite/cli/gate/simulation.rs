//! Makes up the snapshots of a program on a noisy machine.
//!
//! Each `step` calls `attn`, `mlp` and some other spans once. Three kinds of noise are laid over
//! their work: calls differ from each other, runs differ in speed, and other processes interrupt.

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

/// The spans that a regression slows.
pub const CULPRITS: [&str; 2] = ["attn", "mlp"];

/// How long the scheduler keeps the program waiting, on average.
const INTERRUPTION_NS: f64 = 3e6;

#[derive(Clone, Copy, PartialEq)]
pub enum Clock {
    Host,
    /// The spans are futures, which hardly run and mostly wait.
    Latency,
    /// The host only launches, and one entry in four is timed.
    Gpu,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Regression {
    None,
    /// Every call takes this many times as long.
    EveryCall(f64),
    /// One call in fifty takes this many times as long.
    Tail(f64),
}

#[derive(Clone, Copy)]
pub struct World {
    pub runs: [usize; 2],
    pub steps: usize,
    pub other_spans: usize,
    pub clock: Clock,
    /// The standard deviation of a call's work, as a part of it.
    pub call_spread: f64,
    /// That of the machine's speed from run to run. Each span has half as much again of its own.
    pub run_spread: f64,
    /// Interruptions add a part to each run's time, which is drawn evenly from zero up to this.
    pub load: f64,
    /// One run, on either side, takes this many times as long.
    pub slow_run: f64,
    /// The chance that a run lacks one of the other spans.
    pub absence: f64,
}

fn log_normal(random: &mut Rng, spread: f64) -> f64 {
    let radius = (-2.0 * (1.0 - random.f64()).ln()).sqrt();
    (spread * radius * (std::f64::consts::TAU * random.f64()).cos()).exp()
}

fn exponential(random: &mut Rng, mean: f64) -> f64 {
    -mean * (1.0 - random.f64()).ln()
}

/// The time that `work_ns` takes where interruptions add `load` times as much, on average.
fn interrupted(random: &mut Rng, work_ns: f64, load: f64) -> f64 {
    let (mut time_ns, mut done_ns) = (work_ns, 0.0);
    loop {
        done_ns += exponential(random, INTERRUPTION_NS / load);
        if done_ns >= work_ns || load == 0.0 {
            return time_ns;
        }
        time_ns += exponential(random, INTERRUPTION_NS);
    }
}

fn distribution(times: &[u64]) -> Value {
    let mut buckets = BTreeMap::<i32, u64>::new();
    for &ns in times {
        *buckets.entry(((ns as f64 / 1e9).log2() * 8.0).ceil() as i32 - 1).or_default() += 1;
    }
    json!({
        "count": times.len(), "sum_ns": times.iter().sum::<u64>(),
        "min_ns": times.iter().min(), "max_ns": times.iter().max(),
        "scale": 3, "zero_count": 0, "buckets": Vec::from_iter(buckets),
    })
}

impl World {
    /// The old and the new runs' JSON. The seed also chooses how long each span is.
    pub fn simulate(&self, seed: u64, regression: Regression) -> [Vec<String>; 2] {
        let random = &mut Rng::with_seed(seed);
        let others = (0..self.other_spans).map(|at| (format!("other-{at}"), 100e3));
        let spans: Vec<(String, f64)> = (CULPRITS.map(|name| (name.to_owned(), 400e3)).into_iter())
            .chain(others)
            .map(|(name, ns)| (name, ns * log_normal(random, 0.4)))
            .collect();
        let slow = random.usize(..self.runs[0] + self.runs[1]);
        let mut number = 0..;
        [(self.runs[0], Regression::None), (self.runs[1], regression)].map(|(runs, regression)| {
            let run = |_| {
                let slowness = if number.next() == Some(slow) { self.slow_run } else { 1.0 };
                self.run(random, &spans, slowness, regression)
            };
            (0..runs).map(run).collect()
        })
    }

    fn run(
        &self,
        random: &mut Rng,
        spans: &[(String, f64)],
        slowness: f64,
        regression: Regression,
    ) -> String {
        let slowness = slowness * log_normal(random, self.run_spread);
        let load = self.load * random.f64();
        const OWN_NS: u64 = 5_000;
        let mut steps = vec![OWN_NS; self.steps];
        let mut series = Vec::new();
        for (name, work_ns) in spans {
            let is_culprit = CULPRITS.contains(&name.as_str());
            if !is_culprit && random.f64() < self.absence {
                continue;
            }
            let work_ns = work_ns * slowness * log_normal(random, self.run_spread / 2.0);
            let call = |_| {
                let factor = match regression {
                    Regression::EveryCall(factor) if is_culprit => factor,
                    Regression::Tail(factor) if is_culprit && random.u8(..50) == 0 => factor,
                    _ => 1.0,
                };
                let work_ns = work_ns * factor * log_normal(random, self.call_spread);
                interrupted(random, work_ns, load) as u64
            };
            let times: Vec<u64> = (0..self.steps).map(call).collect();
            steps.iter_mut().zip(&times).for_each(|(step, ns)| *step += ns);
            series.push(self.series(name, &times, None));
        }
        series.insert(0, self.series("step", &steps, Some(OWN_NS)));
        let node = |(at, series): (usize, &Value)| {
            json!({
                "parent": (at > 0).then_some(0), "name": series["name"],
                "entries": series["entries"], "host_ns": series["host_ns"],
            })
        };
        let tree: Vec<Value> = series.iter().enumerate().map(node).collect();
        json!({"version": 1, "spans": series, "tree": tree}).to_string()
    }

    /// A span with no `own_ns` has no children.
    fn series(&self, name: &str, times: &[u64], own_ns: Option<u64>) -> Value {
        let calls = times.len() as u64;
        let sum = |times: &[u64]| times.iter().sum::<u64>();
        let own = |times: &[u64]| own_ns.map_or(sum(times), |ns| ns * times.len() as u64);
        match self.clock {
            Clock::Host => json!({
                "name": name, "entries": calls, "host_ns": sum(times), "host_self_ns": own(times),
                "host_distribution": distribution(times),
            }),
            Clock::Latency => json!({
                "name": name, "entries": 3 * calls, "host_ns": 3_000 * calls, "closed": calls,
                "lifetime_ns": sum(times), "lifetime_distribution": distribution(times),
            }),
            Clock::Gpu => {
                let timed = &times[..times.len() / 4];
                json!({
                    "name": name, "entries": calls, "host_ns": 5_000 * calls,
                    "gpu_entries": timed.len(), "gpu_ns": sum(timed), "gpu_self_ns": own(timed),
                    "gpu_distribution": distribution(timed),
                })
            }
        }
    }
}
