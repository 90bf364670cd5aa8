//! `seafan grad`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use seafan::onnx::{Model, Role};
use seafan::prelude::{Device, Graph};

use crate::inputs::Tensors;
use crate::run::Job;

/// Computes the gradient of the sum of the first output, for each float input and each weight
#[derive(Args)]
pub struct Grad {
    #[command(flatten)]
    job: Job,
}

impl Grad {
    pub fn execute(self) -> Result<()> {
        self.job.execute(gradients)
    }
}

fn gradients(model: &Model, inputs: &Tensors, device: &dyn Device) -> Result<Tensors> {
    let g = Graph::new();
    let imported = model.build_for(&g, inputs)?;
    let first = imported.outputs().first().context("the model has no output")?.check()?;
    ensure!(first.dtype().is_float(), "{} has no gradient: it is no float", model.outputs()[0]);

    let floats = inputs.iter().filter(|(_, input)| input.dtype().is_float());
    let weights = model.weights().iter().filter(|weight| weight.role == Role::Trainable);
    let names: Vec<&str> =
        floats.map(|(name, _)| &**name).chain(weights.map(|weight| weight.state.name())).collect();
    let leaves: Vec<_> = names.iter().map(|name| imported.tensor(name)).collect();
    let mut program = g.compile(imported.inputs(), first.sum(..).grads(&leaves)).on(device)?;
    let gradients = program.run_named(inputs)?.iter().cloned();
    Ok(names.into_iter().map(String::from).zip(gradients).collect())
}
