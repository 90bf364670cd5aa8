//! Named functions of one element.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::body;
use crate::operation::exactly;
use crate::{Backward, Check, Operation, Type, Var};

/// A function of each element that exporters and devices know by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activation {
    /// `max(x, 0)`.
    Relu,
    /// `log(1 + exp(x))`.
    Softplus,
    /// `x` times the normal distribution function of `x`.
    Gelu,
}

impl Operation for Activation {
    fn name(&self) -> &str {
        match self {
            Activation::Relu => "relu",
            Activation::Softplus => "softplus",
            Activation::Gelu => "gelu",
        }
    }

    fn body<'g>(&self, operands: &[Var<'g>]) -> Option<Vec<Var<'g>>> {
        let x = operands[0];
        Some(vec![match self {
            Activation::Relu => x.maximum(0),
            Activation::Softplus => x.maximum(0) + (-x.abs()).exp().log1p(),
            Activation::Gelu => x * ((x * FRAC_1_SQRT_2).erf() * 0.5 + 0.5),
        }])
    }

    fn types(&self, operands: &[&Type]) -> Check<Vec<Type>> {
        exactly::<_, 1>(operands)?;
        body::types(self, operands)
    }

    fn backward<'g>(&self, at: &Backward<'_, 'g>) -> Check<Vec<Option<Var<'g>>>> {
        let (x, y, d) = (at.operands[0], at.results[0], at.gradient(0));
        Ok(vec![Some(match self {
            // From the result, which the next layer keeps anyway, so that `x` need not be stored.
            Activation::Relu => y.less_equal(0).select(0, d),
            Activation::Softplus => d * x.sigmoid(),
            // Shares no term with the body, so that only `x` is stored for it.
            Activation::Gelu => {
                let z = x * -FRAC_1_SQRT_2;
                d * (0.5 - z.erf() * 0.5 - z * (-(z * z)).exp() * (FRAC_2_SQRT_PI / 2.0))
            }
        })])
    }
}

impl<'g> Var<'g> {
    /// `max(x, 0)`. NaN stays NaN, and the gradient at 0 is 0.
    #[track_caller]
    pub fn relu(self) -> Var<'g> {
        self.apply(Activation::Relu)
    }

    /// `log(1 + exp(x))`, which never overflows.
    #[track_caller]
    pub fn softplus(self) -> Var<'g> {
        self.apply(Activation::Softplus)
    }

    /// The Gaussian error linear unit, in its exact form.
    #[track_caller]
    pub fn gelu(self) -> Var<'g> {
        self.apply(Activation::Gelu)
    }
}
