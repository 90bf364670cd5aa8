//! Squeezes pictures of clothing from 784 pixels into 16 numbers, and draws them again.
//!
//! `cargo run --release --example autoencoder` trains on the 5,000 images of Fashion-MNIST that are
//! in the repository. On 1,000 others, its mean squared error must be below 0.016.

use std::error::Error;

use seafan::prelude::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../data/fashion-mnist");
const GOAL: f64 = 0.016;
const EPOCHS: usize = 15;
const BATCH: usize = 64;

fn main() -> Result<(), Box<dyn Error>> {
    let load =
        |part| Dataset::new([Tensor::load(format!("{SAMPLE}/{part}-images-idx3-ubyte.gz"))?]);
    let (train, test) = (load("train")?, load("t10k")?);

    let weights = Weights::seeded(0);
    let layer = |name, inputs, outputs| Linear::new(&weights.at(name), inputs, outputs);
    let encoder = [layer("encoder.0", 784, 256), layer("encoder.1", 256, 16)];
    let decoder = [layer("decoder.0", 16, 256), layer("decoder.1", 256, 784)];

    let g = Graph::new();
    let images = g.input("images", U8, shape!["batch", 28, 28]);
    let pixels = images.cast(F32).flatten(1) / 255.0;
    let code = encoder[1].forward(encoder[0].forward(pixels).relu());
    let logits = decoder[1].forward(decoder[0].forward(code).relu());
    let objective = Objective::new([images], binary_cross_entropy_with_logits(logits, pixels))
        .metric("mse", mse(logits.sigmoid(), pixels));

    let steps = EPOCHS * train.len().div_ceil(BATCH);
    let optimizer = Adam::new(3e-3).schedule(Schedule::cosine(steps - 50).after_warm_up(50));
    let fit = Fit::new(&train).epochs(EPOCHS).batch_size(BATCH).validation(&test);
    let history = fit.run(&objective, &optimizer, &weights, &Cpu::default())?;

    let first = test.tensors()[0].rows(&[0])?;
    let mut redraw = g.compile([images], [pixels, logits.sigmoid()]).on(Cpu::default())?;
    show(redraw.run([&first])?);

    let error = history.result().ok_or("no epoch was run")?.scores()["mse"];
    println!("mean squared error on the test images: {error:.4}");
    if error < GOAL { Ok(()) } else { Err(format!("the goal was {GOAL}").into()) }
}

/// Prints two pictures side by side, with a line for every other row.
fn show(pictures: [Tensor; 2]) {
    let shade = |pixel: &f32| b" .:-=+*#%@"[(pixel * 9.0).round() as usize] as char;
    let pictures =
        pictures.map(|picture| picture.cast_to_vec::<f32>().iter().map(shade).collect::<String>());
    for start in (0..784).step_by(2 * 28) {
        println!("{}  {}", &pictures[0][start..][..28], &pictures[1][start..][..28]);
    }
}
