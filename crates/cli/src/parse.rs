//! The values of options. A wrong one is refused as wrong usage, before any work.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use seafan::language::GgufType;
use seafan::tensor::files::has_extension;

/// The values of an option, each after its name and any help for it.
pub type Choices<T> = &'static [(&'static str, Option<&'static str>, T)];

pub fn one_of<T: Copy + Send + Sync>(choices: Choices<T>) -> impl TypedValueParser<Value = T> {
    let listed = choices.iter().map(|&(name, help, _)| PossibleValue::new(name).help(help));
    let value = |name: String| choices.iter().find(|own| own.0 == name).expect("it is listed").2;
    PossibleValuesParser::new(listed).map(value)
}

/// The types of GGUF files.
pub fn gguf_type() -> impl TypedValueParser<Value = GgufType> {
    PossibleValuesParser::new(GgufType::ALL.map(GgufType::name)).try_map(|name| name.parse())
}

pub fn positive(text: &str) -> Result<usize> {
    let number = text.parse()?;
    ensure!(number > 0, "it must be at least 1");
    Ok(number)
}

pub fn share(text: &str) -> Result<f64> {
    let number = text.parse()?;
    ensure!((0.0..1.0).contains(&number), "it must be at least 0 and below 1");
    Ok(number)
}

pub fn not_negative(text: &str) -> Result<f64> {
    let number = text.parse()?;
    ensure!((0.0..f64::INFINITY).contains(&number), "it must be finite and at least 0");
    Ok(number)
}

pub fn bytes(text: &str) -> Result<usize> {
    Ok(parse_size::parse_size(text)?.try_into()?)
}

pub fn seconds(text: &str) -> Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse()?)?)
}

/// The name of a file to write tensors to.
pub fn tensor_file(text: &str) -> Result<PathBuf> {
    let known = has_extension(text.as_ref(), &["npz", "safetensors", "npy", "csv"]);
    ensure!(known, "its name should end in .npz, .safetensors, .npy or .csv");
    Ok(text.into())
}

pub fn svg_file(text: &str) -> Result<PathBuf> {
    ensure!(has_extension(text.as_ref(), &["svg"]), "its name should end in .svg");
    Ok(text.into())
}

/// The name of a file to write a model to.
pub fn model_file(text: &str) -> Result<PathBuf> {
    let known = has_extension(text.as_ref(), &["onnx", "tflite", "gguf"]);
    ensure!(known, "its name should end in .onnx, .tflite or .gguf");
    Ok(text.into())
}
