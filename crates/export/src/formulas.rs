//! Operations that a format lacks, in the operators that both have.

use std::f64::consts::{LN_2, LN_10};

use seafan_graph::Var;
use seafan_graph::primitives::{CheckIndex, Elementwise};
use seafan_tensor::DType;

/// A function of one float in simpler ones, if the same formula serves both formats.
pub fn formula(function: Elementwise, x: Var<'_>) -> Option<Var<'_>> {
    use Elementwise::*;
    Some(match function {
        Flush => {
            let is_double = x.dtype() == DType::F64;
            let least = if is_double { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() };
            x.abs().less(least).select(0, x)
        }
        Expm1 => (x * 0.5).tanh() * (x.exp() + 1),
        Log2 => x.log() / LN_2,
        Log10 => x.log() / LN_10,
        // A step of Newton's method makes up for the rounding of the exponent.
        Cbrt => {
            let rough = x.abs().pow(1.0 / 3.0) * x.sign();
            (x.equal(0) | x.is_infinite()).select(x, rough - (rough - x / rough / rough) / 3)
        }
        Tan => x.sin() / x.cos(),
        Atanh => (x.log1p() - (-x).log1p()) * 0.5,
        _ => return None,
    })
}

/// The result of `check`, without the check: the operator that uses an index refuses a bad one.
pub fn unchecked_index<'g>(check: &CheckIndex, index: Var<'g>) -> Var<'g> {
    let index = index.cast(DType::I64);
    match check.negative_from_end {
        true => index.less(0).select(index + check.size.clone(), index),
        false => index,
    }
}
