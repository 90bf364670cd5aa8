//! What the loop runs on each batch.

use std::sync::Arc;

use seafan_graph::{Ranks, Result, State};
use seafan_tensor::Tensor;

use super::Scores;
use crate::{Dataset, Form};

/// The steps that [`Fit::run_with`](super::Fit::run_with) takes. An
/// [`Objective`](super::Objective) makes the usual ones.
///
/// A step gives the number of examples that counted, their mean loss, and then each metric's mean.
/// Among ranks, those are of its own share of the batch.
pub trait Learner {
    /// The names of the metrics, without the loss.
    fn metrics(&self) -> Vec<String>;

    /// Scores a batch, and updates the weights.
    fn train(&mut self, batch: &[Tensor]) -> Result<Vec<f64>>;

    /// Scores a batch in evaluation mode.
    fn evaluate(&mut self, batch: &[Tensor]) -> Result<Vec<f64>>;

    /// The states that training changes. They must be finite for a checkpoint to be saved.
    fn updated(&self) -> Vec<State>;
}

/// The means over all of `data`, in which each batch weighs as much as it counts.
pub(super) fn score_all(
    names: &Arc<[String]>,
    data: &Dataset<impl Form>,
    batch_size: usize,
    ranks: &Ranks,
    mut step: impl FnMut(&[Tensor]) -> Result<Vec<f64>>,
) -> Result<Scores> {
    let mut batches = data.streamed().shares(batch_size, ranks)?;
    batches.try_fold(Scores::none(names), |scores, batch| scores.with(&step(&batch?)?, ranks))
}
