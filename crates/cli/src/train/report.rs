//! What training tells the user, on standard error, and the same as JSON.

use std::collections::{BTreeSet, HashSet};
use std::time::Instant;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use seafan::data::Table;
use seafan::model::{Model, Step, Weight};
use seafan::nn::{Epoch, History, Lora, Progress, Role, Scores};
use seafan::prelude::State;
use serde_json::{Value, json};

use super::{Data, Task};
use crate::terminal::{self, say};

/// Lists what will become of each weight, and how the data is used.
pub fn plan(
    model: &Model,
    (frozen, lora): (&BTreeSet<String>, Option<&Lora>),
    step: &Step,
    training: &Task,
    validation: Option<&Task>,
) -> Value {
    let updates = step.program().function().updates();
    let updated: HashSet<_> = updates.iter().map(|(state, _)| state).collect();
    let fate = |weight: &Weight| match (weight.role, updated.contains(&weight.state)) {
        (Role::Trainable, true) => "trained",
        _ if lora.is_some_and(|own| own.adapted().contains(&weight.state)) => "adapted",
        (Role::Trainable, false) if lora.is_some() || frozen.contains(weight.state.name()) => {
            "frozen"
        }
        (Role::Trainable, false) => "no gradient",
        (_, true) => "statistic, updated",
        (_, false) => "statistic, kept",
    };
    let floats = || model.weights().iter().filter(|weight| !model.is_quantized(weight));
    let weights = || floats().map(|weight| (&weight.state, fate(weight)));
    let rows =
        weights().map(|(state, fate)| [state.name().into(), state.ty().to_string(), fate.into()]);
    let trained = weights().filter(|(_, fate)| *fate == "trained").map(|own| own.0);
    let trained = trained.chain(lora.iter().flat_map(|own| own.factors()).flat_map(|own| own.1));
    let parameters = trained.map(|state| state.shape().iter().product::<usize>()).sum();
    say(&terminal::table("<<<", rows));
    let mut json =
        summary(parameters, (training.data(), validation.map(Task::data), training.batch_size()));
    if let Some(reason) = training.fixed_by() {
        say(&format!("The batch size stays as in the file, and a short batch is padded: {reason}"));
    }
    let listed = |(state, fate): (&State, _)| {
        let (name, shape) = (state.name(), state.shape());
        json!({ "name": name, "shape": shape, "status": fate })
    };
    json["weights"] = weights().map(listed).collect();
    json
}

/// Says how much is trained, on what.
pub fn summary(
    parameters: usize,
    (training, validation, batch): (&Data, Option<&Data>, usize),
) -> Value {
    let (examples, held) = (training.len(), validation.map_or(0, Data::len));
    let scoring = match held {
        0 => "with no validation (see --validation and --holdout)".into(),
        _ => format!("and validating on {held} others"),
    };
    say(&format!(
        "Training {parameters} parameters on {examples} examples in batches of {batch}, {scoring}"
    ));
    json!({
        "parameters": parameters,
        "examples": examples,
        "validation_examples": held,
        "batch": batch,
    })
}

/// Tells of the module's parameters that its exporter left out.
pub fn absent(names: &[String]) -> Value {
    if !names.is_empty() {
        say(&format!(
            "warning: the exporter left no trace of {}. Such a parameter is unused, tied, folded into \
             another, or optimized away, as a factor of 1 is. Exporting with `optimize=False` keeps all",
            Table::list(names)
        ));
    }
    names.into()
}

/// Which epoch's weights a run ended with, if it chose.
pub fn kept(history: &History) -> String {
    history.restored.and(history.result()).map_or(String::new(), |best| {
        let (number, loss) = (best.number, best.scores().loss());
        format!(
            ", with the weights of epoch {number}, whose validation loss was the least: {loss:.5}"
        )
    })
}

/// The progress of each epoch. Its bar shows only on a terminal.
pub struct Report {
    /// How each went.
    pub epochs: Vec<Value>,
    count: usize,
    shows_bar: bool,
    bar: Option<ProgressBar>,
    start: Instant,
}

impl Report {
    pub fn new(count: usize, shows_bar: bool) -> Report {
        Report { epochs: Vec::new(), count, shows_bar, bar: None, start: Instant::now() }
    }

    pub fn show(&mut self, progress: Progress<'_>) {
        match progress {
            Progress::Start { .. } => self.start = Instant::now(),
            Progress::Step { epoch, step, steps, scores } if self.shows_bar => {
                let bar = self.bar.get_or_insert_with(|| {
                    let template = "{prefix}  {bar:30} {pos}/{len}  {msg}  {eta} left";
                    ProgressBar::new(steps as u64)
                        .with_style(ProgressStyle::with_template(template).expect("it is valid"))
                        .with_prefix(format!("epoch {epoch}/{}", self.count))
                        .with_position(step as u64 - 1)
                        .with_finish(ProgressFinish::AndClear)
                });
                bar.inc(1);
                if !bar.is_hidden() {
                    bar.set_message(format!("loss {:.4}", scores.loss()));
                }
            }
            Progress::Epoch(epoch) => self.finish(epoch),
            _ => {}
        }
    }

    fn finish(&mut self, Epoch { number, training, validation, .. }: &Epoch) {
        self.bar = None;
        let loss = validation.as_ref().map(Scores::loss);
        let accuracy = validation.as_ref().and_then(|scores| scores.get("accuracy"));
        let seconds = std::mem::replace(&mut self.start, Instant::now()).elapsed().as_secs_f64();
        let mut line = format!("epoch {number}/{}  loss {:.5}", self.count, training.loss());
        line.extend(loss.map(|loss| format!("  validation loss {loss:.5}")));
        line.extend(accuracy.map(|share| format!("  accuracy {:.2}%", 100.0 * share)));
        say(&format!("{line}  {seconds:.1} s"));
        self.epochs.push(json!({
            "epoch": number,
            "loss": training.loss(),
            "validation_loss": loss,
            "validation_accuracy": accuracy,
            "seconds": seconds,
        }));
    }
}
