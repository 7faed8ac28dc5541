//! The model's weights, and the same arithmetic on the CPU, which the GPU's result is checked against.

/// These are multiples of the kernels' workgroup size.
pub const WIDTH: usize = 192;
pub const TOKENS: usize = 64;
pub const LAYERS: usize = 4;

/// Each matrix has a row for each of its outputs.
pub struct Weights {
    pub query: Vec<f32>,
    pub up: Vec<f32>,
    pub down: Vec<f32>,
}

/// Numbers that are spread evenly between `-limit` and `limit`, and are the same in every run.
pub fn made_up(seed: usize, count: usize, limit: f32) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..count).map(|_| (2.0 * random.f32() - 1.0) * limit).collect()
}

impl Weights {
    pub fn new(layer: usize) -> Self {
        let matrix = |seed, rows, columns| {
            made_up(3 * layer + seed, rows * columns, 3.0 / (columns as f32).sqrt())
        };
        Self {
            query: matrix(0, WIDTH, WIDTH),
            up: matrix(1, 4 * WIDTH, WIDTH),
            down: matrix(2, WIDTH, 4 * WIDTH),
        }
    }

    /// One block, on a row for each token.
    pub fn forward(&self, tokens: &[f32]) -> Vec<f32> {
        let mut output = Vec::new();
        for (at, token) in tokens.chunks(WIDTH).enumerate() {
            let (query, past) = (matvec(&self.query, token), &tokens[..(at + 1) * WIDTH]);
            let scores = Vec::from_iter(
                matvec(past, &query).iter().map(|score| (score / WIDTH as f32).exp()),
            );
            let total: f32 = scores.iter().sum();
            let mean = |i: usize| {
                past.chunks(WIDTH).zip(&scores).map(|(row, score)| row[i] * score).sum::<f32>()
                    / total
            };
            let attended = Vec::from_iter((0..WIDTH).map(mean));
            let hidden =
                Vec::from_iter(matvec(&self.up, &attended).iter().map(|value| value.max(0.0)));
            output
                .extend(token.iter().zip(matvec(&self.down, &hidden)).map(|(x, y)| (x + y).tanh()));
        }
        output
    }
}

fn matvec(matrix: &[f32], vector: &[f32]) -> Vec<f32> {
    let dot = |row: &[f32]| row.iter().zip(vector).map(|(a, b)| a * b).sum();
    matrix.chunks(vector.len()).map(dot).collect()
}
