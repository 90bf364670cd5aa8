//! Singular values and the eigenvalues of symmetric matrices, with their vectors.

use seafan_tensor::{DType, Tensor};

use super::{epsilon, jacobi, matrices, sides, signs, square_side, symmetric};
use crate::operation::exactly;
use crate::primitives::tabulate;
use crate::{Axis, Backward, Check, Keep, Operation, Passage, Type, Var};

/// The thin decomposition `u diag(s) vᵀ`, as the falling row `s`, `u` and `v`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Svd;

/// The decomposition `v diag(values) vᵀ` of a symmetric matrix, as the rising row of values and `v`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Eigh;

/// Joins the parts that `decompose` gives for each matrix.
fn each_matrix<const N: usize>(
    matrices: &Tensor,
    results: &[Type],
    decompose: impl Fn(&[f64], usize, usize) -> [Vec<f64>; N],
) -> Check<Vec<Tensor>> {
    let &[.., m, n] = matrices.shape() else { refuse!("it takes matrices") };
    let mut all = [const { Vec::new() }; N];
    for matrix in matrices.cast(DType::F64)?.as_slice::<f64>()?.chunks_exact((m * n).max(1)) {
        all.iter_mut().zip(decompose(matrix, m, n)).for_each(|(all, own)| all.extend(own));
    }
    let tensor = |(ty, all): (&Type, Vec<f64>)| Ok(tabulate(ty, |at| all[at].into())?.remove(0));
    results.iter().zip(all).map(tensor).collect()
}

/// What decides whether a gradient cares how the vectors of equal values are chosen.
struct Ties<'g> {
    values: Var<'g>,
    /// For each value, the size of its own gradient, and that of its vectors'.
    of_values: Var<'g>,
    of_vectors: Var<'g>,
}

impl<'g> Ties<'g> {
    fn new(at: &Backward<'_, 'g>) -> Self {
        let sizes = at.gradients[1..].iter().flatten().map(|d| d.abs().sum(Keep(-2)));
        let of_vectors = sizes.fold(at.results[0].full_like(0), |sum, own| sum + own);
        Ties { values: at.results[0], of_values: at.gradient(0).abs(), of_vectors }
    }

    /// `turns / gaps` for each pair of values. Where the gap is no more than rounding, that is 0 if
    /// the pair's vectors have no gradient, or if neither turning them nor the values changes anything.
    fn quotients(&self, turns: Var<'g>, gaps: Var<'g>) -> Var<'g> {
        let (pairs, epsilon) = (|x: Var<'g>| x + x.t(), epsilon(gaps.dtype()));
        let is_tie = gaps.abs().less_equal(self.values.abs().max(Keep(-1)) * (8.0 * epsilon));
        let is_level = turns.abs().less_equal(pairs(self.of_vectors) * epsilon.sqrt());
        let is_idle = pairs(self.of_vectors).equal(0) | is_level & pairs(self.of_values).equal(0);
        let is_diagonal = gaps.graph().eye(DType::Bool, gaps.dim(-1));
        turns / (is_diagonal | is_tie & is_idle).select(f64::INFINITY, gaps)
    }
}

