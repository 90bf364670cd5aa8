//! The product of one band and some panels.

use std::mem::MaybeUninit;

use fearless_simd::{Bytes, Simd, SimdBase, SimdFloat, SimdInt};

use super::panels::{Across, Factors, Panels, WORDS};
use super::stage::Record;
use super::vector::{add_products, depth, total};
use super::{BAND, GROUP, Narrow, STEP, Stored, VECTORS};
use crate::contraction::finish::Finish;
use crate::integer::vector::IS_ARM;
use crate::level::{IS_SIMD128, vectorize};
use crate::simd::each_row;
use crate::simd::lanes::{load, prefetch};
use crate::simd::vector::Access;

/// How far ahead weights are asked for.
const AHEAD: usize = 4096;

/// So many products of bytes can't overflow 32 bits.
const MOST_EXACT_TERMS: usize = 1 << 15;

pub(super) struct Tile {
    pub left: *const u8,
    pub weights: *const u8,
    pub result: *mut u8,
    pub shape: [usize; 2],
    pub finish: Option<Finish>,
}

/// A way to add one step to the sums of a band.
trait Method<S: Simd> {
    /// If it leaves integers that are still to be scaled, what to add to each weight's byte.
    #[inline(always)]
    fn unscaled(_: &Panels) -> Option<f32> {
        None
    }

    /// `factors` begins with those of the step's first run. It moves `left` on to the next step.
    unsafe fn add(
        simd: S,
        panels: &Panels,
        step: (*const u8, &[[Across<S::f32s>; 3]]),
        left: &mut *const u8,
        sums: &mut [Across<S::f32s>],
    );
}

impl Tile {
    /// # Safety
    ///
    /// The band and the panels must be readable, and the tile of the result held by the caller alone.
    pub unsafe fn multiply(&self, panels: &Panels, rounds: Option<usize>) {
        macro_rules! by {
            ($method:ty, if $is_used:expr) => {
                // SAFETY: the caller keeps the same contract.
                vectorize!(panels.level, simd => unsafe { self.add::<_, $method, $is_used>(simd, *panels) })
            };
        }
        let bits = if panels.table.is_some() { 8 } else { panels.planes[0] + panels.planes[1] };
        let Narrow { stored, terms, .. } = panels.weights;
        let has_one_scale = matches!(stored, Stored::Blocks { coding, .. } if coding.len == terms)
            && panels.unit_bytes == 0;
        let is_exact = has_one_scale && rounds == Some(terms) && terms <= MOST_EXACT_TERMS;
        let runs = if is_exact { 0 } else { 1 + usize::from(panels.run < 5) };
        // Each method is compiled only for the vectors whose number of lanes has its bit set.
        match (rounds.map(|_| depth(panels.lanes, bits)), runs) {
            (None, _) if panels.lanes == 16 || IS_ARM => by!(Floats<2, 8, 4>, if { 16 | ARM }),
            (None, _) => by!(Floats<1, 4, 2>, if { 8 | (4 - ARM) }),
            (Some(8), 0) => by!(Integers<8, 1, true>, if { 16 | 8 | WASM }),
            (Some(8), 1) => by!(Integers<8, 1, false>, if { 16 | 8 | WASM }),
            (Some(8), _) => by!(Integers<8, 2, false>, if { 16 | 8 | WASM }),
            (Some(2), 0 | 1) => by!(Integers<2, 1, false>, if 8),
            (Some(2), _) => by!(Integers<2, 2, false>, if 8),
            (_, 0) => by!(Integers<0, 1, true>, if { 8 | ARM }),
            (_, 1) => by!(Integers<0, 1, false>, if { 8 | ARM }),
            (_, _) => by!(Integers<0, 2, false>, if { 8 | ARM }),
        }
    }

