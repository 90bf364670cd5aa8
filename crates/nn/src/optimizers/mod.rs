//! Optimizers, as graph code.

mod adam;
mod sgd;

use std::collections::HashMap;
use std::mem;

pub use adam::{Adam, AdamW};
use seafan_graph::{Check, Error, Problem, Result, State, Updates, Var, ensure, refuse};
use seafan_tensor::{DType, Tensor};
pub use sgd::Sgd;

use crate::{Entry, Role, Weights};

/// A rule that turns gradients into updates of parameters.
///
/// An optimizer holds only its options. Its learning rate, step count and moments are state among
/// the [`Weights`], under its [name](Optimizer::name) and their path. So checkpoints hold them,
/// and all programs that are built with it share them.
pub trait Optimizer {
    /// What its state is filed under.
    fn name(&self) -> &str;

    /// The learning rate, until [`Optimizer::set_rate`] or a checkpoint gives another.
    fn initial_rate(&self) -> f64;

    /// Complains of options that make no sense.
    fn check(&self) -> Check<()> {
        Ok(())
    }

    /// The next value of one parameter. Equal expressions are one node, so what follows from the
    /// rate and the count alone is computed once for all parameters.
    fn update<'g>(&self, step: &mut Step<'_, 'g>) -> Check<Var<'g>>;

    /// The updates that take one step down `loss`, for the trainable parameters under the path
    /// of `weights`. Those that the loss doesn't depend on are left alone.
    #[track_caller]
    fn minimize<'g>(&self, loss: Var<'g>, weights: &Weights) -> Updates<'g> {
        match weights.gradients(loss) {
            Ok(gradients) => self.apply(&gradients, weights),
            Err(error) => Updates::failed(error),
        }
    }

    /// The updates that take one step with the given gradients. Frozen parameters are left alone.
    #[track_caller]
    fn apply<'g>(&self, gradients: &[(State, Var<'g>)], weights: &Weights) -> Updates<'g> {
        let origin = weights.origin(self.name());
        let blame = |problem: Problem| problem.at(&origin, Vec::new());
        let build = || {
            weights.check()?;
            gradients.iter().try_for_each(|(_, gradient)| gradient.check().map(drop))?;
            let parameters = trainable(gradients, weights).map_err(blame)?;
            let g = parameters[0].1.graph();
            g.with_origin(&origin, &[], || updates(self, &parameters, weights)).map_err(blame)
        };
        build().unwrap_or_else(Updates::failed)
    }

    /// The learning rate that the next step will use.
    fn rate(&self, weights: &Weights) -> Result<f64> {
        Ok(rate_state(self, weights).map_err(invalid)?.get()?.item()?)
    }

    /// Changes the learning rate, in programs that are already compiled too.
    fn set_rate(&self, weights: &Weights, rate: f64) -> Result<()> {
        let state = not_negative("learning rate", rate).and_then(|()| rate_state(self, weights));
        state.map_err(invalid)?.set(Tensor::scalar(rate))
    }

    /// The same optimizer with state of its own, apart from another of its kind.
    fn named(self, name: &str) -> Named<Self>
    where
        Self: Sized,
    {
        Named { optimizer: self, name: name.into() }
    }
}

/// One step of one parameter, as [`Optimizer::update`] sees it.
pub struct Step<'a, 'g> {
    /// The parameter. A 16-bit float comes as `f32`, and the result is rounded back.
    pub value: Var<'g>,
    /// Its gradient, in the type of `value`.
    pub gradient: Var<'g>,
    /// The learning rate, an `f64` scalar.
    pub rate: Var<'g>,
    /// The number of this step, an `i64` scalar that starts at 1.
    pub count: Var<'g>,
    optimizer: &'a str,
    parameter: &'a str,
    weights: &'a Weights,
    updates: &'a mut Updates<'g>,
}

