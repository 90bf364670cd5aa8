//! Dropout, as a layer.

use seafan_graph::Var;

use super::{Layer, use_layer};
use crate::Weights;

/// In training, zeroes each element with some probability and scales the others so that the mean
/// stays. Each use and each step has a new mask. Otherwise it changes nothing.
#[derive(Debug)]
pub struct Dropout {
    place: Weights,
    rate: f64,
}

impl Dropout {
    /// A layer that drops the fraction `rate`, drawing from [`Weights::random`].
    pub fn new(weights: &Weights, rate: f64) -> Dropout {
        Dropout { place: weights.clone(), rate }
    }
}

impl Layer for Dropout {
    fn forward<'g>(&self, x: Var<'g>) -> Var<'g> {
        use_layer(&self.place, "dropout", &[x], || Ok(x.dropout(self.rate, self.place.random())))
    }
}
