//! Training a model. `docs/fine-tuning.md` is the guide.

pub(crate) mod data;
mod loss;
mod probabilities;
mod step;
mod task;

use std::ops::Deref;

pub use loss::Loss;
use seafan_format::Weight;
use seafan_graph::{Graph, Result, Var, ensure};
use seafan_nn::{Lora, Role, Selection, Weights};
pub use step::{Score, Step, Steps};
pub use task::Task;

use crate::Model;

/// A [`Model`], with all of its methods, whose weights and running statistics are among some
/// [`Weights`], where optimizers and checkpoints find them.
///
/// What it builds follows the program's mode, and has no variables. A batch norm or dropout that the
/// file has in training mode acts so in a program that trains, and as in inference in any other.
#[derive(Clone, Debug)]
pub struct Trainer {
    model: Model,
    weights: Weights,
}

impl Model {
    /// Puts its floats among `weights`, under the file's names. The model shares that state, so
    /// [`Model::save`] writes what training has made of it.
    pub fn trainer(&self, weights: &Weights) -> Result<Trainer> {
        for Weight { state, role } in self.weights().iter().filter(|own| !self.is_quantized(own)) {
            weights.adopt(state.name(), state, *role)?;
        }
        let mut model = self.clone().stateless();
        (model.mode.training, model.mode.has_narrow_weights) = (Some(weights.clone()), false);
        Ok(Trainer { model, weights: weights.clone() })
    }
}

impl Deref for Trainer {
    type Target = Model;

    fn deref(&self) -> &Model {
        &self.model
    }
}

impl Trainer {
    /// Freezes all its weights, and gives each matrix that it multiplies by an adapter, unless that
    /// matrix was frozen before. What it builds from now on has those. [`Lora::merge`] then puts what
    /// they have learned into the model, before it is saved.
    pub fn add_lora(&mut self, rank: usize, alpha: f64) -> Result<Lora> {
        let (g, mut lora) = (Graph::new(), Lora::new(&self.weights, rank, alpha)?);
        let outputs =
            self.build(&g).outputs().into_iter().map(Var::check).collect::<Result<Vec<_>>>()?;
        let (entries, mut matrices) = (self.weights.entries(), Lora::multiplied(&outputs));
        matrices.retain(|own| {
            entries.iter().any(|entry| entry.state == *own && entry.role == Role::Trainable)
        });
        ensure!(
            !matrices.is_empty(),
            Argument,
            "the model multiplies by no matrix of floats that could train"
        );
        self.weights.set_trainable(false)?;
        matrices.iter().try_for_each(|own| lora.adapt(own))?;
        self.model.mode.lora = Some(lora.clone());
        Ok(lora)
    }

    /// Freezes the weights whose names match, for steps that are built from now on, and gives
    /// those names. `*` stands for any text, and `encoder` also matches all that starts with
    /// `encoder.`. It is an error if none matches.
    pub fn freeze(&self, pattern: &str) -> Result<Vec<String>> {
        let (names, selection) = (Vec::from_iter(self.trainable()), Selection::named(pattern));
        let is_chosen = |name: &&&str| selection.selects(name, &[]);
        let chosen: Vec<String> = names.iter().filter(is_chosen).map(|&name| name.into()).collect();
        let (count, examples) = (names.len(), &names[..names.len().min(6)]);
        ensure!(
            !chosen.is_empty(),
            Argument,
            "`{pattern}` matches none of the model's {count} weights, which start with {examples:?}"
        );
        chosen.iter().try_for_each(|name| self.weights.at(name).set_trainable(false))?;
        Ok(chosen)
    }
}
