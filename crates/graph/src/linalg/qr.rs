//! The QR decomposition.

use seafan_tensor::DType;

use super::triangular::UPPER;
use super::{line, matrices, part, row_numbers, sides, signs};
use crate::operation::exactly;
use crate::{Axis, Backward, Check, Keep, Operation, Passage, Type, Var};

/// The thin decomposition, as `r` and then `q`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Qr;

impl Operation for Qr {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        let [a] = exactly(operands)?;
        let [m, n] = sides(a)?;
        Ok(vec![matrices(a, m.least(&n), &n), matrices(a, &m, m.least(&n))])
    }

    /// Each round clears one column by a reflection. Backwards, the reflections make `q`.
    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        let a = operands.first()?.cast(DType::F64);
        let (g, rows, count) = (a.graph(), row_numbers(a), a.dim(-2).least(a.dim(-1)));
        let reflected = |x: Var<'g>, v: Var<'g>| x - v * (v * x).sum(Keep(-2)) * 2;
        let (r, mirrors) = g.scan(&[a], &[g.arange(&count)], |carried, step| {
            let k = step[0];
            let column = rows.less(k).select(0, line(carried[0], -1, k));
            let v = rows.equal(k).select(column + signs(column) * column.norm(2, Keep(-2)), column);
            let length = v.norm(2, Keep(-2));
            let v = v / length.equal(0).select(1, length);
            (vec![reflected(carried[0], v)], vec![v])
        });
        let eye = rows.equal(g.arange(&count)).cast(DType::F64);
        let first = eye.broadcast_to(matrices(&a.ty(), a.dim(-2), &count).shape);
        let (q, _) =
            g.scan_reversed(&[first], &mirrors, |q, v| (vec![reflected(q[0], v[0])], vec![]));
        let signs = signs(r[0].diagonal());
        let factors =
            [part(r[0], -2, 0, &count).triu(0) * signs.unsqueeze(-1), q[0] * signs.unsqueeze(-2)];
        Some(factors.map(|x| x.cast(operands[0].dtype())).into())
    }

    /// The columns past the leading square are `qᵀ` times their own.
    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let (a, [r, q]) = (at.operands[0], exactly(at.results)?);
        let (k, n, for_r) = (q.dim(-1), a.dim(-1), at.gradient(0).triu(0));
        let of_square = |square: Var<'g>, for_r: Var<'g>, for_q: Var<'g>| {
            let inner = square.matmul(for_r.t()) - for_q.t().matmul(q);
            let mirrored = inner.tril(0) + inner.tril(-1).t();
            UPPER.of(square, (for_q + q.matmul(mirrored)).t()).t()
        };
        if k == n {
            return Ok(vec![Some(of_square(r, for_r, at.gradient(1)))]);
        }
        let (left, right) = (|x| part(x, -1, 0, &k), |x| part(x, -1, &k, &n));
        let for_q = at.gradient(1) + right(a).matmul(right(for_r).t());
        let parts = [of_square(left(r), left(for_r), for_q), q.matmul(right(for_r))];
        Ok(vec![Some(at.graph().concat(-1, &parts))])
    }

    fn pass_axis(&self, axis: &Axis<'_>) -> Option<Passage> {
        axis.before_matrices()?.through(Qr)
    }
}

impl<'g> Var<'g> {
    /// The thin decomposition `[q, r]` of each matrix. The columns of `q` are orthonormal whatever
    /// the rank, and `r` is upper triangular with no negative number on its diagonal.
    #[track_caller]
    pub fn qr(self) -> [Var<'g>; 2] {
        self.on_matrices("qr", |a| {
            let results = a.graph().apply(Qr, &[a]);
            Ok([results.get(1), results.get(0)])
        })
    }
}
