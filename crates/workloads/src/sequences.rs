//! The language models.

use seafan_graph::Var;
use seafan_nn::{Embedding, Init, Layer, LayerNorm, Lstm, MultiHeadAttention, Weights};

use crate::{linear, size};

const VOCABULARY: usize = 96;

fn norm<'g>(weights: &Weights, name: &str, x: Var<'g>) -> Var<'g> {
    LayerNorm::new(&weights.at(name), size(x, -1)).forward(x)
}

pub(crate) fn gpt<'g>(weights: &Weights, tokens: Var<'g>) -> Var<'g> {
    let (width, heads, depth) = (192, 6, 4);
    let positions = weights.parameter(
        "positions",
        [size(tokens, 1), width],
        Init::Normal { mean: 0.0, deviation: 0.02 },
    );
    let mut x =
        Embedding::new(&weights.at("tokens"), VOCABULARY, width).forward(tokens) + &positions;
    for number in 0..depth {
        let block = weights.at(number);
        let attention = MultiHeadAttention::new(&block.at("attention"), width, heads).causal();
        x = x + attention.forward(norm(&block, "norm1", x));
        x = x + linear(
            &block,
            "down",
            linear(&block, "up", norm(&block, "norm2", x), 4 * width).gelu(),
            width,
        );
    }
    linear(weights, "head", norm(weights, "norm", x), VOCABULARY)
}

/// The tokens are `[time, batch]`.
pub(crate) fn lstm<'g>(weights: &Weights, tokens: Var<'g>) -> Var<'g> {
    let (width, hidden) = (64, 256);
    let x = Embedding::new(&weights.at("tokens"), VOCABULARY, width).forward(tokens);
    let lstm = Lstm::new(&weights.at("lstm"), width, hidden).time_first();
    linear(weights, "head", lstm.forward(x), VOCABULARY)
}
