//! The steps of `vector` that take more than one intrinsic in WebAssembly.

use std::arch::wasm32::*;

/// The products of the four bytes in each pair of words, added up. Only those of `x` are signed.
#[inline(always)]
pub(crate) fn dot_bytes(weights: v128, x: v128) -> v128 {
    let even = i32x4_dot_i16x8(v128_and(weights, u16x8_splat(255)), i16x8_shr(i16x8_shl(x, 8), 8));
    i32x4_add(even, i32x4_dot_i16x8(u16x8_shr(weights, 8), i16x8_shr(x, 8)))
}

/// `(x * factor + 2^30) >> SHIFT` in 64 bits.
#[inline(always)]
pub(super) fn high_product<const SHIFT: u32>(x: v128, factor: v128) -> v128 {
    let raised = |product| i64x2_shl(i64x2_add(product, i64x2_splat(1 << 30)), 32 - SHIFT);
    let (low, high) = (i64x2_extmul_low_i32x4(x, factor), i64x2_extmul_high_i32x4(x, factor));
    i32x4_shuffle::<1, 3, 5, 7>(raised(low), raised(high))
}

/// The lanes of four vectors in order, each as `(lane + offset) >> SHIFT` held within a byte.
#[inline(always)]
pub(super) fn narrow<const SHIFT: i32>([a, b, c, d]: [v128; 4], offset: i16) -> v128 {
    let half = |a, b| {
        i16x8_shr(i16x8_add_sat(i16x8_narrow_i32x4(a, b), i16x8_splat(offset)), SHIFT as u32)
    };
    u8x16_narrow_i16x8(half(a, b), half(c, d))
}
