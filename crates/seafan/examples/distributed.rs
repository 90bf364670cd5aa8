//! A small GPT, trained by as many ranks as `mpirun` starts. It learns that each token is the last
//! plus 7, to a loss below 0.1, and prints the time of a step.
//!
//! ```sh
//! cargo build --release --features mpi --example distributed
//! mpirun -n 2 target/release/examples/distributed
//! ```

use std::time::Instant;

use seafan::prelude::*;

const TOKENS: usize = 96;
const LENGTH: usize = 128;
const WIDTH: usize = 192;
const BATCH: usize = 8;

fn gpt<'g>(weights: &Weights, tokens: Var<'g>) -> Var<'g> {
    let positions = weights.parameter(
        "positions",
        [LENGTH, WIDTH],
        Init::Normal { mean: 0.0, deviation: 0.02 },
    );
    let mut x = Embedding::new(&weights.at("tokens"), TOKENS, WIDTH).forward(tokens) + &positions;
    for block in (0..4).map(|number| weights.at(number)) {
        let norm = |name, x| LayerNorm::new(&block.at(name), WIDTH).forward(x);
        let attention = MultiHeadAttention::new(&block.at("attention"), WIDTH, 6).causal();
        x = x + attention.forward(norm("norm1", x));
        let wide = Linear::new(&block.at("up"), WIDTH, 4 * WIDTH).forward(norm("norm2", x));
        x = x + Linear::new(&block.at("down"), 4 * WIDTH, WIDTH).forward(wide.gelu());
    }
    let x = LayerNorm::new(&weights.at("norm"), WIDTH).forward(x);
    Linear::new(&weights.at("head"), WIDTH, TOKENS).forward(x)
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // These two lines, and `ranks.mean` for the printed loss, are all that ranks add.
    let (ranks, cpu) = seafan::mpi::join()?;
    let weights = Weights::across(&ranks, 7);

    let g = Graph::new();
    let [tokens, next] = ["tokens", "next"].map(|name| g.input(name, I64, shape!["batch", LENGTH]));
    let loss = cross_entropy(gpt(&weights, tokens), next);
    let updates = Adam::new(1e-3).minimize(loss, &weights);
    let mut step = g.compile([tokens, next], [ranks.mean(loss)]).with(updates).on(cpu)?;

    let text =
        |shift| Tensor::from_fn([20 * BATCH, LENGTH], |at| ((at + shift) * 7 % TOKENS) as i64);
    let data = Dataset::new([text(0)?, text(1)?])?;
    let (mut times, mut last) = (Vec::new(), f32::NAN);
    for [tokens, next] in data.shuffled(BATCH).epochs(2, &weights)?.flatten() {
        let start = Instant::now();
        let [loss] = step.run([&tokens, &next])?;
        times.push(start.elapsed());
        last = loss.item()?;
    }

    times.sort();
    if ranks.is_first() {
        let (count, parameters) = (ranks.count(), weights.parameter_count());
        let median = times[times.len() / 2];
        println!("{count} ranks, {parameters} parameters: loss {last:.4}, {median:.1?} for a step");
    }
    if last < 0.1 { Ok(()) } else { Err("the loss should be below 0.1".into()) }
}
