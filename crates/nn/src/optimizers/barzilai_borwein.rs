//! Gradient descent with Barzilai and Borwein's step size.

use seafan_graph::{Check, Var};

use super::{Optimizer, Step, dot};
use crate::checks::positive;

/// Gradient descent that takes its rate from the curvature along its last move. With `s` that
/// move and `y` the change in the gradient, over all its parameters, the rate is `s·y / y·y`.
///
/// It is for a loss that is the same function at each step, such as one over all the data. The
/// loss need not fall at each step.
///
/// ```
/// let optimizer = seafan_nn::BarzilaiBorwein::new(0.01).max_rate(10.0);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct BarzilaiBorwein {
    rate: f64,
    max_rate: f64,
}

impl BarzilaiBorwein {
    /// The optimizer that uses `rate` in the first step, and wherever the curvature is zero or
    /// negative. Schedules and [`Optimizer::set_rate`] scale all its steps in proportion.
    pub fn new(rate: f64) -> BarzilaiBorwein {
        BarzilaiBorwein { rate, max_rate: 1e3 }
    }

    /// The greatest rate that it takes from a curvature near zero: 1000 by default.
    pub fn max_rate(self, max_rate: f64) -> BarzilaiBorwein {
        BarzilaiBorwein { max_rate, ..self }
    }
}

impl Optimizer for BarzilaiBorwein {
    fn name(&self) -> &str {
        "barzilai_borwein"
    }

    fn initial_rate(&self) -> f64 {
        self.rate
    }

    fn check(&self) -> Check<()> {
        positive("learning rate", self.rate)?;
        positive("greatest rate", self.max_rate)
    }

    fn prepare(&self, steps: &mut [Step<'_, '_>]) -> Check<()> {
        // The last move starts as zeros, so the first step sees no curvature.
        let pairs = steps
            .iter()
            .map(|step| Ok((step.previous("move")?, step.gradient - step.previous("gradient")?)));
        let pairs = pairs.collect::<Check<Vec<_>>>()?;
        let squared = dot(pairs.iter().map(|&(_, change)| (change, change)));
        let estimate = dot(pairs) / squared;
        // This is false for the NaN of `0 / 0` too.
        let curved = estimate.greater(0);
        let factor = curved.select(estimate.minimum(self.max_rate) / self.rate, 1);
        steps.iter_mut().for_each(|step| step.rate = step.rate * factor);
        Ok(())
    }

    fn update<'g>(&self, step: &mut Step<'_, 'g>) -> Check<Var<'g>> {
        let (gradient, rate) = (step.gradient, step.cast(step.rate));
        step.moment("gradient", |_| gradient)?;
        Ok(step.value + step.moment("move", |_| gradient * -rate)?)
    }
}
