//! Operations that combine or order the elements along axes.

use seafan_export::{before_broadcast, list, result_type};
use seafan_graph::primitives::{ArgSort, Combine, Cumulative, MatMul, Reduce};
use seafan_graph::{Keep, Op, Type, Var};
use seafan_tensor::DType;

use super::operator::{is_empty, operator};

pub(super) fn lower<'g>(op: &Op, operands: &[Var<'g>]) -> Option<Var<'g>> {
    let x = *operands.first()?;
    if let Some(reduction) = op.get() {
        reduce(reduction, x)
    } else if let Some(&Cumulative { combine, axis }) = op.get() {
        Some(match combine {
            _ if is_empty(&x.shape()) => x,
            Combine::Sum => operator("CumSum").of(&[x, x.graph().size(axis)]),
            _ => running_product(x, axis as isize),
        })
    } else if let Some(sort) = op.get() {
        Some(sorting_positions(sort, x))
    } else if op.is::<MatMul>() {
        let Type { dtype, shape, .. } = result_type(&**op, operands)?;
        Some(match operands.iter().any(|operand| is_empty(&operand.shape())) {
            true => x.graph().full(dtype, shape, 0),
            false => operator("MatMul").shaped(shape, &before_broadcast(operands, 2)),
        })
    } else {
        None
    }
}

fn reduce<'g>(reduction: &Reduce, x: Var<'g>) -> Option<Var<'g>> {
    let (Reduce { combine, axes }, shape) = (reduction, result_type(reduction, &[x])?.shape);
    if is_empty(&x.shape()) {
        return Some(x.graph().full(x.dtype(), shape, combine.identity(x.dtype())));
    }
    let name = match combine {
        Combine::Sum => "ReduceSum",
        Combine::Product => "ReduceProd",
        Combine::Max => "ReduceMax",
        Combine::Min => "ReduceMin",
    };
    let reduced = operator(name).shaped(shape, &[x, list(x, axes.clone())]);
    let drops_nan = matches!(combine, Combine::Max | Combine::Min) && x.dtype().is_float();
    Some(if drops_nan { reduced + only_nans(x).sum(Keep(&axes[..])) } else { reduced })
}

/// NaN where `x` is, and elsewhere zero. Their sum restores the NaN that a comparison drops.
pub(super) fn only_nans(x: Var<'_>) -> Var<'_> {
    x.is_nan().select(x, 0)
}

fn running_product(x: Var<'_>, axis: isize) -> Var<'_> {
    let (g, factors) = (x.graph(), x.transpose(0, axis));
    let one = g.full(x.dtype(), &factors.shape()[1..], 1);
    let (_, products) = g.scan(&[one], &[factors], |product, factor| {
        let next = product[0] * factor[0];
        (vec![next], vec![next])
    });
    products[0].transpose(0, axis)
}

fn sorting_positions<'g>(&ArgSort { axis, descending }: &ArgSort, x: Var<'g>) -> Var<'g> {
    let positions = Type::new(DType::I64, x.shape());
    if is_empty(&positions.shape) {
        return x.graph().full(DType::I64, x.shape(), 0);
    }
    let sort = |keys: Var<'g>| {
        let top = operator("TopK").with("axis", axis).with("largest", descending);
        top.giving(vec![keys.ty(), positions.clone()], &[keys, list(x, [&x.shape()[axis]])])[1]
    };
    if !x.dtype().is_float() {
        return sort(x);
    }
    // ONNX gives NaN no place in the order. Its sort is stable, so a second one can.
    let (axis, by_value) = (axis as isize, sort(x.is_nan().select(0, x)));
    by_value.gather(axis, sort(x.is_nan().cast(DType::I32).gather(axis, by_value)))
}
