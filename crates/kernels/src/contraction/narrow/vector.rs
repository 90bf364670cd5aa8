//! The instructions for narrow weights that `fearless_simd` lacks.

#[cfg(target_feature = "simd128")]
use std::mem::transmute_copy as cast;
#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64::*, mem::transmute_copy as cast};

#[cfg(target_arch = "x86_64")]
use fearless_simd::Level::{Avx2, Avx512};
use fearless_simd::{Simd, SimdBase};

#[cfg(target_feature = "simd128")]
use crate::integer::simd128::dot_bytes;
use crate::integer::vector::{IS_ARM, Words, dot};
use crate::level::{IS_SIMD128, Level};

/// The floats in a vector.
pub(super) fn lanes(level: Level) -> usize {
    Words::at(level).lanes
}

/// The entry of the table for the low four bits of each lane.
#[inline(always)]
pub(super) fn look_up<S: Simd>(simd: S, table: &[f32; 16], at: S::i32s) -> S::f32s {
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level shows the instruction and the vector's size.
        Avx512(_) => unsafe { cast(&_mm512_permutexvar_ps(cast(&at), cast(table))) },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as above.
        Avx2(_) => unsafe {
            let ([low, high], is_high): ([__m256; 2], _) = (cast(table), cast(&(at << 28)));
            let at = cast(&at);
            let (low, high) =
                (_mm256_permutevar8x32_ps(low, at), _mm256_permutevar8x32_ps(high, at));
            cast(&_mm256_blendv_ps(low, high, is_high))
        },
        _ => S::f32s::from_fn(simd, |lane| table[at[lane] as usize & 15]),
    }
}

/// How many of [`add_products`] may pass before a [`total`], on AVX2 with its sums of 16 bits. That is
/// 0 where the weights must be signed bytes, as on ARM.
pub(super) fn depth(lanes: usize, bits: usize) -> usize {
    match bits {
        _ if IS_ARM => 0,
        _ if lanes == 16 || IS_SIMD128 || bits <= 4 => 8,
        5 | 6 => 2,
        _ => 0,
    }
}

/// Adds the products of four weights and four signed bytes to each lane of a running total, which
/// only [`total`] may read. The weights are signed if `DEPTH` is 0.
///
/// # Safety
///
/// The level must have products of bytes.
#[inline(always)]
pub(super) unsafe fn add_products<S: Simd, const DEPTH: usize>(
    simd: S,
    running: S::i32s,
    weights: S::i32s,
    x: S::i32s,
) -> S::i32s {
    // SAFETY: the caller vouches for the instructions, and the level shows the vector's size.
    unsafe {
        match simd.level() {
            // No byte of `x` is -128, so neither way saturates.
            #[cfg(target_arch = "x86_64")]
            Avx2(_) => {
                let (running, weights, x) = (cast(&running), cast(&weights), cast(&x));
                if DEPTH > 0 {
                    return cast(&_mm256_add_epi16(running, _mm256_maddubs_epi16(weights, x)));
                }
                let (weights, x) = (_mm256_abs_epi8(weights), _mm256_sign_epi8(x, weights));
                let pairs = _mm256_maddubs_epi16(weights, x);
                cast(&_mm256_add_epi32(running, _mm256_madd_epi16(pairs, _mm256_set1_epi16(1))))
            }
            #[cfg(target_feature = "simd128")]
            fearless_simd::Level::WasmSimd128(_) => {
                running + cast::<_, S::i32s>(&dot_bytes(cast(&weights), cast(&x)))
            }
            _ => dot::<S, IS_ARM>(simd, running, weights, x),
        }
    }
}

/// The sums that [`add_products`] has made.
#[inline(always)]
pub(super) fn total<S: Simd, const DEPTH: usize>(simd: S, running: S::i32s) -> S::i32s {
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level shows the instruction and the vector's size.
        Avx2(_) if DEPTH > 0 => unsafe {
            cast(&_mm256_madd_epi16(cast(&running), _mm256_set1_epi16(1)))
        },
        _ => running,
    }
}
