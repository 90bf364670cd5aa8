//! The SVD, and the eigenvectors of symmetric matrices.

use bytemuck::{cast_slice, cast_slice_mut};
use faer::linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch};
use faer::linalg::svd::{ComputeSvdVectors, svd, svd_scratch};
use faer::prelude::{Reborrow, ReborrowMut};
use faer::{ColMut, MatMut, MatRef, Par};
use seafan_kernels::{Operands, Threads};

use crate::reflection::{self, Reflections};
use crate::{Float, Matrices, matrix, take};

/// Runs `decompose` on a copy of the operand whose largest element is near 1, so that no square
/// leaves the type's range, and scales the values back. If the operand isn't finite, or `decompose`
/// gives `false`, all results are NaN.
fn scaled<T: Float>(
    shape: Matrices,
    Operands { reads, writes, mut scratch }: Operands<'_, '_>,
    decompose: impl FnOnce(MatRef<'_, T>, ColMut<'_, T>, [Option<&mut [u8]>; 2], &mut [u8]) -> bool,
) {
    let given =
        MatRef::<T>::from_column_major_slice(cast_slice(reads[0]), shape.rows, shape.columns);
    let exponent = given.norm_max().into().log2().clamp(-1000.0, 1000.0).floor();
    let exponent =
        if size_of::<T>() == size_of::<f32>() { exponent.clamp(-126.0, 126.0) } else { exponent };
    let (mut copy, factor) =
        (take::<T>(&mut scratch, shape.rows, shape.columns), T::of((-exponent).exp2()));
    faer::zip!(copy.rb_mut(), given).for_each(|faer::unzip!(own, given)| *own = *given * factor);
    let (values, vectors) = shape.results(writes);
    let values: &mut [T] = cast_slice_mut(values);
    if copy.rb().is_all_finite()
        && decompose(copy.rb(), ColMut::from_slice_mut(values), vectors, scratch)
    {
        return values.iter_mut().for_each(|value| *value /= factor);
    }
    writes.iter_mut().for_each(|own| cast_slice_mut(own).fill(T::of(f64::NAN)));
}

fn copy_bytes<T: Float>(Matrices { rows, columns, .. }: Matrices) -> usize {
    rows * columns * size_of::<T>()
}

pub(crate) fn eigen_scratch<T: Float>(shape: Matrices) -> usize {
    let vectors = if shape.wanted[0] { ComputeEigenvectors::Yes } else { ComputeEigenvectors::No };
    let own = self_adjoint_evd_scratch::<T>(shape.rows, vectors, Par::Seq, Default::default());
    copy_bytes::<T>(shape) + own.unaligned_bytes_required()
}

pub(crate) fn eigen<T: Float>(shape: Matrices, operands: Operands<'_, '_>) {
    scaled::<T>(shape, operands, |a, values, [vectors, _], scratch| {
        let (vectors, stack) =
            (vectors.map(|own| matrix(own, shape.rows, shape.rows)), crate::stack(scratch));
        self_adjoint_evd(a, values.as_diagonal_mut(), vectors, Par::Seq, stack, Default::default())
            .is_ok()
    });
}

/// Whether the matrix is so far from square that it should become its `r` first. The library would
/// do that too from a little further on, with [its own QR](crate::reflection).
fn is_long(Matrices { rows, columns, .. }: Matrices) -> bool {
    2 * rows.max(columns) > 3 * rows.min(columns)
}

pub(crate) fn singular_scratch<T: Float>(shape: Matrices) -> usize {
    let (long, short) = (shape.rows.max(shape.columns), shape.rows.min(shape.columns));
    let vectors =
        if shape.wanted == [false; 2] { ComputeSvdVectors::No } else { ComputeSvdVectors::Thin };
    let (rows, reduction) = match is_long(shape) {
        true => (short, reflection::scratch::<T>(long, short) + short * short * size_of::<T>()),
        false => (long, 0),
    };
    let own = svd_scratch::<T>(rows, short, vectors, vectors, Par::Seq, Default::default());
    copy_bytes::<T>(shape) + reduction + own.unaligned_bytes_required()
}

pub(crate) fn singular<T: Float>(shape: Matrices, operands: Operands<'_, '_>, threads: &Threads) {
    let (Matrices { rows, columns, .. }, count) = (shape, shape.rows.min(shape.columns));
    scaled::<T>(shape, operands, |a, values, [u, v], mut scratch| {
        let (u, v) =
            (u.map(|own| matrix(own, rows, count)), v.map(|own| matrix(own, columns, count)));
        let (a, mut u, v) = if rows < columns { (a.transpose(), v, u) } else { (a, u, v) };
        let decompose = |a: MatRef<'_, T>, u: Option<MatMut<'_, T>>, scratch: &mut [u8]| {
            svd(
                a,
                values.as_diagonal_mut(),
                u,
                v,
                Par::Seq,
                crate::stack(scratch),
                Default::default(),
            )
            .is_ok()
        };
        if !is_long(shape) {
            return decompose(a, u, scratch);
        }
        let (reflections, mut r) =
            (Reflections::new(a, &mut scratch, threads), take(&mut scratch, count, count));
        reflections.write_r(r.rb_mut());
        u.iter_mut().for_each(|u| u.fill(T::of(0.0)));
        let converged =
            decompose(r.rb(), u.as_mut().map(|u| u.rb_mut().get_mut(..count, ..)), scratch);
        u.into_iter().for_each(|u| reflections.multiply(u, false, threads));
        converged
    });
}
