//! A loss and its metrics, and the programs that compute them.

use seafan_graph::{Device, Program, ProgramBuilder, Ranks, Result, State, Var, ensure, error};
use seafan_tensor::{DType, Tensor};

use super::history::LOSS;
use super::learner::score_all;
use super::{Learner, Scores};
use crate::{Dataset, Form, Optimizer, Weights};

/// What to make small and what else to measure, as functions of a batch.
#[derive(Clone, Debug)]
#[must_use]
pub struct Objective<'g> {
    inputs: Vec<Var<'g>>,
    loss: Var<'g>,
    metrics: Vec<(String, Var<'g>)>,
    count: Option<Var<'g>>,
}

impl<'g> Objective<'g> {
    /// `loss` is a mean over the batch. The `inputs` take a data set's tensors, in order, and
    /// their first size should be a name, so that the last batch may be short.
    pub fn new(inputs: impl IntoIterator<Item = Var<'g>>, loss: Var<'g>) -> Self {
        Objective { inputs: inputs.into_iter().collect(), loss, metrics: Vec::new(), count: None }
    }

    /// Also reports the mean of `value`, which is a mean over the batch, or holds numbers or
    /// booleans for each example.
    #[track_caller]
    pub fn metric(mut self, name: &str, value: Var<'g>) -> Self {
        self.metrics.push((name.into(), value.cast(DType::F64).mean(..)));
        self
    }

    /// The loss and the metrics are means over this many things, such as the tokens that are not
    /// padding. It is a scalar, and weights each batch in place of its number of examples.
    pub fn counting(self, count: Var<'g>) -> Self {
        Objective { count: Some(count), ..self }
    }

    /// The means over all of `data`, in evaluation mode.
    pub fn evaluate(
        &self,
        data: &Dataset<impl Form>,
        batch_size: usize,
        device: &dyn Device,
    ) -> Result<Scores> {
        let mut program = self.program()?.on(device)?;
        let names = [vec![LOSS.into()], self.names()].concat().into();
        score_all(&names, data, batch_size, &Ranks::default(), |batch| numbers(&mut program, batch))
    }

    /// Compiles its steps of training and of evaluation.
    #[track_caller]
    pub(crate) fn learner(
        &self,
        optimizer: &dyn Optimizer,
        weights: &Weights,
        device: &dyn Device,
    ) -> Result<impl Learner + use<>> {
        let updates = optimizer.minimize_mean(self.loss, self.count()?, weights);
        let training = self.program()?.with(updates).on(device)?;
        Ok(Programs { training, evaluation: self.program()?.on(device)?, metrics: self.names() })
    }

    fn names(&self) -> Vec<String> {
        self.metrics.iter().map(|(name, _)| name.clone()).collect()
    }

    fn count(&self) -> Result<Var<'g>> {
        let rows = self.inputs.first().filter(|input| input.rank() > 0);
        let count = self.count.or(rows.map(|input| input.graph().size(input.dim(0))));
        count.ok_or_else(|| error!("an objective needs an input with a row for each example"))
    }

    fn program(&self) -> Result<ProgramBuilder<'g>> {
        let (count, mut names) = (self.count()?, vec![LOSS]);
        let are_scalars = count.rank() == 0 && self.loss.rank() == 0;
        ensure!(are_scalars, "an objective's loss and count must be scalars");
        for (name, _) in &self.metrics {
            ensure!(!names.contains(&&**name), "two scores are called `{name}`");
            names.push(name);
        }
        let [count, loss] = [count, self.loss].map(|own| own.widened().unwrap_or(own));
        let outputs = [count, loss].into_iter().chain(self.metrics.iter().map(|own| own.1));
        Ok(self.loss.graph().compile(self.inputs.clone(), outputs))
    }
}

/// Runs a program whose outputs are scalars.
fn numbers(program: &mut Program, batch: &[Tensor]) -> Result<Vec<f64>> {
    let outputs = program.run_all(&batch.iter().map(Tensor::view).collect::<Vec<_>>())?;
    Ok(outputs.iter().flat_map(Tensor::scalars).map(|number| number.to_f64()).collect())
}

struct Programs {
    training: Program,
    evaluation: Program,
    metrics: Vec<String>,
}

impl Learner for Programs {
    fn metrics(&self) -> Vec<String> {
        self.metrics.clone()
    }

    fn train(&mut self, batch: &[Tensor]) -> Result<Vec<f64>> {
        numbers(&mut self.training, batch)
    }

    fn evaluate(&mut self, batch: &[Tensor]) -> Result<Vec<f64>> {
        numbers(&mut self.evaluation, batch)
    }

    fn updated(&self) -> Vec<State> {
        self.training.function().updates().iter().map(|(state, _)| state.clone()).collect()
    }
}
