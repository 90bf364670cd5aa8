//! AdaGrad.

use seafan_graph::{Check, Var};
use seafan_tensor::DType;

use super::{Optimizer, Step};
use crate::checks::{not_negative, positive};

/// Duchi, Hazan and Singer's AdaGrad, as in PyTorch: it divides each gradient by the root of the
/// sum of its squares so far.
///
/// ```
/// let optimizer = seafan_nn::AdaGrad::new(0.1).initial_sum(0.1);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct AdaGrad {
    rate: f64,
    rate_decay: f64,
    initial_sum: f64,
    epsilon: f64,
    weight_decay: f64,
}

impl AdaGrad {
    /// The optimizer at this learning rate, with PyTorch's defaults.
    pub fn new(rate: f64) -> AdaGrad {
        AdaGrad { rate, rate_decay: 0.0, initial_sum: 0.0, epsilon: 1e-10, weight_decay: 0.0 }
    }

    setters! {
        /// Divides the rate by `1 + rate_decay * steps taken`.
        fn rate_decay(self, rate_decay: f64) => self.rate_decay = rate_decay;
        /// What the sum of squares starts from: 0 by default.
        fn initial_sum(self, initial_sum: f64) => self.initial_sum = initial_sum;
        /// What is added to the denominator: 1e-10 by default.
        fn epsilon(self, epsilon: f64) => self.epsilon = epsilon;
        /// Adds this multiple of each parameter to its gradient.
        fn weight_decay(self, weight_decay: f64) => self.weight_decay = weight_decay;
    }
}

impl Optimizer for AdaGrad {
    fn name(&self) -> &str {
        "adagrad"
    }

    fn initial_rate(&self) -> f64 {
        self.rate
    }

    fn check(&self) -> Check<()> {
        not_negative("rate decay", self.rate_decay)?;
        not_negative("initial sum", self.initial_sum)?;
        positive("epsilon", self.epsilon)?;
        not_negative("weight decay", self.weight_decay)
    }

    fn rests_without_gradient(&self) -> bool {
        self.weight_decay == 0.0
    }

    fn update<'g>(&self, step: &mut Step<'_, 'g>) -> Check<Var<'g>> {
        let gradient = step.decayed_gradient(self.weight_decay);
        let squares = step.moment("squares", |old| old + gradient.square())? + self.initial_sum;
        let rate = step.rate / ((step.count - 1).cast(DType::F64) * self.rate_decay + 1);
        Ok(step.value - gradient * step.cast(rate) / (squares.sqrt() + self.epsilon))
    }
}
