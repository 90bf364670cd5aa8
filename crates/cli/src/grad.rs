//! `seafan grad`.

use anyhow::{Context, Result, ensure};
use clap::Args;
use seafan::graph::Node;
use seafan::graph::quantized::{Dequantize, Quantize, Quantized};
use seafan::prelude::{DType, Device, Graph, Tensor};
use seafan::tensor::files;

use crate::inputs::Tensors;
use crate::model::Model;
use crate::run::Job;

/// Computes the gradient of the sum of the first output, for each float input and each weight
#[derive(Args)]
pub struct Grad {
    #[command(flatten)]
    job: Job,
}

impl Grad {
    pub fn execute(self) -> Result<()> {
        let (model, inputs, device) = self.job.open()?;
        Ok(files::save(&self.job.output, &gradients(&model, &inputs.tensors, &*device)?)?)
    }
}

fn gradients(model: &Model, inputs: &Tensors, device: &dyn Device) -> Result<Tensors> {
    let g = Graph::new();
    let imported = model.build_for(&g, inputs)?;
    let first = imported.outputs().first().context("the model has no output")?.check()?;
    ensure!(first.dtype().is_float(), "{} has no gradient: it is no float", model.outputs()[0]);

    let floats = inputs.iter().filter(|(_, input)| input.dtype().is_float());
    let weights = model.trainable();
    let names: Vec<&str> =
        floats.map(|(name, _)| &**name).chain(weights.map(|weight| weight.state.name())).collect();
    let leaves: Vec<_> = names.iter().map(|name| imported.tensor(name)).collect();
    let total = first.sum(..);
    if total.grads_if_any(&leaves).iter().all(Option::is_none) {
        ensure!(
            !g.function(&imported.inputs(), &[first], &[])?.any_node(&is_quantized),
            "`{}` has no gradient: the model is quantized, and integer arithmetic cuts this output \
             off from every float input and weight. Use the float model",
            model.outputs()[0].name
        );
    }
    let wide = total.grads(&leaves).into_iter().map(|own| own.widened().unwrap_or(own));
    let mut program = g.compile(imported.inputs(), wide).on(device)?;
    let gradients = program.run_named(inputs)?.iter().zip(leaves);
    let gradients = gradients.map(|(gradient, leaf)| narrowed(gradient, leaf.dtype()));
    names.into_iter().zip(gradients).map(|(name, own)| Ok((name.into(), own?))).collect()
}

/// A gradient in the type of its tensor, unless that would make some of it infinite.
fn narrowed(gradient: &Tensor, dtype: DType) -> Result<Tensor> {
    let infinities = |all: &Tensor| all.scalars().filter(|own| own.to_f64().is_infinite()).count();
    let narrow = gradient.cast(dtype)?;
    let fits = dtype == gradient.dtype() || infinities(&narrow) == infinities(gradient);
    Ok(if fits { narrow } else { gradient.clone() })
}

fn is_quantized(Node { op, .. }: &Node) -> bool {
    op.is::<Quantize>() || op.is::<Dequantize>() || op.is::<Quantized>()
}
