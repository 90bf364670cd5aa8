//! Transcendental functions of `f32` vectors, without branches or tables.
//!
//! Each polynomial is a minimax fit of the stated error, made by Lawson's iteration with the
//! coefficients rounded one at a time. The bounds in ULPs hold with and without fused multiply-adds.

use fearless_simd::{Select, Simd, SimdFloat};

use super::lanes::quick_min;

/// A vector of `f32`.
pub(crate) trait Floats<S: Simd>: SimdFloat<S, Element = f32, Bits = S::u32s> {}

impl<S: Simd, V: SimdFloat<S, Element = f32, Bits = S::u32s>> Floats<S> for V {}

/// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
const LN_2: [f32; 2] = [355.0 / 512.0, -2.121_944_4e-4];

/// Adding this rounds a float to an integer, which is left in the low bits of the sum.
pub(crate) const ROUND: f32 = (3 << 22) as f32;

/// The bits of a float's fraction.
const FRACTION: u32 = f32::MANTISSA_DIGITS - 1;

/// `(exp(r) - 1 - r) / r²` for `|r| ≤ ln(2) / 2`, fitted to the relative error of `exp(r) - 1`.
const EXP: [f32; 5] = [0.499_999_97, 0.166_665_46, 0.041_667_435, 0.008_366_259, 0.001_387_064_6];

/// The greatest float whose exponential is finite.
const EXP_OVERFLOW: f32 = 88.722_83;

/// The least float whose exponential is normal.
const EXP_UNDERFLOW: f32 = -87.336_54;

/// An array of `N` vectors, made without a closure, which might not be inlined.
macro_rules! each {
    ($i:ident < $N:ident => $vector:expr) => {{
        let $i = 0;
        let mut vectors = [$vector; $N];
        #[allow(clippy::needless_range_loop, reason = "plain counted loops unroll")]
        for $i in 1..$N {
            vectors[$i] = $vector;
        }
        vectors
    }};
}

/// Evaluates a polynomial whose coefficients are in rising order.
#[inline(always)]
#[allow(clippy::needless_range_loop, reason = "plain counted loops unroll")]
fn polynomial<S: Simd, V: Floats<S>, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = like(x, coefficients[N - 1]);
    for i in 1..N {
        sum = sum.mul_add(x, coefficients[N - 1 - i]);
    }
    sum
}

/// `value` in every lane of a vector like `x`.
#[inline(always)]
fn like<S: Simd, V: Floats<S>>(x: V, value: f32) -> V {
    V::splat(x.token(), value)
}

/// Limits `x` from above, and keeps NaN.
#[inline(always)]
fn at_most<S: Simd, V: Floats<S>>(x: V, limit: f32) -> V {
    x.simd_gt(limit).select(like(x, limit), x)
}

/// Splits `x` into `n ln 2 + r`. Returns `r`, and `n` in the place of a float's exponent.
#[inline(always)]
fn split<S: Simd, V: Floats<S>>(x: V) -> (V, S::u32s) {
    let rounded = x.mul_add(std::f32::consts::LOG2_E, ROUND);
    let n = rounded - ROUND;
    (n.mul_add(-LN_2[1], n.mul_add(-LN_2[0], x)), rounded.to_bits() << FRACTION)
}

/// `exp(x)`, where that is a normal float.
#[inline(always)]
fn exp_in_range<S: Simd, V: Floats<S>>(x: V) -> V {
    let (r, exponent) = split(x);
    let near_one = polynomial(r, EXP).mul_add(r, 1.0).mul_add(r, 1.0);
    V::from_bits(near_one.to_bits() + exponent)
}

/// `eˣ`, within 1.5 ULPs. Results below the normal floats are 0, because subnormals are slow.
#[inline(always)]
pub(crate) fn exp<S: Simd, V: Floats<S>>(x: V) -> V {
    let result = x.simd_le(EXP_OVERFLOW).select(exp_in_range(x), x + f32::INFINITY);
    x.simd_lt(EXP_UNDERFLOW).select(like(x, 0.0), result)
}

/// Evaluates a polynomial at several vectors, a step of each in turn. Each step waits for the one
/// before, so one vector alone would leave the processor idle most of the time.
#[inline(always)]
fn polynomials<S: Simd, V: Floats<S>, const N: usize, const TERMS: usize>(
    x: [V; N],
    coefficients: [f32; TERMS],
) -> [V; N] {
    let mut sums = [like(x[0], coefficients[TERMS - 1]); N];
    for term in 1..TERMS {
        sums = each!(i < N => sums[i].mul_add(x[i], coefficients[TERMS - 1 - term]));
    }
    sums
}

