//! The integer instructions that `fearless_simd` lacks.

#[cfg(target_arch = "aarch64")]
use std::arch::aarch64::vqrdmulhq_s32;
#[cfg(target_feature = "simd128")]
use std::arch::wasm32::i32x4_dot_i16x8;
#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64", target_feature = "simd128"))]
use std::mem::transmute_copy as cast;

#[cfg(target_arch = "aarch64")]
use fearless_simd::Level::Neon;
#[cfg(target_feature = "simd128")]
use fearless_simd::Level::WasmSimd128;
#[cfg(target_arch = "x86_64")]
use fearless_simd::Level::{Avx2, Avx512};
use fearless_simd::{Bytes, Simd, SimdBase};

use super::Codes;
#[cfg(target_arch = "aarch64")]
use super::neon;
#[cfg(target_feature = "simd128")]
use super::simd128;
use crate::Level;
use crate::level::vectorize;
use crate::simd::lanes::{copy_first, load, store};

/// The most bytes in a vector. Staged lines and packed rows have as many to spare.
pub(super) const SLACK: usize = 64;

pub(crate) const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// What a level's vectors hold.
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Words {
    /// The words in a vector.
    pub lanes: usize,
    /// The terms in a word.
    pub terms: usize,
}

impl Words {
    pub fn at(level: Level) -> Words {
        vectorize!(level, simd => Words::of(simd, level.has_sdot))
    }

    #[inline(always)]
    pub fn of<S: Simd>(_: S, has_sdot: bool) -> Words {
        let are_bytes = S::i32s::LEN == 16 || (IS_ARM && has_sdot);
        Words { lanes: S::i32s::LEN, terms: if are_bytes { 4 } else { 2 } }
    }

    /// The bytes of a term.
    #[inline(always)]
    pub fn size(self) -> usize {
        4 / self.terms
    }

    /// The bits that turn an image's code into a term, and the term of its zero point. Terms are
    /// unsigned, except that both operands of `sdot` are signed.
    pub fn staging(self, image: Codes) -> (u8, i32) {
        let zero = i32::from(image.unsigned(image.zero));
        match IS_ARM && self.terms == 4 {
            true => (image.flip() ^ 0x80, zero - 128),
            false => (image.flip(), zero),
        }
    }

    /// Rearranges whole vectors of words as [`dot_across`] takes its weights. NEON multiplies 16-bit
    /// terms half a vector at a time, so there all first terms come before all second ones.
    pub fn arrange(self, vectors: &mut [i32]) {
        if IS_ARM && self.terms == 2 {
            for terms in bytemuck::cast_slice_mut::<_, [i16; 8]>(vectors) {
                *terms = [0, 2, 4, 6, 1, 3, 5, 7].map(|at| terms[at]);
            }
        }
    }
}

/// Adds the products of the terms in each pair of words. Those of `x` are staged codes.
///
/// # Safety
///
/// With `SDOT`, the processor must have that instruction.
#[inline(always)]
pub(crate) unsafe fn dot<S: Simd, const SDOT: bool>(
    simd: S,
    sums: S::i32s,
    x: S::i32s,
    weights: S::i32s,
) -> S::i32s {
    match simd.level() {
        #[cfg(target_arch = "aarch64")]
        // SAFETY: the level shows the vector's size, and the caller vouches for the instruction.
        Neon(_) => unsafe {
            let (sums, x, weights) = (cast(&sums), cast(&x), cast(&weights));
            cast(&if SDOT { neon::sdot(sums, x, weights) } else { neon::dot(sums, x, weights) })
        },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: the level shows that the processor has the instruction, and the vector's size.
        Avx512(_) => unsafe { cast(&_mm512_dpbusd_epi32(cast(&sums), cast(&x), cast(&weights))) },
        #[cfg(target_arch = "x86_64")]
        Avx2(_) => {
            // SAFETY: as above.
            sums + unsafe { cast::<_, S::i32s>(&_mm256_madd_epi16(cast(&x), cast(&weights))) }
        }
        #[cfg(target_feature = "simd128")]
        WasmSimd128(_) => {
            // SAFETY: the level shows the vector's size.
            sums + unsafe { cast::<_, S::i32s>(&i32x4_dot_i16x8(cast(&x), cast(&weights))) }
        }
        _ => sums + (x & 0xFFFF) * ((weights << 16) >> 16) + (x >> 16) * (weights >> 16),
    }
}

