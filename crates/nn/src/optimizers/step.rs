//! What an optimizer sees of one parameter.

use seafan_graph::{Check, State, Var};

use super::sparse::Rows;
use crate::{Entry, Weights};

/// One step of one parameter, as [`Optimizer::update`](crate::Optimizer::update) sees it.
pub struct Step<'a, 'g> {
    /// The parameter. A 16-bit float comes as `f32`, from a copy in which small steps add up.
    /// In a [sparse](crate::Optimizer::sparse) step, this and the moments are only some of the rows.
    pub value: Var<'g>,
    /// Its gradient, in the type of `value`.
    pub gradient: Var<'g>,
    /// The learning rate, an `f64` scalar, with any schedule applied.
    pub rate: Var<'g>,
    /// The number of this step, an `i64` scalar that starts at 1.
    pub count: Var<'g>,
    pub(super) parameter: Entry,
    pub(super) decays: bool,
    /// The next value of each moment.
    moments: Vec<(State, Var<'g>)>,
    copy: Option<State>,
    /// The rows that it changes, unless it changes all, and the whole value.
    part: Option<(Rows<'g>, Var<'g>)>,
    optimizer: &'a str,
    weights: &'a Weights,
}

impl<'a, 'g> Step<'a, 'g> {
    pub(super) fn new(
        (parameter, gradient): (Entry, Var<'g>),
        [rate, count]: [Var<'g>; 2],
        optimizer: &'a str,
        weights: &'a Weights,
    ) -> Self {
        let (g, stored) = (rate.graph(), rate.graph().state(&parameter.state));
        let (value, copy) = match weights.wide_copy(&parameter.state) {
            Ok(Some(copy)) => (stored.refined_by(g.state(&copy)), Some(copy)),
            Ok(None) => (stored, None),
            Err(error) => (g.poison(error), None),
        };
        let (gradient, decays, moments) = (gradient.cast(value.dtype()), true, Vec::new());
        Step {
            value,
            gradient,
            rate,
            count,
            parameter,
            decays,
            moments,
            copy,
            part: None,
            optimizer,
            weights,
        }
    }

    /// Has it leave the rows alone that have no gradient: always if that is `demanded`, and
    /// otherwise if it saves time.
    pub(super) fn narrow(&mut self, demanded: bool) {
        if let Some((rows, gradient)) = Rows::of(self.gradient, demanded) {
            self.part = Some((rows, self.value));
            (self.value, self.gradient) = (rows.read(self.value), gradient);
        }
    }

    /// The next values of its moments and of the parameter, which becomes `next`.
    pub(super) fn changes(self, next: Var<'g>) -> impl Iterator<Item = (State, Var<'g>)> {
        let next = self.part.map_or(next, |(rows, whole)| rows.write(whole, next));
        let stored = self.copy.into_iter().chain([self.parameter.state]);
        self.moments
            .into_iter()
            .chain(stored.map(move |state| (state.clone(), next.cast(state.dtype()))))
    }

    /// A scalar in the type of `value`. Work in `f64` on scalars, and cast last.
    pub fn cast(&self, scalar: Var<'g>) -> Var<'g> {
        scalar.cast(self.value.dtype())
    }

    /// Advances a tensor like `value` that the optimizer keeps between steps, and that starts as
    /// zeros. It returns the new value, in which subnormal numbers are flushed to zero: a moment
    /// that decays would otherwise linger among them, where processors are slow.
    pub fn moment(&mut self, name: &str, next: impl FnOnce(Var<'g>) -> Var<'g>) -> Check<Var<'g>> {
        let state = self.state(name)?;
        let (whole, next) =
            (self.value.graph().state(&state), next(self.previous(name)?).flush_subnormal());
        self.moments.push((state, self.part.map_or(next, |(rows, _)| rows.write(whole, next))));
        Ok(next)
    }

    /// The value that a [moment](Step::moment) had before this step.
    pub fn previous(&self, name: &str) -> Check<Var<'g>> {
        let whole = self.value.graph().state(&self.state(name)?);
        Ok(self.part.map_or(whole, |(rows, _)| rows.read(whole)))
    }

    /// `decay`, or 0 if [`no_decay`](crate::Optimizer::no_decay) spares this parameter.
    pub fn decay(&self, decay: f64) -> f64 {
        if self.decays { decay } else { 0.0 }
    }

    /// The gradient with that of the penalty `decay * value² / 2` added, unless it is spared.
    pub fn decayed_gradient(&self, decay: f64) -> Var<'g> {
        if self.decay(decay) == 0.0 { self.gradient } else { self.gradient + self.value * decay }
    }

    /// State in the type of `value`, and the parameter's shape.
    pub(super) fn state(&self, name: &str) -> Check<State> {
        let name = format!("{}/{name}/{}", self.optimizer, self.parameter.name);
        self.weights.training_state(&name, self.value.dtype(), self.parameter.state.shape(), 0)
    }
}
