//! `seafan grad`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use seafan::Graph;
use seafan::onnx::Role;
use seafan::tensor::files;

use crate::device::DeviceOptions;
use crate::inputs::ModelAndInputs;
use crate::output;

/// Computes the gradient of the sum of the first output, for each float input and each weight
#[derive(Args)]
pub struct Grad {
    #[command(flatten)]
    source: ModelAndInputs,
    /// Where the gradients go, under the model's names: a .npz or .safetensors file
    #[arg(short, long, value_name = "FILE", value_parser = output::tensor_file)]
    output: PathBuf,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Grad {
    pub fn execute(self) -> Result<()> {
        let (model, inputs) = self.source.load()?;
        output::protect(&self.output, &model, self.source.paths())?;
        let g = Graph::new();
        let imported = model.build_for(&g, &inputs)?;
        let first = imported.outputs().first().context("the model has no output")?.check()?;
        ensure!(first.dtype().is_float(), "{} has no gradient: it is no float", model.outputs()[0]);

        // A weight that is also given as an input is that input here.
        let weights = model.weights().iter().filter(|weight| weight.role == Role::Trainable);
        let weights = weights.map(|weight| weight.state.name());
        let (names, leaves): (Vec<_>, Vec<_>) = (inputs.keys().map(String::as_str))
            .map(|name| (name, imported.tensor(name)))
            .filter(|(_, input)| input.dtype().is_float())
            .chain(
                weights
                    .filter(|name| !inputs.contains_key(*name))
                    .map(|name| (name, imported.tensor(name))),
            )
            .map(|(name, leaf)| (name.to_owned(), leaf))
            .unzip();
        let gradients = first.sum(..).grads(&leaves);
        let mut program = g.compile(imported.inputs(), gradients).on(&*self.device.open()?)?;
        let gradients = program.run_named(&inputs)?.iter().cloned();
        Ok(files::save(&self.output, &names.into_iter().zip(gradients).collect())?)
    }
}
