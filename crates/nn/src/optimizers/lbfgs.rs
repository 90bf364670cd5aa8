//! L-BFGS, for smooth losses that see all their data at once.

use std::collections::VecDeque;

use seafan_graph::{Device, Exchange, Result, State, Var, ensure};
use seafan_tensor::{DType, Tensor};

use super::line_search::{Point, dot, search};
use crate::Weights;
use crate::checks::{invalid, not_negative};

/// Liu and Nocedal's L-BFGS, with a line search for the strong Wolfe conditions.
///
/// It is no [`Optimizer`](crate::Optimizer), since a step evaluates the loss as often as it needs.
/// The loss and its gradient run on the device, and the rest on the host, in `f64`.
///
/// ```
/// # use seafan_graph::{Graph, Interpreter};
/// # use seafan_nn::{Init, Lbfgs, Weights};
/// let (weights, g) = (Weights::seeded(0), Graph::new());
/// let [x, y] = ["x", "y"].map(|name| weights.parameter(name, [], Init::Constant(-1.0)).var(&g));
/// let rosenbrock = (1 - x).square() + 100 * (y - x * x).square();
/// let found = Lbfgs::new().minimize(rosenbrock, [], &weights, Interpreter)?;
/// assert!(found.converged && found.loss < 1e-8);
/// # Ok::<(), seafan_graph::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Lbfgs {
    iterations: usize,
    history: usize,
    tolerance: f64,
}

/// Where [`Lbfgs::minimize`] ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Minimum {
    /// The loss there.
    pub loss: f64,
    /// The steps that it took.
    pub iterations: usize,
    /// How often it computed the loss and its gradient.
    pub evaluations: usize,
    /// Whether the gradient is within the tolerance, or else no step along it lowers the loss, as
    /// happens at the limit of the float type. Otherwise the iterations ran out.
    pub converged: bool,
}

impl Default for Lbfgs {
    fn default() -> Lbfgs {
        Lbfgs { iterations: 1000, history: 20, tolerance: 1e-7 }
    }
}

/// A step, how the gradient changed over it, and their product.
type Pair = (Vec<f64>, Vec<f64>, f64);

impl Lbfgs {
    /// The method with its defaults.
    pub fn new() -> Lbfgs {
        Lbfgs::default()
    }

    setters! {
        /// The most steps: 1000 by default.
        fn iterations(self, iterations: usize) => self.iterations = iterations;
        /// How many steps it remembers, at 16 bytes each for each number: 20 by default.
        fn history(self, history: usize) => self.history = history;
        /// It stops once no element of the gradient is greater than this: 1e-7 by default.
        fn tolerance(self, tolerance: f64) => self.tolerance = tolerance;
    }

