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
const GOAL: f64 = 90.0;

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
    let (test, train) = (Dataset::new(tensors(test)?)?, Dataset::new(tensors(train)?)?);

    // The file's weights and the new head's go in one store.
    let weights = Weights::seeded(0);
    encoder.model.trainer(&weights.at("encoder"))?;
    let head = Linear::new(&weights.at("head"), 384, 2);
    println!("training {} parameters", weights.parameter_count());

    let g = Graph::new();
    let tokens = g.input("tokens", I64, shape!["batch", "length"]);
    let labels = g.input("labels", I64, shape!["batch"]);
    let logits = head.forward(encoder.forward(tokens));
    let objective = Objective::new([tokens, labels], cross_entropy(logits, labels))
        .metric("accuracy", accuracy(logits, labels));

    let fit = Fit::new(&train).epochs(4).batch_size(8).validation(&test);
    let history = fit.run(&objective, &Adam::new(1e-4), &weights, &Cpu::default())?;
    let right = history.result().and_then(|last| last.scores().get("accuracy"));
    let percent = 100.0 * right.ok_or("there was no epoch")?;
    println!("{percent:.0}% of the held-out sentences are right");
    if percent >= GOAL { Ok(()) } else { Err(format!("the goal was {GOAL}%").into()) }
}
