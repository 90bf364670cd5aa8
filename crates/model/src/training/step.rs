//! Runs batches, and sums their scores.

use std::ops::AddAssign;

use seafan_graph::{Program, Result, State, Type, ensure, refuse};
use seafan_nn::Learner;
use seafan_tensor::Tensor;

/// A compiled step of training or of evaluation. See [`Task`](super::Task).
#[derive(Debug)]
pub struct Step {
    pub(super) program: Program,
    /// The only batch size that the program takes, if so. It then takes the true size last.
    pub(super) padded_to: Option<usize>,
    /// A fair sample of the data, which fills a short batch up and counts for nothing in the loss.
    pub(super) filler: Vec<Tensor>,
    pub(super) has_classes: bool,
}

/// What [`Fit::run_with`](seafan_nn::Fit::run_with) takes. With classes, it has the metric
/// `accuracy`.
#[derive(Debug)]
pub struct Steps {
    /// From [`Task::step`](super::Task::step).
    pub training: Step,
    /// From [`Task::evaluation`](super::Task::evaluation), if there is validation.
    pub evaluation: Option<Step>,
}

impl Learner for Steps {
    fn metrics(&self) -> Vec<String> {
        Vec::from_iter(self.training.has_classes.then(|| "accuracy".into()))
    }

    fn train(&mut self, batch: &[Tensor]) -> Result<Vec<f64>> {
        self.training.numbers(batch)
    }

    fn evaluate(&mut self, batch: &[Tensor]) -> Result<Vec<f64>> {
        let Some(step) = &mut self.evaluation else {
            refuse!(Argument, "validation needs the step `evaluation`")
        };
        step.numbers(batch)
    }

    fn updated(&self) -> Vec<State> {
        self.training.program.function().updates().iter().map(|(state, _)| state.clone()).collect()
    }
}

/// How a model did on some examples. Scores add up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Score {
    /// The sum of the losses.
    pub total: f64,
    /// The number of labels, or of the target's elements, that counted.
    pub count: u64,
    /// With cross-entropy, the number of labels that were the likeliest class.
    pub correct: Option<u64>,
}

impl Step {
    /// Runs one batch of a task's [data](super::Task::data). In training, the score is from
    /// before the update.
    pub fn run(&mut self, batch: &[Tensor]) -> Result<Score> {
        let padded = self.padded_to.map(|size| padded(batch, size, &self.filler)).transpose()?;
        let views: Vec<_> = padded.as_deref().unwrap_or(batch).iter().map(Tensor::view).collect();
        let outputs = self.program.run_all(&views)?;
        let number = |index: usize| Some(outputs.get(index)?.get(0)?.to_f64());
        let [mean, count] = [0, 1].map(|index| number(index).unwrap_or_default());
        let correct = number(2).map(|own| own as u64);
        Ok(Score { total: mean * count, count: count as u64, correct })
    }

    fn numbers(&mut self, batch: &[Tensor]) -> Result<Vec<f64>> {
        let score = self.run(batch)?;
        let accuracy = self.has_classes.then(|| score.accuracy().unwrap_or(0.0));
        Ok([score.count as f64, score.loss()].into_iter().chain(accuracy).collect())
    }

    /// The program that it runs.
    pub fn program(&self) -> &Program {
        &self.program
    }
}

/// Fills a batch up with other examples, so that batch norm sees a fair sample of the data.
fn padded(batch: &[Tensor], size: usize, filler: &[Tensor]) -> Result<Vec<Tensor>> {
    let real = batch.first().and_then(|column| column.shape().first().copied()).unwrap_or(0);
    ensure!(real <= size, Input, "a batch can have at most {size} examples, not {real}");
    let (given, wanted) = (batch.len(), filler.len());
    ensure!(given == wanted, Input, "a batch has {given} tensors, where the data has {wanted}");
    let filled = |(column, filler): (&Tensor, &Tensor)| {
        let rows = column.shape().first().copied().unwrap_or(0);
        ensure!(rows == real, Input, "a batch has tensors of {real} rows and of {rows}");
        if real == size {
            return Ok(column.clone());
        }
        let mut all = filler.rows(&Vec::from_iter((0..filler.shape()[0]).cycle().take(size)))?;
        if (column.dtype(), column.shape().get(1..)) != (all.dtype(), all.shape().get(1..)) {
            let (given, wanted) = (Type::of(column), Type::of(&all));
            refuse!(Input, "a batch has {given}, where the data has {wanted}");
        }
        all.bytes_mut().iter_mut().zip(column.bytes()).for_each(|(slot, byte)| *slot = *byte);
        Ok(all)
    };
    batch.iter().zip(filler).map(filled).chain([Ok(Tensor::scalar(real as i64))]).collect()
}

impl Score {
    /// The mean loss.
    pub fn loss(&self) -> f64 {
        self.total / self.count.max(1) as f64
    }

    /// The share of the labels that were the likeliest class.
    pub fn accuracy(&self) -> Option<f64> {
        self.correct.map(|correct| correct as f64 / self.count.max(1) as f64)
    }
}

impl AddAssign for Score {
    fn add_assign(&mut self, other: Score) {
        self.total += other.total;
        self.count += other.count;
        self.correct = self.correct.into_iter().chain(other.correct).reduce(|a, b| a + b);
    }
}
