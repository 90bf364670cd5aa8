//! The result, by the online softmax.

use std::ops::Range;

use fearless_simd::{Select, Simd, SimdBase};
use seafan_tensor::DType;

use super::matrix::Matrix;
use super::multiplier::Multiplier;
use super::{Head, KEYS, Plan, SHARED_FLOPS, TOGETHER, blocks, carve, room};
use crate::buffers::Parts;
use crate::level::vectorize;
use crate::simd::lanes::quick_max;
use crate::simd::math::exp_of_negatives;
use crate::{Kernel, Operands, Threads};

/// Enough tasks for threads to even out their loads.
const TASKS: usize = 48;

/// The buffers of the result and of any residual.
pub(super) struct Written<'a>(Parts<'a, u8>, Option<Parts<'a, u8>>);

impl<'a> Written<'a> {
    pub fn new(writes: &'a mut [&mut [u8]]) -> Self {
        let mut writes = writes.iter_mut().map(|buffer| Parts::new(buffer));
        Written(writes.next().expect("it is checked"), writes.next())
    }

    /// Their matrices for one head.
    pub fn of(&self, plan: &Plan, head: usize) -> (Matrix, Option<Matrix>) {
        let residual = self.1.as_ref().zip(plan.of.residual.as_ref());
        let residual = residual.map(|(buffer, layout)| Matrix::of(buffer.as_ptr(), layout, head));
        (Matrix::of(self.0.as_ptr(), &plan.of.result, head), residual)
    }
}

impl Plan {
    pub(super) fn forward(self) -> Kernel {
        let (flops, strips) = (self.flops(), self.heads * self.strips());
        let each = if flops < SHARED_FLOPS { strips } else { strips.div_ceil(TASKS) };
        let bytes = room(&self.scratch(self.strip)) + self.pairing_bytes();
        Kernel::new(self.describe("attention"), move |operands, threads| {
            self.run(operands, threads, each, bytes)
        })
        .with_flops(flops)
        .with_scratch(move |threads| threads * bytes)
    }

    /// `each` is how many strips a task takes, counted through all heads. A thread has `bytes`.
    fn run(&self, operands: Operands<'_, '_>, threads: &Threads, each: usize, bytes: usize) {
        let Operands { reads, writes, scratch } = operands;
        self.check_forward(reads, writes);
        let written = Written::new(writes);
        let (strips, all) = (self.strips(), self.heads * self.strips());
        let task = |task: usize, scratch: &mut [u8]| {
            let own = task * each..all.min((task + 1) * each);
            for number in own.start / strips..own.end.div_ceil(strips) {
                let head = self.head(reads, number);
                let (mut finite, results) = (None, written.of(self, number));
                let first = number * strips;
                let own = own.start.saturating_sub(first)..strips.min(own.end - first);
                let next = (number + 1).min(self.heads - 1);
                let Head { q, k, v, .. } = self.head(reads, next);
                // Of a cache, only a part is ever read.
                let [k, v] = [k, v].map(|own| self.of.bounds.is_none().then_some(own));
                let soon = [Some(q), k, v, Some(written.of(self, next).0)];
                let mut scratch = &mut *scratch;
                let mut products = Multiplier::new(self, soon, own.clone(), &mut scratch);
                for queries in own.map(|strip| self.strip(strip)) {
                    let shared = (&mut finite, &mut products);
                    // SAFETY: the buffers are checked, and each strip belongs to one task.
                    vectorize!(self.level, simd => unsafe {
                        self.attend(simd, &head, shared, queries, results, scratch)
                    });
                }
            }
        };
        threads.run_with_scratch(all.div_ceil(each), scratch, bytes, task);
    }

    /// The strip's queries, a block's scores, the result, the maximum above the sum, and room to
    /// widen a block's keys or values.
    fn scratch(&self, lanes: usize) -> [[usize; 2]; 6] {
        let [q, scores, mixed, totals] =
            [self.width, KEYS, self.value_width, 2].map(|rows| [rows, lanes]);
        let widened = if self.of.stored == DType::F16 { KEYS } else { 0 };
        [q, scores, mixed, totals, [widened, self.width], [widened, self.value_width]]
    }

