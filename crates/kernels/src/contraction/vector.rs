//! Native vectors of either float type, read and written through byte pointers.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;
#[cfg(target_arch = "x86_64")]
use std::mem::transmute_copy;

use fearless_simd::{Simd, SimdBase, SimdFloat, SimdFloatElement};

/// `f32` or `f64`.
pub(super) trait Real: SimdFloatElement {
    type Vector<S: Simd>: SimdFloat<S, Element = Self>;
}

impl Real for f32 {
    type Vector<S: Simd> = S::f32s;
}

impl Real for f64 {
    type Vector<S: Simd> = S::f64s;
}

/// Evaluates `$body` with `$real` naming the float type of `$size` bytes.
macro_rules! with_real {
    ($size:expr, $real:ident => $body:expr) => {
        if $size == size_of::<f32>() {
            type $real = f32;
            $body
        } else {
            type $real = f64;
            $body
        }
    };
}
pub(super) use with_real;

/// Memory access for a vector. The widths of 32 and 64 bytes are native only to AVX2 and AVX-512,
/// whose masks keep a partial access from touching memory beyond its elements.
pub(super) trait Access<S: Simd>: SimdFloat<S> {
    const BYTES: isize = size_of::<Self::Array>() as isize;

    #[inline(always)]
    fn zero(simd: S) -> Self {
        Self::splat(simd, Default::default())
    }

    /// The first `count` lanes from memory, or all if there are no more, and zeros after them.
    ///
    /// # Safety
    ///
    /// Those elements must be readable and aligned, and the vector must be native to `S`.
    #[inline(always)]
    unsafe fn read(simd: S, from: *const u8, count: usize) -> Self {
        // SAFETY: each case reads only those elements, with instructions that `S` has.
        unsafe {
            let lanes = match Self::BYTES {
                _ if count >= Self::LEN => from.cast::<Self::Array>().read(),
                #[cfg(target_arch = "x86_64")]
                64 => transmute_copy(&_mm512_maskz_loadu_ps(Self::bit_mask(count), from.cast())),
                #[cfg(target_arch = "x86_64")]
                32 => transmute_copy(&_mm256_maskload_ps(from.cast(), Self::word_mask(count))),
                _ => {
                    let mut lanes = Self::zero(simd);
                    for lane in 0..Self::LEN {
                        if lane < count {
                            lanes[lane] = from.cast::<Self::Element>().add(lane).read();
                        }
                    }
                    return lanes;
                }
            };
            Self::load_array(simd, lanes)
        }
    }

    /// Stores the first `count` lanes, or all if there are no more.
    ///
    /// # Safety
    ///
    /// Those elements must be writable and aligned, and the vector must be native to `S`.
    #[inline(always)]
    unsafe fn write(self, to: *mut u8, count: usize) {
        // SAFETY: each case writes only those elements, with instructions that `S` has.
        unsafe {
            match Self::BYTES {
                _ if count >= Self::LEN => to.cast::<Self::Array>().write(*self),
                #[cfg(target_arch = "x86_64")]
                64 => {
                    _mm512_mask_storeu_ps(to.cast(), Self::bit_mask(count), transmute_copy(&self))
                }
                #[cfg(target_arch = "x86_64")]
                32 => _mm256_maskstore_ps(to.cast(), Self::word_mask(count), transmute_copy(&self)),
                _ => {
                    for lane in 0..Self::LEN {
                        if lane < count {
                            to.cast::<Self::Element>().add(lane).write(self[lane]);
                        }
                    }
                }
            }
        }
    }

    /// A set bit for each 32-bit word of the first `count` lanes, which are not all.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn bit_mask(count: usize) -> u16 {
        (1 << (count * size_of::<Self::Element>() / 4)) - 1
    }

    /// Ones in each 32-bit word of the first `count` lanes.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    fn word_mask(count: usize) -> __m256i {
        const WINDOW: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
        let words = count * size_of::<Self::Element>() / 4;
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&WINDOW[8 - words..][..8]))
    }
}

impl<S: Simd, V: SimdFloat<S>> Access<S> for V {}

/// Sets `count` elements at `to` to the sum, in order, of `parts` runs that lie `step` bytes apart.
///
/// # Safety
///
/// The runs must be readable, and `to` writable. It may be the first run.
#[inline(always)]
pub(super) unsafe fn add_parts<T: Real, S: Simd>(
    simd: S,
    to: *mut u8,
    from: *const u8,
    (parts, step): (usize, usize),
    count: usize,
) {
    for start in (0..count).step_by(T::Vector::<S>::LEN) {
        let (mut sum, offset) = (T::Vector::zero(simd), start * size_of::<T>());
        // SAFETY: each access ends within `count` elements of its run.
        unsafe {
            for part in 0..parts {
                sum += T::Vector::read(simd, from.add(part * step + offset), count - start);
            }
            sum.write(to.add(offset), count - start);
        }
    }
}