    #[inline(always)]
    unsafe fn add<S: Simd, M: Method<S>, const LANES: usize>(&self, simd: S, panels: Panels) {
        if const { LANES & S::f32s::LEN == 0 } {
            unreachable!("the method is for another level");
        }
        let ([rows, columns], lanes, zero) = (self.shape, S::f32s::LEN, S::f32s::zero(simd));
        let mut factors: Factors<S::f32s> = [[[zero; VECTORS]; 3]; GROUP / 16];
        let (mut room, mut asked) = ([const { MaybeUninit::uninit() }; BAND], self.weights);
        let (records, mut totals) = (self.left.cast::<Record>(), [0i32; BAND]);
        for step in 0..M::unscaled(&panels).map_or(0, |_| panels.weights.terms.div_ceil(STEP)) {
            for (row, total) in totals[..rows].iter_mut().enumerate() {
                // SAFETY: the band has a record for each step of each row.
                *total = total.wrapping_add(unsafe { (*records.add(step * rows + row)).total });
            }
        }
        for first in (0..columns).step_by(VECTORS * lanes) {
            room[..rows].fill(MaybeUninit::new([zero; VECTORS]));
            // SAFETY: those rows have been filled, and the caller vouches for the rest.
            unsafe {
                let sums: &mut [Across<S::f32s>] =
                    std::slice::from_raw_parts_mut(room.as_mut_ptr().cast(), rows);
                let panel = self.weights.add(panels.bytes(first / (VECTORS * lanes)));
                let (mut left, result) = (self.left, self.result.add(4 * first));
                let row_bytes = 4 * panels.weights.columns;
                for row in 0..rows {
                    (0..4 * VECTORS * lanes)
                        .step_by(64)
                        .for_each(|line| prefetch(result.wrapping_add(row * row_bytes + line)));
                }
                for term in (0..panels.weights.terms).step_by(GROUP) {
                    let group = panels.group(term);
                    panels.factors(simd, panel, group, &mut factors);
                    let mut codes = panel.add(group.codes);
                    for step in 0..group.steps {
                        let next = codes.add(panels.step_bytes());
                        while asked < next {
                            prefetch(asked.wrapping_add(AHEAD));
                            asked = asked.wrapping_add(64);
                        }
                        let factors = factors.get_unchecked((step * STEP) >> panels.run..);
                        M::add(simd, &panels, (codes, factors), &mut left, sums);
                        codes = next;
                    }
                }
                if let Some(shift) = M::unscaled(&panels) {
                    let [zero, scale, offset] = factors[0];
                    for (row, sums) in sums.iter_mut().enumerate() {
                        let (total, unit) = (totals[row], (*records.add(row)).scale);
                        each_row!(at < VECTORS => {
                            let exact = sums[at].bitcast::<S::i32s>() + total.wrapping_mul(shift as i32);
                            let centred = zero[at].mul_add(-(total as f32), exact.to_float::<S::f32s>());
                            sums[at] = centred.mul_add(scale[at], offset[at] * total as f32) * unit;
                        });
                    }
                }
                let finish = Finish::starting_at::<f32, S>(self.finish.as_ref(), simd, result);
                macro_rules! store {
                    ($columns:expr) => {
                        for (row, &sums) in sums.iter().enumerate() {
                            let count = |at: usize| usize::saturating_sub($columns, at * lanes);
                            let place = |at| {
                                ((row * row_bytes) as isize, (4 * at * lanes) as isize, count(at))
                            };
                            finish
                                .write::<S, VECTORS, false>(finish.apply(simd, sums, place), place);
                        }
                    };
                }
                // Whole panels need no masks.
                if columns - first >= VECTORS * lanes {
                    store!(VECTORS * lanes)
                } else {
                    store!(columns - first)
                }
            }
        }
    }
}

/// The lanes of NEON, if this is ARM.
const ARM: usize = if IS_ARM { 4 } else { 0 };

/// Those of SIMD128, if this has it.
const WASM: usize = if IS_SIMD128 { 4 } else { 0 };

/// Takes `N` terms at a time, which are `W` words and fill half the registers, and `R` rows.
struct Floats<const W: usize, const N: usize, const R: usize>;

impl<S: Simd, const W: usize, const N: usize, const R: usize> Method<S> for Floats<W, N, R> {
    #[inline(always)]
    unsafe fn add(
        simd: S,
        panels: &Panels,
        (codes, factors): (*const u8, &[[Across<S::f32s>; 3]]),
        left: &mut *const u8,
        sums: &mut [Across<S::f32s>],
    ) {
        // SAFETY: the caller vouches for the step of the band and of the panel.
        unsafe {
            for part in 0..STEP / N {
                let factors = factors.get_unchecked((part * N) >> panels.run);
                let weights = panels.floats::<S, W, N>(simd, codes, part * W, factors);
                // A few tiles would each wait for their own last sums.
                let tiled = if sums.len() < 4 * R { 0 } else { sums.len() / R * R };
                let (tiles, rest) = sums.split_at_mut(tiled);
                let mut x = left.cast::<f32>().add(part * N);
                for sums in tiles.as_chunks_mut::<R>().0 {
                    add_terms(simd, sums, &weights, &mut x);
                }
                for sums in rest {
                    // Apart from the total, these need not wait for the terms before them.
                    let mut own = [[S::f32s::zero(simd); VECTORS]];
                    add_terms(simd, &mut own, &weights, &mut x);
                    *sums = [sums[0] + own[0][0], sums[1] + own[0][1]];
                }
            }
            *left = left.add(4 * STEP * sums.len());
        }
    }
}

