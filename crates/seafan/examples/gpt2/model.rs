//! GPT-2 at the size of DistilGPT2, with the names that `transformers` gives its tensors.

use seafan::prelude::*;

const VOCABULARY: usize = 50257;
pub const CONTEXT: usize = 1024;
const WIDTH: usize = 768;
const HEADS: usize = 12;
const DEPTH: usize = 6;

/// The file has GPT-2's linear weights as `[inputs, outputs]`, and its causal masks as tensors.
pub fn loading() -> Loading {
    Loading::new()
        .strip_prefix("transformer.")
        .transpose(|name| name.contains(".c_") && name.ends_with(".weight"))
        .skip(|name| name.ends_with(".attn.bias"))
}

struct Block {
    attention_norm: LayerNorm,
    split: Linear,
    cache: KvCache,
    join: Linear,
    perceptron_norm: LayerNorm,
    up: Linear,
    down: Linear,
}

impl Block {
    fn new(weights: &Weights) -> Block {
        Block {
            attention_norm: LayerNorm::new(&weights.at("ln_1"), WIDTH),
            split: Linear::new(&weights.at("attn.c_attn"), WIDTH, 3 * WIDTH),
            cache: KvCache::new(&weights.at("attn"), [HEADS, CONTEXT, WIDTH / HEADS]),
            join: Linear::new(&weights.at("attn.c_proj"), WIDTH, WIDTH),
            perceptron_norm: LayerNorm::new(&weights.at("ln_2"), WIDTH),
            up: Linear::new(&weights.at("mlp.c_fc"), WIDTH, 4 * WIDTH),
            down: Linear::new(&weights.at("mlp.c_proj"), 4 * WIDTH, WIDTH),
        }
    }

    /// `x` is `[steps, width]`.
    fn forward<'g>(&self, x: Var<'g>) -> Var<'g> {
        let parts = self.split.forward(self.attention_norm.forward(x)).split(-1, [WIDTH; 3]);
        let [q, k, v] =
            [0, 1, 2].map(|part| parts[part].reshape(shape![x.dim(0), HEADS, -1]).transpose(0, 1));
        let mixed = self.cache.attention(q, k, v, Attention::new());
        let x = x + self.join.forward(mixed.transpose(0, 1).flatten(1));
        x + self.down.forward(self.up.forward(self.perceptron_norm.forward(x)).tanh_gelu())
    }
}

pub struct Gpt2 {
    tokens: Embedding,
    positions: Embedding,
    blocks: [Block; DEPTH],
    norm: LayerNorm,
}

impl Gpt2 {
    pub fn new(weights: &Weights) -> Gpt2 {
        Gpt2 {
            tokens: Embedding::new(&weights.at("wte"), VOCABULARY, WIDTH),
            positions: Embedding::new(&weights.at("wpe"), CONTEXT, WIDTH),
            blocks: std::array::from_fn(|number| Block::new(&weights.at("h").at(number))),
            norm: LayerNorm::new(&weights.at("ln_f"), WIDTH),
        }
    }

    /// Takes in the text's next tokens, and gives the logits `[1, vocabulary]` of the one after.
    pub fn next_logits<'g>(&self, tokens: Var<'g>) -> Var<'g> {
        let g = tokens.graph();
        let positions = self.blocks[0].cache.positions(g, tokens.dim(0));
        let x = self.tokens.forward(tokens) + self.positions.forward(positions);
        let x = self.blocks.iter().fold(x, |x, block| block.forward(x));
        // The output layer shares the table of tokens.
        self.norm.forward(x.slice(0, -1..)).matmul(self.tokens.weight().var(g).t())
    }

    /// Forgets the text so far.
    pub fn reset(&self) -> Result<()> {
        self.blocks.iter().try_for_each(|block| block.cache.reset())
    }
}
