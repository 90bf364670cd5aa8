//! The fully connected layer.

use seafan_graph::Var;

use super::{Affine, Layer, affine_methods, filled_form, project};
use crate::Weights;

/// `x · weightᵀ + bias`, along the last axis of `x`.
///
/// The `weight` is `[outputs, inputs]` and starts Glorot uniform. The `bias` starts at zero.
#[derive(Debug)]
pub struct Linear {
    affine: Affine,
}

impl Linear {
    /// A layer whose parameters are made under the path of `weights`.
    #[track_caller]
    pub fn new(weights: &Weights, inputs: usize, outputs: usize) -> Linear {
        let form = filled_form(&[outputs, inputs]);
        Linear { affine: Affine::new(weights, "Linear::new", form, outputs) }
    }

    affine_methods!();
}

impl Layer for Linear {
    fn forward<'g>(&self, x: Var<'g>) -> Var<'g> {
        self.affine.forward("linear", x, |weight| Ok(project(x, weight)), |bias, _| bias)
    }
}
