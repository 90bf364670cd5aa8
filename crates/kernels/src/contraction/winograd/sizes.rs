//! How large the operands of a sum are, which `guard` needs to know.
//!
//! A *peak* is a greatest magnitude, and a *norm* the root of a sum of squares. Neither is ever
//! subnormal, since rounding errors get no smaller there.
//!
//! Values are *coarse* if they are whole numbers, or have at most 12 bits on a common grid, or are
//! a multiple of a mask. Only sums with a coarse factor can be exact, and so these are left to the
//! direct method. Zeros alone are not coarse: every method sums them exactly.

use fearless_simd::{Simd, SimdBase, SimdFloat, SimdMask};

use super::transform::Grid;
use super::{SIZE, SPAN};
use crate::buffers::Parts;
use crate::level::vectorize;
use crate::simd::lanes::quick_min;
use crate::simd::vector::Access;
use crate::split::{nth_share, worthwhile_tasks};
use crate::{Level, Threads};

/// The most parts in which a matrix is measured.
const PARTS: usize = 16;

/// The greater of two magnitudes, or NaN if either is.
#[inline(always)]
pub(super) fn greater<S: Simd>(a: S::f32s, b: S::f32s) -> S::f32s {
    SimdFloat::from_bits(a.to_bits().max(b.to_bits()))
}

/// The greatest of some magnitudes, or NaN if one is.
#[inline(always)]
fn greatest<S: Simd>(magnitudes: S::f32s) -> f32 {
    f32::from_bits(magnitudes.to_bits().reduce_max())
}

#[inline(always)]
fn normal(size: f32) -> f32 {
    if size.is_subnormal() { f32::MIN_POSITIVE } else { size }
}

/// The magnitudes of the first values, and zeros where there are too few.
#[inline(always)]
fn magnitudes<S: Simd>(simd: S, values: &[f32]) -> S::f32s {
    // SAFETY: no more elements are read than there are.
    unsafe { S::f32s::read(simd, values.as_ptr().cast(), values.len()) }.abs()
}

/// The lanes that show values of this `peak` not to be coarse.
#[inline(always)]
fn is_fine<S: Simd>(magnitudes: S::f32s, peak: S::f32s) -> <S::f32s as SimdBase<S>>::Mask {
    let power: S::f32s = SimdFloat::from_bits(peak.to_bits() & f32::INFINITY.to_bits());
    // The last place of this is the grid, to which adding it rounds.
    let offset = quick_min(power * 4096.0, 1.0 / f32::EPSILON);
    let below = quick_min(magnitudes, offset);
    (below + offset - offset).simd_ne(below) & magnitudes.simd_ne(peak)
}

/// The peak of a window over all its channels, or infinity if a result may see only coarse pixels.
///
/// # Safety
///
/// The channels of the cells that exist must be readable, and the cells of a row adjacent.
pub(super) unsafe fn of_window(level: Level, window: Grid, channels: usize) -> f32 {
    // SAFETY: the caller keeps the same contract.
    vectorize!(level, simd => unsafe { measure_window(simd, window, channels) })
}

#[inline(always)]
unsafe fn measure_window<S: Simd>(simd: S, window: Grid, channels: usize) -> f32 {
    const CHAINS: usize = 4;
    let lanes = S::f32s::LEN;
    // SAFETY: only cells that exist are asked for.
    let pixels = |row, column, count: usize| unsafe {
        std::slice::from_raw_parts(window.at(row, column).cast::<f32>(), count * channels)
    };
    let mut peaks = [S::f32s::zero(simd); CHAINS];
    for row in 0..SPAN {
        let cells = window.cells >> (SPAN * row) & ((1 << SPAN) - 1);
        if cells == 0 {
            continue;
        }
        let values = pixels(row, cells.trailing_zeros() as usize, cells.count_ones() as usize);
        let mut rounds = values.chunks_exact(CHAINS * lanes);
        for round in &mut rounds {
            for (chain, peak) in peaks.iter_mut().enumerate() {
                *peak = greater::<S>(*peak, magnitudes(simd, &round[chain * lanes..]));
            }
        }
        for rest in rounds.remainder().chunks(lanes) {
            peaks[0] = greater::<S>(peaks[0], magnitudes(simd, rest));
        }
    }
    let [a, b, c, d] = peaks;
    let peak = greatest::<S>(greater::<S>(greater::<S>(a, b), greater::<S>(c, d)));
    // Each result sees one of the four pixels in the middle, so those usually settle it.
    'rings: for ring in [2..4, 0..SPAN] {
        let is_middle = ring.start > 0;
        for row in ring.clone() {
            for column in ring.clone() {
                let values = if window.has(row, column) { pixels(row, column, 1) } else { &[] };
                match grain(simd, values, peak) {
                    Grain::Coarse => return f32::INFINITY,
                    Grain::Zero if is_middle => continue 'rings,
                    _ => {}
                }
            }
        }
        break;
    }
    normal(peak)
}

