//! Puts a new head on a pretrained ONNX encoder, and trains both to tell past from future.
//!
//! `cargo run --release --features hub --example finetune` trains on 48 sentences, and must get
//! 90% of 24 others right. It finds the model as `embed` does. The sentences are model-written and
//! model-labelled.

mod minilm;

use minilm::{Encoder, Outcome};
use seafan::prelude::*;

const PAST: &str = include_str!("sentences/past.txt");
const FUTURE: &str = include_str!("sentences/future.txt");
const HELD_OUT: usize = 24;
const GOAL: f32 = 90.0;

fn main() -> Outcome<()> {
    let encoder = Encoder::load(std::env::args_os().nth(1).map(Into::into))?;
    let examples: Vec<(&str, i64)> = PAST
        .lines()
        .zip(FUTURE.lines())
        .flat_map(|(past, future)| [(past, 0), (future, 1)])
        .collect();
    let tensors = |examples: &[(&str, i64)]| -> Outcome<[Tensor; 2]> {
        let (sentences, labels): (Vec<_>, Vec<_>) = examples.iter().copied().unzip();
        Ok([encoder.tokenize(&sentences)?, Tensor::new([labels.len()], labels)?])
    };
    let (test, train) = examples.split_at(HELD_OUT);
    let (test, train) = (tensors(test)?, Dataset::new(tensors(train)?)?);

    // The file's weights and the new head's go in one store.
    let weights = Weights::seeded(0);
    encoder.model.trainer(&weights.at("encoder"))?;
    let head = Linear::new(&weights.at("head"), 384, 2);
    println!("training {} parameters", weights.parameter_count());

    let g = Graph::new();
    let tokens = g.input("tokens", I64, shape!["batch", "length"]);
    let labels = g.input("labels", I64, shape!["batch"]);
    let logits = head.forward(encoder.forward(tokens));
    let loss = cross_entropy(logits, labels);

    let updates = Adam::new(1e-4).minimize(loss, &weights);
    let mut step = g.compile([tokens, labels], [loss]).with(updates).on(Cpu::default())?;
    let mut score = g.compile([tokens, labels], [accuracy(logits, labels)]).on(Cpu::default())?;
    let mut percent_right = || -> Outcome<f32> {
        let [right] = score.run([&test[0], &test[1]])?;
        Ok(100.0 * right.item::<f32>()?)
    };

    let mut percent = percent_right()?;
    println!("before training: {percent:.0}% right");
    for batches in train.shuffled(8).epochs(4, &weights)? {
        let (epoch, count, mut total) = (batches.epoch() + 1, batches.len() as f32, 0.0);
        for [tokens, labels] in batches {
            let [loss] = step.run([&tokens, &labels])?;
            total += loss.item::<f32>()?;
        }
        percent = percent_right()?;
        println!("epoch {epoch}: loss {:.3}, {percent:.0}% right", total / count);
    }
    if percent >= GOAL { Ok(()) } else { Err(format!("the goal was {GOAL}%").into()) }
}
