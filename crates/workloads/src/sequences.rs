//! The language models.

use seafan_graph::{Attention, Var, shape};
use seafan_nn::{Embedding, Init, Layer, LayerNorm, Weights};
use seafan_tensor::DType;

use crate::{linear, size};

const VOCABULARY: usize = 96;

fn norm<'g>(weights: &Weights, name: &str, x: Var<'g>) -> Var<'g> {
    LayerNorm::new(&weights.at(name), size(x, -1)).forward(x)
}

fn causal_attention<'g>(weights: &Weights, x: Var<'g>, heads: usize) -> Var<'g> {
    let width = size(x, -1);
    let parts = linear(weights, "qkv", x, 3 * width).split(-1, [width; 3]);
    let [q, k, v] = [0, 1, 2]
        .map(|part| parts[part].reshape(shape![x.dim(0), x.dim(1), heads, -1]).transpose(1, 2));
    let mixed = q.attention(k, v, Attention::new().causal());
    linear(weights, "out", mixed.transpose(1, 2).reshape(x.shape()), width)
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
        x = x + causal_attention(&block, norm(&block, "norm1", x), heads);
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
    let (g, width, hidden) = (tokens.graph(), 64, 256);
    let x = Embedding::new(&weights.at("tokens"), VOCABULARY, width).forward(tokens);
    let zeros = g.full(DType::F32, [size(tokens, 1), hidden], 0);
    let (_, states) = g.scan(
        &[zeros, zeros],
        &[linear(weights, "input", x, 4 * hidden)],
        |carried, from_input| {
            let gates = (from_input[0] + linear(weights, "recurrent", carried[0], 4 * hidden))
                .split(1, [hidden; 4]);
            let cell = gates[1].sigmoid() * carried[1] + gates[0].sigmoid() * gates[2].tanh();
            let state = gates[3].sigmoid() * cell.tanh();
            (vec![state, cell], vec![state])
        },
    );
    linear(weights, "head", states[0], VOCABULARY)
}
