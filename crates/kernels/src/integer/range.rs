//! Codes whose scale and zero point follow from the range of the floats.

use std::ops::{BitAnd, BitXor, Shr};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

use fearless_simd::{Bytes, Select, Simd, SimdBase};

use super::rescale::round_to_even;
use super::tasks::in_parts;
use super::vector::{IS_ARM, narrow, store_bytes};
use crate::buffers::Parts;
use crate::level::vectorize;
use crate::simd::each_row;
use crate::simd::vector::Access;
use crate::{Kernel, Level, Operands};

/// The vectors of floats that make one of codes.
const FOUR: usize = 4;

/// Turns floats' bits into integers of the same order, and back. NaN lies beyond both ends.
#[inline(always)]
fn ordered<T>(bits: T) -> T
where
    T: Copy + BitXor<Output = T> + BitAnd<i32, Output = T> + Shr<u32, Output = T>,
{
    bits ^ (bits >> 31 & i32::MAX)
}

/// The first four vectors of `x`, with zeros after its end.
#[inline(always)]
fn four<S: Simd>(simd: S, x: &[f32]) -> [S::f32s; FOUR] {
    let mut vectors = [S::f32s::zero(simd); FOUR];
    each_row!(at < FOUR => {
        let (from, first) = (x.as_ptr(), at * S::f32s::LEN);
        // SAFETY: no more is read than the slice holds.
        vectors[at] = unsafe { S::f32s::read(simd, from.wrapping_add(first).cast(), x.len().saturating_sub(first)) };
    });
    vectors
}

/// The least and the greatest of 0 and `x`, [`ordered`].
#[inline(always)]
fn range<S: Simd>(simd: S, x: &[f32]) -> [i32; 2] {
    let [mut least, mut greatest] = [S::i32s::splat(simd, 0); 2];
    for x in x.chunks(S::u8s::LEN) {
        let [a, b, c, d] = four(simd, x);
        let [a, b, c, d]: [S::i32s; FOUR] = [a.bitcast(), b.bitcast(), c.bitcast(), d.bitcast()];
        let [a, b, c, d] = [ordered(a), ordered(b), ordered(c), ordered(d)];
        least = least.min(a.min(b).min(c.min(d)));
        greatest = greatest.max(a.max(b).max(c.max(d)));
    }
    [least.reduce_min(), greatest.reduce_max()]
}

/// Writes the nearest codes. That of NaN is 0.
#[inline(always)]
fn encode<S: Simd>(simd: S, x: &[f32], scale: f32, zero: u8, codes: &mut [u8]) {
    for (x, to) in x.chunks(S::u8s::LEN).zip(codes.chunks_mut(S::u8s::LEN)) {
        let (x, mut steps) = (four(simd, x), [S::i32s::splat(simd, 0); FOUR]);
        each_row!(at < FOUR => {
            let (own, least) = (x[at] / scale, S::f32s::splat(simd, -255.0));
            // Elsewhere, rounding already takes NaN for the least.
            let own = if IS_ARM { own.simd_gt(least).select(own, least) } else { own };
            steps[at] = round_to_even::<S>(own);
        });
        // SAFETY: no more is written than the slice holds.
        unsafe {
            store_bytes(simd, narrow::<S, 0>(simd, steps, zero.into()), to.as_mut_ptr(), to.len())
        }
    }
}

/// Reads `len` of `f32`. Writes their `u8` codes, and then the scale and the zero point if wanted.
pub fn quantize_by_range(level: Level, len: usize, wanted: [bool; 2]) -> Kernel {
    let name = format!("quantize {len} by range");
    Kernel::new(name, move |Operands { reads, writes, .. }, threads| {
        let x = &bytemuck::cast_slice::<_, f32>(reads[0])[..len];
        let ends = [AtomicI32::new(0), AtomicI32::new(0)];
        in_parts(threads, len, 2, |part| {
            let [least, greatest] = vectorize!(level, simd => range(simd, &x[part]));
            ends[0].fetch_min(least, Relaxed);
            ends[1].fetch_max(greatest, Relaxed);
        });
        let [least, greatest] = ends.map(|end| f32::from_bits(ordered(end.into_inner()) as u32));
        let scale = if least == greatest { 1.0 } else { (greatest - least) / 255.0 };
        let zero = (-least / scale).round_ties_even() as u8;
        if wanted[0] {
            writes[1][..4].copy_from_slice(&scale.to_ne_bytes());
        }
        if wanted[1] {
            writes[1 + usize::from(wanted[0])][0] = zero;
        }
        let codes = Parts::new(writes[0]);
        in_parts(threads, len, 2, |part| {
            // SAFETY: each part belongs to one task.
            let codes = unsafe { codes.get(part.clone()) };
            vectorize!(level, simd => encode(simd, &x[part], scale, zero, codes))
        });
    })
}
