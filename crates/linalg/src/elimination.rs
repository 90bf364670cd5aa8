//! Triangular solves, and the LU and Cholesky factors.

use bytemuck::{cast_slice, cast_slice_mut};
use faer::dyn_stack::MemStack;
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::matmul;
use faer::linalg::triangular_solve as solve;
use faer::prelude::{Reborrow, ReborrowMut};
use faer::{Accum, MatMut, MatRef, Par};
use seafan_kernels::{Operands, Threads};

use crate::{Float, Matrices, copy_operand, in_strips, matrix};

/// So few columns are eliminated one by one.
const NARROW: usize = 8;

/// A Cholesky factor of up to this side is one call into the library.
const LARGEST_WHOLE: usize = 192;

pub(crate) fn substitute<T: Float>(
    Matrices { rows, columns, .. }: Matrices,
    [lower, unit, by_rows]: [bool; 3],
    mut operands: Operands<'_, '_>,
    threads: &Threads,
) {
    copy_operand(&mut operands);
    let a = MatRef::<T>::from_column_major_slice(cast_slice(operands.reads[0]), rows, rows);
    let a = if by_rows { a.transpose() } else { a };
    let all = matrix::<T>(operands.writes[0], columns, rows).transpose_mut();
    if columns == 1 {
        return substitute_one(a, [lower, unit], all);
    }
    in_strips(all, rows, threads, |_, b| solve_with(a, [lower, unit], b));
}

fn solve_with<T: Float>(a: MatRef<'_, T>, [lower, unit]: [bool; 2], b: MatMut<'_, T>) {
    match (lower, unit) {
        (true, true) => solve::solve_unit_lower_triangular_in_place(a, b, Par::Seq),
        (true, false) => solve::solve_lower_triangular_in_place(a, b, Par::Seq),
        (false, true) => solve::solve_unit_upper_triangular_in_place(a, b, Par::Seq),
        (false, false) => solve::solve_upper_triangular_in_place(a, b, Par::Seq),
    }
}

/// One right side. The library would halve it down to calls that cost more than they do.
fn substitute_one<T: Float>(a: MatRef<'_, T>, [lower, unit]: [bool; 2], mut b: MatMut<'_, T>) {
    let side = a.nrows();
    if side > 4 * NARROW {
        let (first, upper_right, lower_left, second) = a.split_at(side / 2, side / 2);
        let (top, bottom) = b.split_at_row_mut(side / 2);
        let ([early, link, late], [mut known, mut rest]) = match lower {
            true => ([first, lower_left, second], [top, bottom]),
            false => ([second, upper_right, first], [bottom, top]),
        };
        substitute_one(early, [lower, unit], known.rb_mut());
        subtract_product(rest.rb_mut(), link, known.rb());
        return substitute_one(late, [lower, unit], rest);
    }
    for step in 0..side {
        let (row, known) =
            if lower { (step, 0..step) } else { (side - 1 - step, side - step..side) };
        let rest = known.fold(b[(row, 0)], |rest, other| rest - a[(row, other)] * b[(other, 0)]);
        b[(row, 0)] = if unit { rest } else { rest / a[(row, row)] };
    }
}

pub(crate) fn subtract_product<T: Float>(c: MatMut<'_, T>, a: MatRef<'_, T>, b: MatRef<'_, T>) {
    matmul(c, Accum::Add, a, b, T::of(-1.0), Par::Seq);
}

pub(crate) fn cholesky_scratch<T: Float>(side: usize) -> usize {
    let side = side.min(LARGEST_WHOLE);
    cholesky_in_place_scratch::<T>(side, Par::Seq, Default::default()).unaligned_bytes_required()
}

pub(crate) fn cholesky<T: Float>(side: usize, mut operands: Operands<'_, '_>, threads: &Threads) {
    copy_operand(&mut operands);
    let (given, half) = (cast_slice::<_, T>(operands.reads[0]), T::of(0.5));
    for (index, column) in cast_slice_mut::<_, T>(operands.writes[0]).chunks_mut(side).enumerate() {
        let mirrored = given[index * side + index..].iter().step_by(side);
        column[index..]
            .iter_mut()
            .zip(mirrored)
            .for_each(|(own, &other)| *own = *own * half + other * half);
    }
    let (a, stack) = (matrix::<T>(operands.writes[0], side, side), crate::stack(operands.scratch));
    let is_definite = factor_definite(a, stack, threads);
    for (index, column) in cast_slice_mut::<_, T>(operands.writes[0]).chunks_mut(side).enumerate() {
        if is_definite { column[..index].fill(T::of(0.0)) } else { column.fill(T::of(f64::NAN)) }
    }
}