    /// Makes `loss` small, given the values of its `inputs`, and leaves the trainable parameters
    /// under the path of `weights` at the least that it found, even after an error.
    /// Dropout and batch norm are in evaluation mode.
    #[track_caller]
    pub fn minimize<'a, 'g>(
        &self,
        loss: Var<'g>,
        inputs: impl IntoIterator<Item = (Var<'g>, &'a Tensor)>,
        weights: &Weights,
        device: impl Device,
    ) -> Result<Minimum> {
        not_negative("tolerance", self.tolerance).map_err(invalid)?;
        let (states, gradients): (Vec<State>, Vec<_>) =
            weights.gradients(loss)?.into_iter().unzip();
        ensure!(
            !states.is_empty(),
            Argument,
            "no trainable parameter of these weights has a gradient"
        );
        let (inputs, given): (Vec<_>, Vec<_>) =
            inputs.into_iter().map(|(var, own)| (var, own.view())).unzip();
        let (g, ranks) = (loss.graph(), weights.ranks());
        let all = gradients
            .into_iter()
            .chain([ranks.mean(loss)])
            .map(|own| own.flatten(0).cast(DType::F64));
        let mut program =
            g.compile(inputs, [g.concat(0, &Vec::from_iter(all))]).training(false).on(device)?;
        let is_pure = program.function().updates().is_empty();
        ensure!(
            is_pure,
            Argument,
            "L-BFGS needs a loss that draws nothing at random and updates no state"
        );

        let start =
            Vec::from_iter(State::get_all(&states)?.iter().flat_map(Tensor::cast_to_vec::<f64>));
        let start = ranks.exchange(
            Exchange::Broadcast,
            "starts L-BFGS",
            Tensor::new([start.len()], start)?,
        )?;
        let set = |mut rest: &[f64]| {
            states.iter().try_for_each(|state| {
                let own =
                    rest.split_off(..state.shape().iter().product()).expect("it has them all");
                state.set(Tensor::new(state.shape(), own)?.cast(state.dtype())?)
            })
        };
        let mut evaluations = 0;
        let mut evaluate = |place: Vec<f64>| {
            set(&place)?;
            evaluations += 1;
            let mut gradient = program.run_all(&given)?[0].to_vec::<f64>()?;
            Ok(Point { place, loss: gradient.pop().expect("the loss is last"), gradient })
        };
        let mut best = evaluate(start.to_vec()?)?;
        ensure!(
            best.is_finite(),
            Numerical,
            "the loss or its gradient is NaN or infinite at the start"
        );
        let outcome = self.descend(&mut best, &mut evaluate);
        set(&best.place)?;
        outcome.map(|(iterations, converged)| Minimum {
            loss: best.loss,
            iterations,
            evaluations,
            converged,
        })
    }

    /// Moves `at` downhill. It gives the number of steps, and whether it converged.
    fn descend(
        &self,
        at: &mut Point,
        evaluate: &mut dyn FnMut(Vec<f64>) -> Result<Point>,
    ) -> Result<(usize, bool)> {
        let (mut pairs, mut steps) = (VecDeque::<Pair>::new(), 0);
        while at.gradient.iter().any(|own| own.abs() > self.tolerance) {
            if steps == self.iterations {
                return Ok((steps, false));
            }
            let Some(next) = search(at, &direction(&at.gradient, &pairs), evaluate)? else {
                // What it remembers may mislead it, so the plain gradient has the last word.
                if std::mem::take(&mut pairs).is_empty() {
                    break;
                }
                continue;
            };
            let apart =
                |new: &[f64], old: &[f64]| Vec::from_iter(new.iter().zip(old).map(|(a, b)| a - b));
            let (step, change) =
                (apart(&next.place, &at.place), apart(&next.gradient, &at.gradient));
            let curvature = dot(&step, &change);
            pairs.extend((curvature > 0.0).then_some((step, change, curvature)));
            pairs.drain(..pairs.len().saturating_sub(self.history));
            (*at, steps) = (next, steps + 1);
        }
        Ok((steps, true))
    }
}

/// The gradient times minus the inverse Hessian that the pairs imply, by the two-loop recursion.
/// With no pairs, it has length 1.
fn direction(gradient: &[f64], pairs: &VecDeque<Pair>) -> Vec<f64> {
    let add = |sum: &mut [f64], factor: f64, term: &[f64]| {
        sum.iter_mut().zip(term).for_each(|(own, term)| *own += factor * term);
    };
    let (mut direction, mut shares) = (gradient.to_vec(), Vec::new());
    for (step, change, curvature) in pairs.iter().rev() {
        let share = dot(step, &direction) / curvature;
        add(&mut direction, -share, change);
        shares.push(share);
    }
    let scale = match pairs.back() {
        Some((_, change, curvature)) => curvature / dot(change, change),
        None => 1.0 / dot(gradient, gradient).sqrt(),
    };
    direction.iter_mut().for_each(|own| *own *= -scale);
    for ((step, change, curvature), share) in pairs.iter().zip(shares.into_iter().rev()) {
        let factor = -share - dot(change, &direction) / curvature;
        add(&mut direction, factor, step);
    }
    direction
}
