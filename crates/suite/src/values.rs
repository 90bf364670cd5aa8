//! What random tensors hold.

use fastrand::Rng;
use seafan_tensor::{DType, Scalar, Tensor};

/// A distribution of elements. They are cast to the tensor's type.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Values {
    /// Evenly between two numbers.
    Between(f64, f64),
    /// Whole numbers from the first to the last. Sums of them are exact, and ties are common.
    Whole(i64, i64),
    /// Small whole numbers, and now and then NaN or an infinity.
    Spiked,
    /// All magnitudes, and the type's extremes.
    Wild,
}

const NOT_FINITE: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];

impl Values {
    pub const UNIT: Values = Values::Between(-1.0, 1.0);

    /// Values whose sums are well-behaved in `dtype`. Integers wrap alike in any order.
    pub fn tame(dtype: DType) -> Values {
        if dtype.is_float() { Values::UNIT } else { Values::Wild }
    }

    pub fn tensor(self, rng: &mut Rng, dtype: DType, shape: &[usize]) -> Tensor {
        Tensor::from_scalars(dtype, shape, |_| self.draw(rng, dtype)).expect("it is small")
    }

    fn draw(self, rng: &mut Rng, dtype: DType) -> Scalar {
        match (self, rng.u8(..40)) {
            (Values::Between(low, high), _) => (low + (high - low) * rng.f64()).into(),
            (Values::Whole(first, last), _) => rng.i64(first..=last).into(),
            _ if dtype == DType::Bool => rng.bool().into(),
            (Values::Spiked, 0) | (Values::Wild, 0..4) => NOT_FINITE[rng.usize(..3)].into(),
            (Values::Spiked, _) => rng.i64(-2..=2).into(),
            (Values::Wild, 4..12) => (rng.i32(-6..=6) as f64 / 2.0).into(),
            (Values::Wild, 12..24) if dtype.is_integer() => rng.i64(-9..70).into(),
            (Values::Wild, _) if dtype.is_integer() => (rng.i64(..) >> rng.u32(..64)).into(),
            (Values::Wild, kind) => {
                let exponent = if kind < 18 { rng.i32(-100..100) } else { rng.i32(-2..8) };
                ((rng.f64() * 2.0 - 1.0) * 2f64.powi(exponent)).into()
            }
        }
    }
}
