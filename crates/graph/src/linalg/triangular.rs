//! Triangular systems.

use seafan_tensor::DType;

use super::{line, row_numbers, solution, square_side};
use crate::operation::exactly;
use crate::{Axis, Backward, Check, Keep, Op, Operation, Passage, Type, Var};

/// Solves `a x = b`, and reads only one triangle of `a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Substitute {
    /// Whether that is the lower one.
    pub lower: bool,
    /// Whether the diagonal is taken for ones.
    pub unit: bool,
}

pub(super) const LOWER: Substitute = Substitute { lower: true, unit: false };
pub(super) const UPPER: Substitute = Substitute { lower: false, unit: false };
pub(super) const UNIT_LOWER: Substitute = Substitute { lower: true, unit: true };

impl Substitute {
    pub(super) fn of<'g>(self, a: Var<'g>, b: Var<'g>) -> Var<'g> {
        a.graph().apply(self, &[a, b]).get(0)
    }

    /// Solves with the transpose of that triangle.
    pub(super) fn transposed<'g>(self, a: Var<'g>, b: Var<'g>) -> Var<'g> {
        Substitute { lower: !self.lower, ..self }.of(a.t(), b)
    }
}

/// The way of an axis through a solve: among the batch, or among the right sides.
pub(super) fn pass_to_right_sides(axis: &Axis<'_>, op: impl Into<Op>) -> Option<Passage> {
    match axis.position.map(|own| axis.result.len() - own) {
        Some(1) => axis.through_some(op, |slot| slot == 1),
        _ => axis.before_matrices()?.through(op),
    }
}

impl Operation for Substitute {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        let [a, b] = exactly(operands)?;
        square_side(a)?;
        Ok(vec![solution(a, b)?])
    }

    /// Each round finishes one row, and takes it out of those that are left.
    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        let [a, b] = exactly(operands).ok()?.map(|own| own.cast(DType::F64));
        let (g, rows, steps) = (a.graph(), row_numbers(b), a.graph().arange(a.dim(-1)));
        let steps = if self.lower { steps } else { steps.flip(0) };
        let (solved, _) = g.scan(&[b], &[steps], |carried, step| {
            let (x, k) = (carried[0], step[0]);
            let (column, row) = (line(a, -1, k), line(x, -2, k));
            let row = if self.unit { row } else { row / line(column, -2, k) };
            let is_left = if self.lower { rows.greater(k) } else { rows.less(k) };
            (vec![rows.equal(k).select(row, is_left.select(x - column * row, x))], vec![])
        });
        Some(vec![solved[0].cast(operands[1].dtype())])
    }

    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let for_b = self.transposed(at.operands[0], at.gradient(0));
        let (all, skipped) = (-for_b.matmul(at.results[0].t()), i64::from(self.unit));
        let for_a = if self.lower { all.tril(-skipped) } else { all.triu(skipped) };
        Ok(vec![Some(for_a), Some(for_b)])
    }

    fn pass_axis(&self, axis: &Axis<'_>) -> Option<Passage> {
        pass_to_right_sides(axis, *self)
    }
}

/// The solution, or NaN throughout where the diagonal has a zero.
fn checked<'g>(triangle: Substitute, a: Var<'g>, b: Var<'g>) -> Var<'g> {
    let least = a.diagonal().abs().min(Keep(-1)).unsqueeze(-1);
    triangle.of(a, b) * least.equal(0).select(least.full_like(f64::NAN), 1)
}

impl<'g> Var<'g> {
    operations! { -> Var<'g>;
        /// Like [`Var::solve`], with the lower triangle of each matrix. A zero on the diagonal
        /// gives NaN.
        fn solve_lower(self, b: Var<'g>)
            => self.on_right_sides("solve_lower", b, |a, b| checked(LOWER, a, b));
        /// Like [`Var::solve_lower`], with the upper triangle.
        fn solve_upper(self, b: Var<'g>)
            => self.on_right_sides("solve_upper", b, |a, b| checked(UPPER, a, b));
    }
}
