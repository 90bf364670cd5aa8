//! From 32-bit sums to codes.

use fearless_simd::{Bytes, Simd, SimdBase, SimdCvtFloat, SimdCvtTruncate, SimdFloat};

use super::Codes;
use super::vector::{SLACK, high_product, narrow, store_bytes};
use crate::level::IS_SIMD128;
use crate::simd::lanes::{load, quick_max, quick_min};
use crate::simd::math::ROUND;

/// The number `mantissa * 2^(exponent - 31)`. A product is rounded after each of the two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fixed {
    /// 0, or from `2^30` to below `2^31`.
    pub mantissa: i32,
    /// From -31 to 30.
    pub exponent: i32,
}

/// The factor for each channel's sums, or a single one for all.
#[derive(Clone, Debug, PartialEq)]
pub enum Factors {
    /// Rounded twice: ties go up the first time, and away from zero the second.
    Twice(Vec<Fixed>),
    /// In `f64`, with ties away from zero.
    Once(Vec<f64>),
    /// In `f32`, with ties to even.
    Float(Vec<f32>),
}

/// How sums become codes.
#[derive(Clone, Debug, PartialEq)]
pub struct Rescale {
    /// What they are multiplied by.
    pub factors: Factors,
    /// The codes of the result.
    pub codes: Codes,
    /// The least and the greatest of those that it may have.
    pub bounds: [i32; 2],
}

/// The last step: adding the zero point, and clamping. Its codes are unsigned until it flips them.
#[derive(Clone, Copy)]
pub(super) struct Narrowing {
    zero: u8,
    bounds: [u8; 2],
    flip: u8,
}

impl Narrowing {
    pub fn new(codes: Codes, bounds: [i32; 2]) -> Narrowing {
        let bounds = bounds.map(|code| codes.unsigned(code));
        Narrowing { zero: codes.unsigned(codes.zero), bounds, flip: codes.flip() }
    }

    /// Stores the first `len` codes of four vectors of steps, each with `BITS` bits of fraction.
    #[inline(always)]
    pub unsafe fn store<S: Simd, const BITS: i32>(
        self,
        simd: S,
        steps: [S::i32s; 4],
        to: *mut u8,
        len: usize,
    ) {
        let offset = (i16::from(self.zero) << BITS) + (1 << BITS >> 1);
        let codes = narrow::<S, BITS>(simd, steps, offset).max(self.bounds[0]).min(self.bounds[1]);
        // SAFETY: the caller has room for them.
        unsafe { store_bytes(simd, codes ^ self.flip, to, len) }
    }
}

/// Multiplies by fixed-point factors, which are given as their mantissas and exponents.
#[inline(always)]
pub(super) fn round_twice<S: Simd>(
    simd: S,
    x: S::i32s,
    mantissa: S::i32s,
    exponent: S::i32s,
    grows: bool,
) -> S::i32s {
    let (mut x, right) = (x, (-exponent).max(0));
    if grows {
        // What would overflow saturates the codes anyway.
        let limit = S::i32s::splat(simd, i32::MAX) >> exponent.max(0);
        x = x.min(limit).max(!limit) << exponent.max(0);
    }
    let (x, mask) =
        (high_product::<S, 31>(simd, x, mantissa), (S::i32s::splat(simd, 1) << right) - 1);
    let threshold = (mask >> 1) - (x >> 31);
    (x >> right) - ((threshold - (x & mask)) >> 31)
}

/// Past this many steps any code saturates, and conversions to integers are safe.
const FAR: f32 = 1024.0;

#[inline(always)]
pub(super) fn round_to_even<S: Simd>(steps: S::f32s) -> S::i32s {
    let steps = quick_min(quick_max(steps, -FAR), FAR);
    match IS_SIMD128 {
        // Its conversions saturate, which is slow on x86.
        true => (steps + ROUND).bitcast::<S::i32s>() - ROUND.to_bits() as i32,
        false => S::i32s::truncate_from(steps.round_ties_even()),
    }
}

/// Fixed-point factors below a half, for which rounding twice takes few instructions.
pub(super) struct Small {
    mantissas: Vec<i32>,
    shifts: Vec<i32>,
    /// Whether negative results are clamped to zero, as after a ReLU. Their ties then don't matter.
    pub is_rectified: bool,
}

impl Small {
    /// The mantissas and shifts of a vector of channels.
    ///
    /// # Safety
    ///
    /// The first is one of the result's.
    #[inline(always)]
    pub unsafe fn at<S: Simd>(&self, simd: S, channel: usize) -> [S::i32s; 2] {
        // SAFETY: the rows have lanes to spare.
        unsafe {
            [
                load(simd, self.mantissas.as_ptr().add(channel)),
                load(simd, self.shifts.as_ptr().add(channel)),
            ]
        }
    }

    /// Half steps, which give the result when they are halved with ties rounded up.
    #[inline(always)]
    pub fn halves<S: Simd, const RECTIFIED: bool>(
        simd: S,
        x: S::i32s,
        [mantissa, shift]: [S::i32s; 2],
    ) -> S::i32s {
        if RECTIFIED {
            return high_product::<S, 32>(simd, x, mantissa) >> shift;
        }
        let product = high_product::<S, 31>(simd, x, mantissa);
        (product + (product >> 31)) >> shift
    }
}

