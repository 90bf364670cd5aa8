//! From gradients to the updates of a program.

use std::collections::HashMap;

use seafan_graph::{Check, Error, State, Updates, Var, ensure, refuse};
use seafan_tensor::DType;

use super::configured::{self, Setting};
use super::{Optimizer, Step, count_state, rate_state, share};
use crate::{Entry, Role, Weights};

/// [`build`] with the gradients of `loss`.
#[track_caller]
pub(super) fn minimize<'g>(
    optimizer: &(impl Optimizer + ?Sized),
    loss: Var<'g>,
    examples: Option<Var<'g>>,
    weights: &Weights,
) -> Updates<'g> {
    let examples = examples.or_else(|| Some(share::of_loss(loss.check().ok()?, weights.ranks())));
    match weights.gradients_of_mean(loss, examples) {
        Ok(gradients) => build(optimizer, &gradients, examples, weights),
        Err(error) => Updates::failed(error),
    }
}

/// One run of `optimizer`, on gradients that are means over `examples`.
#[track_caller]
pub(super) fn build<'g>(
    optimizer: &(impl Optimizer + ?Sized),
    gradients: &[(State, Var<'g>)],
    examples: Option<Var<'g>>,
    weights: &Weights,
) -> Updates<'g> {
    let origin = weights.origin(optimizer.name());
    let blame = |problem: Error| origin.blame(problem, Vec::new());
    let build = || {
        weights.check()?;
        let mut given = gradients.iter().map(|(_, gradient)| *gradient).chain(examples);
        given.try_for_each(|var| var.check().map(drop))?;
        let parameters = trainable(gradients, weights).map_err(blame)?;
        let g = parameters[0].1.graph();
        g.with_origin(&origin, &[], || updates(optimizer, parameters, examples, weights))
            .map_err(blame)
    };
    build().unwrap_or_else(Updates::failed)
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
    mut parameters: Vec<(Entry, Var<'g>)>,
    examples: Option<Var<'g>>,
    weights: &Weights,
) -> Check<Updates<'g>> {
    ensure!(examples.is_none_or(|own| own.rank() == 0), "the count of examples must be a scalar");
    let (g, name) = (parameters[0].1.graph(), optimizer.name());
    let settings = configured::settings(optimizer);
    configured::check_selections(settings, &weights.entries())?;
    parameters.retain(|(entry, _)| !configured::freezes(settings, entry));
    ensure!(!parameters.is_empty(), "every parameter that has a gradient is frozen");

    let rate = g.state(&rate_state(optimizer, weights)?);
    let counter = count_state(optimizer, weights)?;
    let count = g.state(&counter) + 1;
    let mut steps: Vec<_> =
        parameters.into_iter().map(|own| Step::new(own, [rate, count], name, weights)).collect();
    let (mut updates, due) = match settings.iter().find_map(Setting::batches) {
        None | Some(1) => (Updates::new(), None),
        Some(batches) => {
            let gradients: Vec<_> = steps.iter().map(|step| step.gradient).collect();
            let examples = weights.ranks().sum(examples.unwrap_or_else(|| g.examples(&gradients)));
            let (sums, due) = accumulate(batches, examples, &mut steps, name, weights)?;
            (sums, Some(due))
        }
    };
    let rests = optimizer.rests_without_gradient();
    for step in &mut steps {
        let demanded = configured::is_sparse(settings, &step.parameter);
        if demanded || rests {
            step.narrow(demanded);
        }
    }
    let changes = configured::descend(optimizer, steps)?;
    for (state, next) in [(counter, count)].into_iter().chain(changes) {
        updates = updates.set(&state, due.map_or(next, |due| due.select(next, &state)));
    }
    Ok(updates.of_optimizer())
}

/// Replaces each gradient by its mean since the last step. It gives the updates of the sums, and
/// whether this run is the last of the `batches`.
fn accumulate<'g>(
    batches: usize,
    examples: Var<'g>,
    steps: &mut [Step<'_, 'g>],
    optimizer: &str,
    weights: &Weights,
) -> Check<(Updates<'g>, Var<'g>)> {
    let scalar =
        |name, dtype| weights.training_state(&format!("{optimizer}/{name}"), dtype, &[], 0);
    let (seen, total) = (scalar("batches", DType::I64)?, scalar("examples", DType::F64)?);
    let (g, examples) = (examples.graph(), examples.cast(DType::F64));
    let (next_seen, next_total) = (g.state(&seen) + 1, examples + &total);
    let due = next_seen.greater_equal(batches as u64);
    let mut sums = vec![(seen, next_seen), (total, next_total)];
    let share = next_total.equal(0).select(0, 1 / next_total);
    for step in steps {
        let state = step.state("accumulated")?;
        // The mean over no examples is NaN, and must add nothing.
        let sum = examples.equal(0).select(0, step.gradient * step.cast(examples)) + &state;
        step.gradient = sum * step.cast(share);
        sums.push((state, sum));
    }
    let restart = |updates: Updates<'g>, (state, sum)| updates.set(&state, due.select(0, sum));
    Ok((sums.into_iter().fold(Updates::new(), restart), due))
}
