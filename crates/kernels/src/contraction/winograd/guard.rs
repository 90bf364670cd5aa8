//! Whether results are large enough, or have terms enough, to bear the method's error.
//!
//! The transforms mix all the values of a window and of a filter, so the error of a grid of results
//! is a small multiple of the rounding error of its *reach*: the peak of one operand times the
//! norm of the other. A result may stand if the magnitudes of its own terms add up to a fair share
//! of that. Nearly always its own magnitude proves it. For about one in a hundred the terms have
//! cancelled, and then the first few of them do.
//!
//! A doubtful result takes its 4×4 pixels and one panel of outputs with it, and in a filter's gradient
//! its input channel. So does a factor that is all whole numbers, all within 12 bits on one grid, or
//! a multiple of a mask, so that a sum which fits `f32` is exact.

use fearless_simd::{Select, Simd, SimdBase, SimdFloat, SimdMask};

use super::sizes::greater;
use super::transform::Grid;
use super::{SIZE, SPAN};
use crate::Level;
use crate::level::vectorize;
use crate::simd::each_row;
use crate::simd::lanes::quick_min;
use crate::simd::vector::Access;

/// A result of this share of the reach needs no further proof.
const LEAST_RESULT: f32 = 1.0 / 512.0;

/// The share that the terms of any other must add up to. It is the greater, so that a few results
/// which fall short give away a grid whose others just pass.
const LEAST_TERMS: f32 = 1.0 / 64.0;

/// Terms of one sign outgrow a norm, so the reach is at least this multiple of the largest result.
const OVER_RESULTS: f32 = 4.0;

/// The terms that are added between two looks at their sum.
const ROUND: usize = 16;

/// Some terms of a cell: one value on the left, times one for each column on the right.
pub(super) struct Run {
    pub starts: [*const u8; 2],
    /// The bytes from one term to the next.
    pub steps: [isize; 2],
    pub len: usize,
}

/// The terms of a grid of results.
pub(super) trait Terms {
    /// Any or all of a cell's terms, each at most once.
    fn runs(&self, row: usize, column: usize) -> impl Iterator<Item = Run> + Clone;
}

/// Whether a grid of `SIDE` cells each way may stand. `peak` is that of the left operand, and
/// `norms` has that of the right for each column. Nothing stands that is not finite.
///
/// # Safety
///
/// Those columns must be readable in the cells that exist, and in their terms.
pub(super) unsafe fn trusts<const SIDE: usize>(
    level: Level,
    results: &Grid,
    (peak, norms): (f32, &[f32]),
    terms: &impl Terms,
) -> bool {
    // SAFETY: the caller keeps the same contract.
    vectorize!(level, simd => unsafe { columns::<_, SIDE>(simd, *results, peak, norms, terms) })
}

#[inline(always)]
unsafe fn columns<S: Simd, const SIDE: usize>(
    simd: S,
    results: Grid,
    peak: f32,
    norms: &[f32],
    terms: &impl Terms,
) -> bool {
    let (lanes, zero) = (S::f32s::LEN, S::f32s::zero(simd));
    for first in (0..norms.len()).step_by(lanes) {
        let (results, count) = (results.skip(first), norms.len() - first);
        // SAFETY: every access ends within the columns.
        unsafe {
            let norm = S::f32s::read(simd, norms[first..].as_ptr().cast(), count);
            // A zero operand gives exact zeros. Otherwise there is the error of underflow.
            let least = S::f32s::splat(simd, f32::MIN_POSITIVE / LEAST_RESULT);
            let reach =
                (norm * peak + quick_min(norm, peak).simd_gt(0.0).select(least, zero)).abs();
            let (reach, mut small) = match count >= lanes {
                true => small_cells::<S, SIDE>(simd, results, lanes, reach),
                false => small_cells::<S, SIDE>(simd, results, count, reach),
            };
            if !reach.is_finite().all_true() {
                return false;
            }
            while small != 0 {
                let cell = small.trailing_zeros() as usize;
                let (row, column) = (cell / SPAN, cell % SPAN);
                let size = S::f32s::read(simd, results.at(row, column), count).abs();
                let wanted = size.simd_lt(reach * LEAST_RESULT).select(reach * LEAST_TERMS, zero);
                if !add_up_to(simd, terms.runs(row, column), (first, count), wanted) {
                    return false;
                }
                small &= small - 1;
            }
        }
    }
    true
}

