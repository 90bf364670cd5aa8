//! Solves and decompositions of the matrices in the last two axes.
//!
//! Four eliminations have a scan for their body, so they run on any device. Two spectral
//! decompositions are primitives. All else is built from those six. A list that goes with a matrix,
//! such as its eigenvalues, is a matrix of one row or column inside this module.

mod cholesky;
mod determinant;
mod jacobi;
mod lu;
mod qr;
mod solve;
mod spectral;
mod triangular;

use seafan_tensor::DType;

pub use self::determinant::{Determinant, LogDeterminant};
pub use self::solve::Solve;
pub use self::spectral::{Eigh, Svd};
pub use self::{cholesky::Cholesky, lu::Lu, qr::Qr, triangular::Substitute};
use crate::primitives::Span;
use crate::{Check, Dim, Shape, Type, Var};

/// The rows and the columns of matrices of floats.
fn sides(ty: &Type) -> Check<[Dim; 2]> {
    ensure!(ty.dtype.is_float(), "it takes floats: cast the operand");
    let [.., rows, columns] = &ty.shape[..] else { refuse!("it takes matrices") };
    Ok([rows.clone(), columns.clone()])
}

fn square_side(ty: &Type) -> Check<Dim> {
    let [rows, columns] = sides(ty)?;
    rows.unify(&columns, "the rows and the columns of a square matrix")
}

/// The type of as many matrices as `ty` has, with these sides.
fn matrices(ty: &Type, rows: impl Into<Dim>, columns: impl Into<Dim>) -> Type {
    Type::new(ty.dtype, [&ty.shape[..ty.rank() - 2], &[rows.into(), columns.into()]].concat())
}

/// The type of `x` in `a x = b`.
fn solution(a: &Type, b: &Type) -> Check<Type> {
    let ([rows, columns], [given, count]) = (sides(a)?, sides(b)?);
    rows.unify(&given, "the rows of the matrix and of the right side")?;
    matrices(a, &columns, &count).unify(&matrices(b, &columns, &count))
}

/// The gap between 1 and the next float.
fn epsilon(dtype: DType) -> f64 {
    if dtype == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() }
}

/// The positions from `start` to `end` of an axis.
fn part<'g>(x: Var<'g>, axis: isize, start: impl Into<Dim>, end: &Dim) -> Var<'g> {
    let start = start.into();
    x.slice_span(axis, Span::new(&start, end - &start))
}

/// One row or column, as a matrix.
fn line<'g>(x: Var<'g>, axis: isize, index: Var<'g>) -> Var<'g> {
    x.take(axis, index.unsqueeze(0))
}

/// The numbers of the rows, as a column.
fn row_numbers(x: Var<'_>) -> Var<'_> {
    x.graph().arange(x.dim(-2)).unsqueeze(1)
}

/// The mean of each square matrix and its transpose.
fn symmetric(a: Var<'_>) -> Check<Var<'_>> {
    let side = square_side(&a.ty())?;
    let a = a.having_shape(matrices(&a.ty(), &side, &side).shape);
    Ok(a * 0.5 + a.t() * 0.5)
}

/// The factor that makes each element positive or zero.
fn signs(x: Var<'_>) -> Var<'_> {
    x.less(0).select(x.full_like(-1), 1)
}

impl<'g> Var<'g> {
    /// The results of `build`, which gets these matrices in at least 32 bits.
    #[track_caller]
    fn on_matrices<const N: usize>(
        self,
        name: &str,
        build: impl FnOnce(Var<'g>) -> Check<[Var<'g>; N]>,
    ) -> [Var<'g>; N] {
        let mut results = None;
        let checked = self.try_call(name, || {
            sides(&self.ty())?;
            let narrow =
                |x: Var<'g>| if x.dtype().is_float() { x.retyped(self.dtype()) } else { x };
            results = Some(build(self.widened()?)?.map(narrow));
            Ok(self)
        });
        results.unwrap_or([checked; N])
    }

    /// What `solve` gives for these matrices and the right sides `b`, once both have one batch.
    #[track_caller]
    fn on_right_sides(
        self,
        name: &str,
        b: Var<'g>,
        solve: impl FnOnce(Var<'g>, Var<'g>) -> Var<'g>,
    ) -> Var<'g> {
        self.graph().try_call(name, &[self, b], || {
            sides(&self.ty())?;
            Type::common_dtype(&[&self.ty(), &b.ty()])?;
            let (a, given) = (self.widened()?, b.widened()?);
            let x = match (&a.shape()[..], &given.shape()[..]) {
                (_, []) => refuse!("the right side must be a vector or a matrix"),
                ([batch @ .., _, _], [rows]) => {
                    let column = [batch, &[rows.clone(), 1.into()]].concat();
                    solve(a, given.unsqueeze(1).broadcast_to(column)).squeeze(-1)
                }
                // One matrix is factored once, and all the right sides are its columns.
                ([_, columns], [batch @ .., rows, count]) => {
                    let others = [batch, std::slice::from_ref(count)].concat();
                    let wide = [rows.clone(), others.iter().product()];
                    solve(a, given.move_axis(batch.len(), 0).reshape(wide))
                        .reshape([std::slice::from_ref(columns), &others].concat())
                        .move_axis(0, batch.len())
                }
                (own, other) => {
                    let [own, other] = [own, other].map(|all| all.split_at(all.len() - 2));
                    let batch = Shape::from(own.0).broadcast(&other.0.into())?;
                    let shape = |sides: &[Dim]| [&batch, sides].concat();
                    solve(a.broadcast_to(shape(own.1)), given.broadcast_to(shape(other.1)))
                }
            };
            Ok(x.retyped(self.dtype()))
        })
    }
}