impl Operation for Svd {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        let [a] = exactly(operands)?;
        let [m, n] = sides(a)?;
        let k = &m.least(&n);
        Ok(vec![matrices(a, 1, k), matrices(a, m, k), matrices(a, n, k)])
    }

    fn evaluate(&self, operands: &[&Tensor], results: &[Type]) -> Check<Vec<Tensor>> {
        each_matrix(operands[0], results, jacobi::singular)
    }

    /// Only the terms for the vectors divide, so they are left out unless those have gradients.
    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let (g, [s, u, v]) = (at.graph(), exactly(at.results)?);
        let mut left = u * at.gradient(0);
        if at.gradients[1..].iter().all(Option::is_none) {
            return Ok(vec![Some(left.matmul(v.t()))]);
        }
        let (ties, k) = (Ties::new(at), s.dim(-1));
        // How a side's gradient turns its vectors, and the part that leaves their span, if any can.
        let side = |vectors: Var<'g>, d: Option<Var<'g>>| {
            let Some(d) = d else { return (s.full_like(0), None) };
            let (within, len) = (vectors.t().matmul(d), vectors.dim(-2));
            let counts =
                g.size(&k).less(len.clone()) & (s.not_equal(0) | ties.of_vectors.not_equal(0));
            let outside = || (d - vectors.matmul(within)) / counts.select(s, f64::INFINITY);
            (within - within.t(), (k.less_than(&len) != Some(false)).then(outside))
        };
        let ((a, beside_u), (b, beside_v)) = (side(u, at.gradients[1]), side(v, at.gradients[2]));
        let inner = ties.quotients(a + b, s - s.t()) + ties.quotients(a - b, s + s.t());
        left = beside_u.into_iter().fold(left + u.matmul(inner * 0.5), |sum, own| sum + own);
        let whole = left.matmul(v.t());
        Ok(vec![Some(beside_v.map_or(whole, |own| whole + u.matmul(own.t())))])
    }

    fn pass_axis(&self, axis: &Axis<'_>) -> Option<Passage> {
        axis.before_matrices()?.through(Svd)
    }
}

impl Operation for Eigh {
    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        let [a] = exactly(operands)?;
        square_side(a).map(|side| vec![matrices(a, 1, &side), matrices(a, &side, &side)])
    }

    fn evaluate(&self, operands: &[&Tensor], results: &[Type]) -> Check<Vec<Tensor>> {
        each_matrix(operands[0], results, |matrix, side, _| jacobi::eigen(matrix, side))
    }

    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let [values, v] = exactly(at.results)?;
        let mut left = v * at.gradient(0);
        if let Some(within) = at.gradients[1].map(|d| v.t().matmul(d)) {
            let turns = (within - within.t()) * 0.5;
            left = left + v.matmul(Ties::new(at).quotients(turns, values - values.t()));
        }
        Ok(vec![Some(left.matmul(v.t()))])
    }

    fn pass_axis(&self, axis: &Axis<'_>) -> Option<Passage> {
        axis.before_matrices()?.through(Eigh)
    }
}

/// The factor that makes the largest element of each column positive.
fn orientation(vectors: Var<'_>) -> Var<'_> {
    signs(vectors.max(Keep(-2)) + vectors.min(Keep(-2)))
}

impl<'g> Var<'g> {
    /// The thin singular value decomposition `[u, s, vᵀ]` of each matrix in the last two axes. The
    /// values fall, and the largest element of each row of `vᵀ` is positive. The vectors are
    /// orthonormal whatever the rank. A matrix that isn't finite gives NaN.
    ///
    /// Where values repeat, or one is 0 and the matrix isn't square, their vectors are a choice.
    /// The gradient is finite if it doesn't reach those vectors, or if it reaches neither the values
    /// nor the choice, as with `u vᵀ` of a square matrix. Otherwise it is infinite or NaN.
    #[track_caller]
    pub fn svd(self) -> [Var<'g>; 3] {
        self.on_matrices("svd", |a| {
            let results = a.graph().apply(Svd, &[a]);
            let (signs, s) = (orientation(results.get(2)), results.get(0).squeeze(-2));
            Ok([results.get(1) * signs, s, (results.get(2) * signs).t()])
        })
    }

    /// The singular values of each matrix, greatest first. Their gradient is always finite.
    #[track_caller]
    pub fn singular_values(self) -> Var<'g> {
        self.svd()[1]
    }

    /// The rising eigenvalues of the mean of each matrix and its transpose, and its orthonormal
    /// eigenvectors as columns. Signs, NaN and repeated values are as in [`Var::svd`]. Vectors that
    /// nothing reads are not computed.
    #[track_caller]
    pub fn eigh(self) -> [Var<'g>; 2] {
        self.on_matrices("eigh", |a| {
            let results = a.graph().apply(Eigh, &[symmetric(a)?]);
            Ok([results.get(0).squeeze(-2), results.get(1) * orientation(results.get(1))])
        })
    }
}
