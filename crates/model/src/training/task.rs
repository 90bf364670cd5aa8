//! A model, some examples and a loss, checked against each other.

use seafan_format::{IGNORED, TARGET, Tensors};
use seafan_graph::{
    Device, Dim, ErrorKind, Graph, Result, Shape, Type, Updates, Var, ensure, refuse,
};
use seafan_nn::{Dataset, Form, Optimizer, Streamed};
use seafan_tensor::{DType, Tensor};

use super::loss::Pair;
use super::{Loss, Step, Trainer, data};

/// The name of the number of examples in a batch.
const BATCH: &str = "batch";

/// The batch size where neither the user nor the file decides it.
const USUAL_BATCH: usize = 32;

/// A batch size at which to look for the examples in the output of a model that takes any.
const PROBE_BATCH: usize = 7;

const HOW_TO_FREE: &str = "export it with a free batch size: in PyTorch, with \
    `dynamic_shapes=({0: \"batch\"},)`, or `dynamic_axes={\"x\": {0: \"batch\"}}` if `dynamo=False`";

/// Examples that fit a model and a loss. See [`Trainer::task`].
#[derive(Clone)]
pub struct Task<T = Vec<Tensor>> {
    trainer: Trainer,
    loss: Loss,
    data: Dataset<T>,
    batch: usize,
    batching: Batching,
    ignores_labels: bool,
}

/// How a model comes to take a batch.
#[derive(Clone)]
enum Batching {
    /// It takes any size as it is.
    Free,
    /// It is built for this size, and its graph is then freed of that.
    Freed(usize),
    /// It runs only at this size, for this reason.
    Fixed(usize, String),
}

impl Trainer {
    /// Readies it to learn from `data`: the model's inputs and `target`, each with a row for each
    /// example. The loss compares `target` with the model's first output.
    ///
    /// A `batch` size that isn't the file's is honoured if the graph shows that to be safe, and
    /// is an error otherwise. Without one it is 32, or the file's if that can't be changed.
    pub fn task(&self, data: &Tensors, loss: Loss, batch: Option<usize>) -> Result<Task> {
        let data = data::ordered(self, data, &Default::default());
        let task =
            self.task_on(&data.map_err(|error| error.blamed_on(ErrorKind::Input))?, loss, batch)?;
        Ok(task.with(task.data.load()?))
    }

    /// Like [`Trainer::task`], for any data set with the model's inputs in their order, and then the target.
    pub fn task_on(
        &self,
        data: &Dataset<impl Form>,
        loss: Loss,
        batch: Option<usize>,
    ) -> Result<Task<Streamed>> {
        Task::new(self, data.streamed(), loss, batch)
            .map_err(|error| error.blamed_on(ErrorKind::Input))
    }
}

impl Task<Streamed> {
    fn new(
        trainer: &Trainer,
        data: Dataset<Streamed>,
        loss: Loss,
        batch: Option<usize>,
    ) -> Result<Self> {
        ensure!(batch != Some(0), "the batch size must be at least 1");
        ensure!(!trainer.outputs().is_empty(), "the model has no output");
        let mut task = Task {
            trainer: trainer.clone(),
            loss,
            data: data::converted(trainer, data)?,
            batch: batch.unwrap_or(USUAL_BATCH),
            batching: Batching::Free,
            ignores_labels: false,
        };
        let sizes = trainer.inputs().iter();
        match sizes.filter_map(|port| port.shape.as_ref()?.first()?.size()).max() {
            Some(size) => task.leave_size(size, batch)?,
            None => task.find_examples()?,
        }
        let g = Graph::new();
        let classes = task.pair(&g)?.0.prediction.dim(-1).size().unwrap_or(i64::MAX as usize);
        if loss != Loss::Mse {
            (task.data, task.ignores_labels) = data::with_labels(&task.data, classes)?;
        }
        Ok(task)
    }
}

impl<T: Form> Task<T> {
    fn with<U>(&self, data: Dataset<U>) -> Task<U> {
        let Task { loss, batch, ignores_labels, .. } = *self;
        Task {
            trainer: self.trainer.clone(),
            batching: self.batching.clone(),
            loss,
            data,
            batch,
            ignores_labels,
        }
    }

