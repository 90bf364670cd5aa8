//! Fine-tunes a ResNet-18 from ImageNet on a folder of pictures, with a folder for each class.
//!
//! `cargo run --release --features hub,pictures --example transfer` fetches the weights, which take
//! 47 MB, and writes 1,500 images of Fashion-MNIST as PNG files. It trains on four fifths of those,
//! and must get 78% of the others right. Add a folder, and it takes your own pictures.

mod hub;

use std::path::{Path, PathBuf};

use hub::Outcome;
use seafan::prelude::*;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../data/fashion-mnist");
const GOAL: f64 = 0.78;
const EPOCHS: usize = 4;
const BATCH: usize = 32;

/// A convolution and its batch norm, under their names in PyTorch.
fn normalized<'g>(
    weights: &Weights,
    names: [&str; 2],
    x: Var<'g>,
    [outputs, taps, stride]: [usize; 3],
) -> Var<'g> {
    let (inputs, options) =
        (x.dim(1).size().unwrap_or(0), Convolution::new().stride(stride).padding(taps / 2));
    let conv =
        Conv::with(&weights.at(names[0]), inputs, outputs, [taps, taps], &options).without_bias();
    BatchNorm::new(&weights.at(names[1]), outputs).forward(conv.forward(x))
}

/// All of ResNet-18 but its last layer.
fn features<'g>(weights: &Weights, pictures: Var<'g>) -> Var<'g> {
    let stem = normalized(weights, ["conv1", "bn1"], pictures, [64, 7, 2]).relu();
    let mut x = stem.max_pool(Pooling::new(3).stride(2).padding(1));
    for (layer, number) in (1..=4).flat_map(|layer| [(layer, 0), (layer, 1)]) {
        let block = weights.at(format_args!("layer{layer}.{number}"));
        let (width, stride) = (32 << layer, if layer > 1 && number == 0 { 2 } else { 1 });
        let inner = normalized(&block, ["conv1", "bn1"], x, [width, 3, stride]).relu();
        if stride > 1 {
            x = normalized(&block, ["downsample.0", "downsample.1"], x, [width, 1, stride]);
        }
        x = (x + normalized(&block, ["conv2", "bn2"], inner, [width, 3, 1])).relu();
    }
    x.mean([2, 3])
}

fn write_sample(folder: &Path) -> Outcome<()> {
    let images = Tensor::load(format!("{SAMPLE}/train-images-idx3-ubyte.gz"))?;
    let labels = Tensor::load(format!("{SAMPLE}/train-labels-idx1-ubyte.gz"))?;
    for (number, (pixels, label)) in
        images.bytes().chunks(28 * 28).zip(labels.bytes()).take(1500).enumerate()
    {
        let class = folder.join(label.to_string());
        std::fs::create_dir_all(&class)?;
        image::save_buffer(
            class.join(format!("{number}.png")),
            pixels,
            28,
            28,
            image::ColorType::L8,
        )?;
    }
    Ok(())
}

fn main() -> Outcome<()> {
    let (sample, own) = (tempfile::tempdir()?, std::env::args_os().nth(1).map(PathBuf::from));
    let side = if own.is_some() { 224 } else { write_sample(sample.path()).map(|()| 64)? };
    let pictures = Pictures::open(own.as_deref().unwrap_or(sample.path()))?;
    let data =
        pictures.labelled(&Preparation::new([side, side], "imagenet".parse()?).random_flip())?;
    let (train, held_out) = data.hold_out(data.len() / 5, 0)?;

    let (weights, g) = (Weights::seeded(0), Graph::new());
    let x = g.input("x", F32, shape!["batch", 3, side, side]);
    let label = g.input("label", I64, ["batch"]);
    let head = Linear::new(&weights.at("fc"), 512, pictures.classes().len());
    let logits = head.forward(features(&weights, x));
    let pretrained = hub::file(None, ["timm", "resnet18.a1_in1k"], "model.safetensors")?;
    weights.load_model_with(pretrained, &Loading::new().skip(|name| name.starts_with("fc.")))?;

    let objective = Objective::new([x, label], cross_entropy(logits, label))
        .metric("accuracy", accuracy(logits, label));
    let optimizer =
        Adam::new(2e-3).schedule(Schedule::cosine(EPOCHS * train.len().div_ceil(BATCH)));
    let fit = Fit::new(&train).batch_size(BATCH).epochs(EPOCHS).validation(&held_out);
    let history = fit.run(&objective, &optimizer, &weights, &Cpu::default())?;

    let right = history.result().ok_or("no epoch was run")?.scores()["accuracy"];
    println!("{:.1}% of the held-out pictures are right", 100.0 * right);
    if right >= GOAL || own.is_some() { Ok(()) } else { Err(format!("the goal was {GOAL}").into()) }
}
