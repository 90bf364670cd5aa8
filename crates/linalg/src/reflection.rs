//! QR, from the library's Householder reflections.
//!
//! Its own QR passes over a column that has shrunk to `16 ε` times the number of rows. In `f32` that
//! is 2% of a column of 10,000, and the factors' product is then off by as much.

use bytemuck::cast_slice;
use faer::dyn_stack::MemStack;
use faer::linalg::householder::{self, make_householder_in_place, upgrade_householder_factor};
use faer::prelude::{Reborrow, ReborrowMut};
use faer::{Conj, MatMut, MatRef, Par};
use seafan_kernels::{Operands, Threads};

use crate::elimination::elements;
use crate::{Float, Matrices, WIDEST_STRIP, in_strips, matrix, take};

/// So many reflections are applied as one product.
const PANEL: usize = 32;

/// So few are applied one by one.
const NARROW: usize = 4;

/// Room for a panel's product with the widest strip.
const STRIP_BYTES: usize = PANEL * (WIDEST_STRIP + 16) * size_of::<f64>();

/// The bytes of a matrix's [`Reflections`].
pub(crate) fn scratch<T: Float>(rows: usize, columns: usize) -> usize {
    (rows * columns + PANEL * rows.min(columns)) * size_of::<T>()
}

/// A matrix that holds `r`, and below that the reflections whose product is `q`.
pub(crate) struct Reflections<'a, T> {
    both: MatMut<'a, T>,
    /// The triangular factor of each panel.
    factors: MatMut<'a, T>,
}

impl<'a, T: Float> Reflections<'a, T> {
    pub fn new(a: MatRef<'_, T>, scratch: &mut &'a mut [u8], threads: &Threads) -> Self {
        let ((rows, columns), count) = (a.shape(), a.nrows().min(a.ncols()));
        let (mut both, mut factors) = (take(scratch, rows, columns), take(scratch, PANEL, count));
        both.copy_from(a);
        for start in (0..count).step_by(PANEL) {
            let width = PANEL.min(count - start);
            let factor = factors.rb_mut().submatrix_mut(0, start, width, width);
            clear(both.rb_mut().get_mut(start.., start..), factor, threads);
        }
        Reflections { both, factors }
    }

    pub fn write_r(&self, mut r: MatMut<'_, T>) {
        r.fill(T::of(0.0));
        r.copy_from_triangular_upper(self.both.rb().get(..self.factors.ncols(), ..));
    }

    /// Multiplies `x` by `q`. If it starts `as_identity`, a panel can't change the columns before it.
    pub fn multiply(&self, mut x: MatMut<'_, T>, as_identity: bool, threads: &Threads) {
        let count = self.factors.ncols();
        for start in (0..count).step_by(PANEL).rev() {
            let (width, first) = (PANEL.min(count - start), if as_identity { start } else { 0 });
            let vectors = self.both.rb().get(start.., start..start + width);
            let factor = self.factors.rb().submatrix(0, start, width, width);
            reflect(vectors, factor, false, x.rb_mut().get_mut(start.., first..), threads);
        }
    }
}

/// Clears as many columns as `factor` has, which it fills, and reflects the others.
fn clear<T: Float>(a: MatMut<'_, T>, mut factor: MatMut<'_, T>, threads: &Threads) {
    let width = factor.ncols();
    let (mut panel, rest) = a.split_at_col_mut(width);
    if width == 1 {
        let (mut head, tail) = panel.rb_mut().col_mut(0).split_at_row_mut(1);
        factor[(0, 0)] = make_householder_in_place(&mut head[0], tail).tau;
    } else {
        let step = if width > NARROW { NARROW } else { 1 };
        for start in (0..width).step_by(step) {
            let own = step.min(width - start);
            let part = factor.rb_mut().submatrix_mut(start, start, own, own);
            clear(panel.rb_mut().get_mut(start.., start..), part, threads);
        }
        if width > NARROW {
            upgrade_householder_factor(factor.rb_mut(), panel.rb(), width, 1, Par::Seq);
        }
    }
    reflect(panel.rb(), factor.rb(), true, rest, threads);
}

/// Applies the product of some reflections to `x`, or its transpose.
fn reflect<T: Float>(
    vectors: MatRef<'_, T>,
    factor: MatRef<'_, T>,
    transposed: bool,
    mut x: MatMut<'_, T>,
    threads: &Threads,
) {
    let count = vectors.ncols();
    if count <= NARROW {
        for mut column in x.col_iter_mut() {
            for k in (0..count).map(|step| if transposed { step } else { count - 1 - step }) {
                let (tail, own) = (vectors.col(k).get(k + 1..), column.rb_mut());
                let along = (own[k] + tail.transpose() * own.rb().get(k + 1..)) / factor[(k, k)];
                let (head, below) = elements(own)[k..].split_first_mut().expect("it has the row");
                let tail = tail.try_as_col_major().expect("columns are dense").as_slice();
                *head -= along;
                below.iter_mut().zip(tail).for_each(|(own, &part)| *own -= along * part);
            }
        }
        return;
    }
    in_strips(x.rb_mut(), 4 * count, threads, |_, strip| {
        let mut room = [std::mem::MaybeUninit::uninit(); STRIP_BYTES];
        let stack = MemStack::new(&mut room);
        let apply = match transposed {
            true => householder::apply_block_householder_transpose_on_the_left_in_place_with_conj,
            false => householder::apply_block_householder_on_the_left_in_place_with_conj,
        };
        apply(vectors, factor, Conj::No, strip, Par::Seq, stack);
    });
}

pub(crate) fn qr<T: Float>(shape: Matrices, operands: Operands<'_, '_>, threads: &Threads) {
    let (Matrices { rows, columns, .. }, mut scratch) = (shape, operands.scratch);
    let a = MatRef::<T>::from_column_major_slice(cast_slice(operands.reads[0]), rows, columns);
    let (reflections, count) = (Reflections::new(a, &mut scratch, threads), rows.min(columns));
    let (r, [q, _]) = shape.results(operands.writes);
    let (mut r, sign) = (matrix(r, count, columns), |k: usize| {
        T::of(if reflections.both[(k, k)] < T::of(0.0) { -1.0 } else { 1.0 })
    });
    reflections.write_r(r.rb_mut());
    r.col_iter_mut()
        .for_each(|own| elements(own).iter_mut().enumerate().for_each(|(k, x)| *x *= sign(k)));
    if let Some(mut q) = q.map(|own| matrix::<T>(own, rows, count)) {
        q.fill(T::of(0.0));
        (0..count).for_each(|k| q[(k, k)] = sign(k));
        reflections.multiply(q, true, threads);
    }
}
