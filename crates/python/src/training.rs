//! `Model.train`: the library's loop, on arrays or on texts.

use std::collections::BTreeMap;

use pyo3::prelude::*;
use seafan::graph::{Device, ensure, refuse};
use seafan::language::LanguageModel;
use seafan::model::{Loss, Steps, Tensors};
use seafan::nn::{Configured, Dataset, Epoch, Fit, Learner, Optimizer, Progress, Weights};
use seafan::{Model, Result, Tensor};

use crate::calls::{call_back, is_interrupted, warn};
use crate::errors::one_of;
use crate::generating::{Words, messages};

/// For a language model: the examples in a batch, and the most tokens in each.
const USUAL_BATCH: usize = 4;
const MOST_TOKENS: usize = 1024;

/// An epoch's means, by name.
pub type Scores = BTreeMap<String, f64>;

type Data = Dataset<Vec<Tensor>>;

/// The arguments of `Model.train`, but for the examples.
pub struct Recipe<'a> {
    pub loss: Option<&'a str>,
    pub epochs: usize,
    pub batch: Option<usize>,
    pub optimizer: &'a str,
    pub lr: f64,
    pub momentum: Option<f64>,
    pub weight_decay: Option<f64>,
    pub freeze: Vec<String>,
    pub lora: Option<usize>,
    pub seed: u64,
    pub on_epoch: Option<Py<PyAny>>,
}

impl Recipe<'_> {
    /// Changes the model's own weights.
    pub fn train(
        &self,
        model: &Model,
        (data, validation): (&Tensors, Option<&Tensors>),
        device: &dyn Device,
    ) -> Result<Vec<Scores>> {
        let (loss, optimizer, weights) =
            (self.loss()?, self.optimizer()?, Weights::seeded(self.seed));
        let mut trainer = model.trainer(&weights)?;
        self.freeze.iter().try_for_each(|pattern| trainer.freeze(pattern).map(drop))?;
        let lora = self.lora.map(|rank| trainer.add_lora(rank, rank as f64)).transpose()?;
        let task = trainer.task(data, loss, self.batch)?;
        let held = validation.map(|own| trainer.task(own, loss, self.batch)).transpose()?;
        let mut steps = Steps {
            training: task.step(&optimizer, device)?,
            evaluation: held.as_ref().map(|own| own.evaluation(device)).transpose()?,
        };
        let data = (task.data(), held.as_ref().map(|own| own.data()), task.batch_size());
        let history = self.fit(&mut steps, data, &optimizer, &weights)?;
        lora.iter().try_for_each(|own| own.merge(device))?;
        Ok(history)
    }

    /// Gives the same model with new adapters, which have learned the examples.
    pub fn adapt(
        &self,
        base: &LanguageModel,
        (data, validation): (&[Words], Option<&[Words]>),
        device: &dyn Device,
    ) -> Result<(LanguageModel, Vec<Scores>)> {
        let Some(rank) = self.lora else {
            refuse!(Argument, "a language model trains adapters: give `lora`, their rank")
        };
        ensure!(base.lora().is_err(), Argument, "the model has adapters already");
        ensure!(
            self.freeze.is_empty() && self.loss.is_none_or(|own| own == "cross-entropy"),
            Argument,
            "adapters train with cross-entropy, and `freeze` is not for them"
        );
        let (optimizer, weights) = (self.optimizer()?, Weights::seeded(self.seed));
        let model = base.with_lora(&weights, rank, rank as f64)?;
        let data = examples(&model, data)?;
        let held = validation.map(|own| examples(&model, own)).transpose()?;
        let mut tuner = model.tuner(&optimizer, &weights, device)?;
        let data = (&data, held.as_ref(), self.batch.unwrap_or(USUAL_BATCH));
        Ok((model, self.fit(&mut tuner, data, &optimizer, &weights)?))
    }

    fn loss(&self) -> Result<Loss> {
        let all = [("cross-entropy", Loss::CrossEntropy), ("mse", Loss::Mse)];
        one_of("loss", self.loss.unwrap_or_default(), &all)
    }

    fn optimizer(&self) -> Result<Configured> {
        Configured::by_name(self.optimizer, self.lr, self.momentum, self.weight_decay)
    }

    /// Python is heard only between two steps, when no weight is locked. So a signal's handler may
    /// save the model.
    fn fit(
        &self,
        steps: &mut dyn Learner,
        (data, validation, batch): (&Data, Option<&Data>, usize),
        optimizer: &dyn Optimizer,
        weights: &Weights,
    ) -> Result<Vec<Scores>> {
        let fit = Fit::new(data).batch_size(batch).epochs(self.epochs).quiet();
        let fit = fit.stop_when(|progress| {
            if let (Progress::Epoch(epoch), Some(observe)) = (progress, &self.on_epoch) {
                call_back(|py| observe.call1(py, (epoch.number, scores(epoch))).map(drop));
            }
            is_interrupted()
        });
        let fit = validation.into_iter().fold(fit, Fit::validation);
        Ok(fit.run_with(steps, optimizer, weights)?.epochs.iter().map(scores).collect())
    }
}

fn scores(epoch: &Epoch) -> Scores {
    let held = epoch.validation.iter().flat_map(|own| own.iter());
    let held = held.map(|(name, mean)| (format!("validation_{name}"), mean));
    epoch.training.iter().map(|(name, mean)| (name.to_owned(), mean)).chain(held).collect()
}

fn examples(model: &LanguageModel, all: &[Words]) -> Result<Data> {
    let longest = MOST_TOKENS.min(model.context());
    let mut examples = model.examples(longest)?;
    all.iter().try_for_each(|own| match own {
        Words::Text(text) => examples.add_text(text),
        Words::Chat(turns) => examples.add_chat(&messages(turns)),
    })?;
    if let count @ 1.. = examples.cut() {
        warn(&format!("{count} of the examples had more than {longest} tokens, and were cut"));
    }
    if let count @ 1.. = examples.left_out() {
        warn(&format!("{count} of the examples had no token to learn, and were left out"));
    }
    examples.dataset()
}
