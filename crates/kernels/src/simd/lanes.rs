//! What the loops need of a vector beyond `fearless_simd`.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
#[cfg(target_feature = "simd128")]
use std::{arch::wasm32::*, mem::transmute_copy as cast};

use fearless_simd::{Select, Simd, SimdBase, SimdFloat, SimdFloatElement, SimdInto};

/// The vector of unsigned integers as wide as the float `T`.
pub(crate) type Bits<S, T> = <<T as SimdFloatElement>::Native<S> as SimdFloat<S>>::Bits;

/// Loads a whole vector, which need not be aligned.
#[inline(always)]
pub(crate) unsafe fn load<S: Simd, V: SimdBase<S>>(simd: S, from: *const V::Element) -> V {
    // SAFETY: the caller has a vector's worth of elements there.
    V::load_array(simd, unsafe { *from.cast() })
}

/// Stores a whole vector, which need not be aligned.
#[inline(always)]
pub(crate) unsafe fn store<S: Simd, V: SimdBase<S>>(vector: V, to: *mut V::Element) {
    // SAFETY: the caller has room for a vector there.
    unsafe { *to.cast() = vector.to_array() };
}

/// Loads the first `len` lanes, of 4 or 8 bytes each, and touches nothing after them. The other
/// lanes are zero.
#[inline(always)]
pub(crate) unsafe fn load_first<S: Simd, V: SimdBase<S>>(
    simd: S,
    from: *const V::Element,
    len: usize,
) -> V {
    let mut vector = V::splat(simd, V::Element::default());
    let lanes = vector.as_mut_slice().as_mut_ptr();
    // SAFETY: the caller has `len` elements there, and the level shows that the processor has the
    // instruction.
    unsafe {
        match (simd.level(), size_of::<V>()) {
            #[cfg(target_arch = "x86_64")]
            (fearless_simd::Level::Avx512(_), 64) => {
                let mask = mask_512(len * size_of::<V::Element>());
                *lanes.cast() = _mm512_maskz_loadu_epi32(mask, from.cast());
            }
            #[cfg(target_arch = "x86_64")]
            (fearless_simd::Level::Avx2(_), 32) => {
                let words = _mm256_set1_epi32((len * size_of::<V::Element>() / 4) as i32);
                let mask = _mm256_cmpgt_epi32(words, _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
                *lanes.cast() = _mm256_maskload_epi32(from.cast(), mask);
            }
            _ => copy_first(from, lanes, len, V::LEN),
        }
    }
    vector
}

/// Stores the first `len` lanes, of 4 or 8 bytes each.
#[inline(always)]
pub(crate) unsafe fn store_first<S: Simd, V: SimdBase<S>>(
    vector: V,
    to: *mut V::Element,
    len: usize,
) {
    let lanes = vector.as_slice().as_ptr();
    // SAFETY: as in `load_first`.
    unsafe {
        match (vector.token().level(), size_of::<V>()) {
            #[cfg(target_arch = "x86_64")]
            (fearless_simd::Level::Avx512(_), 64) => {
                let mask = mask_512(len * size_of::<V::Element>());
                _mm512_mask_storeu_epi32(to.cast(), mask, *lanes.cast());
            }
            // AVX2's masked store is very slow on AMD's processors.
            _ => copy_first(lanes, to, len, V::LEN),
        }
    }
}

/// Loads one of `N` vectors. They are whole, except that a single one has only `lanes` elements.
#[inline(always)]
pub(crate) unsafe fn load_some<S: Simd, V: SimdBase<S>, const N: usize>(
    simd: S,
    from: *const V::Element,
    lanes: usize,
) -> V {
    // SAFETY: the caller has `lanes` elements there.
    unsafe { if N == 1 { load_first(simd, from, lanes) } else { load(simd, from) } }
}

/// Stores one of `N` vectors, as [`load_some`] loads it.
#[inline(always)]
pub(crate) unsafe fn store_some<S: Simd, V: SimdBase<S>, const N: usize>(
    vector: V,
    to: *mut V::Element,
    lanes: usize,
) {
    // SAFETY: the caller has room for `lanes` elements there.
    unsafe { if N == 1 { store_first(vector, to, lanes) } else { store(vector, to) } }
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn mask_512(bytes: usize) -> u16 {
    ((1u32 << (bytes / 4)) - 1) as u16
}

/// Copies `len` elements, at most `lanes`, with one move for each bit of `len` and no call.
#[inline(always)]
pub(crate) unsafe fn copy_first<T>(from: *const T, to: *mut T, len: usize, lanes: usize) {
    for bit in 0..lanes.ilog2() + 1 {
        let width = lanes >> bit;
        if len & width != 0 {
            let done = len & !(2 * width - 1);
            // SAFETY: `done + width` is at most `len`.
            unsafe { to.add(done).copy_from_nonoverlapping(from.add(done), width) };
        }
    }
}

/// Defines a plain `max` or `min`. SIMD128's own keep NaN, which takes eight instructions on x86,
/// where its "pseudo" ones take one.
macro_rules! quick {
    ($name:ident, $plain:ident, $singles:ident, $doubles:ident) => {
        #[doc = concat!("The `", stringify!($plain), "` of each pair. With NaN it may give either.")]
        #[inline(always)]
        pub(crate) fn $name<S: Simd, V: SimdFloat<S>>(a: V, b: impl SimdInto<V, S>) -> V {
            let b = b.simd_into(a.token());
            match (size_of::<V>(), V::LEN) {
                #[cfg(target_feature = "simd128")]
                // SAFETY: the sizes show the type.
                (16, 4) => unsafe { cast(&$singles(cast(&b), cast(&a))) },
                #[cfg(target_feature = "simd128")]
                // SAFETY: as above.
                (16, 2) => unsafe { cast(&$doubles(cast(&b), cast(&a))) },
                _ => a.$plain(b),
            }
        }
    };
}
quick!(quick_max, max, f32x4_pmax, f64x2_pmax);
quick!(quick_min, min, f32x4_pmin, f64x2_pmin);

/// Whether [`quick_max`] and [`quick_min`] give their second operand if either is NaN.
/// Those do the same for zeros of opposite signs, as the reference does and NEON's don't.
const KEEPS_SECOND_NAN: bool = cfg!(any(target_arch = "x86_64", target_feature = "simd128"));

/// The greater of each pair, or NaN if either is.
#[inline(always)]
pub(crate) fn maximum<S: Simd, V: SimdFloat<S>>(a: V, b: V) -> V {
    a.simd_ne(a)
        .select(a, if KEEPS_SECOND_NAN { quick_max(a, b) } else { a.simd_gt(b).select(a, b) })
}

/// The lesser of each pair, or NaN if either is.
#[inline(always)]
pub(crate) fn minimum<S: Simd, V: SimdFloat<S>>(a: V, b: V) -> V {
    a.simd_ne(a)
        .select(a, if KEEPS_SECOND_NAN { quick_min(a, b) } else { a.simd_lt(b).select(a, b) })
}

/// The [`minimum`] of `greatest` and the [`maximum`] of `a` and `least`, for bounds that aren't NaN.
#[inline(always)]
pub(crate) fn clamp<S: Simd, V: SimdFloat<S>>(a: V, least: V, greatest: V) -> V {
    if KEEPS_SECOND_NAN {
        a.simd_ne(a).select(a, quick_min(quick_max(a, least), greatest))
    } else {
        minimum(maximum(a, least), greatest)
    }
}

/// Asks for a line of the second-level cache, where the language has a way to.
#[inline(always)]
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), expect(unused_variables))]
pub(crate) fn prefetch(address: *const u8) {
    // SAFETY: every x86-64 has the instruction, and it faults on no address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(address.cast())
    }
    // SAFETY: the same holds for AArch64, whose intrinsic is not stable.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        let address = address.addr();
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nomem, nostack, preserves_flags))
    }
}
