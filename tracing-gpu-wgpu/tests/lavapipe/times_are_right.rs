//! lavapipe shares the machine's cores, so anything else that runs makes a pass longer. The passes here
//! last many of the scheduler's time slices, so that a steady load stretches them all alike. Each length
//! is the median of several runs, and runs are added until the lengths agree.

use std::time::Instant;

use super::*;

const MAX_ROUNDS: usize = 41;
/// A compute pass of this length takes about 20 ms on two idle cores.
const UNIT: u32 = 1600;

/// Repeats `round`, which gives some lengths in seconds, until their medians satisfy `agree`.
#[track_caller]
fn lengths_agree<const N: usize>(
    mut round: impl FnMut() -> [f64; N],
    agree: impl Fn([f64; N]) -> bool,
) {
    let mut rounds = Vec::new();
    while rounds.len() < MAX_ROUNDS {
        rounds.push(round());
        let medians = std::array::from_fn(|at| {
            let mut lengths = Vec::from_iter(rounds.iter().map(|lengths: &[f64; N]| lengths[at]));
            lengths.sort_by(f64::total_cmp);
            lengths[lengths.len() / 2]
        });
        if rounds.len() >= 5 && agree(medians) {
            println!("{medians:?} after {} rounds", rounds.len());
            return;
        }
    }
    panic!("the lengths were {rounds:?}");
}

fn is_near(value: f64, expected: f64) -> bool {
    (0.85..1.15).contains(&(value / expected))
}

/// The seconds of the passes of these names, which `encode` puts in one encoder.
fn measure<const N: usize>(
    rig: &Rig,
    names: [&str; N],
    encode: impl FnOnce(&mut wgpu::CommandEncoder),
) -> [f64; N] {
    rig.profiler.clear();
    let mut encoder = rig.gpu.encoder();
    encode(&mut encoder);
    rig.gpu.run(encoder);
    rig.collect_all();
    assert_eq!(rig.counts(), (N as u64, 0, 0));
    names.map(|name| rig.row(name).1.as_secs_f64())
}

#[test]
fn compute_passes_keep_their_ratios() {
    on_lavapipe(|rig| {
        let names = ["4", "1", "8", "2"];
        let round = || {
            measure(rig, names, |encoder| {
                for name in names {
                    rig.gpu.timed(&rig.timer, name, encoder, UNIT * name.parse::<u32>().unwrap());
                }
            })
        };
        lengths_agree(round, |[four, one, eight, two]| {
            is_near(two / one, 2.0) && is_near(four / one, 4.0) && is_near(eight / one, 8.0)
        });
    });
}

#[test]
fn render_passes_keep_their_ratios() {
    on_lavapipe(|rig| {
        let canvas = canvas::Canvas::new(&rig.gpu.device);
        let round = || {
            measure(rig, ["long", "short"], |encoder| {
                for (name, length) in [("long", 600), ("short", 150)] {
                    let pass = rig.timer.pass(name, encoder);
                    canvas.draw(encoder, length, pass.render());
                }
            })
        };
        lengths_agree(round, |[long, short]| is_near(long / short, 4.0));
    });
}

#[test]
fn a_pass_lasts_as_long_as_the_host_waits_for_it() {
    on_lavapipe(|rig| {
        let round = || {
            rig.profiler.clear();
            let commands = rig.encode("pass", 4 * UNIT).finish();
            let start = Instant::now();
            rig.gpu.queue.submit([commands]);
            rig.gpu.wait();
            let waited = start.elapsed();
            rig.collect_all();
            let (_, time) = rig.row("pass");
            assert!(time <= waited, "{time:?} in a wait of {waited:?}");
            [time, waited].map(|time| time.as_secs_f64())
        };
        lengths_agree(round, |[time, waited]| is_near(time, waited));
    });
}

#[test]
fn wgpu_profiler_gives_the_same_work_the_same_time() {
    on_lavapipe(|rig| {
        let theirs = set_up(|| peer::Gpu::new(peer::wgpu::Features::TIMESTAMP_QUERY, true));
        let mut profiler = theirs.profiler();
        let round = || {
            let mut encoder = theirs.encoder();
            theirs.timed(&profiler, "pass", &mut encoder, 4 * UNIT);
            profiler.resolve_queries(&mut encoder);
            theirs.queue.submit([encoder.finish()]);
            profiler.end_frame().unwrap();
            theirs.wait();
            let [ours] = measure(rig, ["pass"], |encoder| {
                rig.gpu.timed(&rig.timer, "pass", encoder, 4 * UNIT)
            });
            [ours, theirs.take_frame(&mut profiler)[0]]
        };
        lengths_agree(round, |[ours, theirs]| is_near(ours, theirs));
    });
}

#[test]
fn a_pass_belongs_to_the_span_that_encoded_it_and_not_to_the_one_that_submits() {
    on_lavapipe(|rig| {
        let encoder = info_span!("encode", phase = "decode").in_scope(|| rig.encode("blur", UNIT));
        info_span!("submit").in_scope(|| {
            rig.gpu.run(encoder);
            rig.collect_all();
        });
        let snapshot = rig.profiler.snapshot();
        let encode = snapshot.find("encode", &[("phase", "decode")]).unwrap();
        assert_eq!((encode.launches(), encode.kernel_time()), (Some(1), Some(rig.row("blur").1)));
        assert_eq!(snapshot.find("submit", &[]).unwrap().launches(), None);
        let report = snapshot.to_string();
        assert!(report.contains("llvmpipe") && report.contains("(vulkan)"), "{report}");
    });
}
