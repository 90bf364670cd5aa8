//! The steps of `vector` that take more than one intrinsic on ARM.

use std::arch::aarch64::*;

/// Adds the products of the four signed bytes in each pair of words.
///
/// # Safety
///
/// The processor must have the instruction.
#[inline(always)]
pub(super) unsafe fn sdot(mut sums: int32x4_t, x: int32x4_t, weights: int32x4_t) -> int32x4_t {
    // The intrinsic is not stable. The directive lets functions for plain NEON hold the instruction.
    // SAFETY: it touches only these registers, and the caller vouches for it.
    unsafe {
        std::arch::asm!(
            ".arch_extension dotprod",
            "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
            inout(vreg) sums,
            in(vreg) x,
            in(vreg) weights,
            // It is not `pure`, since it could then be moved ahead of the test for its level.
            options(nomem, nostack, preserves_flags),
        );
    }
    sums
}

/// Adds the products of the two 16-bit terms in each pair of words.
#[inline]
#[target_feature(enable = "neon")]
pub(super) fn dot(sums: int32x4_t, x: int32x4_t, weights: int32x4_t) -> int32x4_t {
    let (x, weights) = (vreinterpretq_s16_s32(x), vreinterpretq_s16_s32(weights));
    let low = vmull_s16(vget_low_s16(x), vget_low_s16(weights));
    vaddq_s32(sums, vpaddq_s32(low, vmull_high_s16(x, weights)))
}

/// Adds a word's first term times the low half of the weights, and its second times the high half.
#[inline]
#[target_feature(enable = "neon")]
pub(super) fn dot_across(sums: int32x4_t, word: i32, weights: int16x8_t) -> int32x4_t {
    let terms = vreinterpret_s16_s32(vdup_n_s32(word));
    let sums = vmlal_lane_s16::<0>(sums, vget_low_s16(weights), terms);
    vmlal_high_lane_s16::<1>(sums, weights, terms)
}

/// The lanes of four vectors in order, each as `(lane + offset) >> SHIFT` held within a byte.
#[inline]
#[target_feature(enable = "neon")]
pub(super) fn narrow<const SHIFT: i32>([a, b, c, d]: [int32x4_t; 4], offset: i16) -> uint8x16_t {
    let (offset, shift) = (vdupq_n_s16(offset), vdupq_n_s16(-SHIFT as i16));
    let first = vshlq_s16(vqaddq_s16(vqmovn_high_s32(vqmovn_s32(a), b), offset), shift);
    let second = vshlq_s16(vqaddq_s16(vqmovn_high_s32(vqmovn_s32(c), d), offset), shift);
    vqmovun_high_s16(vqmovun_s16(first), second)
}

/// The entry of the table for each byte. A lookup covers a quarter, and leaves other lanes alone.
#[inline]
#[target_feature(enable = "neon")]
pub(super) fn look_up([a, b, c, d]: [uint8x16x4_t; 4], bytes: uint8x16_t) -> uint8x16_t {
    let entries = vqtbx4q_u8(vqtbl4q_u8(a, bytes), b, veorq_u8(bytes, vdupq_n_u8(64)));
    let entries = vqtbx4q_u8(entries, c, veorq_u8(bytes, vdupq_n_u8(128)));
    vqtbx4q_u8(entries, d, veorq_u8(bytes, vdupq_n_u8(192)))
}