impl<'g> Step<'_, 'g> {
    /// A scalar in the type of `value`. Work in `f64` on scalars, and cast last.
    pub fn cast(&self, scalar: Var<'g>) -> Var<'g> {
        scalar.cast(self.value.dtype())
    }

    /// Advances a tensor like `value` that the optimizer keeps between steps, and that starts as
    /// zeros. It returns the new value, in which subnormal numbers are flushed to zero: a moment
    /// that decays would otherwise linger among them, where processors are slow.
    pub fn moment(&mut self, name: &str, next: impl FnOnce(Var<'g>) -> Var<'g>) -> Check<Var<'g>> {
        let (name, ty) = (format!("{}/{name}/{}", self.optimizer, self.parameter), self.value.ty());
        let state = self.weights.training_state(&name, ty.dtype, &ty.sizes()?, 0)?;
        let next = next(self.value.graph().state(&state)).flush_subnormal();
        *self.updates = mem::take(self.updates).set(&state, next);
        Ok(next)
    }

    /// The gradient with that of the penalty `decay * value² / 2` added.
    pub fn decayed_gradient(&self, decay: f64) -> Var<'g> {
        if decay == 0.0 { self.gradient } else { self.gradient + self.value * decay }
    }
}

/// An optimizer under another name. See [`Optimizer::named`].
#[derive(Clone, Debug)]
pub struct Named<O> {
    optimizer: O,
    name: String,
}

impl<O: Optimizer> Optimizer for Named<O> {
    fn name(&self) -> &str {
        &self.name
    }

    fn initial_rate(&self) -> f64 {
        self.optimizer.initial_rate()
    }

    fn check(&self) -> Check<()> {
        self.optimizer.check()
    }

    fn update<'g>(&self, step: &mut Step<'_, 'g>) -> Check<Var<'g>> {
        self.optimizer.update(step)
    }
}

fn invalid(problem: Problem) -> Error {
    Error::Invalid(problem.0)
}

fn not_negative(option: &str, value: f64) -> Check<()> {
    let valid = (0.0..f64::INFINITY).contains(&value);
    ensure!(valid, "the {option} must be finite and at least 0, not {value}");
    Ok(())
}

fn below_one(option: &str, value: f64) -> Check<()> {
    ensure!(
        (0.0..1.0).contains(&value),
        "the {option} must be at least 0 and below 1, not {value}"
    );
    Ok(())
}

fn rate_state(optimizer: &(impl Optimizer + ?Sized), weights: &Weights) -> Check<State> {
    let (name, rate) = (format!("{}/rate", optimizer.name()), optimizer.initial_rate());
    not_negative("learning rate", rate)?;
    optimizer.check()?;
    weights.training_state(&name, DType::F64, &[], rate).map_err(|error| {
        Problem(format!("{error}: use `set_rate` to change it, or `named` for a second optimizer"))
    })
}

/// Each trainable parameter with its gradient. There is at least one.
fn trainable<'g>(
    gradients: &[(State, Var<'g>)],
    weights: &Weights,
) -> Check<Vec<(Entry, Var<'g>)>> {
    let entries = weights.entries();
    let entries: HashMap<&State, &Entry> = entries.iter().map(|own| (&own.state, own)).collect();
    let mut parameters = Vec::new();
    for (state, gradient) in gradients {
        match entries.get(state).map(|&entry| (entry, entry.role)) {
            Some((entry, Role::Trainable)) => {
                let (name, own, given) = (&entry.name, state.ty(), gradient.ty());
                ensure!(
                    given.dtype.is_float() && own.shape.unify(&given.shape).is_ok(),
                    "`{name}` is {own}, but its gradient is {given}"
                );
                parameters.push((entry.clone(), *gradient));
            }
            Some((_, Role::Frozen)) => {}
            _ => refuse!("`{}` is no parameter of these weights", state.name()),
        }
    }
    ensure!(!parameters.is_empty(), "no trainable parameter of these weights has a gradient");
    Ok(parameters)
}

fn updates<'g>(
    optimizer: &(impl Optimizer + ?Sized),
    parameters: &[(Entry, Var<'g>)],
    weights: &Weights,
) -> Check<Updates<'g>> {
    let (g, name) = (parameters[0].1.graph(), optimizer.name());
    let rate = g.state(&rate_state(optimizer, weights)?);
    let steps = weights.training_state(&format!("{name}/step"), DType::I64, &[], 0)?;
    let count = g.state(&steps) + 1;
    let mut updates = Updates::new().set(&steps, count);
    for (Entry { name: parameter, state, .. }, gradient) in parameters {
        let wide = if state.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
        let (value, gradient) = (g.state(state).cast(wide), gradient.cast(wide));
        let next = optimizer.update(&mut Step {
            value,
            gradient,
            rate,
            count,
            optimizer: name,
            parameter,
            weights,
            updates: &mut updates,
        })?;
        updates = updates.set(state, next.cast(state.dtype()));
    }
    Ok(updates)
}
