//! Computes what follows from weights and constants alone, whatever its size.

use rustc_hash::FxHashMap;
use seafan_export::{result_types, source};
use seafan_graph::primitives::{Broadcast, Control, DefineSize, Iota, Read, Transpose};
use seafan_graph::quantized::{Dequantize, Encoding};
use seafan_graph::{Function, Graph, Op, Operation, Result, State, Type, Var};
use seafan_tensor::Tensor;

/// The most elements that a repeated constant is spelled out to.
const MOST_REPEATS: usize = 1 << 20;

/// The fewest codes that are worth keeping in place of their floats.
const LEAST_STORED: usize = 1024;

/// The function with each state's present value as a constant.
pub(super) fn frozen(function: &Function) -> Result<Function> {
    let states: Vec<State> = function.states().cloned().collect();
    let values: FxHashMap<&State, Tensor> = states.iter().zip(State::get_all(&states)?).collect();
    function.rewrite(&mut |g, op, _| {
        let Read(state) = op.get()?;
        Some(vec![g.constant(values.get(state)?.clone())])
    })
}

pub(super) fn is_constant(var: Var<'_>) -> bool {
    source(var).as_constant().is_some()
}

fn value(var: Var<'_>) -> Option<Tensor> {
    var.as_constant().or_else(|| repeated(&source(var).as_constant()?, &var.ty()))
}

/// A constant broadcast to this type, unless that is large or has free sizes.
pub(super) fn repeated(tensor: &Tensor, ty: &Type) -> Option<Tensor> {
    ty.count().filter(|&count| count <= MOST_REPEATS)?;
    Broadcast(ty.shape.clone()).evaluate(&[tensor], std::slice::from_ref(ty)).ok()?.pop()
}

/// Large weights that are stored as codes stay so, and are dequantized as the model runs.
fn is_stored(op: &Op, operands: &[Var<'_>]) -> bool {
    let is_large = |codes: Tensor| codes.dtype().size() == 1 && codes.len() >= LEAST_STORED;
    op.is::<Dequantize>() && operands[0].as_constant().is_some_and(is_large)
}

/// Transposes the codes of stored weights, in place of their floats.
fn transposed_codes<'g>(op: &Op, operands: &[Var<'g>]) -> Option<Var<'g>> {
    let (Transpose(order), (Dequantize(encoding), codes)) = (op.get()?, operands[0].producer()?);
    let moved = Encoding::of(codes[0].encoded(&encoding).permute(&order[..])).ok()?;
    let codes = fold(codes[0].graph(), op, &codes)?[0];
    Some(codes.apply(Dequantize(moved)))
}

pub(super) fn fold<'g>(g: &'g Graph, op: &Op, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
    if is_stored(op, operands) {
        return None;
    } else if let Some(weights) = transposed_codes(op, operands) {
        return Some(vec![weights]);
    }
    let stays = op.is::<Broadcast>() || op.is::<Control>() || op.is::<DefineSize>();
    let is_leaf = operands.is_empty() && !op.is::<Iota>();
    if stays || is_leaf || !operands.iter().all(|&operand| is_constant(operand)) {
        return None;
    }
    let mut is_bound = true;
    op.map_sizes(&mut |size| {
        is_bound &= size.number().is_some();
        size.clone()
    });
    let types = result_types(&**op, operands).filter(|_| is_bound)?;
    let values: Vec<Tensor> = operands.iter().map(|&own| value(own)).collect::<Option<_>>()?;
    let results = op.evaluate(&Vec::from_iter(&values), &types).ok()?;
    Some(results.into_iter().map(|result| g.constant(result)).collect())
}
