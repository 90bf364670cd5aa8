//! The epochs of a run, and its position among them.

use std::ops::Range;

use seafan_graph::{Exchange, Result, State, refuse};
use seafan_tensor::{DType, Tensor};

use super::{Batches, Dataset, Form};
use crate::Weights;

/// Where a run is in its data.
#[derive(Clone, Debug)]
pub(super) struct Position {
    /// The epoch, the examples taken and the number of examples. It counts examples and not
    /// batches, so that a run can resume with another batch size.
    numbers: State,
    /// For sequences, the batch size that this epoch's order was made for.
    grouped: Option<State>,
}

impl Position {
    pub fn record(&self, epoch: usize, taken: usize, len: usize, grouped: usize) -> Result<()> {
        self.grouped.iter().try_for_each(|own| own.set(Tensor::scalar(grouped as u64)))?;
        self.numbers
            .set(Tensor::new([3], [epoch + taken / len, taken % len, len].map(|own| own as u64))?)
    }
}

/// A data set to be shuffled, and a batch size. See [`Dataset::shuffled`].
#[derive(Clone, Debug)]
#[must_use = "call `epochs` to go through it"]
pub struct Shuffled<T> {
    pub(super) data: Dataset<T>,
    pub(super) size: usize,
}

impl<T: Form> Shuffled<T> {
    /// What is left of the first `count` epochs.
    ///
    /// The position in the data is state among the `weights`, which moves as each batch is handed
    /// out. So a checkpoint that is saved after a step resumes with the very next batch, and a
    /// finished run has no epochs left. Each path of the weights has a position of its own, for
    /// runs that use several data sets. Where several ranks train the weights, each gets its share
    /// of each batch.
    pub fn epochs(&self, count: usize, weights: &Weights) -> Result<Epochs<T>> {
        let position = weights.training_state("position", DType::U64, &[3], 0)?;
        let ranks = weights.ranks();
        let whole = self.data.shares(self.size, ranks)?;
        let first = |state: &State| -> Result<Vec<u64>> {
            Ok(ranks
                .exchange(Exchange::Broadcast, &format!("starts {count} epochs"), state.get()?)?
                .cast_to_vec())
        };
        let saved = first(&position)?;
        let [epoch, taken, len] = [0, 1, 2].map(|index| saved[index] as usize);
        if (epoch, taken) != (0, 0) && (len != self.data.len || taken >= len) {
            refuse!(
                Argument,
                "`{}` is at example {taken} of {len}, but this data set has {}: \
                 give it a position of its own, with `weights.at(name)`",
                position.name(),
                self.data.len
            );
        }
        let make = || weights.training_state("position_batch", DType::U64, &[], 0);
        let grouped = self.data.has_sequences().then(make).transpose()?;
        let earlier = grouped.as_ref().filter(|_| taken > 0).map(first).transpose()?;
        let earlier = earlier.map(|own| own[0] as usize).filter(|&own| own > 0);
        Ok(Epochs {
            resumed: Some((
                Batches::new(&self.data, taken, self.size, ranks)?,
                earlier.unwrap_or(self.size),
            )),
            whole: (whole, self.size),
            numbers: epoch..count,
            seed: first(weights.random().state())?[0],
            position: Position { numbers: position, grouped },
        })
    }

    /// One whole epoch, in the order that [`Shuffled::epochs`] gives it for weights with this
    /// seed. It keeps no position.
    pub fn epoch(&self, seed: u64, epoch: usize) -> Result<Batches<T>> {
        Ok(self.data.batches(self.size)?.shuffled(seed, epoch, self.size))
    }
}

/// The epochs of a run, each as its [`Batches`]. See [`Shuffled::epochs`].
#[derive(Debug)]
pub struct Epochs<T> {
    /// The first epoch, which may have begun in an earlier run. Each has the batch size of its order.
    resumed: Option<(Batches<T>, usize)>,
    whole: (Batches<T>, usize),
    numbers: Range<usize>,
    seed: u64,
    position: Position,
}

impl<T> Epochs<T> {
    /// How many epochs come before the next one, in this run and in those that it resumes.
    pub fn finished(&self) -> usize {
        self.numbers.start
    }
}

impl<T: Form> Iterator for Epochs<T> {
    type Item = Batches<T>;

    fn next(&mut self) -> Option<Batches<T>> {
        let epoch = self.numbers.next()?;
        let (mut batches, grouped) = self.resumed.take().unwrap_or_else(|| self.whole.clone());
        batches.position = Some((self.position.clone(), grouped));
        Some(batches.shuffled(self.seed, epoch, grouped))
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.numbers.size_hint()
    }
}

impl<T: Form> ExactSizeIterator for Epochs<T> {}