/// Factors the leading half, and then what that leaves of the other. It gives whether it could.
fn factor_definite<T: Float>(a: MatMut<'_, T>, stack: &mut MemStack, threads: &Threads) -> bool {
    if a.nrows() <= LARGEST_WHOLE {
        return cholesky_in_place(a, Default::default(), Par::Seq, stack, Default::default())
            .is_ok();
    }
    let half = (a.nrows() / 2).next_multiple_of(16);
    let (mut first, _, mut below, mut second) = a.split_at_mut(half, half);
    if !factor_definite(first.rb_mut(), stack, threads) {
        return false;
    }
    in_strips(below.rb_mut().transpose_mut(), half, threads, |_, b| {
        solve_with(first.rb(), [true, false], b)
    });
    in_strips(second.rb_mut(), half, threads, |start, strip| {
        let (rows, width) = (below.rb().get(start.., ..), strip.ncols());
        subtract_product(strip.get_mut(start.., ..), rows, rows.get(..width, ..).transpose());
    });
    factor_definite(second, stack, threads)
}

/// The library's own LU divides by a pivot of zero, and so has no factors for a singular matrix.
pub(crate) fn lu<T: Float>(shape: Matrices, mut operands: Operands<'_, '_>, threads: &Threads) {
    copy_operand(&mut operands);
    let Matrices { rows, columns, .. } = shape;
    let (triangles, [order, sign]) = shape.results(operands.writes);
    let swaps = &mut cast_slice_mut(operands.scratch)[..rows.min(columns)];
    eliminate(matrix::<T>(triangles, rows, columns), swaps, threads);
    if let Some(order) = order.map(cast_slice_mut::<_, i64>) {
        order.iter_mut().zip(0..).for_each(|(place, row)| *place = row);
        swap_rows(order, swaps);
    }
    if let Some(sign) = sign {
        let count = swaps.iter().filter(|&&down| down != 0).count();
        cast_slice_mut(sign)[0] = T::of(if count % 2 == 0 { 1.0 } else { -1.0 });
    }
}

/// Each row in turn changes places with the one that lies so far below it.
fn swap_rows<T>(column: &mut [T], swaps: &[usize]) {
    swaps.iter().enumerate().for_each(|(row, down)| column.swap(row, row + down));
}

pub(crate) fn elements<T>(column: faer::ColMut<'_, T>) -> &mut [T] {
    column.try_as_col_major_mut().expect("columns are dense").as_slice_mut()
}

fn swap_all<T: Float>(a: MatMut<'_, T>, swaps: &[usize]) {
    a.col_iter_mut().for_each(|column| swap_rows(elements(column), swaps));
}

/// Eliminates as many columns as there are `swaps`: the left half, and then what that leaves.
fn eliminate<T: Float>(mut a: MatMut<'_, T>, swaps: &mut [usize], threads: &Threads) {
    if a.ncols() <= NARROW || swaps.len() <= 1 {
        return (0..swaps.len()).for_each(|k| swaps[k] = eliminate_one(a.rb_mut(), k));
    }
    let half = swaps.len() / 2;
    let half = if half > NARROW { half.next_multiple_of(NARROW) } else { half };
    let ((mut left, mut right), (early, late)) =
        (a.split_at_col_mut(half), swaps.split_at_mut(half));
    eliminate(left.rb_mut(), early, threads);
    in_strips(right.rb_mut(), half, threads, |_, mut strip| {
        swap_all(strip.rb_mut(), early);
        let ((square, below), (mut top, bottom)) =
            (left.rb().split_at_row(half), strip.split_at_row_mut(half));
        solve_with(square, [true, true], top.rb_mut());
        subtract_product(bottom, below, top.rb());
    });
    eliminate(right.get_mut(half.., ..), late, threads);
    in_strips(left.get_mut(half.., ..), 16, threads, |_, strip| swap_all(strip, late));
}

/// Clears the column `k` below the diagonal, and gives how far down its pivot was.
fn eliminate_one<T: Float>(mut a: MatMut<'_, T>, k: usize) -> usize {
    let size = |x: T| x.into().abs();
    let candidates = elements(a.rb_mut().col_mut(k))[k..].iter().enumerate();
    let (down, largest) = candidates
        .fold((0, -1.0), |best, (down, &x)| if size(x) > best.1 { (down, size(x)) } else { best });
    a.rb_mut().col_iter_mut().for_each(|column| elements(column).swap(k, k + down));
    let (done, rest) = a.split_at_col_mut(k + 1);
    let (&mut pivot, factors) =
        elements(done.col_mut(k))[k..].split_first_mut().expect("it has the row");
    if largest != 0.0 {
        factors.iter_mut().for_each(|factor| *factor /= pivot);
    }
    for column in rest.col_iter_mut() {
        let (&mut top, below) = elements(column)[k..].split_first_mut().expect("it has the row");
        below.iter_mut().zip(&*factors).for_each(|(own, &factor)| *own -= factor * top);
    }
    down
}
