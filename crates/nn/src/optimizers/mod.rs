//! Optimizers, as graph code.

mod adagrad;
mod adam;
mod barzilai_borwein;
mod configured;
mod lbfgs;
mod line_search;
mod named;
mod plateau;
mod rmsprop;
mod schedule;
mod selection;
mod sgd;
mod share;
mod sparse;
mod step;
mod updates;

pub use adagrad::AdaGrad;
pub use adam::{Adam, AdamW};
pub use barzilai_borwein::BarzilaiBorwein;
pub use configured::Configured;
pub use lbfgs::{Lbfgs, Minimum};
pub use plateau::Plateau;
pub(crate) use plateau::Record;
pub use rmsprop::RmsProp;
pub use schedule::Schedule;
use seafan_graph::{Check, Graph, Result, State, Updates, Var, error};
use seafan_tensor::{DType, Tensor};
pub use selection::Selection;
pub use sgd::Sgd;
pub use step::Step;

use self::configured::Setting;
use crate::Weights;
use crate::checks::{invalid, not_negative};

/// Methods that each add one [`Setting`] to any optimizer.
macro_rules! shared_options {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $T:ty),*) => $setting:expr;)*) => {$(
        $(#[$doc])*
        fn $name(self, $($argument: $T),*) -> Configured
        where
            Self: Sized + 'static,
        {
            Configured::new(self).with($setting)
        }
    )*};
}

/// A rule that turns gradients into updates of parameters.
///
/// An optimizer holds only its options. Its learning rate, step count and moments are state among
/// the [`Weights`], under its [name](Optimizer::name) and their path. So checkpoints hold them,
/// and all programs that are built with it share them.
///
/// One of your own gives `name`, `initial_rate` and `update`, and perhaps `check` and `prepare`.
/// Clipping, schedules and the other options of a [`Configured`] come with the trait.
/// This is Chen and others' Lion:
///
/// ```
/// # use seafan_graph::{Check, Graph, Interpreter, Var};
/// # use seafan_nn::{Init, Optimizer, Step, Weights};
/// struct Lion;
///
/// impl Optimizer for Lion {
///     fn name(&self) -> &str {
///         "lion"
///     }
///
///     fn initial_rate(&self) -> f64 {
///         0.25
///     }
///
///     fn update<'g>(&self, step: &mut Step<'_, 'g>) -> Check<Var<'g>> {
///         let gradient = step.gradient;
///         let direction = (0.9 * step.previous("mean")? + 0.1 * gradient).sign();
///         step.moment("mean", |old| 0.99 * old + 0.01 * gradient)?;
///         Ok(step.value - step.cast(step.rate) * (direction + step.value * step.decay(0.5)))
///     }
/// }
///
/// let (weights, g) = (Weights::seeded(0), Graph::new());
/// let w = weights.parameter("w", [], Init::Constant(1.0));
/// let updates = Lion.clip_norm(1.0).minimize(w.var(&g) * 3.0, &weights);
/// let [] = g.compile([], []).with(updates).on(Interpreter)?.run([])?;
/// assert_eq!(w.state()?.get()?.item::<f32>()?, 0.625);
/// # Ok::<(), seafan_graph::Error>(())
/// ```
pub trait Optimizer: Send + Sync {
    /// What its state is filed under.
    fn name(&self) -> &str;

    /// The learning rate, until [`Optimizer::set_rate`] or a checkpoint gives another.
    fn initial_rate(&self) -> f64;

    /// Complains of options that make no sense.
    fn check(&self) -> Check<()> {
        Ok(())
    }

    /// Whether an element with no gradient keeps its value and its moments. A step then takes time
    /// only for the rows of a large table that were looked up.
    fn rests_without_gradient(&self) -> bool {
        false
    }

    /// Sees the steps of all its parameters before any is taken, and may change their rates and
    /// gradients. There is at least one.
    fn prepare(&self, _steps: &mut [Step<'_, '_>]) -> Check<()> {
        Ok(())
    }

    /// The next value of one parameter. Equal expressions are one node, so what follows from the
    /// rate and the count alone is computed once for all parameters.
    fn update<'g>(&self, step: &mut Step<'_, 'g>) -> Check<Var<'g>>;

