//! Inputs for the subcommands that can make up their own.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use fastrand::Rng;
use seafan::graph::{Bindings, Dim, Shape};
use seafan::model::{Model, Port, Tensors};
use seafan::tensor::Scalar;
use seafan::{DType, Tensor};

use crate::inputs::{self, ModelAndInputs};
use crate::loss::LossKind;
use crate::terminal::say;

/// The most pictures of a folder that are one batch.
const PICTURES: usize = 32;

#[derive(Args)]
pub struct Sample {
    #[command(flatten)]
    pub source: ModelAndInputs,
    /// A free size of the random inputs that stand in for --inputs. May be repeated [default: 1]
    ///
    /// A first size that the file doesn't name follows `batch`.
    #[arg(long, value_name = "NAME=N", value_parser = named_size, conflicts_with = "inputs")]
    size: Vec<(String, u32)>,
    /// The seed of those random inputs
    ///
    /// Floats are uniform from -1 to 1. Booleans, and inputs with `mask` in their name, are all ones.
    /// 8-bit integers are uniform over all their codes, and other integers are zero.
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "inputs")]
    seed: u64,
}

fn named_size(text: &str) -> Result<(String, u32)> {
    let (name, size) = text.rsplit_once('=').context("it should be NAME=N, such as batch=8")?;
    Ok((name.into(), size.parse()?))
}

impl Sample {
    pub fn is_random(&self) -> bool {
        self.source.inputs.is_empty()
    }

    /// Whether the user has said anything about the inputs' sizes.
    pub fn is_chosen(&self) -> bool {
        !self.is_random() || !self.size.is_empty()
    }

    /// The tensors in the user's files, or else random ones. With a loss, a table gives its target.
    pub fn inputs(&self, model: &Model, loss: Option<LossKind>) -> Result<Tensors> {
        let ModelAndInputs { tables, inputs: files, .. } = &self.source;
        let given = inputs::read(
            &mut inputs::reader(model, tables.sampling(PICTURES), loss, files)?,
            files,
        )?;
        if let Some((size, batch)) = model.first_batch(&given.tensors, &given.from_tables)? {
            say(&format!("  using the first batch, of the model's fixed size {size}"));
            return Ok(batch);
        }
        if !self.is_random() {
            return Ok(given.tensors);
        }
        let (mut sizes, mut rng) = (self.sizes(model)?, Rng::with_seed(self.seed));
        let input = |port: &Port| {
            let (Some(dtype), Some(shape)) = (port.dtype, &port.shape) else {
                bail!("the file doesn't give the type or rank of {port}: pass --inputs")
            };
            let tensor = random(&port.name, dtype, &shape.map(|dim| sizes.apply(dim)), &mut rng);
            Ok((port.name.clone(), tensor?))
        };
        model.inputs().iter().map(input).collect()
    }

    fn sizes(&self, model: &Model) -> Result<Bindings> {
        let shapes = model.inputs().iter().flat_map(|port| &port.shape);
        let free: BTreeSet<&str> =
            shapes.flat_map(|shape| shape.iter()).flat_map(Dim::name).collect();
        let mut sizes = Bindings::default();
        let chosen: BTreeMap<_, _> =
            self.size.iter().map(|(name, size)| (&**name, *size)).collect();
        for name in chosen.keys() {
            ensure!(free.contains(name), "there is no free size `{name}`. The model has {free:?}");
        }
        for name in free {
            // A first size that the file doesn't name follows the batch.
            let size = chosen.get(name).or(chosen.get("batch").filter(|_| name.ends_with(".0")));
            sizes.set(name, size.map_or(1, |&size| size as usize));
        }
        Ok(sizes)
    }
}

/// Floats are uniform from -1 to 1, and bytes over all their codes. A mask hides nothing, and other
/// integers are zero, which is a valid index into anything.
pub fn random(name: &str, dtype: DType, shape: &Shape, rng: &mut Rng) -> Result<Tensor> {
    let sizes = shape.sizes().with_context(|| format!("the shape of `{name}` is open: {shape}"))?;
    let is_mask = dtype == DType::Bool || name.to_lowercase().contains("mask");
    let element = |_| match dtype.is_float() && !is_mask {
        true => Scalar::Float(2.0 * rng.f64() - 1.0),
        false if dtype.size() == 1 && !is_mask => Scalar::Int(rng.i8(..).into()).cast(dtype),
        false => Scalar::Int(is_mask.into()),
    };
    Tensor::from_scalars(dtype, sizes, element).with_context(|| format!("cannot make `{name}`"))
}