    /// Writes the rows of `result` and `residual` for one strip.
    #[inline(always)]
    unsafe fn attend<S: Simd>(
        &self,
        simd: S,
        head: &Head,
        (finite, products): (&mut Option<bool>, &mut Multiplier<4>),
        queries: Range<usize>,
        (result, residual): (Matrix, Option<Matrix>),
        scratch: &mut [u8],
    ) {
        let (level, lanes) = (self.level, S::f32s::LEN);
        let padded = queries.len().next_multiple_of(lanes);
        let [q, scores, mixed, totals, wide_keys, wide_values] =
            carve(scratch, self.scratch(padded));
        // SAFETY: the caller vouches for the head and holds the strip's rows of the results. The
        // rest lies in the scratch, and is padded.
        unsafe {
            q.pad(simd, level, head.q.rows(queries.clone()).t());
            for column in (0..padded).step_by(lanes) {
                q.scale(simd, column, S::f32s::splat(simd, head.scale));
            }
            mixed.fill(simd, 0.0);
            // Finite, so that a block which a query doesn't see makes no NaN.
            totals.rows(0..1).fill(simd, f32::MIN);
            totals.rows(1..2).fill(simd, 0.0);
            let is_finite = || *finite.get_or_insert_with(|| head.is_finite(level));
            for keys in blocks(head.masks.needed(&queries, is_finite)) {
                let (own, whole) =
                    (scores.rows(0..keys.len()), keys.len().next_multiple_of(TOGETHER));
                let [k, v] = match self.of.stored {
                    DType::F16 => [
                        head.lines[0].widen(simd, keys.start, wide_keys.rows(0..keys.len())),
                        head.lines[1].widen(simd, keys.start, wide_values.rows(0..keys.len())),
                    ],
                    _ => [head.k.rows(keys.clone()), head.v.rows(keys.clone())],
                };
                products.multiply(own, [k, q], false);
                head.masks.apply::<S, false>(simd, own, &keys, &queries);
                scores.rows(keys.len()..whole).fill(simd, f32::NEG_INFINITY);
                for column in (0..padded).step_by(lanes) {
                    let shrink = exponentiate(simd, scores.rows(0..whole), totals, column);
                    mixed.scale(simd, column, shrink);
                }
                products.multiply(mixed, [v.t(), own], true);
            }
            for column in (0..padded).step_by(lanes) {
                let sum = totals.get(simd, 1, column);
                let blind = S::f32s::splat(simd, self.blind_reciprocal());
                let reciprocal = sum.simd_eq(0.0).select(blind, S::f32s::splat(simd, 1.0) / sum);
                totals.set(simd, 1, column, reciprocal);
                mixed.scale(simd, column, reciprocal);
            }
            if self.of.guarded {
                clear_undefined(head.v, totals.columns(queries.len()), mixed);
            }
            result.rows(queries.clone()).copy(level, mixed.t());
            if let Some(residual) = residual {
                residual.rows(queries).copy(level, totals.t());
            }
        }
    }
}

/// Replaces one column of vectors with `exp(score - maximum)`, and brings the maximum and the sum
/// up to date. Gives the factor by which the earlier terms shrink.
#[inline(always)]
unsafe fn exponentiate<S: Simd>(simd: S, scores: Matrix, totals: Matrix, column: usize) -> S::f32s {
    let groups = 0..scores.shape[0] / TOGETHER;
    // SAFETY: the caller names a column of both padded matrices.
    unsafe {
        let before = totals.get(simd, 0, column);
        let mut terms = [before; TOGETHER];
        for group in groups.clone() {
            for (row, greatest) in terms.iter_mut().enumerate() {
                // This may drop a NaN, which still reaches the sum.
                *greatest = quick_max(scores.get(simd, group * TOGETHER + row, column), *greatest);
            }
        }
        let greatest = terms[0].max(terms[1]).max(terms[2].max(terms[3]));
        let [shrink] = exp_of_negatives([before - greatest]);
        let mut sum = totals.get(simd, 1, column) * shrink;
        for group in groups {
            for (row, term) in terms.iter_mut().enumerate() {
                *term = scores.get(simd, group * TOGETHER + row, column) - greatest;
            }
            terms = exp_of_negatives(terms);
            for (row, &term) in terms.iter().enumerate() {
                scores.set(simd, group * TOGETHER + row, column, term);
            }
            sum += (terms[0] + terms[1]) + (terms[2] + terms[3]);
        }
        totals.set(simd, 0, column, greatest);
        totals.set(simd, 1, column, sum);
        shrink
    }
}

/// Gives weights of 0 to the queries whose weights are NaN, which is so for all of them or none.
pub(super) unsafe fn clear_undefined(values: Matrix, totals: Matrix, mixed: Matrix) {
    let mut first = None;
    // SAFETY: `mixed` has a row for each of the values' columns, and a column for each query.
    unsafe {
        for query in (0..totals.shape[1]).filter(|&query| !(*totals.at(1, query)).is_finite()) {
            for row in 0..mixed.shape[0] {
                *mixed.at(row, query) = match first {
                    Some(first) => *mixed.at(row, first),
                    None => {
                        (0..values.shape[0]).fold(0.0, |sum, key| sum + 0.0 * *values.at(key, row))
                    }
                };
            }
            first = Some(query);
        }
    }
}
