//! Random draws, which all come from the model's source.

use seafan_graph::{Check, Random, Shape, Var, ensure};
use seafan_tensor::DType;

use crate::import::Node;
use crate::views::scalar;

operators! { |n|
    "Dropout" ["ratio", "seed"] => dropout(n)?;
    "RandomUniform" ["dtype", "high", "low", "seed", "shape"] => uniform(n, dtype(n, DType::F32)?, n.required("shape", Node::counts)?.into())?;
    "RandomUniformLike" ["dtype", "high", "low", "seed"] => uniform(n, dtype(n, n.input(0)?.dtype())?, n.input(0)?.shape())?;
    "RandomNormal" ["dtype", "mean", "scale", "seed", "shape"] => normal(n, dtype(n, DType::F32)?, n.required("shape", Node::counts)?.into())?;
    "RandomNormalLike" ["dtype", "mean", "scale", "seed"] => normal(n, dtype(n, n.input(0)?.dtype())?, n.input(0)?.shape())?;
    "Bernoulli" ["dtype", "seed"] => source(n)?.bernoulli(n.input(0)?).cast(dtype(n, n.input(0)?.dtype())?);
    "Multinomial" ["dtype", "sample_size", "seed"] => multinomial(n)?;
}

fn dtype(n: &Node<'_, '_>, default: DType) -> Check<DType> {
    Ok(n.dtype("dtype")?.unwrap_or(default))
}

/// `seed` is an integer in `Dropout`, and a float in the others.
fn source(n: &Node<'_, '_>) -> Check<Random> {
    let bits = n.int("seed").map(|seed| seed.map(|seed| seed as u64));
    let seed = bits.or_else(|_| n.float("seed").map(|seed| seed.map(f64::to_bits)))?;
    Ok(seed.map_or_else(|| n.random().clone(), |seed| n.random().with_seed(seed)))
}

fn uniform<'g>(n: &Node<'_, 'g>, dtype: DType, shape: Shape) -> Check<Var<'g>> {
    let (low, high) = (n.float_or("low", 0.0)?, n.float_or("high", 1.0)?);
    Ok(source(n)?.uniform(n.g, dtype, shape) * (high - low) + low)
}

fn normal<'g>(n: &Node<'_, 'g>, dtype: DType, shape: Shape) -> Check<Var<'g>> {
    Ok(source(n)?.normal(n.g, dtype, shape) * n.float_or("scale", 1.0)?
        + n.float_or("mean", 0.0)?)
}

/// The result and the mask. Only the input `training_mode`, from opset 12 on, turns it on.
fn dropout<'g>(n: &Node<'_, 'g>) -> Check<[Var<'g>; 2]> {
    let (g, x, random) = (n.g, n.input(0)?, source(n)?);
    let ratio = n.optional(1)?.unwrap_or(g.scalar(DType::F32, n.float_or("ratio", 0.5)?));
    let kept = || [x, g.full(if n.opset < 10 { x.dtype() } else { DType::Bool }, x.shape(), 1)];
    let Some(training) = n.optional(2)?.map(scalar) else { return Ok(kept()) };
    let known = ratio.as_uniform().map(|ratio| ratio.to_f64());
    let mode = training.as_uniform().map(|flag| flag.to_i128() != 0);
    if mode == Some(false) || known == Some(0.0) {
        return Ok(kept());
    }
    ensure!(
        known.is_none_or(|ratio| (0.0..1.0).contains(&ratio)),
        "the ratio must be at least 0 and below 1"
    );
    let ratio = scalar(ratio).widened()?;
    let dropped = || {
        let mask = random.uniform(g, DType::F32, x.shape()).greater_equal(ratio.cast(DType::F32));
        [mask.select(x * (1 / (1 - ratio)).retyped(x.dtype()), 0), mask]
    };
    Ok(if mode.is_some() { dropped() } else { g.cond(training, dropped, kept) })
}

fn multinomial<'g>(n: &Node<'_, 'g>) -> Check<Var<'g>> {
    let (logits, samples) = (n.input(0)?, n.count("sample_size")?.unwrap_or(1));
    ensure!(logits.rank() == 2, "it takes [batch, classes]");
    Ok(source(n)?.categorical_many(logits, samples).cast(dtype(n, DType::I32)?))
}
