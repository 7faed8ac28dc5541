//! Three threads launch on the streams of two devices, and the records come in any order. The model
//! knows what each thread and each device was doing in every microsecond.

use std::collections::BTreeMap;
use std::sync::mpsc::channel;

use super::*;

const NAMES: [&str; 4] = ["a", "b", "c", "d"];

enum Act {
    Enter(&'static str),
    Exit,
    Launch(Work),
}

struct Launched {
    thread: usize,
    device: u32,
    at: usize,
    runs: std::ops::Range<usize>,
}

/// `spans` has the innermost span of each thread in each microsecond.
fn model(launched: &[Launched], spans: &[[Option<&str>; 3]]) -> Vec<String> {
    let mut sums: BTreeMap<String, u64> = BTreeMap::new();
    let innermost = |now: usize, thread: usize| spans[now][thread];
    for device in 0..2 {
        let all = || launched.iter().filter(|work| work.device == device);
        let first = all().map(|work| work.runs.start).min().unwrap();
        let last = all().map(|work| work.runs.start).max().unwrap();
        for now in first..last {
            if all().all(|work| !work.runs.contains(&now)) {
                let later = all().filter(|work| work.runs.start > now);
                let next = later.min_by_key(|work| (work.runs.start, work.at)).unwrap();
                let place = if now < next.at {
                    innermost(now, next.thread).unwrap_or("-")
                } else {
                    "Launched"
                };
                *sums.entry(format!("{device} {place}")).or_default() += 1;
            }
        }
    }
    sums.into_iter().map(|(place, us)| format!("{place} {us}")).collect()
}

fn run_one(profiler: &Profiler, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (mut launched, mut spans, mut due) = (Vec::new(), Vec::new(), Vec::new());
    let (mut stacks, mut earlier): ([Vec<&str>; 3], _) = (Default::default(), flushed(profiler));
    std::thread::scope(|scope| {
        let threads = [(); 3].map(|()| {
            let ((to_thread, acts), (done, from_thread)) = (channel(), channel());
            scope.spawn(move || {
                let mut entered = Vec::new();
                for act in acts {
                    let mut work = None;
                    match act {
                        Act::Enter(name) => {
                            entered.push(info_span!("span", gpu.name = name).entered())
                        }
                        Act::Exit => drop(entered.pop()),
                        Act::Launch(new) => work = Some(new.launch()),
                    }
                    done.send(work).unwrap();
                }
            });
            move |act| (to_thread.send(act).unwrap(), from_thread.recv().unwrap()).1
        });
        for now in 0..3000 {
            let thread = random.usize(..3);
            match random.u32(..20) {
                0..3 if stacks[thread].len() < 4 => {
                    stacks[thread].push(random.choice(NAMES).unwrap());
                    threads[thread](Act::Enter(stacks[thread].last().unwrap()));
                }
                3..7 => _ = (stacks[thread].pop(), threads[thread](Act::Exit)),
                7 => {
                    let (device, delay, us) =
                        (random.u32(..2), random.usize(..15), random.usize(1..40));
                    let work =
                        kernel(us as u64).after(delay as u64 * US).on(device, random.u32(..3));
                    let runs = now + delay..now + delay + us;
                    due.push((
                        runs.end + random.usize(..200),
                        threads[thread](Act::Launch(work)).unwrap(),
                    ));
                    launched.push(Launched { thread, device, at: now, runs });
                }
                8 if random.u32(..4) == 0 => {
                    // No total may ever fall.
                    let snapshot = flushed(profiler);
                    for then in earlier.gpu_idle() {
                        let key = |row: &tracing_gpu::GpuIdle| {
                            (row.device(), row.cause(), crate::support::span_text(row.span()))
                        };
                        let row = snapshot.gpu_idle().iter().find(|row| key(row) == key(then));
                        assert!(row.unwrap().time() >= then.time(), "seed {seed}");
                    }
                    earlier = snapshot;
                }
                _ => {}
            }
            due.extract_if(.., |(at, _)| *at <= now).for_each(|(_, work)| work.record());
            spans.push(stacks.each_ref().map(|stack| stack.last().copied()));
            pass(1);
        }
    });
    pass(100);
    due.into_iter().for_each(|(_, work)| work.record());
    let snapshot = flushed(profiler);
    assert_eq!(idle(&snapshot), model(&launched, &spans), "seed {seed}:\n{snapshot}");
    assert!(snapshot.health().is_clean() && !earlier.gpu_idle().is_empty(), "seed {seed}");
}

#[test]
fn every_microsecond_has_the_models_cause_and_no_total_falls() {
    plainly(|profiler| {
        for seed in 0..10 {
            profiler.clear();
            run_one(profiler, seed);
        }
    });
}
