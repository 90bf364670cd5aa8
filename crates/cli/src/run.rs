//! `seafan run`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use seafan::onnx::Model;
use seafan::prelude::{Device, Graph, Program, Tensor};
use seafan::tensor::files;

use crate::device::DeviceOptions;
use crate::inputs::{ModelAndInputs, Tensors};
use crate::output;

/// Computes a model's outputs
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    source: ModelAndInputs,
    /// Where the outputs go: a .npz or .safetensors file, or .npy if there is only one
    #[arg(short, long, value_name = "FILE", value_parser = output::tensor_file)]
    output: PathBuf,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let (model, inputs) = self.source.load()?;
        output::protect(&self.output, &model, self.source.paths())?;
        let mut program = compile(&model, &inputs, &*self.device.open()?)?;
        Ok(files::save(&self.output, &named_outputs(&model, program.run_named(&inputs)?))?)
    }
}

/// The program from the model's inputs to its outputs.
pub fn compile(model: &Model, inputs: &Tensors, device: &dyn Device) -> Result<Program> {
    let g = Graph::new();
    let imported = model.build_for(&g, inputs)?;
    Ok(g.compile(imported.inputs(), imported.outputs()).on(device)?)
}

pub fn named_outputs(model: &Model, outputs: &[Tensor]) -> Tensors {
    model.outputs().iter().map(|port| port.name.clone()).zip(outputs.iter().cloned()).collect()
}
