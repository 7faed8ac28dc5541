//! Profiles a small transformer on the machine's GPU, through wgpu, and prints the report. Run it
//! with `make demo-gpu`.
//!
//! The weights are made up, but the arithmetic is real, and its result is checked against the CPU's.

mod cpu;
mod gpu;

use std::process::ExitCode;

use tracing::{info_span, instrument};
use wgpu::CommandEncoder;

use self::cpu::{LAYERS, TOKENS, WIDTH, Weights};
use self::gpu::{Gpu, Matrix};

type Fallible<T = ()> = Result<T, Box<dyn std::error::Error>>;

const REQUESTS: usize = 20;
/// The results lie between -1 and 1. A GPU rounds in its own way, so they are not exactly the CPU's.
const TOLERANCE: f32 = 0.01;

struct Block {
    query: Matrix,
    up: Matrix,
    down: Matrix,
}

impl Block {
    fn new(gpu: &Gpu, Weights { query, up, down }: &Weights) -> Self {
        Self {
            query: gpu.upload(query, WIDTH),
            up: gpu.upload(up, WIDTH),
            down: gpu.upload(down, 4 * WIDTH),
        }
    }

    #[instrument(name = "block", skip_all)]
    fn forward(&self, gpu: &Gpu, encoder: &mut CommandEncoder, x: &Matrix) -> Matrix {
        let attended = self.attention(gpu, encoder, x);
        let mixed = self.mlp(gpu, encoder, &attended);
        gpu.launch(encoder, "add_tanh", [x, &mixed], WIDTH)
    }

    #[instrument(skip_all)]
    fn attention(&self, gpu: &Gpu, encoder: &mut CommandEncoder, x: &Matrix) -> Matrix {
        let query = gpu.launch(encoder, "matmul", [x, &self.query], WIDTH);
        let scores = gpu.launch(encoder, "scores", [&query, x], TOKENS);
        gpu.launch(encoder, "weighted_mean", [&scores, x], WIDTH)
    }

    #[instrument(skip_all)]
    fn mlp(&self, gpu: &Gpu, encoder: &mut CommandEncoder, x: &Matrix) -> Matrix {
        let hidden = gpu.launch(encoder, "matmul_relu", [x, &self.up], 4 * WIDTH);
        gpu.launch(encoder, "matmul", [&hidden, &self.down], WIDTH)
    }
}

#[instrument(skip_all)]
fn request(gpu: &Gpu, model: &[Block], tokens: &[f32]) -> Fallible<Vec<f32>> {
    let (mut encoder, mut x) = (gpu.encoder(), gpu.upload(tokens, WIDTH));
    for block in model {
        x = block.forward(gpu, &mut encoder, &x);
    }
    info_span!("wait").in_scope(|| gpu.read(encoder, &x))
}

fn run() -> Fallible {
    let profiler = tracing_gpu::init()?;
    let gpu = pollster::block_on(Gpu::new(&profiler))?;
    let weights = Vec::from_iter((0..LAYERS).map(Weights::new));
    let model = Vec::from_iter(weights.iter().map(|weights| Block::new(&gpu, weights)));
    let tokens = cpu::made_up(usize::MAX, TOKENS * WIDTH, 1.0);
    let expected = weights.iter().fold(tokens.clone(), |x, weights| weights.forward(&x));

    // A driver may compile a pipeline at its first use, so the first request is left out.
    request(&gpu, &model, &tokens)?;
    profiler.clear();
    for _ in 0..REQUESTS {
        let result = request(&gpu, &model, &tokens)?;
        let right = result
            .iter()
            .zip(&expected)
            .filter(|&(gpu, cpu)| (gpu - cpu).abs() < TOLERANCE)
            .count();
        if right != expected.len() {
            return Err(
                format!("only {right} of {} results agree with the CPU's", expected.len()).into()
            );
        }
    }
    println!("{REQUESTS} requests ran on {}, and their results agree with the CPU's", gpu.name());
    gpu.collect_times()?;
    profiler.finish()?;
    Ok(())
}

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
