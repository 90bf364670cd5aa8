//! What training tells the user, on standard error, and the same as JSON.

use std::collections::{BTreeSet, HashSet};
use std::time::Instant;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use seafan::onnx::{Model, Role, Score, Step, Task, Weight};
use serde_json::{Value, json};

use crate::output::say;
use crate::terminal;

/// Lists what will become of each weight, and how the data is used.
pub fn plan(
    model: &Model,
    frozen: &BTreeSet<String>,
    step: &Step,
    training: &Task,
    validation: Option<&Task>,
) -> Value {
    let updates = step.program().function().updates();
    let updated: HashSet<_> = updates.iter().map(|(state, _)| state).collect();
    let fate = |weight: &Weight| match (weight.role, updated.contains(&weight.state)) {
        (Role::Trainable, true) => "trained",
        (Role::Trainable, false) if frozen.contains(weight.state.name()) => "frozen",
        (Role::Trainable, false) => "no gradient",
        (_, true) => "statistic, updated",
        (_, false) => "statistic, kept",
    };
    let weights = || model.weights().iter().map(|weight| (&weight.state, fate(weight)));
    let rows =
        weights().map(|(state, fate)| [state.name().into(), state.ty().to_string(), fate.into()]);
    let trained = weights().filter(|(_, fate)| *fate == "trained");
    let parameters: usize = trained.map(|(state, _)| state.shape().iter().product::<usize>()).sum();
    let (examples, batch) = (training.data().len(), training.batch_size());
    let held = validation.map_or(0, |task| task.data().len());

    say(&terminal::table("<<<", rows));
    let scoring = match held {
        0 => "with no validation (see --validation and --holdout)".into(),
        _ => format!("and validating on {held} others"),
    };
    say(&format!(
        "Training {parameters} parameters on {examples} examples in batches of {batch}, {scoring}"
    ));
    if let Some(reason) = training.fixed_by() {
        say(&format!("The batch size stays as in the file, and a short batch is padded: {reason}"));
    }
    let weights = weights().map(
        |(state, fate)| json!({ "name": state.name(), "shape": state.shape(), "status": fate }),
    );
    json!({
        "weights": weights.collect::<Vec<_>>(),
        "parameters": parameters,
        "examples": examples,
        "validation_examples": held,
        "batch": batch,
    })
}

/// One epoch's progress. The bar shows only on a terminal.
pub struct Progress {
    bar: ProgressBar,
    number: usize,
    start: Instant,
}

impl Progress {
    pub fn start(number: usize, epochs: usize, done: usize, steps: usize) -> Progress {
        let style =
            ProgressStyle::with_template("{prefix}  {bar:30} {pos}/{len}  {msg}  {eta} left");
        let bar = ProgressBar::new(steps as u64)
            .with_style(style.expect("the template is valid"))
            .with_prefix(format!("epoch {number}/{epochs}"))
            .with_position(done as u64)
            .with_finish(ProgressFinish::AndClear);
        Progress { bar, number, start: Instant::now() }
    }

    pub fn step(&self, score: Score) {
        self.bar.inc(1);
        if !self.bar.is_hidden() {
            self.bar.set_message(format!("loss {:.4}", score.loss()));
        }
    }

    pub fn finish(self, training: Score, validation: Option<Score>) -> Value {
        self.bar.finish_and_clear();
        let (loss, accuracy) =
            (validation.map(|own| own.loss()), validation.and_then(|own| own.accuracy()));
        let seconds = self.start.elapsed().as_secs_f64();
        let mut line = format!("{}  loss {:.5}", self.bar.prefix(), training.loss());
        line.extend(loss.map(|loss| format!("  validation loss {loss:.5}")));
        line.extend(accuracy.map(|share| format!("  accuracy {:.2}%", 100.0 * share)));
        say(&format!("{line}  {seconds:.1} s"));
        json!({
            "epoch": self.number,
            "loss": training.loss(),
            "validation_loss": loss,
            "validation_accuracy": accuracy,
            "seconds": seconds,
        })
    }
}
