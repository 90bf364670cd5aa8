//! Early stopping.

use std::collections::HashSet;

use seafan_graph::{Check, Result, State, ensure};
use seafan_tensor::{DType, Tensor};

use crate::optimizers::Record;
use crate::{Role, Weights};

/// When a run should give up. See [`Fit::early_stopping`](super::Fit::early_stopping).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct EarlyStopping {
    epochs: usize,
    min_improvement: f64,
}

impl EarlyStopping {
    /// Stops after so many epochs in a row that are no better than the best.
    pub fn after(epochs: usize) -> EarlyStopping {
        EarlyStopping { epochs, min_improvement: 0.0 }
    }

    /// An epoch must beat the best by more than this in order to replace it.
    pub fn min_improvement(self, min_improvement: f64) -> EarlyStopping {
        EarlyStopping { min_improvement, ..self }
    }

    pub(super) fn check(&self) -> Check<()> {
        let least = self.min_improvement;
        ensure!(self.epochs > 0, "early stopping must wait for at least 1 epoch");
        ensure!(least >= 0.0, "the least improvement must be at least 0, not {least}");
        Ok(())
    }
}

/// Keeps the best epoch's model among the weights, so that checkpoints hold it.
pub(super) struct Stopper {
    rule: EarlyStopping,
    record: Record,
    best_epoch: State,
    /// Each parameter and buffer that is under the path or is updated, and its copy.
    model: Vec<State>,
    copies: Vec<State>,
}

impl Stopper {
    /// The state is filed at `place` under the `watched` score, for the best of another is no use.
    pub fn open(
        rule: EarlyStopping,
        watched: &str,
        updated: Vec<State>,
        weights: &Weights,
        place: &Weights,
    ) -> Result<Stopper> {
        let under = weights.entries().into_iter().map(|entry| entry.state);
        let kept: HashSet<State> = under.chain(updated).collect();
        let mut entries: Vec<_> = weights.lock().entries.values().cloned().collect();
        entries.retain(|entry| entry.role != Role::Training && kept.contains(&entry.state));
        let folder = format!("fit/best/{watched}");
        let copies = entries.iter().map(|entry| {
            let (name, state) = (format!("{folder}/model/{}", entry.name), &entry.state);
            place.training_state(&name, state.dtype(), state.shape(), 0)
        });
        Ok(Stopper {
            rule,
            record: Record::open(&folder, place)?,
            best_epoch: place.training_state(&format!("{folder}/epoch"), DType::U64, &[], 0)?,
            copies: copies.collect::<Result<_>>()?,
            model: entries.into_iter().map(|entry| entry.state).collect(),
        })
    }

    /// Takes note of an epoch's score, of which lower is better.
    pub fn observe(&self, epoch: usize, score: f64) -> Result<()> {
        if self.record.observe(score, |_| self.rule.min_improvement)? == 0 {
            copy(&self.model, &self.copies)?;
            self.best_epoch.set(Tensor::scalar(epoch as u64))?;
        }
        Ok(())
    }

    pub fn is_out_of_patience(&self) -> Result<bool> {
        Ok(self.record.stale()? >= self.rule.epochs)
    }

    /// Brings back the model of the best epoch, if there is one, and gives its number.
    pub fn restore(&self) -> Result<Option<usize>> {
        match self.best_epoch.get()?.item::<u64>()? {
            0 => Ok(None),
            epoch => copy(&self.copies, &self.model).map(|()| Some(epoch as usize)),
        }
    }
}

fn copy(from: &[State], to: &[State]) -> Result<()> {
    State::set_all(to.iter().cloned().zip(State::get_all(from)?))
}
