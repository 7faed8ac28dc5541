//! A small transformer with random weights, built from burn's own layers.

use burn::nn::{LayerNorm, LayerNormConfig, Linear, LinearConfig};
use burn::tensor::activation::{gelu, softmax};
use burn::tensor::{Device, Distribution, Tensor};
use tracing::{info_span, instrument};

const BLOCKS: usize = 2;
const TOKENS: usize = 64;
const WIDTH: usize = 128;
const HIDDEN: usize = 4 * WIDTH;

pub struct Model {
    blocks: Vec<Block>,
}

impl Model {
    pub fn new(device: &Device) -> Self {
        Self { blocks: (0..BLOCKS).map(|_| Block::new(device)).collect() }
    }

    pub fn random_input(device: &Device) -> Tensor<2> {
        Tensor::random([TOKENS, WIDTH], Distribution::Normal(0.0, 1.0), device)
    }

    #[instrument(skip_all)]
    pub fn forward(&self, mut x: Tensor<2>) -> Tensor<2> {
        for block in &self.blocks {
            x = residual(x.clone(), block.attention(x));
            x = residual(x.clone(), block.mlp(x));
        }
        x
    }
}

struct Block {
    attention_norm: LayerNorm,
    query: Linear,
    key: Linear,
    value: Linear,
    mlp_norm: LayerNorm,
    gate: Linear,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(device: &Device) -> Self {
        let linear = |inputs, outputs| LinearConfig::new(inputs, outputs).init(device);
        Self {
            attention_norm: LayerNormConfig::new(WIDTH).init(device),
            query: linear(WIDTH, WIDTH),
            key: linear(WIDTH, WIDTH),
            value: linear(WIDTH, WIDTH),
            mlp_norm: LayerNormConfig::new(WIDTH).init(device),
            gate: linear(WIDTH, HIDDEN),
            up: linear(WIDTH, HIDDEN),
            down: linear(HIDDEN, WIDTH),
        }
    }

    #[instrument(skip_all)]
    fn attention(&self, x: Tensor<2>) -> Tensor<2> {
        let x = layer_norm(&self.attention_norm, x);
        let [query, key, value] =
            [&self.query, &self.key, &self.value].map(|layer| linear(layer, x.clone()));
        let scores =
            info_span!("scores").in_scope(|| query.matmul(key.transpose()) / (WIDTH as f32).sqrt());
        let weights = info_span!("softmax").in_scope(|| softmax(scores, 1));
        info_span!("mix").in_scope(|| weights.matmul(value))
    }

    #[instrument(skip_all)]
    fn mlp(&self, x: Tensor<2>) -> Tensor<2> {
        let x = layer_norm(&self.mlp_norm, x);
        let (gate, up) = (linear(&self.gate, x.clone()), linear(&self.up, x));
        let gate = info_span!("gelu").in_scope(|| gelu(gate));
        linear(&self.down, info_span!("gate").in_scope(|| gate * up))
    }
}

#[instrument(skip_all)]
fn linear(layer: &Linear, x: Tensor<2>) -> Tensor<2> {
    layer.forward(x)
}

#[instrument(skip_all)]
fn layer_norm(layer: &LayerNorm, x: Tensor<2>) -> Tensor<2> {
    layer.forward(x)
}

#[instrument(skip_all)]
fn residual(x: Tensor<2>, change: Tensor<2>) -> Tensor<2> {
    x + change
}
