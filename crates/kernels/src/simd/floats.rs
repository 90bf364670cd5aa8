//! Loads of narrow numbers as `f32`.

#[cfg(target_feature = "simd128")]
use std::{arch::wasm32::*, mem::transmute_copy as cast};
#[cfg(target_arch = "x86_64")]
use std::{arch::x86_64::*, mem::transmute_copy as cast};

#[cfg(target_arch = "x86_64")]
use fearless_simd::Level::{Avx2, Avx512};
use fearless_simd::{Bytes, Select, Simd, SimdBase, SimdInt};
use seafan_tensor::DType;

use super::lanes::load;

/// Loads two vectors' worth of floats or bytes.
#[inline(always)]
pub(crate) unsafe fn load_floats<S: Simd>(simd: S, dtype: DType, from: *const u8) -> [S::f32s; 2] {
    macro_rules! both {
        (|$at:ident: $ty:ty| $load:expr) => {{
            let mut all = [S::f32s::splat(simd, 0.0); 2];
            for (vector, own) in all.iter_mut().enumerate() {
                let $at = from.cast::<$ty>().add(vector * S::f32s::LEN);
                *own = $load;
            }
            all
        }};
    }
    // SAFETY: the caller has the bytes.
    unsafe {
        match dtype {
            DType::F16 => both!(|at: u16| load_f16(simd, at)),
            DType::BF16 => both!(|at: u16| (widen(simd, at) << 16).bitcast()),
            DType::U8 => both!(|at: u8| widen(simd, at).to_float()),
            DType::I8 => both!(|at: u8| ((widen(simd, at) << 24) >> 24).to_float()),
            _ => both!(|at: f32| load(simd, at)),
        }
    }
}

/// Loads a vector's worth of `u8` or `u16`.
#[inline(always)]
unsafe fn widen<S: Simd, T: Copy + Into<i32>>(simd: S, from: *const T) -> S::i32s {
    // SAFETY: the caller has the bytes, and the level shows the instructions and the vector's size.
    unsafe {
        match (simd.level(), size_of::<T>()) {
            #[cfg(target_arch = "x86_64")]
            (Avx512(_), 1) => cast(&_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast()))),
            #[cfg(target_arch = "x86_64")]
            (Avx512(_), _) => cast(&_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast()))),
            #[cfg(target_arch = "x86_64")]
            (Avx2(_), 1) => cast(&_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast()))),
            #[cfg(target_arch = "x86_64")]
            (Avx2(_), _) => cast(&_mm256_cvtepu16_epi32(_mm_loadu_si128(from.cast()))),
            #[cfg(target_feature = "simd128")]
            (_, 1) => {
                cast(&u32x4_extend_low_u16x8(u16x8_extend_low_u8x16(v128_load32_zero(from.cast()))))
            }
            #[cfg(target_feature = "simd128")]
            (_, 2) => cast(&u32x4_load_extend_u16x4(from.cast())),
            _ => S::i32s::from_fn(simd, |lane| from.add(lane).read_unaligned().into()),
        }
    }
}

/// Loads a vector's worth of `f16`.
#[inline(always)]
pub(crate) unsafe fn load_f16<S: Simd>(simd: S, from: *const u16) -> S::f32s {
    // SAFETY: as in `widen`.
    unsafe {
        match simd.level() {
            #[cfg(target_arch = "x86_64")]
            Avx512(_) => cast(&_mm512_cvtph_ps(_mm256_loadu_si256(from.cast()))),
            #[cfg(target_arch = "x86_64")]
            Avx2(_) => cast(&_mm256_cvtph_ps(_mm_loadu_si128(from.cast()))),
            #[cfg(target_arch = "aarch64")]
            fearless_simd::Level::Neon(_) => {
                let wide: std::arch::aarch64::float32x4_t;
                // The intrinsic is not stable.
                std::arch::asm!("fcvtl {0:v}.4s, {1:v}.4h", lateout(vreg) wide,
                    in(vreg) std::arch::aarch64::vld1_u16(from),
                    options(pure, nomem, nostack, preserves_flags));
                std::mem::transmute_copy(&wide)
            }
            _ => {
                // Moved into the bits of an `f32`, it is 2¹¹² too small, unless it is not finite.
                let bits = widen(simd, from);
                let (sign, rest) = ((bits & 0x8000) << 16, (bits & 0x7FFF) << 13);
                let finite: S::i32s = (rest.bitcast::<S::f32s>() * 2f32.powi(112)).bitcast();
                (rest.simd_ge(0x7C00 << 13).select(rest | 0x7F80_0000, finite) | sign).bitcast()
            }
        }
    }
}
