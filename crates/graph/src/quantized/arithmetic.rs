//! TFLite's integer forms of elementwise arithmetic and of means.

use seafan_tensor::DType::{F32, F64, I32, I64};

use super::{Kind, Multiplier, Quantized};
use crate::primitives::{Pool, PoolRole, WindowAxis};
use crate::{Check, Dim, Keep, Var};

impl Quantized {
    /// The bits below a step that the terms of a sum keep.
    pub const SUM_BITS: i32 = 20;

    /// The scales of the operands, and that of the result.
    fn scales<const N: usize>(&self) -> ([f64; N], f64) {
        (
            std::array::from_fn(|at| self.inputs[at].scale().into()),
            self.output.encoding.scale().into(),
        )
    }

    /// For a sum or a difference: what brings each term to a common scale, and then the result to
    /// its own.
    pub fn sum_multipliers(&self) -> [Multiplier; 3] {
        let ([a, b], y) = self.scales();
        let common = 2.0 * a.max(b);
        [a / common, b / common, common / (f64::from(1 << Self::SUM_BITS) * y)].map(Multiplier::new)
    }

    pub(super) fn add<'g>(&self, a: Var<'g>, b: Var<'g>) -> Check<Var<'g>> {
        let [for_a, for_b, for_sum] = self.sum_multipliers();
        let a = for_a.apply(self.inputs[0].centred(a, I64)? << Self::SUM_BITS);
        let b = for_b.apply(self.inputs[1].centred(b, I64)? << Self::SUM_BITS);
        self.output.codes(for_sum.apply(if self.kind == Kind::Sub { a - b } else { a + b }))
    }

    pub(super) fn multiply<'g>(&self, a: Var<'g>, b: Var<'g>) -> Check<Var<'g>> {
        let product = self.inputs[0].centred(a, I64)? * self.inputs[1].centred(b, I64)?;
        let ([a, b], y) = self.scales();
        self.output.codes(Multiplier::new(a * b / y).apply(product))
    }

    /// The mean of the raw codes, with ties away from code 0.
    pub(super) fn average<'g>(&self, x: Var<'g>, axes: &[WindowAxis]) -> Var<'g> {
        let sum = |x: Var<'g>| x.apply(Pool { role: PoolRole::Sum, axes: axes.to_vec() });
        // Over few taps, neither the sum nor the quotient's rounding can go wrong in `f32`.
        let taps: Dim = axes.iter().map(|axis| &axis.taps).product();
        let float = if taps.size().is_some_and(|taps| taps < 1 << 14) { F32 } else { F64 };
        let count = sum(x.graph().full(float, x.shape().with(0, 1).with(1, 1), 1));
        self.output.clamped(super::scaling::round_away(sum(x.cast(float)) / count))
    }

    /// Ties are common in a mean, so its sum is exact: any device then breaks them alike.
    pub(super) fn mean_to_even<'g>(&self, x: Var<'g>) -> Check<Var<'g>> {
        let ([from], to) = self.scales();
        let mean = self.kind.on_floats(&[self.inputs[0].centred(x, F64)?])?;
        self.output.codes((mean * (from / to)).round())
    }

    pub(super) fn mean<'g>(&self, x: Var<'g>, axes: &[usize]) -> Check<Var<'g>> {
        let Some(count) = x.dims(axes).count().size() else {
            refuse!("the size of its axes must be known")
        };
        let (([from], to), count) = (self.scales(), count.max(1));
        // The division by the count goes into the mantissa, which first grows to keep its bits.
        let Multiplier { mantissa, exponent } = Multiplier::new(from / to);
        let bits = (count.ilog2() as i32).min(32).min(31 + exponent);
        let mantissa = ((i64::from(mantissa) << bits) / count as i64) as i32;
        let sum = self.inputs[0].centred(x, I32)?.sum(Keep(axes)).cast(I64);
        self.output.codes(Multiplier { mantissa, exponent: exponent - bits }.apply(sum))
    }
}
