//! Gaussian elimination with partial pivoting.

use seafan_tensor::DType;

use super::triangular::{UNIT_LOWER, UPPER};
use super::{line, matrices, part, row_numbers, sides};
use crate::operation::exactly;
use crate::primitives::Gather;
use crate::{Axis, Backward, Check, Keep, Operation, Passage, Type, Var};

/// Gives both triangles in one matrix, without the ones of the lower. Then come the order of the
/// rows, as a column of `i64`, and the sign of that permutation.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Lu;

/// The results of [`Lu`].
#[derive(Clone, Copy)]
pub(super) struct Factored<'g> {
    pub triangles: Var<'g>,
    order: Var<'g>,
    pub sign: Var<'g>,
}

fn reordered<'g>(x: Var<'g>, order: Var<'g>) -> Var<'g> {
    Gather(x.rank() - 2).of(x, order.broadcast_to(x.shape()))
}

impl<'g> Factored<'g> {
    pub fn new(a: Var<'g>) -> Self {
        let results = a.graph().apply(Lu, &[a]);
        Factored { triangles: results.get(0), order: results.get(1), sign: results.get(2) }
    }

    /// Solves with the matrix, or with its transpose.
    pub fn solve(self, b: Var<'g>, transposed: bool) -> Var<'g> {
        let Factored { triangles, order, .. } = self;
        if transposed {
            let x = UNIT_LOWER.transposed(triangles, UPPER.transposed(triangles, b));
            return reordered(x, order.argsort(-2));
        }
        UPPER.of(triangles, UNIT_LOWER.of(triangles, reordered(b, order)))
    }
}

impl Operation for Lu {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        let [a] = exactly(operands)?;
        let [rows, columns] = sides(a)?;
        let order = Type::new(DType::I64, matrices(a, &rows, 1).shape);
        Ok(vec![matrices(a, rows, columns), order, matrices(a, 1, 1)])
    }

    /// Each round brings the largest element of a column to the diagonal, and clears those below.
    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        let (a, dtype) = (operands.first()?.cast(DType::F64), operands[0].dtype());
        let (g, rows, columns) = (a.graph(), row_numbers(a), a.graph().arange(a.dim(-1)));
        let [_, order, sign] = self.types(&[&a.ty()]).ok()?.try_into().ok()?;
        let first = [a, rows.broadcast_to(order.shape), g.full(dtype, sign.shape, 1)];
        let steps = g.arange(a.dim(-2).least(a.dim(-1)));
        if steps.dim(0).is(0) {
            return Some(vec![operands[0], first[1], first[2]]);
        }
        let (last, _) = g.scan(&first, &[steps], |carried, step| {
            let k = step[0];
            let best = rows.less(k).select(-1, line(carried[0], -1, k).abs()).argmax(Keep(-2));
            let swap = rows.equal(k).select(best, rows.equal(best).select(k, rows));
            let a = reordered(carried[0], swap);
            let (row, column) = (line(a, -2, k), line(a, -1, k));
            let pivot = line(row, -1, k);
            let factors = column / pivot.equal(0).select(1, pivot);
            let below = columns.equal(k).select(factors, a - factors * row);
            let a = (rows.greater(k) & columns.greater_equal(k)).select(below, a);
            let sign = best.equal(k).select(carried[2], -carried[2]);
            (vec![a, reordered(carried[1], swap), sign], vec![])
        });
        Some(vec![last[0].cast(dtype), last[1], last[2]])
    }

    /// What lies beside or below the leading square is one solve with that square's triangles.
    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let (Some(d), [all, order, _]) = (at.gradients[0], exactly(at.results)?) else {
            return Ok(vec![None]);
        };
        let (g, [m, n]) = (at.graph(), sides(&all.ty())?);
        let k = m.least(&n);
        let corner = |x| part(part(x, -2, 0, &k), -1, 0, &k);
        let beside = |x| part(part(x, -2, 0, &k), -1, &k, &n);
        let below = |x| part(part(x, -2, &k, &m), -1, 0, &k);
        let square = corner(all);
        let from_left = |x| UNIT_LOWER.transposed(square, x);
        let from_right = |x: Var<'g>| UPPER.of(square, x.t()).t();
        let of_square = |lower: Var<'g>, upper: Var<'g>| {
            let lower = lower + square.tril(-1).t().matmul(lower.tril(-1));
            let upper = upper.triu(0).matmul(square.triu(0).t());
            from_right(from_left(lower.tril(-1) + upper.triu(0)))
        };
        let whole = if m == n {
            of_square(d, d)
        } else {
            let (right, bottom) = (from_left(beside(d)), from_right(below(d)));
            let lower = corner(d) - right.matmul(beside(all).t());
            let upper = corner(d) - below(all).t().matmul(bottom);
            let nothing = part(part(all, -2, &k, &m), -1, &k, &n).full_like(0);
            let top = g.concat(-1, &[of_square(lower, upper), right]);
            g.concat(-2, &[top, g.concat(-1, &[bottom, nothing])])
        };
        Ok(vec![Some(reordered(whole, order.argsort(-2)))])
    }

    fn pass_axis(&self, axis: &Axis<'_>) -> Option<Passage> {
        axis.before_matrices()?.through(Lu)
    }
}

impl<'g> Var<'g> {
    /// `[order, l, u]` for each matrix, whose rows in that order are `l u`. `l` is lower triangular
    /// with ones on its diagonal, and `u` is upper triangular. A singular matrix has them too.
    #[track_caller]
    pub fn lu(self) -> [Var<'g>; 3] {
        self.on_matrices("lu", |a| {
            let Factored { triangles, order, .. } = Factored::new(a);
            let k = a.dim(-2).least(a.dim(-1));
            let is_diagonal = row_numbers(a).equal(a.graph().arange(&k));
            let lower = is_diagonal.select(1, part(triangles, -1, 0, &k).tril(-1));
            Ok([order.squeeze(-1), lower, part(triangles, -2, 0, &k).triu(0)])
        })
    }
}
