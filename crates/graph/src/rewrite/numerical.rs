//! Rewrites to forms that lose less precision. They run before differentiation, so the gradient
//! gains too.

use super::algebra::is;
use crate::composites::{LogSoftmax, Softmax};
use crate::primitives::Elementwise::{self, Abs, Add, Exp, Log, Log1p, Neg, Sigmoid, Sub};
use crate::{Op, Var};

/// The operands of `function`, if that is what yields `var`.
pub(super) fn operands_of(function: Elementwise, var: Var<'_>) -> Option<Vec<Var<'_>>> {
    var.producer().filter(|(own, _)| function == *own).map(|(_, operands)| operands)
}

pub(super) fn stabilize<'g>(op: &Op, operands: &[Var<'g>]) -> Option<Var<'g>> {
    match (*op.get()?, operands) {
        (Log, &[x]) => logarithm(x),
        (Log1p, &[x]) => softplus(operands_of(Exp, x)?[0]),
        (Sub, &[x, one]) if is(one, 1.0) => Some(operands_of(Exp, x)?[0].expm1()),
        (Sub, &[one, x]) if is(one, 1.0) => Some(-operands_of(Exp, x)?[0].expm1()),
        (Add, &[x, minus_one]) if is(minus_one, -1.0) => Some(operands_of(Exp, x)?[0].expm1()),
        _ => None,
    }
}

/// `log1p(exp(-|x|))` is stable already. It is also what softplus expands to, so raising it would
/// never end.
fn softplus(exponent: Var<'_>) -> Option<Var<'_>> {
    let stable = operands_of(Neg, exponent).is_some_and(|own| operands_of(Abs, own[0]).is_some());
    (!stable).then(|| exponent.softplus())
}

fn logarithm(x: Var<'_>) -> Option<Var<'_>> {
    if let Some((Softmax(axis), operands)) = x.producer() {
        return Some(operands[0].apply(LogSoftmax(axis)));
    }
    let (function, operands) = x.producer::<Elementwise>()?;
    match (function, &operands[..]) {
        (Sigmoid, &[logit]) => Some(-(-logit).softplus()),
        (Add, &[one, rest] | &[rest, one]) if is(one, 1.0) => Some(rest.log1p()),
        (Sub, &[one, rest]) if is(one, 1.0) => Some(match operands_of(Sigmoid, rest) {
            Some(logit) => -logit[0].softplus(),
            None => (-rest).log1p(),
        }),
        _ => None,
    }
}
