//! `seafan run`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use seafan::prelude::{Device, Graph, Program, Tensor};
use seafan::tensor::files;

use crate::device::DeviceOptions;
use crate::inputs::{ModelAndInputs, Tensors};
use crate::model::Model;
use crate::output;

/// Computes a model's outputs
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    job: Job,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        self.job.execute(|model, inputs, device| {
            Ok(named_outputs(model, compile(model, inputs, device)?.run_named(inputs)?))
        })
    }
}

// The options of a subcommand that makes a file of tensors from a model and its inputs.
#[derive(Args)]
pub struct Job {
    #[command(flatten)]
    source: ModelAndInputs,
    /// Where the results go, under the model's names: .npz, .safetensors, or .npy for just one
    #[arg(short, long, value_name = "FILE", value_parser = output::tensor_file)]
    output: PathBuf,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Job {
    pub fn execute(
        self,
        compute: fn(&Model, &Tensors, &dyn Device) -> Result<Tensors>,
    ) -> Result<()> {
        let (model, inputs) = self.source.load()?;
        output::protect(&self.output, &model, self.source.paths())?;
        Ok(files::save(&self.output, &compute(&model, &inputs, &*self.device.open()?)?)?)
    }
}

/// The program from the model's inputs to its outputs.
pub fn compile(model: &Model, inputs: &Tensors, device: &dyn Device) -> Result<Program> {
    let g = Graph::new();
    let imported = model.build_for(&g, inputs)?;
    Ok(g.compile(imported.inputs(), imported.outputs()).on(device)?)
}

pub fn named_outputs(model: &Model, outputs: &[Tensor]) -> Tensors {
    model.named(outputs).map(|(name, output)| (name.clone(), output.clone())).collect()
}