    /// The updates that take one step down `loss`, for the trainable parameters under the path
    /// of `weights`. Those that the loss doesn't depend on are left alone.
    #[track_caller]
    fn minimize<'g>(&self, loss: Var<'g>, weights: &Weights) -> Updates<'g> {
        updates::minimize(self, loss, None, weights)
    }

    /// [`Optimizer::minimize`] for a loss that is a mean over `count` things, a scalar.
    /// [Accumulation](Optimizer::accumulate) and ranks weight the batches by that. `minimize` takes
    /// the divisor of a loss that is a mean, and otherwise the number of [examples](Graph::examples).
    #[track_caller]
    fn minimize_mean<'g>(&self, loss: Var<'g>, count: Var<'g>, weights: &Weights) -> Updates<'g> {
        updates::minimize(self, loss, Some(count), weights)
    }

    /// The updates that take one step with the given gradients. Frozen parameters are left alone.
    #[track_caller]
    fn apply<'g>(&self, gradients: &[(State, Var<'g>)], weights: &Weights) -> Updates<'g> {
        updates::build(self, gradients, None, weights)
    }

    /// The learning rate, before any schedule multiplies it.
    fn rate(&self, weights: &Weights) -> Result<f64> {
        rate_state(self, weights).map_err(invalid)?.get()?.item()
    }

    /// The learning rate that the next step will use: [`Optimizer::rate`] times its schedules.
    fn scheduled_rate(&self, weights: &Weights) -> Result<f64> {
        let (g, rate) = (Graph::new(), rate_state(self, weights).map_err(invalid)?);
        let taken = g.state(&count_state(self, weights)?);
        let rate = configured::scheduled(configured::settings(self), g.state(&rate), taken);
        rate.map_err(invalid)?.eval()?.item()
    }

    /// Changes the learning rate, in programs that are already compiled too. The rates of groups
    /// change in proportion.
    fn set_rate(&self, weights: &Weights, rate: f64) -> Result<()> {
        let state = not_negative("learning rate", rate).and_then(|()| rate_state(self, weights));
        state.map_err(invalid)?.set(Tensor::scalar(rate))
    }

    shared_options! {
        /// Gives it state of its own, apart from another of its kind.
        fn named(name: &str) => Setting::Name(name.into());

        /// Trains as if the loss also held `strength * Σ |w|`.
        fn l1_penalty(strength: f64) => Setting::L1Penalty(strength);

        /// Trains as if the loss also held `strength * Σ w² / 2`.
        fn l2_penalty(strength: f64) => Setting::L2Penalty(strength);

        /// Holds each element of each gradient between `-limit` and `limit`.
        fn clip_value(limit: f64) => Setting::ClipValue(limit);

        /// Scales all gradients by one factor, so that their joint Euclidean norm is at most `limit`.
        /// All must then be stored first, so the updates no longer fuse into the products.
        fn clip_norm(limit: f64) => Setting::ClipNorm(limit);

        /// Takes one step for so many runs of the program, with the mean gradient of all their examples.
        /// Parameters, moments and the step count change only in the last of them.
        ///
        /// A batch weighs what its loss counts: see [`Optimizer::minimize_mean`]. With a loss that is
        /// a sum, all weigh alike. Batch norm still goes by each batch alone.
        fn accumulate(batches: usize) => Setting::Accumulate(batches);

        /// Multiplies the learning rate by a function of the step count. Several schedules multiply.
        fn schedule(schedule: Schedule) => Setting::Schedule(schedule);

        /// Leaves some parameters alone. They have no moments, and no part in a norm that is clipped.
        fn freeze(parameters: impl Into<Selection>) => Setting::Freeze(parameters.into());

        /// Leaves the rows of these tables alone that have no gradient, so that neither their moments
        /// nor their weights decay, as in PyTorch's `SparseAdam`. A step's time then follows the rows that
        /// were looked up, unless the table has other uses, or gradients are accumulated or span ranks.
        fn sparse(parameters: impl Into<Selection>) => Setting::Sparse(parameters.into());

        /// Spares some parameters all weight decay and penalties.
        fn no_decay(parameters: impl Into<Selection>) => Setting::NoDecay(parameters.into());

        /// Multiplies the learning rate of some parameters by `factor`.
        fn scale_rate(parameters: impl Into<Selection>, factor: f64)
            => Setting::ScaleRate(parameters.into(), factor);

        /// Hands some parameters to another optimizer, with its own rate and options. The options of
        /// this [`Configured`] cover them too. No parameter may be in two groups.
        /// Groups share its name, step count and accumulation.
        fn group(parameters: impl Into<Selection>, other: impl Optimizer + 'static)
            => Setting::Group(parameters.into(), Configured::new(other));
    }

    #[doc(hidden)]
    fn as_configured(&self) -> Option<&Configured> {
        None
    }
}

fn rate_state(optimizer: &(impl Optimizer + ?Sized), weights: &Weights) -> Check<State> {
    let (name, rate) = (format!("{}/rate", optimizer.name()), optimizer.initial_rate());
    not_negative("learning rate", rate)?;
    optimizer.check()?;
    weights.training_state(&name, DType::F64, &[], rate).map_err(|error| {
        error!("{error}: use `set_rate` to change it, or `named` for a second optimizer")
    })
}

/// The number of steps taken.
fn count_state(optimizer: &(impl Optimizer + ?Sized), weights: &Weights) -> Result<State> {
    weights.training_state(&format!("{}/step", optimizer.name()), DType::I64, &[], 0)
}

/// The sum of the products of all pairs' elements, in `f64`, where those of `f32` can't overflow.
fn dot<'g>(pairs: impl IntoIterator<Item = (Var<'g>, Var<'g>)>) -> Var<'g> {
    let each = pairs.into_iter().map(|(a, b)| (a.cast(DType::F64) * b.cast(DType::F64)).sum(..));
    each.reduce(|sum, term| sum + term).expect("there is a parameter")
}
