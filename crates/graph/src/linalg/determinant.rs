//! Determinants.

use seafan_tensor::DType;

use super::lu::Factored;
use super::solve::factored;
use super::{epsilon, matrices, square_side};
use crate::operation::exactly;
use crate::{Backward, Check, Keep, Operation, Type, Var};

/// One number for each square matrix.
fn numbers(operands: &[&Type]) -> Check<Type> {
    let [a] = exactly(operands)?;
    square_side(a).map(|_| matrices(a, 1, 1))
}

fn pivots(factors: Factored<'_>) -> Var<'_> {
    factors.triangles.diagonal().unsqueeze(-2)
}

/// It multiplies in `f64`, so that `f32` overflows only if the result does.
fn signed_product(factors: Factored<'_>) -> Var<'_> {
    pivots(factors).cast(DType::F64).product(Keep(-1)).cast(factors.sign.dtype()) * factors.sign
}

/// The determinant of each matrix.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Determinant;

impl Operation for Determinant {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        Ok(vec![numbers(operands)?])
    }

    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        Some(vec![signed_product(Factored::new(*operands.first()?))])
    }

    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        Ok(vec![Some(at.operands[0].apply(Cofactors) * at.gradient(0))])
    }
}

/// The gradient of the determinant, which a singular matrix has too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Cofactors;

/// What stands for the pivots of a matrix of zeros.
const LEAST_PIVOT: f64 = 1e-30;

impl Operation for Cofactors {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        exactly(operands).map(|[a]| vec![a.clone()])
    }

    /// The determinant times the inverse, of a matrix whose zero pivots have moved by one rounding.
    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        let a = *operands.first()?;
        let (mut factors, eye) = (Factored::new(a), a.graph().eye(DType::Bool, a.dim(-1)));
        let small = (a.abs().max(Keep([-2, -1])) * epsilon(a.dtype())).maximum(LEAST_PIVOT);
        factors.triangles = (eye & factors.triangles.equal(0)).select(small, factors.triangles);
        let turned = factors.solve(eye.cast(a.dtype()).broadcast_to(a.shape()), true);
        let determinant = signed_product(factors);
        Some(vec![determinant.equal(0).select(0, turned * determinant)])
    }

    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let (turned, cofactors, d) = (at.operands[0].inverse().t(), at.results[0], at.gradient(0));
        let along = (d * cofactors).sum(Keep([-2, -1]));
        Ok(vec![Some(turned * along - turned.matmul(d.t()).matmul(cofactors))])
    }
}

/// Gives the sign of the determinant, and the logarithm of its magnitude.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogDeterminant;

impl Operation for LogDeterminant {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        Ok(vec![numbers(operands)?; 2])
    }

    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        let (factors, is_singular) = factored(*operands.first()?);
        let sign = pivots(factors).sign().product(Keep(-1)) * factors.sign;
        let kept = (!is_singular).cast(sign.dtype());
        Some(vec![sign * kept, pivots(factors).abs().log().sum(Keep(-1)) + kept.log()])
    }

    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        Ok(vec![at.gradients[1].map(|d| at.operands[0].inverse().t() * d)])
    }
}

impl<'g> Var<'g> {
    /// The determinant of each matrix. That of a singular one may be a rounding error away from 0,
    /// and has one derivative: the second is NaN.
    #[track_caller]
    pub fn determinant(self) -> Var<'g> {
        self.on_matrices("determinant", |a| Ok([a.apply(Determinant).squeeze(-1).squeeze(-1)]))[0]
    }

    /// The sign of each determinant, and the logarithm of its magnitude. They are 0 and -∞ for a
    /// matrix that is [singular to working precision](Var::solve).
    #[track_caller]
    pub fn log_determinant(self) -> [Var<'g>; 2] {
        self.on_matrices("log_determinant", |a| {
            let results = a.graph().apply(LogDeterminant, &[a]);
            Ok([0, 1].map(|index| results.get(index).squeeze(-1).squeeze(-1)))
        })
    }
}
