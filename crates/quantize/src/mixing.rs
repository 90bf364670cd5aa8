//! Tells whether a model computes the same when its rows come in several batches.
//!
//! It tries, since a proof would fail on a detector, whose sample no memory holds at once.

use seafan_graph::{Device, Result};
use seafan_tensor::Tensor;

use crate::plan::Plan;
use crate::probe::Probe;

/// How far rounding may move a sum of squares, relative to it.
const TOLERANCE: f64 = 1e-4;

/// Whether any output, or any tensor that gets codes, has other values for two batches than for
/// their rows together. A model that fails on so few rows needs them all too.
pub(crate) fn mixes_rows(
    plan: &Plan,
    [first, second, both]: [&[Tensor]; 3],
    device: &dyn Device,
) -> Result<bool> {
    let values = Vec::from_iter(plan.measured().iter().chain(plan.function.outputs()).copied());
    let mut probe = Probe::new(&plan.function, &values, &[], device)?;
    let summaries = [first, second, both]
        .map(|batch| probe.run(batch)?.iter().map(summary).collect::<Result<Vec<_>>>());
    let [Ok(first), Ok(second), Ok(both)] = summaries else { return Ok(true) };
    let agree = |a: Summary, b: Summary| a.0 == b.0 && (a.1 - b.1).abs() <= TOLERANCE * a.1;
    // A tensor that has no rows is the same for any batch.
    let is_apart = |((a, b), both): ((Summary, Summary), Summary)| {
        agree(both, (a.0 + b.0, a.1 + b.1)) || agree(both, a) && agree(both, b)
    };
    Ok(!first.into_iter().zip(second).zip(both).all(is_apart))
}

/// The number of elements and the sum of their squares, neither of which depends on their order.
type Summary = (usize, f64);

fn summary(tensor: &Tensor) -> Result<Summary> {
    let finite = tensor.as_slice::<f32>()?.iter().filter(|value| value.is_finite());
    Ok((tensor.len(), finite.map(|&value| f64::from(value).powi(2)).sum()))
}
