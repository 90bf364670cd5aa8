//! Reads Fisher's irises from a CSV file, and learns to tell the three species apart.
//!
//! `cargo run --release --example iris` trains on 120 flowers, and must get at least 28 of the 30
//! others right.

use std::error::Error;

use seafan::prelude::*;

const FILE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../data/iris/iris.csv");
const GOAL: usize = 28;

fn main() -> Result<(), Box<dyn Error>> {
    let table = Table::load(FILE)?;
    let sizes =
        table.tensor(F32, ["sepal_length", "sepal_width", "petal_length", "petal_width"])?;
    let species = table.classes("species")?;

    // The file is sorted by species, so every fifth row holds out ten of each.
    let (held, kept): (Vec<_>, Vec<_>) = (0..table.len()).partition(|row| row % 5 == 4);
    let train = Dataset::new([sizes.rows(&kept)?, species.labels.rows(&kept)?])?;

    let weights = Weights::seeded(0);
    let hidden = Linear::new(&weights.at("hidden"), 4, 16);
    let head = Linear::new(&weights.at("head"), 16, species.names.len());

    let g = Graph::new();
    let x = g.input("x", F32, shape!["batch", 4]);
    let label = g.input("label", I64, shape!["batch"]);
    let logits = head.forward(hidden.forward(x).tanh());
    let objective = Objective::new([x, label], cross_entropy(logits, label));
    let fit = Fit::new(&train).batch_size(20).epochs(200).quiet();
    fit.run(&objective, &Adam::new(0.005), &weights, &Cpu::default())?;

    let mut predict = g.compile([x], [logits.argmax(-1)]).on(Cpu::default())?;
    let [guesses] = predict.run([&sizes.rows(&held)?])?;
    let (truths, mut right) = (table.text("species")?, 0);
    for (&row, &guess) in held.iter().zip(guesses.as_slice::<i64>()?) {
        match &species.names[guess as usize] {
            name if name == truths[row] => right += 1,
            name => println!("flower {} is {}, and was taken for {name}", row + 1, truths[row]),
        }
    }
    println!("{right} of {} held-out flowers are right", held.len());
    if right >= GOAL { Ok(()) } else { Err(format!("the goal was {GOAL}").into()) }
}