/// Adds `N` terms to each of `R` rows, which start at `x`, and moves that on.
#[inline(always)]
unsafe fn add_terms<S: Simd, const N: usize, const R: usize>(
    simd: S,
    sums: &mut [Across<S::f32s>; R],
    weights: &[Across<S::f32s>; N],
    x: &mut *const f32,
) {
    let mut own = *sums;
    each_row!(term < N => {
        each_row!(row < R => {
            // SAFETY: the caller vouches for these rows.
            let x = S::f32s::splat(simd, unsafe { *x.add(row * STEP + term) });
            let ([a, b], [first, second]) = (own[row], weights[term]);
            own[row] = [first.mul_add(x, a), second.mul_add(x, b)];
        });
    });
    (*sums, *x) = (own, x.wrapping_add(R * STEP));
}

/// Multiplies bytes, at this [`depth`], in steps of so many runs. If no scale changes along the
/// sum, that can stay `EXACT` to its end.
struct Integers<const DEPTH: usize, const RUNS: usize, const EXACT: bool>;

/// What to add to a weight's byte for its value.
#[inline(always)]
fn shift<const DEPTH: usize>(panels: &Panels) -> f32 {
    128.0 * (f32::from(DEPTH == 0) - f32::from(panels.table.is_some())) - panels.zero
}

impl<S: Simd, const DEPTH: usize, const RUNS: usize, const EXACT: bool> Method<S>
    for Integers<DEPTH, RUNS, EXACT>
{
    #[inline(always)]
    fn unscaled(panels: &Panels) -> Option<f32> {
        EXACT.then(|| shift::<DEPTH>(panels))
    }

    #[inline(always)]
    unsafe fn add(
        simd: S,
        panels: &Panels,
        (codes, factors): (*const u8, &[[Across<S::f32s>; 3]]),
        left: &mut *const u8,
        sums: &mut [Across<S::f32s>],
    ) {
        let zero = S::i32s::splat(simd, 0);
        // SAFETY: the caller vouches for the step of the band and of the panel, and for the level.
        unsafe {
            let mut words = panels.words::<S, WORDS>(simd, codes, 0);
            if let Some(table) = &panels.table {
                let table = load::<S, S::u8s>(simd, table.as_ptr());
                for word in words.as_flattened_mut() {
                    *word = table.swizzle_dyn_within_blocks(word.bitcast::<S::u8s>()).bitcast();
                }
            }
            if DEPTH == 0 {
                for word in words.as_flattened_mut() {
                    *word ^= 0x8080_8080u32 as i32;
                }
            }
            // The slope and the intercept that turn each run's bytes into weights.
            let mut lines = [[[S::f32s::zero(simd); 2]; VECTORS]; RUNS];
            each_row!(run < RUNS => {
                let [zero, scale, offset] = factors.get_unchecked(run);
                each_row!(at < VECTORS => {
                    let start = S::f32s::splat(simd, shift::<DEPTH>(panels)) - zero[at];
                    lines[run][at] = [scale[at], scale[at].mul_add(start, offset[at])];
                });
            });
            for sums in sums {
                let x = &*left.cast::<Record>();
                each_row!(run < RUNS => {
                    let (mut running, mut totals) = ([zero; VECTORS], [zero; VECTORS]);
                    for nth in 0..WORDS / RUNS {
                        let word = run * WORDS / RUNS + nth;
                        let x = S::i32s::splat(simd, x.words[word]);
                        each_row!(at < VECTORS => {
                            running[at] = add_products::<S, DEPTH>(simd, running[at], words[word][at], x);
                            if nth + 1 == WORDS / RUNS || DEPTH == 2 && word % 2 == 1 {
                                totals[at] += total::<S, DEPTH>(simd, running[at]);
                                running[at] = zero;
                            }
                        });
                    }
                    each_row!(at < VECTORS => {
                        let [slope, intercept] = lines[run][at];
                        let sum = intercept.mul_add(x.sums[RUNS - 1 + run], sums[at]);
                        sums[at] = match EXACT {
                            true => (sums[at].bitcast::<S::i32s>() + totals[at]).bitcast(),
                            false => totals[at].to_float::<S::f32s>().mul_add(slope * x.scale, sum),
                        };
                    });
                });
                *left = left.add(size_of::<Record>());
            }
        }
    }
}
