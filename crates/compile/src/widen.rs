//! Makes `f16` and `bf16` storage types: arithmetic on them happens in `f32`.

use seafan_graph::primitives::{Conv, Cumulative, Elementwise, MatMul, Pool, Reduce, Scatter};
use seafan_graph::{Function, Result, Var};
use seafan_tensor::DType;

fn is_half(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Puts casts around each operation that computes on 16-bit floats. They fuse away.
pub fn widen_halves(function: &Function) -> Result<Function> {
    if !function.any_node(&|node| node.types.iter().any(|ty| is_half(ty.dtype))) {
        return Ok(function.clone());
    }
    function.rewrite(&mut |g, op, operands| {
        let half = operands.iter().map(|operand| operand.dtype()).find(|&dtype| is_half(dtype))?;
        let computes = op.is::<Elementwise>()
            || op.is::<Reduce>()
            || op.is::<Cumulative>()
            || op.is::<Scatter>()
            || op.is::<MatMul>()
            || op.is::<Conv>()
            || op.is::<Pool>();
        computes.then(|| {
            convert(
                &g.apply(op.clone(), &convert(operands, half, DType::F32)).all(),
                DType::F32,
                half,
            )
        })
    })
}

fn convert<'g>(vars: &[Var<'g>], from: DType, to: DType) -> Vec<Var<'g>> {
    vars.iter().map(|&var| if var.dtype() == from { var.cast(to) } else { var }).collect()
}