enum Grain {
    Zero,
    Coarse,
    Fine,
}

#[inline(always)]
fn grain<S: Simd>(simd: S, values: &[f32], peak: f32) -> Grain {
    let mut seen = S::f32s::zero(simd);
    for values in values.chunks(S::f32s::LEN) {
        let values = magnitudes(simd, values);
        if is_fine::<S>(values, S::f32s::splat(simd, peak)).any_true() {
            return Grain::Fine;
        }
        seen = greater::<S>(seen, values);
    }
    if seen.simd_ne(0.0).any_true() { Grain::Coarse } else { Grain::Zero }
}

/// The size of each column of a dense matrix.
pub(super) struct Columns<'a> {
    pub peaks: &'a [f32],
    pub norms: &'a [f32],
}

impl<'a> Columns<'a> {
    /// The working memory for `count` columns, in bytes.
    pub const fn scratch_bytes(count: usize) -> usize {
        (PARTS * 2 * count * SIZE).next_multiple_of(64)
    }

    /// Measures `count` columns. Gives nothing if one is coarse, or not finite.
    pub fn of(
        level: Level,
        (values, count): (&[f32], usize),
        scratch: &'a mut [f32],
        threads: &Threads,
    ) -> Option<Columns<'a>> {
        let (rows, parts) = (values.len() / count, worthwhile_tasks(values.len()).min(PARTS));
        let scratch = &mut scratch[..parts * 2 * count];
        let shares = Parts::new(scratch);
        threads.run(parts, &|part, _| {
            let rows = nth_share(part, parts, rows);
            // SAFETY: each part has a share of its own.
            let share = unsafe { shares.get(part * 2 * count..(part + 1) * 2 * count) };
            let values = &values[rows.start * count..rows.end * count];
            vectorize!(level, simd => measure_columns(simd, values, share))
        });
        let (first, others) = scratch.split_at_mut(2 * count);
        let (peaks, norms) = first.split_at_mut(count);
        for (column, (peak, norm)) in peaks.iter_mut().zip(&mut *norms).enumerate() {
            for other in others.chunks_exact(2 * count) {
                *peak = std::cmp::max_by(*peak, other[column], f32::total_cmp);
                *norm += other[count + column];
            }
            // The squares may have underflowed or overflowed.
            let root = (*norm + rows as f32 * f32::MIN_POSITIVE).sqrt();
            (*peak, *norm) = (normal(*peak), normal(root.min(*peak * (rows as f32).sqrt())));
        }
        let is_plain = peaks.iter().all(|peak| peak.is_finite())
            && !vectorize!(level, simd => has_coarse_column(simd, values, peaks));
        is_plain.then_some(Columns { peaks, norms })
    }
}

/// Writes each column's peak, and then each one's sum of squares.
#[inline(always)]
fn measure_columns<S: Simd>(simd: S, values: &[f32], sizes: &mut [f32]) {
    const ROWS: usize = 16;
    sizes.fill(0.0);
    let count = sizes.len() / 2;
    let (peaks, squares) = sizes.split_at_mut(count);
    for band in values.chunks(ROWS * count) {
        let rows = if band.len() == ROWS * count { ROWS } else { band.len() / count };
        for column in (0..count).step_by(S::f32s::LEN) {
            let (mut peak, mut sum) = (magnitudes(simd, &peaks[column..]), S::f32s::zero(simd));
            // SAFETY: each access ends within its row of `count` elements.
            unsafe {
                for row in 0..rows {
                    let from = band.as_ptr().add(row * count + column);
                    let value = S::f32s::read(simd, from.cast(), count - column).abs();
                    (peak, sum) = (greater::<S>(peak, value), value.mul_add(value, sum));
                }
                sum += magnitudes(simd, &squares[column..]);
                peak.write(peaks[column..].as_mut_ptr().cast(), count - column);
                sum.write(squares[column..].as_mut_ptr().cast(), count - column);
            }
        }
    }
}

#[inline(always)]
fn has_coarse_column<S: Simd>(simd: S, values: &[f32], peaks: &[f32]) -> bool {
    'columns: for column in (0..peaks.len()).step_by(S::f32s::LEN) {
        let peak = magnitudes(simd, &peaks[column..]);
        let mut cleared = peak.simd_eq(0.0);
        for row in values.chunks_exact(peaks.len()) {
            cleared |= is_fine::<S>(magnitudes(simd, &row[column..]), peak);
            if cleared.all_true() {
                continue 'columns;
            }
        }
        return true;
    }
    false
}