/// [`dot`] of one word with each of the weights, which are laid out by [`Words::arrange`].
///
/// # Safety
///
/// As for [`dot`].
#[inline(always)]
pub(super) unsafe fn dot_across<S: Simd, const SDOT: bool>(
    simd: S,
    sums: S::i32s,
    word: i32,
    weights: S::i32s,
) -> S::i32s {
    // SAFETY: as in `dot`.
    unsafe {
        match simd.level() {
            #[cfg(target_arch = "aarch64")]
            Neon(_) if !SDOT => cast(&neon::dot_across(cast(&sums), word, cast(&weights))),
            _ => dot::<S, SDOT>(simd, sums, S::i32s::splat(simd, word), weights),
        }
    }
}

/// `(x * factor + 2^30) >> SHIFT` in 64 bits, for a `SHIFT` of 31 or 32. No factor is negative.
#[inline(always)]
pub(super) fn high_product<S: Simd, const SHIFT: u32>(
    simd: S,
    x: S::i32s,
    factor: S::i32s,
) -> S::i32s {
    // Even and odd lanes are multiplied apart, and their high halves joined again.
    #[cfg(target_arch = "x86_64")]
    macro_rules! halves {
        ($multiply:ident, $add:ident, $splat:ident, $shuffle:ident) => {{
            let (x, factor, half) = (cast(&x), cast(&factor), $splat(1 << 30));
            let even = $add($multiply(x, factor), half);
            let odd = $add($multiply($shuffle::<0xF5>(x), $shuffle::<0xF5>(factor)), half);
            if SHIFT == 31 { ($add(even, even), $add(odd, odd)) } else { (even, odd) }
        }};
    }
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as in `dot`.
        Avx512(_) => unsafe {
            let (even, odd) = halves!(
                _mm512_mul_epi32,
                _mm512_add_epi64,
                _mm512_set1_epi64,
                _mm512_shuffle_epi32
            );
            cast(&_mm512_mask_shuffle_epi32::<0xF5>(odd, 0x5555, even))
        },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as in `dot`.
        Avx2(_) => unsafe {
            let (even, odd) = halves!(
                _mm256_mul_epi32,
                _mm256_add_epi64,
                _mm256_set1_epi64x,
                _mm256_shuffle_epi32
            );
            cast(&_mm256_blend_epi32::<0x55>(odd, _mm256_shuffle_epi32::<0xF5>(even)))
        },
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as in `dot`.
        Neon(_) => unsafe {
            cast::<_, S::i32s>(&vqrdmulhq_s32(cast(&x), cast(&factor))) >> (SHIFT - 31)
        },
        #[cfg(target_feature = "simd128")]
        // SAFETY: as in `dot`.
        WasmSimd128(_) => unsafe { cast(&simd128::high_product::<SHIFT>(cast(&x), cast(&factor))) },
        _ => S::i32s::from_fn(simd, |lane| {
            ((i64::from(x[lane]) * i64::from(factor[lane]) + (1 << 30)) >> SHIFT) as i32
        }),
    }
}

/// The lanes of four vectors in order, each as `(lane + offset) >> SHIFT` held within a byte.
#[inline(always)]
pub(super) fn narrow<S: Simd, const SHIFT: i32>(
    simd: S,
    [a, b, c, d]: [S::i32s; 4],
    offset: i16,
) -> S::u8s {
    // Packing works within each 128 bits, which a last permutation puts right.
    #[cfg(target_arch = "x86_64")]
    macro_rules! packed {
        ($words:ident, $add:ident, $splat:ident, $bytes:ident) => {{
            let first: S::i16s = cast(&$add($words(cast(&a), cast(&b)), $splat(offset)));
            let second: S::i16s = cast(&$add($words(cast(&c), cast(&d)), $splat(offset)));
            $bytes(cast(&(first >> SHIFT as u32)), cast(&(second >> SHIFT as u32)))
        }};
    }
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as in `dot`.
        Avx512(_) => unsafe {
            let bytes = packed!(
                _mm512_packs_epi32,
                _mm512_adds_epi16,
                _mm512_set1_epi16,
                _mm512_packus_epi16
            );
            let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
            cast(&_mm512_permutexvar_epi32(order, bytes))
        },
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as in `dot`.
        Avx2(_) => unsafe {
            let bytes = packed!(
                _mm256_packs_epi32,
                _mm256_adds_epi16,
                _mm256_set1_epi16,
                _mm256_packus_epi16
            );
            cast(&_mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)))
        },
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as in `dot`.
        Neon(_) => unsafe { cast(&neon::narrow::<SHIFT>(cast(&[a, b, c, d]), offset)) },
        #[cfg(target_feature = "simd128")]
        // SAFETY: as in `dot`.
        WasmSimd128(_) => unsafe { cast(&simd128::narrow::<SHIFT>(cast(&[a, b, c, d]), offset)) },
        _ => S::u8s::from_fn(simd, |lane| {
            let value = [a, b, c, d][lane / S::i32s::LEN][lane % S::i32s::LEN];
            (value.saturating_add(offset.into()) >> SHIFT).clamp(0, 255) as u8
        }),
    }
}

