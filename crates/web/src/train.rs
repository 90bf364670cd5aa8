//! `Model.train`.

use js_sys::Function;
use seafan::model::{Loss, Steps};
use seafan::nn::{Configured, Progress, Scores};
use seafan::prelude::{Cpu, Fit, Weights};
use serde::Deserialize;
use serde_json::{Value, json};
use wasm_bindgen::prelude::*;

use crate::Core;
use crate::values::{Named, Result, parsed, to_tensors};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct Options {
    loss: LossName,
    optimizer: String,
    learning_rate: f64,
    epochs: usize,
    batch_size: Option<usize>,
    freeze: Vec<String>,
    seed: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum LossName {
    CrossEntropy,
    Mse,
}

#[wasm_bindgen]
impl Core {
    /// Trains its weights, and gives each epoch's scores. `stops` is told of each step.
    pub fn train(&self, data: Vec<Named>, options: &str, stops: &Function) -> Result<String> {
        let options: Options = parsed(options)?;
        let loss = match options.loss {
            LossName::CrossEntropy => Loss::CrossEntropy,
            LossName::Mse => Loss::Mse,
        };
        let optimizer =
            &Configured::by_name(&options.optimizer, options.learning_rate, None, None)?;
        let weights = Weights::seeded(options.seed);
        let trainer = self.model.trainer(&weights)?;
        options.freeze.iter().try_for_each(|pattern| trainer.freeze(pattern).map(drop))?;
        let task = trainer.task(&to_tensors(&data)?, loss, options.batch_size)?;
        let mut steps = Steps { training: task.step(optimizer, Cpu::default())?, evaluation: None };
        let observe = |progress: Progress<'_>| {
            let Progress::Step { epoch, step, steps, scores } = progress else { return false };
            let mut own = described(epoch, scores);
            (own["step"], own["steps"]) = (step.into(), steps.into());
            stops.call1(&JsValue::NULL, &own.to_string().into()) != Ok(JsValue::FALSE)
        };
        let fit = Fit::new(task.data()).batch_size(task.batch_size()).epochs(options.epochs);
        let history = fit.quiet().stop_when(observe).run_with(&mut steps, optimizer, &weights)?;
        let epochs = history.epochs.iter().map(|own| described(own.number, &own.training));
        Ok(Value::from_iter(epochs).to_string())
    }
}

fn described(epoch: usize, scores: &Scores) -> Value {
    Value::from_iter(
        scores.iter().map(|(name, own)| (name, json!(own))).chain([("epoch", json!(epoch))]),
    )
}