    /// Inputs for `size` examples.
    fn inputs<'g>(&self, g: &'g Graph, size: &Dim) -> Vec<Var<'g>> {
        let columns = self.trainer.inputs().iter().zip(self.data.types());
        columns.map(|(port, own)| input(g, &port.name, &own, size)).collect()
    }

    /// What the loss takes of the model that is built on these inputs.
    fn prediction<'g>(&self, g: &'g Graph, inputs: &[Var<'g>]) -> Result<Var<'g>> {
        let names = self.trainer.inputs().iter().map(|port| &*port.name);
        let built = self.trainer.build_with(g, &Vec::from_iter(names.zip(inputs.iter().copied())));
        self.loss.prediction(built.first_output()?)?.check()
    }

    /// The prediction for `size` examples, and the same with a row for each of the `free` ones.
    fn freed<'g>(
        &self,
        g: &'g Graph,
        size: usize,
        free: &[Var<'g>],
    ) -> Result<(Var<'g>, Result<Var<'g>>)> {
        let fixed = self.inputs(g, &size.into());
        let prediction = self.prediction(g, &fixed)?;
        let pairs = Vec::from_iter(fixed.into_iter().zip(free.iter().copied()));
        Ok((prediction, g.rebatch(&pairs, &[prediction]).map(|all| all[0])))
    }

    /// Frees the model from the file's batch size, or else settles for that size.
    fn leave_size(&mut self, size: usize, wanted: Option<usize>) -> Result<()> {
        ensure!(size > 0, "the model takes batches of no examples");
        let g = Graph::new();
        let (fixed, freed) = self.freed(&g, size, &self.inputs(&g, &BATCH.into()))?;
        // Ranks take a share each, which is padded like any short batch.
        let most = size.saturating_mul(self.trainer.weights.ranks().count());
        match (freed, wanted.filter(|wanted| !(size..=most).contains(wanted))) {
            (Ok(_), _) => self.batching = Batching::Freed(size),
            (Err(reason), Some(wanted)) => refuse!(
                "the model was exported for batches of {size}, and can't take {wanted}: {reason}.\n\
                 Train it with batches of {size}, or {HOW_TO_FREE}"
            ),
            (Err(reason), None) => {
                expect_rows(fixed, size, &reason.to_string())?;
                self.batch = wanted.unwrap_or(most);
                self.batching = Batching::Fixed(size, reason.to_string());
            }
        }
        Ok(())
    }

    /// Finds the examples in the output of a model that takes any number of them.
    fn find_examples(&mut self) -> Result<()> {
        let g = Graph::new();
        let free = self.inputs(&g, &BATCH.into());
        if self.prediction(&g, &free)?.dim(0) != BATCH.into() {
            match self.freed(&g, PROBE_BATCH, &free)? {
                (_, Ok(_)) => self.batching = Batching::Freed(PROBE_BATCH),
                (probe, Err(reason)) => expect_rows(probe, PROBE_BATCH, &reason.to_string())?,
            }
        }
        Ok(())
    }

    /// The prediction and the target for one batch, and the inputs that take the data.
    fn pair<'g>(&self, g: &'g Graph) -> Result<(Pair<'g>, Vec<Var<'g>>)> {
        let size = self.padded_to().map_or(BATCH.into(), Dim::from);
        let mut inputs = self.inputs(g, &size);
        let prediction = match self.batching {
            Batching::Freed(size) => self.freed(g, size, &inputs)?.1?,
            _ => self.prediction(g, &inputs)?,
        };
        let target = input(g, TARGET, &self.data.types()[inputs.len()], &size);
        inputs.push(target);
        Ok((self.loss.pair(prediction, target)?, inputs))
    }

    fn padded_to(&self) -> Option<usize> {
        if let Batching::Fixed(size, _) = self.batching { Some(size) } else { None }
    }

    /// The examples: the model's inputs in its own order, and then the target.
    pub fn data(&self) -> &Dataset<T> {
        &self.data
    }

    /// The number of examples in a batch.
    pub fn batch_size(&self) -> usize {
        self.batch
    }

    /// If the model runs only at the file's batch size, the reason. A short batch is then filled
    /// up with other examples of the data, which don't count in the loss.
    pub fn fixed_by(&self) -> Option<&str> {
        if let Batching::Fixed(_, reason) = &self.batching { Some(reason) } else { None }
    }

    /// Moves `count` examples, which the seed picks, to a task of their own.
    pub fn hold_out(&mut self, count: usize, seed: u64) -> Result<Self> {
        let data;
        (self.data, data) = self.data.hold_out(count, seed)?;
        Ok(self.with(data))
    }

    /// Compiles one step of training: the mean loss of a batch, its gradients and the update.
    pub fn step(&self, optimizer: &dyn Optimizer, device: impl Device) -> Result<Step> {
        self.compile(Some(optimizer), device)
    }

    /// Compiles a step that only scores a batch, as the saved model would.
    pub fn evaluation(&self, device: impl Device) -> Result<Step> {
        self.compile(None, device)
    }

    fn compile(&self, optimizer: Option<&dyn Optimizer>, device: impl Device) -> Result<Step> {
        let g = Graph::new();
        let (mut pair, mut inputs) = self.pair(&g)?;
        let mut counted = None;
        if self.ignores_labels {
            counted = Some(pair.target.not_equal(IGNORED));
            pair.target = pair.target.maximum(0);
        }
        if self.padded_to().is_some() {
            let rows = g.input("(the number of real rows)", DType::I64, Shape::default());
            let is_real = pair.target.positions(0).less(rows).broadcast_to(pair.target.shape());
            counted = Some(counted.map_or(is_real, |counted| counted & is_real));
            inputs.push(rows);
        }
        let sum = |each| counted.map_or(each, |counted: Var| counted.select(each, 0)).sum(..);
        let terms = pair.terms();
        let count = sum(terms.full_like(1).cast(DType::I64));
        let loss = sum(terms) / count.maximum(1).cast(terms.dtype());
        let hits = pair.hits().map(|own| sum(own.cast(DType::I64)));
        let updates = optimizer
            .map_or(Updates::new(), |own| own.minimize_mean(loss, count, &self.trainer.weights));
        let outputs = [loss, count].into_iter().chain(hits);
        let program = g.compile(inputs, outputs).with(updates).on(device)?;
        let padded_to = self.padded_to();
        let sample = |size| {
            self.data.streamed().shuffled(size).epoch(0, 0)?.next().unwrap_or(Ok(Vec::new()))
        };
        let filler = padded_to.map(sample).transpose()?.unwrap_or_default();
        Ok(Step { program, padded_to, filler, has_classes: self.loss != Loss::Mse })
    }
}

/// An input for `size` rows of `column`.
fn input<'g>(g: &'g Graph, name: &str, column: &Type, size: &Dim) -> Var<'g> {
    g.input(name, column.dtype, column.shape.with(0, size))
}

/// Where the examples can't be followed, only an output with a row for each can be trusted.
fn expect_rows(output: Var<'_>, size: usize, reason: &str) -> Result<()> {
    ensure!(
        output.dim(0).size() == Some(size),
        "for {size} examples the model gives {}, and it isn't clear which part is whose: {reason}.\n\
         Export it with a row for each example in its first output",
        output.ty()
    );
    Ok(())
}
