//! Weighted sums of neighbours along an axis, as in resizing an image, and their gradient.

use bytemuck::{cast_slice, cast_slice_mut};

use crate::buffers::Parts;
use crate::kernel::{describe_shape, multiply_adds};
use crate::level::vectorize;
use crate::split::{share, worthwhile_tasks};
use crate::{Kernel, Level, Operands};

/// Between dense `f32` tensors `[outer, len, inner]` and `[outer, points, inner]`. Each point has
/// `taps` neighbours, whose `i64` positions and `f32` weights are `[points, taps]`. None of these is
/// 0.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "they are described above")]
pub struct Resampling {
    pub outer: usize,
    pub len: usize,
    pub inner: usize,
    pub points: usize,
    pub taps: usize,
}

/// The positions and the weights.
type Neighbours<'a> = (&'a [i64], &'a [f32]);

impl Resampling {
    /// Reads `[x, positions, weights]`, and writes `[points]`. If it `spreads`, it reads the points in
    /// place of `x`, and writes the gradient for that. A position out of range is clamped.
    pub fn kernel(self, level: Level, spreads: bool) -> Kernel {
        let Resampling { outer, len, inner, points, taps } = self;
        let name = if spreads { "spread" } else { "resample" };
        let description = format!("{name} {}", describe_shape(&[outer, points, inner]));
        let tasks = worthwhile_tasks((outer * points).saturating_mul(taps * (inner + 4)));
        let kernel = Kernel::new(description, move |Operands { reads, writes, .. }, threads| {
            let (x, y) = (cast_slice::<u8, f32>(reads[0]), Parts::new(cast_slice_mut(writes[0])));
            let (positions, weights): Neighbours<'_> = (cast_slice(reads[1]), cast_slice(reads[2]));
            let (whole, sampled) = (len * inner, points * inner);
            share(threads, if spreads { outer } else { outer * points }, tasks, |own, _| {
                let planes = if spreads {
                    own.clone()
                } else {
                    own.start / points..own.end.div_ceil(points)
                };
                vectorize!(level, _simd => for plane in planes.clone() {
                    if spreads {
                        // SAFETY: no other task has this plane.
                        let y = unsafe { y.get(plane * whole..(plane + 1) * whole) };
                        self.spread(&x[plane * sampled..][..sampled], (positions, weights), y);
                        continue;
                    }
                    let (start, end) = (own.start.max(plane * points), own.end.min((plane + 1) * points));
                    let first = (start - plane * points) * taps;
                    // SAFETY: no other task has these points.
                    let y = unsafe { y.get(start * inner..end * inner) };
                    self.mix(&x[plane * whole..][..whole], (&positions[first..], &weights[first..]), y);
                })
            });
        });
        kernel.with_flops(multiply_adds(&[outer, points, inner, taps]))
    }

    #[inline(always)]
    fn start_of(self, position: i64) -> usize {
        (position as usize).min(self.len - 1) * self.inner
    }

    #[inline(always)]
    fn mix(self, x: &[f32], (positions, weights): Neighbours<'_>, y: &mut [f32]) {
        let Resampling { inner, taps, .. } = self;
        if (inner, taps) == (1, 2) {
            let (pairs, last) =
                (positions.as_chunks().0.iter().zip(weights.as_chunks().0), x.len() - 1);
            for (y, (&[a, b], &[for_a, for_b])) in y.iter_mut().zip(pairs) {
                *y = x[(a as usize).min(last)] * for_a + x[(b as usize).min(last)] * for_b;
            }
            return;
        }
        let neighbours = positions.chunks_exact(taps).zip(weights.chunks_exact(taps));
        for (y, (positions, weights)) in y.chunks_exact_mut(inner).zip(neighbours) {
            let line = |tap: usize| &x[self.start_of(positions[tap])..][..inner];
            if inner < 8 {
                for (at, y) in y.iter_mut().enumerate() {
                    *y = (0..taps).map(|tap| line(tap)[at] * weights[tap]).sum();
                }
                continue;
            }
            let done = taps.min(2);
            for ((y, &a), &b) in y.iter_mut().zip(line(0)).zip(line(done - 1)) {
                *y = if done == 2 { a * weights[0] + b * weights[1] } else { a * weights[0] };
            }
            for (tap, &weight) in weights.iter().enumerate().skip(done) {
                for (y, &x) in y.iter_mut().zip(line(tap)) {
                    *y += x * weight;
                }
            }
        }
    }

    #[inline(always)]
    fn spread(self, points: &[f32], (positions, weights): Neighbours<'_>, y: &mut [f32]) {
        let Resampling { inner, taps, .. } = self;
        y.fill(0.0);
        let neighbours = positions.chunks_exact(taps).zip(weights.chunks_exact(taps));
        for (point, (positions, weights)) in points.chunks_exact(inner).zip(neighbours) {
            for (&position, &weight) in positions.iter().zip(weights) {
                if let [only] = point {
                    y[self.start_of(position)] += only * weight;
                    continue;
                }
                for (y, &x) in y[self.start_of(position)..].iter_mut().zip(point) {
                    *y += x * weight;
                }
            }
        }
    }
}
