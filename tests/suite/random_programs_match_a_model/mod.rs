//! The layer has shortcuts, general paths and repairs. The model has none of them.
//!
//! Threads take turns, so a seed always gives the same program. A failure prints its steps.

mod model;
mod program;
mod tasks;

use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::JoinHandle;

use fastrand::Rng;
use tracing_gpu::{Builder, Profiler, Unit};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use self::model::THREADS;
use self::program::Program;
use crate::support::*;

const PROGRAMS: u64 = 300;
const TURNS: usize = 14;

type Turn = (Program, fn(&mut Program, usize));

struct Player {
    turns: Sender<Turn>,
    results: Receiver<Program>,
    thread: JoinHandle<()>,
}

impl Player {
    fn new(number: usize) -> Self {
        let ((turns, inbox), (outbox, results)) = (channel::<Turn>(), channel());
        let thread = std::thread::spawn(move || {
            for (mut program, act) in inbox {
                act(&mut program, number);
                outbox.send(program).unwrap();
            }
        });
        Self { turns, results, thread }
    }

    fn play(&self, turn: Turn) -> Program {
        self.turns.send(turn).unwrap();
        self.results.recv().expect("the thread has failed")
    }

    fn end(self) {
        drop(self.turns);
        self.thread.join().unwrap();
    }
}

fn run_programs(profiler: &Profiler, is_a_layer: bool, first_seed: u64) {
    let mut players: [Player; THREADS] = std::array::from_fn(Player::new);
    let (mut rng, mut checked) = (Rng::with_seed(first_seed), 0);
    for seed in first_seed..first_seed + PROGRAMS {
        let (mut program, threads) =
            (Program::new(profiler, is_a_layer, seed), rng.usize(1..=THREADS));
        for _ in 0..TURNS {
            program = players[rng.usize(..threads)].play((program, Program::run));
        }
        for player in &players[..threads] {
            program = player.play((program, Program::wind_down));
        }
        // Its cells pass to a new thread, which may first meet the profiler while it is disabled.
        if rng.u8(..16) == 0 {
            let number = rng.usize(..THREADS);
            std::mem::replace(&mut players[number], Player::new(number)).end();
        }
        program.compare();
        checked += program.checked;
    }
    assert!(checked > 20 * PROGRAMS, "only {checked} entries were compared");
}

/// A shallow tree has few places, so they come up again and take the shortcuts.
fn settings(tree_depth: usize) -> Builder {
    mocked().label("phase").quantity("bytes", Unit::Bytes).max_tree_depth(tree_depth)
}

#[test]
fn under_init() {
    isolated(|| run_programs(&settings(1).init().unwrap(), false, 0));
}

#[test]
fn under_init_from_a_disabled_start() {
    isolated(|| run_programs(&settings(2).enabled(false).init().unwrap(), false, 1 << 32));
}

#[test]
fn under_its_filter() {
    isolated(|| run_programs(&install(settings(1)), true, 2 << 32));
}

#[test]
fn with_no_filter() {
    isolated(|| {
        let (layer, profiler) = settings(2).build().unwrap();
        tracing_subscriber::registry().with(layer).init();
        run_programs(&profiler, true, 3 << 32);
    });
}

#[test]
fn under_init_with_whether_or_not_the_logger_sees_the_spans() {
    let child = Child::new(|| {
        let level: LevelFilter = std::env::var("LEVEL").unwrap().parse().unwrap();
        let logger = tracing_subscriber::fmt::layer().with_writer(std::io::sink).with_filter(level);
        run_programs(&settings(2).init_with(logger).unwrap(), false, 4 << 32);
    });
    for level in ["info", "warn"] {
        child.run(&[("LEVEL", level)]);
    }
}
