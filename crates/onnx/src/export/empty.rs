//! Tensors of no elements and loops of no rounds, which ONNX Runtime often gets wrong.

use seafan_export::result_types;
use seafan_graph::primitives::{Constant, Control, Flow, OpenSize};
use seafan_graph::{Graph, Op, Type, Var};
use seafan_tensor::{DType, Tensor};

use super::elementwise::cast;
use super::operator::operator;

/// The results as constants, if all are known to be empty.
pub(super) fn constants<'g>(g: &'g Graph, op: &Op, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
    let empty = |ty: &Type| {
        let sizes = ty.shape.sizes().filter(|sizes| sizes.contains(&0) && !op.is::<Constant>())?;
        Some(g.constant(Tensor::zeros(ty.dtype, sizes).ok()?))
    };
    result_types(&**op, operands)?.iter().map(empty).collect()
}

/// Skips a scan when its length is zero.
pub(super) fn guard_scan<'g>(g: &'g Graph, op: &Op, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
    let control: &Control = op.get()?;
    let Flow::Scan { carried, length, .. } = &control.flow else { return None };
    // One that resizes its values goes out as a `Loop`, which may have no round.
    let is_doubtful = length.bounds().0 <= 0 && control.resized(operands.len()).is_empty();
    let mut types = result_types(&**op, operands).filter(|_| is_doubtful)?;
    OpenSize::fill(&control.open, &mut types, |_| 0.into());
    let result = |(index, ty): (usize, &Type)| match index < *carried {
        true => operator("Identity").shaped(&ty.shape, &[operands[index]]),
        false => g.full(ty.dtype, &ty.shape, 0),
    };
    let skipped = || types.iter().enumerate().map(result).collect();
    let scanned = || g.apply(op.clone(), operands).take(types.len());
    Some(g.cond_many(cast(g.size(length), DType::Bool), scanned, skipped))
}