/// Four vectors of words, whose bytes are the same lane of each of these.
#[inline(always)]
pub(super) fn weave<S: Simd>([a, b, c, d]: [S::u8s; 4]) -> [S::i32s; 4] {
    let ((ab, ab_next), (cd, cd_next)) = (a.interleave(b), c.interleave(d));
    let (first, second) = ab.bitcast::<S::u16s>().interleave(cd.bitcast::<S::u16s>());
    let (third, fourth) = ab_next.bitcast::<S::u16s>().interleave(cd_next.bitcast::<S::u16s>());
    [first.bitcast(), second.bitcast(), third.bitcast(), fourth.bitcast()]
}

/// Loads a vector of words, which need not be aligned.
#[inline(always)]
pub(crate) unsafe fn load_words<S: Simd>(simd: S, from: *const u8) -> S::i32s {
    // SAFETY: the caller has a vector's worth of bytes there.
    unsafe { load::<S, S::u8s>(simd, from) }.bitcast()
}

/// Loads `len` bytes, or a whole vector if that is fewer. The other lanes are zero.
#[inline(always)]
pub(super) unsafe fn load_bytes<S: Simd>(simd: S, from: *const u8, len: usize) -> S::u8s {
    // SAFETY: the caller has the bytes, and the level shows that the processor has the instruction.
    unsafe {
        match simd.level() {
            _ if len >= S::u8s::LEN => load(simd, from),
            #[cfg(target_arch = "x86_64")]
            Avx512(_) => cast(&_mm512_maskz_loadu_epi8((1 << len) - 1, from.cast())),
            _ => {
                let mut bytes = S::u8s::splat(simd, 0);
                copy_first(from, bytes.as_mut_slice().as_mut_ptr(), len, S::u8s::LEN);
                bytes
            }
        }
    }
}

/// Stores `len` bytes, or a whole vector if that is fewer.
#[inline(always)]
pub(super) unsafe fn store_bytes<S: Simd>(simd: S, bytes: S::u8s, to: *mut u8, len: usize) {
    // SAFETY: as in `load_bytes`.
    unsafe {
        match simd.level() {
            #[cfg(target_arch = "x86_64")]
            Avx512(_) => {
                _mm512_mask_storeu_epi8(to.cast(), _bzhi_u64(!0, len.min(64) as u32), cast(&bytes))
            }
            _ if len >= S::u8s::LEN => store(bytes, to),
            _ => copy_first(bytes.as_slice().as_ptr(), to, len, S::u8s::LEN),
        }
    }
}

/// The entry of the table for each byte.
#[inline(always)]
pub(super) fn look_up<S: Simd>(simd: S, table: &[u8; 256], bytes: S::u8s) -> S::u8s {
    match simd.level() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: as in `dot`.
        Avx512(_) => unsafe {
            let ([a, b, c, d], at): ([__m512i; 4], _) = (cast(table), cast(&bytes));
            let (low, high) =
                (_mm512_permutex2var_epi8(a, at, b), _mm512_permutex2var_epi8(c, at, d));
            cast(&_mm512_mask_blend_epi8(_mm512_movepi8_mask(at), low, high))
        },
        #[cfg(target_arch = "aarch64")]
        // SAFETY: as in `dot`.
        Neon(_) => unsafe { cast(&neon::look_up(cast(table), cast(&bytes))) },
        _ => S::u8s::from_fn(simd, |lane| table[usize::from(bytes[lane])]),
    }
}
