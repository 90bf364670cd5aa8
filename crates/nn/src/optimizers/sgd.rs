//! Stochastic gradient descent.

use seafan_graph::{Check, Var, ensure};

use super::{Optimizer, Step};
use crate::checks::{below_one, not_negative};

/// Gradient descent, with optional momentum and weight decay, as in PyTorch.
#[derive(Clone, Debug)]
#[must_use]
pub struct Sgd {
    rate: f64,
    momentum: f64,
    nesterov: bool,
    weight_decay: f64,
}

impl Sgd {
    /// Plain descent at this learning rate.
    pub fn new(rate: f64) -> Sgd {
        Sgd { rate, momentum: 0.0, nesterov: false, weight_decay: 0.0 }
    }

    setters! {
        /// Steps along a velocity, which keeps this fraction of itself and adds each gradient.
        fn momentum(self, momentum: f64) => self.momentum = momentum;
        /// Adds this multiple of each parameter to its gradient.
        fn weight_decay(self, weight_decay: f64) => self.weight_decay = weight_decay;
        /// Nesterov's form of momentum: steps along the gradient plus the velocity's next kept
        /// part.
        fn nesterov(self) => self.nesterov = true;
    }
}

impl Optimizer for Sgd {
    fn name(&self) -> &str {
        "sgd"
    }

    fn initial_rate(&self) -> f64 {
        self.rate
    }

    fn check(&self) -> Check<()> {
        below_one("momentum", self.momentum)?;
        ensure!(!self.nesterov || self.momentum > 0.0, "`nesterov` needs a momentum above 0");
        not_negative("weight decay", self.weight_decay)
    }

    fn rests_without_gradient(&self) -> bool {
        self.momentum == 0.0 && self.weight_decay == 0.0
    }

    fn update<'g>(&self, step: &mut Step<'_, 'g>) -> Check<Var<'g>> {
        let mut direction = step.decayed_gradient(self.weight_decay);
        if self.momentum != 0.0 {
            let velocity = step.moment("velocity", |old| old * self.momentum + direction)?;
            direction = if self.nesterov { direction + velocity * self.momentum } else { velocity };
        }
        Ok(step.value - direction * step.cast(step.rate))
    }
}
