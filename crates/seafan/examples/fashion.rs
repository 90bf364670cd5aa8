//! Trains a convolutional network to tell ten kinds of clothing apart, and shrinks it to 8 bits.
//!
//! `cargo run --release --example fashion` uses the 5,000 images of Fashion-MNIST that are in the
//! repository, and must reach 83%. Add the folder of the whole set, and it must reach 88.5%. With `--bf16`
//! it trains in mixed precision, and has the same goals.
//! It leaves the 8-bit network in `target/fashion`, as an ONNX file and as a TFLite file, beside
//! the untrained one, which the demo page trains. With `--untrained` it writes only that.

use std::error::Error;
use std::path::{Path, PathBuf};

use seafan::prelude::*;
use seafan::quantize::Quantizer;

pub(crate) const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../data/fashion-mnist");
const RESULTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/fashion");

pub(crate) struct Network {
    conv1: Conv,
    conv2: Conv,
    hidden: Linear,
    head: Linear,
}

impl Network {
    pub fn new(weights: &Weights) -> Network {
        let padded = Convolution::new().padding(1);
        Network {
            conv1: Conv::with(&weights.at("conv1"), 1, 32, [3, 3], &padded),
            conv2: Conv::with(&weights.at("conv2"), 32, 64, [3, 3], &padded),
            hidden: Linear::new(&weights.at("hidden"), 64 * 7 * 7, 128),
            head: Linear::new(&weights.at("head"), 128, 10),
        }
    }

    /// A score for each class, from images of 28 by 28 bytes.
    pub fn forward<'g>(&self, images: Var<'g>) -> Var<'g> {
        let x = images.cast(F32).unsqueeze(1) / 255.0;
        let x = self.conv1.forward(x).relu().max_pool(2);
        let x = self.conv2.forward(x).relu().max_pool(2);
        self.head.forward(self.hidden.forward(x.flatten(1)).relu())
    }
}

pub(crate) fn load(folder: &Path, part: &str) -> Result<Dataset<[Tensor; 2]>> {
    let images = Tensor::load(folder.join(format!("{part}-images-idx3-ubyte.gz")))?;
    let labels = Tensor::load(folder.join(format!("{part}-labels-idx1-ubyte.gz")))?;
    Dataset::new([images, labels])
}

fn main() -> Result<(), Box<dyn Error>> {
    let (flags, mut paths): (Vec<_>, Vec<_>) =
        std::env::args_os().skip(1).partition(|own| own == "--bf16" || own == "--untrained");
    let (folder, epochs, goal) = match paths.pop() {
        None => (PathBuf::from(SAMPLE), 8, 83.0),
        Some(folder) => (PathBuf::from(folder), 3, 88.5),
    };
    let (train, test) = (load(&folder, "train")?, load(&folder, "t10k")?);

    // Describe the computation once, for batches of any size.
    let weights = Weights::seeded(0);
    let g = Graph::new();
    let images = g.input("images", U8, shape!["batch", 28, 28]);
    let labels = g.input("labels", U8, shape!["batch"]);
    let logits = Network::new(&weights).forward(images);
    let loss = cross_entropy(logits, labels);
    std::fs::create_dir_all(RESULTS)?;
    seafan::onnx::save(Path::new(RESULTS).join("untrained.onnx"), [images], [("logits", logits)])?;
    if flags.contains(&"--untrained".into()) {
        return Ok(());
    }

    // `Fit` compiles a step of training from it.
    let device =
        Cpu::default().precision(if flags.is_empty() { Precision::F32 } else { Precision::Bf16 });
    let fit = Fit::new(&train).epochs(epochs).batch_size(64);
    fit.run(&Objective::new([images, labels], loss), &Adam::new(1e-3), &weights, &device)?;

    // A few hundred images show what range each layer's 8 bits must cover.
    let sample = train.batches(500)?.next().ok_or("there are no images")?;
    let small =
        Quantizer::new([images], [logits]).calibrate([("images", &sample[0])], Cpu::default())?;
    println!("{}", small.report);
    save(images, small.outputs[0])?;

    let [float, int8] =
        [logits, small.outputs[0]].map(|logits| score(images, labels, logits, &test));
    let (float, int8) = (float?, int8?);
    println!("test accuracy: {float:.1}% in float, {int8:.1}% in int8");
    match (float >= goal, int8 >= float - 1.0) {
        (false, _) => Err(format!("the goal was {goal}%").into()),
        (_, false) => Err("8 bits should cost less than a point".into()),
        _ => Ok(()),
    }
}

/// The percentage of images that get the right label.
fn score<'g>(
    images: Var<'g>,
    labels: Var<'g>,
    logits: Var<'g>,
    data: &Dataset<[Tensor; 2]>,
) -> Result<f64> {
    let hits = is_correct(logits, labels).cast(I64).sum(..);
    let mut count = logits.graph().compile([images, labels], [hits]).on(Cpu::default())?;
    let mut right = 0;
    for [images, labels] in data.batches(100)? {
        let [hits] = count.run([&images, &labels])?;
        right += hits.item::<i64>()?;
    }
    Ok(100.0 * right as f64 / data.len() as f64)
}

fn save<'g>(images: Var<'g>, logits: Var<'g>) -> Result<(), Box<dyn Error>> {
    let (folder, outputs) = (Path::new(RESULTS).canonicalize()?, [("logits", logits)]);
    seafan::onnx::save(folder.join("int8.onnx"), [images], outputs)?;
    seafan::tflite::save(folder.join("int8.tflite"), [images], outputs, &Default::default())?;
    println!("wrote int8.onnx and int8.tflite in {}", folder.display());
    Ok(())
}
