//! Linear systems, inverses and least squares.

use super::lu::Factored;
use super::triangular::{UPPER, pass_to_right_sides};
use super::{Qr, epsilon, matrices, row_numbers, signs, solution, square_side};
use crate::operation::exactly;
use crate::{Axis, Backward, Check, Keep, Operation, Passage, Type, Var};

/// Whether a change in the last bit of these `magnitudes` of its elements could make a matrix
/// singular. Rounding seldom leaves a pivot of exactly zero, so the pivots can't tell.
///
/// Two solves estimate Skeel's condition number, which the scales of rows and columns don't affect.
/// `solve` is told whether to use the transpose.
fn is_singular<'g>(magnitudes: Var<'g>, solve: impl Fn(Var<'g>, bool) -> Var<'g>) -> Var<'g> {
    let (ty, total) = (magnitudes.ty(), |x: Var<'g>| x.sum(Keep(-2)));
    let probe = (row_numbers(magnitudes) + 1).cast(ty.dtype).cos();
    let x = solve(probe.broadcast_to(matrices(&ty, magnitudes.dim(-2), 1).shape), false);
    let reach = (magnitudes * x.abs().t()).sum(Keep(-1));
    let error = total(solve(signs(x), true).abs() * reach) * epsilon(ty.dtype);
    !(error - total(x.abs())).less_equal(0)
}

/// The factors of square matrices, and which of those are singular to working precision.
pub(super) fn factored(a: Var<'_>) -> (Factored<'_>, Var<'_>) {
    let factors = Factored::new(a);
    (factors, is_singular(a.abs(), |b, transposed| factors.solve(b, transposed)))
}

/// Solves `a x = b`, or `aᵀ x = b`. Both read the same factors, so a gradient needs no new ones.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Solve {
    /// Whether it is the second.
    pub transposed: bool,
}

impl Operation for Solve {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        let [a, b] = exactly(operands)?;
        square_side(a)?;
        Ok(vec![solution(a, b)?])
    }

    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        let [a, b] = exactly(operands).ok()?;
        let (factors, is_singular) = factored(a);
        Some(vec![is_singular.select(f64::NAN, factors.solve(b, self.transposed))])
    }

    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let (other, x) = (Solve { transposed: !self.transposed }, at.results[0]);
        let for_b = at.graph().apply(other, &[at.operands[0], at.gradient(0)]).get(0);
        let for_a = if self.transposed { x.matmul(-for_b.t()) } else { (-for_b).matmul(x.t()) };
        Ok(vec![Some(for_a), Some(for_b)])
    }

    fn pass_axis(&self, axis: &Axis<'_>) -> Option<Passage> {
        pass_to_right_sides(axis, self.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Inverse;

impl Operation for Inverse {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        let [a] = exactly(operands)?;
        square_side(a).map(|side| vec![matrices(a, &side, &side)])
    }

    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        let a = *operands.first()?;
        Some(vec![a.solve(a.graph().eye(a.dtype(), a.dim(-1)))])
    }

    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let turned = at.results[0].t();
        Ok(vec![Some(-turned.matmul(at.gradient(0)).matmul(turned))])
    }

    fn pass_axis(&self, axis: &Axis<'_>) -> Option<Passage> {
        axis.before_matrices()?.through(Inverse)
    }
}

/// The pseudoinverse of matrices of full rank, times `b`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct LeastSquares;

/// Reflections err by a few last bits of a column's length, in any of its elements.
const REFLECTION_ERROR: f64 = 8.0;

impl Operation for LeastSquares {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        let [a, b] = exactly(operands)?;
        Ok(vec![solution(a, b)?])
    }

    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        let [a, b] = exactly(operands).ok()?;
        let is_wide = a.dim(-2).less_than(&a.dim(-1)) == Some(true);
        let factors = a.graph().apply(Qr, &[if is_wide { a.t() } else { a }]);
        let (r, q) = (factors.get(0), factors.get(1));
        let solve =
            |b, transposed| if transposed { UPPER.transposed(r, b) } else { UPPER.of(r, b) };
        let x = if is_wide { q.matmul(solve(b, true)) } else { solve(q.t().matmul(b), false) };
        let lengths = (r.abs().max(Keep(-2)) * REFLECTION_ERROR).broadcast_to(r.shape());
        Some(vec![is_singular(lengths, solve).select(f64::NAN, x)])
    }

    /// The second term vanishes unless the matrix is tall, and the third unless it is wide.
    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let ([a, b], x, d) = (exactly(at.operands)?, at.results[0], at.gradient(0));
        let (for_b, m, n) = (a.t().least_squares(d), a.dim(-2), a.dim(-1));
        let mut for_a = (-for_b).matmul(x.t());
        if n.less_than(&m) != Some(false) {
            for_a = for_a + (b - a.matmul(x)).matmul(a.least_squares(for_b).t());
        }
        if m.less_than(&n) != Some(false) {
            for_a = for_a + a.t().least_squares(x).matmul((d - a.t().matmul(for_b)).t());
        }
        Ok(vec![Some(for_a), Some(for_b)])
    }

    fn pass_axis(&self, axis: &Axis<'_>) -> Option<Passage> {
        pass_to_right_sides(axis, LeastSquares)
    }
}

impl<'g> Var<'g> {
    operations! { -> Var<'g>;
        /// The `x` for which each matrix times `x` is `b`. That is one vector, or matrices whose
        /// leading axes broadcast with these.
        ///
        /// A matrix that is singular to working precision gives NaN throughout. That is one whose
        /// condition number, with its rows and columns scaled well, is above 1 over the type's epsilon.
        fn solve(self, b: Var<'g>) => self.on_right_sides("solve", b, |a, b| {
            a.graph().apply(Solve { transposed: false }, &[a, b]).get(0)
        });
        /// The inverse of each matrix, or NaN where [`Var::solve`] gives that.
        fn inverse(self) => self.on_matrices("inverse", |a| Ok([a.apply(Inverse)]))[0];
        /// Like [`Var::solve`], for matrices of any shape: the `x` that comes nearest to `b` or, with
        /// more columns than rows, the shortest that meets it. A matrix that lacks full rank gives NaN.
        fn least_squares(self, b: Var<'g>) => self.on_right_sides("least_squares", b, |a, b| {
            a.graph().apply(LeastSquares, &[a, b]).get(0)
        });
    }
}