/// [`exp`] of several vectors that have no positive lane, in fewer steps.
#[inline(always)]
pub(crate) fn exp_of_negatives<S: Simd, V: Floats<S>, const N: usize>(x: [V; N]) -> [V; N] {
    const BIASED: f32 = ROUND + 127.0;
    let rounded = each!(i < N => x[i].mul_add(std::f32::consts::LOG2_E, BIASED));
    let n = each!(i < N => rounded[i] - BIASED);
    let r = each!(i < N => n[i].mul_add(-LN_2[1], n[i].mul_add(-LN_2[0], x[i])));
    let near_one = polynomials(r, [1.0, 1.0, EXP[0], EXP[1], EXP[2], EXP[3], EXP[4]]);
    each!(i < N => {
        let power = V::from_bits(rounded[i].to_bits() << FRACTION);
        x[i].simd_lt(EXP_UNDERFLOW).select(like(x[i], 0.0), near_one[i] * power)
    })
}

/// `scale · (exp(x) - 1)`, where `scale` is a power of two and `scale · exp(x)` is well in range.
#[inline(always)]
fn scaled_expm1<S: Simd, V: Floats<S>>(x: V, scale: f32) -> V {
    let (r, exponent) = split(x);
    let power = V::from_bits(exponent + scale.to_bits());
    (polynomial(r, EXP) * r).mul_add(r, r).mul_add(power, power - scale)
}

/// `eˣ - 1`, within 2.5 ULPs.
#[inline(always)]
pub(crate) fn expm1<S: Simd, V: Floats<S>>(x: V) -> V {
    // Working at half the size keeps the last power of two finite.
    let result = scaled_expm1(-at_most(-x, 20.0), 0.5) * 2.0;
    let result = x.simd_gt(EXP_OVERFLOW).select(like(x, f32::INFINITY), result);
    x.abs().simd_lt(f32::EPSILON / 4.0).select(x, result)
}

/// The hyperbolic tangent, within 3 ULPs, and exactly ±1 from 10 on.
#[inline(always)]
pub(crate) fn tanh<S: Simd, V: Floats<S>>(x: V) -> V {
    let grown = scaled_expm1(at_most(x.abs(), 10.0) * 2.0, 1.0);
    (grown / (grown + 2.0)).copysign(x)
}

/// `1 / (1 + e⁻ˣ)`, within 3 ULPs. Results below the normal floats are 0.
#[inline(always)]
pub(crate) fn sigmoid<S: Simd, V: Floats<S>>(x: V) -> V {
    let falling = -x.abs();
    let small = falling.simd_ge(EXP_UNDERFLOW).select(exp_in_range(falling), like(x, 0.0));
    // A NaN passes through `x` itself.
    let numerator = x.simd_lt(0.0).select(small, x.simd_ge(0.0).select(like(x, 1.0), x));
    numerator / (small + 1.0)
}

/// `ln(x) + bias · ln 2 + tail` for a positive normal `x`, where `tail` is tiny.
#[inline(always)]
fn log_of_normal<S: Simd, V: Floats<S>>(x: V, bias: V, tail: V) -> V {
    /// `(ln(1 + f) - f + f² / 2) / f³` for `√½ ≤ 1 + f ≤ √2`, fitted to the relative error.
    const LOG: [f32; 8] = [
        0.333_333_3,
        -0.250_008_2,
        0.200_012_43,
        -0.166_234_1,
        0.142_015_4,
        -0.131_595_5,
        0.127_624_85,
        -0.076_369_405,
    ];
    // Splits `x` into 2ⁿ (1 + f). The offset makes the exponent's field step at √½, and not at 1.
    let low = std::f32::consts::FRAC_1_SQRT_2.to_bits();
    let shifted = x.to_bits() + (1f32.to_bits() - low);
    let f = V::from_bits((shifted & ((1 << FRACTION) - 1)) + low) - 1.0;
    let n = V::from_bits((shifted >> FRACTION) + ROUND.to_bits()) - (ROUND + 127.0) + bias;
    let small = polynomial(f, LOG).mul_add(f, -0.5).mul_add(f * f, n.mul_add(LN_2[1], tail));
    n.mul_add(LN_2[0], small + f)
}

/// Corrects `result` where `x` has no finite logarithm.
#[inline(always)]
fn with_log_limits<S: Simd, V: Floats<S>>(x: V, result: V) -> V {
    let undefined = x.simd_eq(0.0).select(like(x, f32::NEG_INFINITY), like(x, f32::NAN));
    x.simd_gt(0.0).select(x.simd_eq(f32::INFINITY).select(x, result), undefined)
}

/// The natural logarithm, within 1.5 ULPs.
#[inline(always)]
pub(crate) fn log<S: Simd, V: Floats<S>>(x: V) -> V {
    let (zero, is_subnormal) = (like(x, 0.0), x.simd_lt(f32::MIN_POSITIVE));
    let normal = is_subnormal.select(x * (1 << FRACTION) as f32, x);
    let bias = is_subnormal.select(like(x, -(FRACTION as f32)), zero);
    with_log_limits(x, log_of_normal(normal, bias, zero))
}