/// The factors in rows. Each goes on past the last channel, with the first ones again.
pub(super) enum Method {
    Small(Small),
    Twice {
        mantissas: Vec<i32>,
        exponents: Vec<i32>,
        grows: bool,
    },
    Once(Vec<f64>),
    Float(Vec<f32>),
    /// The sums are the result.
    Sums,
}

/// A [`Rescale`], ready for vectors.
pub(super) struct Finisher {
    pub method: Method,
    pub narrowing: Narrowing,
}

impl Finisher {
    /// Panics unless there is one factor, or one for each channel.
    pub fn new(rescale: Option<&Rescale>, channels: usize) -> Finisher {
        fn row<T, U>(all: &[T], channels: usize, part: impl Fn(&T) -> U) -> Vec<U> {
            assert!([1, channels].contains(&all.len()), "the factors don't match the channels");
            all.iter().cycle().take(channels + SLACK).map(part).collect()
        }
        let Some(&Rescale { ref factors, codes, bounds }) = rescale else {
            return Finisher {
                method: Method::Sums,
                narrowing: Narrowing { zero: 0, bounds: [0; 2], flip: 0 },
            };
        };
        let are_below = |all: &[Fixed], bits: i32| {
            all.iter().all(|own| own.exponent <= -bits || own.mantissa == 0)
        };
        let method = match factors {
            Factors::Twice(all) if are_below(all, 1) => {
                let is_rectified = bounds[0] >= codes.zero && are_below(all, 2);
                let shift = |own: &Fixed| (-own.exponent - 1 - i32::from(is_rectified)).max(0);
                let (mantissas, shifts) =
                    (row(all, channels, |own| own.mantissa), row(all, channels, shift));
                Method::Small(Small { mantissas, shifts, is_rectified })
            }
            Factors::Twice(all) => Method::Twice {
                mantissas: row(all, channels, |own| own.mantissa),
                exponents: row(all, channels, |own| own.exponent),
                grows: all.iter().any(|own| own.exponent > 0),
            },
            Factors::Once(all) => Method::Once(row(all, channels, |&own| own)),
            Factors::Float(all) => Method::Float(row(all, channels, |&own| own)),
        };
        Finisher { method, narrowing: Narrowing::new(codes, bounds) }
    }

    /// The bytes of an element of the result.
    pub fn size(&self) -> usize {
        if matches!(self.method, Method::Sums) { 4 } else { 1 }
    }

    /// Stores `len` results from each row of sums, `step` bytes after those of the row before.
    ///
    /// # Safety
    ///
    /// `channel` is one of the result's, and the results are the caller's to write.
    #[inline(always)]
    pub unsafe fn store_rows<S: Simd>(
        &self,
        simd: S,
        sums: &mut [[S::i32s; 4]],
        channel: usize,
        (to, step): (*mut u8, usize),
        len: usize,
    ) {
        let lanes = S::i32s::LEN;
        // SAFETY: the rows of factors have lanes to spare, and the caller vouches for the rest.
        unsafe {
            for vector in 0..len.div_ceil(lanes).min(4) {
                let (channel, column) =
                    (channel + vector * lanes, sums.iter_mut().map(|row| &mut row[vector]));
                match &self.method {
                    Method::Small(_) => unreachable!("tiles apply these themselves"),
                    Method::Twice { mantissas, exponents, grows } => {
                        let mantissa = load(simd, mantissas.as_ptr().add(channel));
                        let exponent = load(simd, exponents.as_ptr().add(channel));
                        for x in column {
                            *x = round_twice(simd, *x, mantissa, exponent, *grows);
                        }
                    }
                    Method::Once(factors) => {
                        for x in column {
                            for (x, factor) in
                                x.as_mut_slice().iter_mut().zip(&factors[channel..][..lanes])
                            {
                                // In WebAssembly, `max` and `min` would be calls.
                                let (steps, far) = (f64::from(*x) * factor, f64::from(FAR));
                                let steps = if steps > -far { steps } else { -far };
                                let steps = if steps < far { steps } else { far };
                                *x =
                                    (steps + 0.5f64.next_down().copysign(steps)).to_int_unchecked();
                            }
                        }
                    }
                    Method::Float(factors) => {
                        let factor: S::f32s = load(simd, factors.as_ptr().add(channel));
                        for x in column {
                            *x = round_to_even::<S>(S::f32s::float_from(*x) * factor);
                        }
                    }
                    Method::Sums => {
                        for (row, x) in column.enumerate() {
                            let to = to.add(row * step + 4 * vector * lanes);
                            store_bytes(simd, x.bitcast(), to, 4 * (len - vector * lanes));
                        }
                    }
                }
            }
            if !matches!(self.method, Method::Sums) {
                for (row, &steps) in sums.iter().enumerate() {
                    self.narrowing.store::<S, 0>(simd, steps, to.add(row * step), len);
                }
            }
        }
    }
}
