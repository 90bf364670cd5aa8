//! The Cholesky factor.

use seafan_tensor::DType;

use super::triangular::LOWER;
use super::{line, matrices, row_numbers, square_side, symmetric};
use crate::operation::exactly;
use crate::{Axis, Backward, Check, Keep, Operation, Passage, Type, Var};

/// The lower `l` for which `l lᵀ` is the mean of a matrix and its transpose, or NaN throughout if there is none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cholesky;

impl Operation for Cholesky {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        let [a] = exactly(operands)?;
        square_side(a).map(|side| vec![matrices(a, &side, &side)])
    }

    /// Each round finds one column, and takes its outer product out of the rest.
    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        let a = symmetric(operands.first()?.cast(DType::F64)).ok()?;
        let (g, rows) = (a.graph(), row_numbers(a));
        let (_, columns) = g.scan(&[a], &[g.arange(a.dim(-1))], |carried, step| {
            let (column, k) = (line(carried[0], -1, step[0]), step[0]);
            let column = rows.less(k).select(0, column / line(column, -2, k).sqrt());
            (vec![carried[0] - column * column.t()], vec![column.squeeze(-1)])
        });
        let factor = columns[0].move_axis(0, a.rank() - 1);
        // A pivot that isn't positive has left NaN on the diagonal.
        let spoilt = factor.diagonal().sum(Keep(-1)).unsqueeze(-1).is_nan();
        Some(vec![spoilt.select(f64::NAN, factor).cast(operands[0].dtype())])
    }

    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let factor = at.results[0];
        let inner = factor.t().matmul(at.gradient(0).tril(0));
        let halved = (inner.tril(0) + inner.tril(-1)) * 0.5;
        Ok(vec![Some(symmetric(LOWER.transposed(factor, LOWER.transposed(factor, halved).t()))?)])
    }

    fn pass_axis(&self, axis: &Axis<'_>) -> Option<Passage> {
        axis.before_matrices()?.through(Cholesky)
    }
}

impl<'g> Var<'g> {
    /// The lower triangular `l` with `l lᵀ = a`, where `a` is the mean of each matrix and its
    /// transpose. One that isn't positive definite gives NaN throughout.
    #[track_caller]
    pub fn cholesky(self) -> Var<'g> {
        self.on_matrices("cholesky", |a| Ok([a.apply(Cholesky)]))[0]
    }
}