/// `ln(1 + x)`, within 1.5 ULPs.
#[inline(always)]
pub(crate) fn log1p<S: Simd, V: Floats<S>>(x: V) -> V {
    // What rounding took from the sum comes back as the first term of a Taylor series.
    let sum = x + 1.0;
    let result = log_of_normal(sum, like(x, 0.0), (x - (sum - 1.0)) / sum);
    x.simd_eq(0.0).select(x, with_log_limits(sum, result))
}

/// The error function, within 2 ULPs, and exactly ±1 from 4 on.
#[inline(always)]
pub(crate) fn erf<S: Simd, V: Floats<S>>(x: V) -> V {
    /// `erf(a) / a - 1` in `a²`, for `a ≤ 1`, fitted to the relative error of `erf`.
    const NEAR: [f32; 6] =
        [0.128_379_12, -0.376_123_25, 0.112_801_75, -0.026_711_227, 0.004_917_484, -5.631_216_3e-4];
    /// `ln(1 - erf(a))` in `a - 1`, for `1 ≤ a ≤ 4`, fitted to the absolute error of `erf`.
    const FAR: [f32; 6] =
        [-1.849_605_6, -2.638_96, -0.843_218_1, -0.041_047_122, 0.009_046_244, -0.001_156_920_5];
    let a = at_most(x.abs(), 4.0);
    let near = polynomial(a * a, NEAR).mul_add(a, a);
    let far = like(x, 1.0) - exp_in_range(polynomial(a - 1.0, FAR));
    a.simd_ge(1.0).select(far, near).copysign(x)
}

/// `2ˣ` of several vectors, where that is a normal float.
#[inline(always)]
fn powers_of_two<S: Simd, V: Floats<S>, const N: usize>(x: [V; N]) -> [V; N] {
    /// `2ᶠ` for `|f| ≤ 1/2`, fitted to the relative error.
    #[allow(clippy::approx_constant, reason = "the fit moves it")]
    const EXP2: [f32; 6] =
        [1.0, 0.693_147, 0.240_222_47, 0.055_507_112, 0.009_671_297, 0.001_326_943_7];
    let rounded = each!(i < N => x[i] + ROUND);
    let near_one = polynomials(each!(i < N => x[i] - (rounded[i] - ROUND)), EXP2);
    each!(i < N => V::from_bits(near_one[i].to_bits() + (rounded[i].to_bits() << FRACTION)))
}

/// From here on, the normal distribution's tail counts as 0.
const TAIL_END: f32 = 6.0;

/// `Φ(-a)`, the tail of the normal distribution, for `0 ≤ a ≤` [`TAIL_END`].
#[inline(always)]
fn tails<S: Simd, V: Floats<S>, const N: usize>(a: [V; N]) -> [V; N] {
    /// `log₂ Φ(-a)`, fitted to the absolute error of `max(a, 1) Φ(-a)`.
    const LOG_TAIL: [f32; 9] = [
        -0.999_999_94,
        -1.151_108_5,
        -0.459_177_55,
        -0.052_600_257,
        0.007_229_376_6,
        -2.747_167e-4,
        -1.251_858_8e-4,
        2.579_861_4e-5,
        -1.645_550_1e-6,
    ];
    powers_of_two(polynomials(a, LOG_TAIL))
}

/// A function with `f(x) = 1 - f(-x)` that falls to 0 with the tail, from its `value` at `-|x|`.
#[inline(always)]
fn mirrored<S: Simd, V: Floats<S>>(x: V, value: V) -> V {
    let value = x.abs().simd_lt(TAIL_END).select(value, like(x, 0.0));
    x.simd_lt(0.0).select(value, like(x, 1.0) - value)
}

/// `x Φ(x)` of several vectors, within `2e-7 |x|`.
#[inline(always)]
pub(crate) fn gelu<S: Simd, V: Floats<S>, const N: usize>(x: [V; N]) -> [V; N] {
    let tail = tails(each!(i < N => quick_min(x[i].abs(), TAIL_END)));
    each!(i < N => x[i] * mirrored(x[i], tail[i]))
}

/// `Φ(x) + x φ(x)` of several vectors, within `2e-7`.
#[inline(always)]
pub(crate) fn gelu_slope<S: Simd, V: Floats<S>, const N: usize>(x: [V; N]) -> [V; N] {
    /// `log₂ φ(a)` in `a²`.
    const LOG_DENSITY: [f32; 2] = [-1.325_748_1, -std::f32::consts::LOG2_E / 2.0];
    let a = each!(i < N => quick_min(x[i].abs(), TAIL_END));
    let (tail, density) =
        (tails(a), powers_of_two(polynomials(each!(i < N => a[i] * a[i]), LOG_DENSITY)));
    // The product with 0 keeps NaN, and makes it of an infinity, as the formula does.
    each!(i < N => x[i].mul_add(0.0, mirrored(x[i], density[i].mul_add(-a[i], tail[i]))))
}