/// The reach with the results taken into account, and the cells with a result too small for it.
#[inline(always)]
unsafe fn small_cells<S: Simd, const SIDE: usize>(
    simd: S,
    results: Grid,
    count: usize,
    mut reach: S::f32s,
) -> (S::f32s, u32) {
    let zero = S::f32s::zero(simd);
    let (mut sizes, mut largest) = ([[zero; SIDE]; SIDE], [zero; SIDE]);
    // The last row and column stand in for those that are missing, which saves the tests.
    let [rows, columns] = results.corner_sides();
    each_row!(row < SIDE => {
        each_row!(column < SIDE => {
            let cell = results.at(row.min(rows - 1), column.min(columns - 1));
            // SAFETY: the caller vouches for the cells that exist.
            let size = unsafe { S::f32s::read(simd, cell, count) }.abs();
            (sizes[row][column], largest[row]) = (size, greater::<S>(largest[row], size));
        });
    });
    each_row!(row < SIDE => { reach = greater::<S>(reach, largest[row] * OVER_RESULTS) });
    let (least, none) = (reach * LEAST_RESULT, zero.to_bits());
    let mut small = none;
    each_row!(row < SIDE => {
        each_row!(column < SIDE => {
            let bit = none | 1u32 << (SPAN * row + column);
            small |= sizes[row][column].simd_lt(least).select(bit, none);
        });
    });
    (reach, small.as_slice().iter().fold(0, |all, lane| all | lane) & results.cells as u32)
}

/// Whether the magnitudes of the terms reach what is `wanted`, in `count` columns from `first` on.
#[inline(always)]
unsafe fn add_up_to<S: Simd>(
    simd: S,
    runs: impl Iterator<Item = Run>,
    (first, count): (usize, usize),
    wanted: S::f32s,
) -> bool {
    let mut sum = S::f32s::zero(simd);
    for Run { starts: [mut left, right], steps, mut len } in runs {
        let mut right = right.wrapping_add(first * SIZE);
        macro_rules! next {
            () => {{
                // SAFETY: the caller vouches for the terms of a run.
                let term = unsafe { S::f32s::read(simd, right, count) * *left.cast::<f32>() };
                (left, right) = (left.wrapping_offset(steps[0]), right.wrapping_offset(steps[1]));
                term.abs()
            }};
        }
        while len > 0 {
            let round = len.min(ROUND);
            for _ in 0..round / 4 {
                sum += (next!() + next!()) + (next!() + next!());
            }
            for _ in 0..round % 4 {
                sum += next!();
            }
            if sum.simd_ge(wanted).all_true() {
                return true;
            }
            len -= round;
        }
    }
    false
}

/// Writes the sum of these terms, in `count` columns.
///
/// # Safety
///
/// Those columns must be readable in the terms, and writable in `cell`.
pub(super) unsafe fn sum(
    level: Level,
    runs: impl Iterator<Item = Run> + Clone,
    cell: *mut u8,
    count: usize,
) {
    // SAFETY: the caller keeps the same contract.
    vectorize!(level, simd => unsafe { sum_columns(simd, runs, cell, count) })
}

#[inline(always)]
unsafe fn sum_columns<S: Simd>(
    simd: S,
    runs: impl Iterator<Item = Run> + Clone,
    cell: *mut u8,
    count: usize,
) {
    const VECTORS: usize = 4;
    let (lanes, zeros) = (S::f32s::LEN, [S::f32s::zero(simd); VECTORS]);
    for first in (0..count).step_by(VECTORS * lanes) {
        // The last vector stands in for those that are missing.
        let mut starts = [0; VECTORS];
        each_row!(at < VECTORS => { starts[at] = (first + at * lanes).min((count - 1) / lanes * lanes) });
        let mut totals = zeros;
        // SAFETY: every access ends within the columns.
        unsafe {
            for Run { starts: [mut left, mut right], steps, len } in runs.clone() {
                let mut sums = zeros;
                for _ in 0..len {
                    let factor = S::f32s::splat(simd, *left.cast::<f32>());
                    each_row!(at < VECTORS => {
                        let terms = S::f32s::read(simd, right.wrapping_add(starts[at] * SIZE), count - starts[at]);
                        sums[at] = terms.mul_add(factor, sums[at]);
                    });
                    (left, right) =
                        (left.wrapping_offset(steps[0]), right.wrapping_offset(steps[1]));
                }
                each_row!(at < VECTORS => { totals[at] += sums[at] });
            }
            each_row!(at < VECTORS => { totals[at].write(cell.add(starts[at] * SIZE), count - starts[at]) });
        }
    }
}
