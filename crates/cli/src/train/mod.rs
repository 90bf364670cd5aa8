//! `seafan train`.

mod checkpoint;
mod job;
mod language;
mod options;
mod report;
mod run;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use checkpoint::Beginning;
use clap::{Args, ValueEnum};
use options::Recipe;
use seafan::data::{DataFile, Inputs, Reader};
use seafan::model::{Format, Loss, Model, Steps, TARGET, Trainer};
use seafan::nn::{History, Role, Streamed};
use seafan::prelude::{Cpu, Dataset, LanguageModel, Ranks, Weights};
use seafan::tensor::files::{WriteLock, write_atomically};
use serde_json::Value;

use crate::device::DeviceOptions;
use crate::inputs::{self, data_file};
use crate::table::TableOptions;
use crate::{parse, paths, terminal};

/// With this many examples or more, this share is held out unless the user says otherwise.
const ENOUGH_TO_HOLD_OUT: usize = 1000;
const USUAL_HOLDOUT: f64 = 0.05;

/// The columns of some examples.
type Data = Dataset<Streamed>;
type Task = seafan::model::Task<Streamed>;

/// Trains a model's weights, and writes the model with the new ones
///
/// With --lora, a language model learns chats or texts, and the output is a folder of adapters in
/// PEFT's form.
/// With --adapter instead, it goes on from those.
///
/// It keeps a checkpoint beside the output until it is done. After Ctrl-C or a kill, run the same
/// command again: it resumes, and ends with the same weights as an unbroken run.
///
/// A build with the feature `mpi` trains on all the ranks that mpirun or srun starts, and --batch
/// is then the examples of all of them together.
#[derive(Args)]
pub struct Train {
    /// An ONNX file, or a TFLite file with float weights, or a language model as `generate` takes it
    model: PathBuf,
    /// The model's inputs and `target`, with a row for each example: a .npz or .safetensors file,
    /// a .csv table, NAME=FILE for one array, or a folder with a folder of pictures for each class.
    /// May be repeated
    ///
    /// For a language model's adapters: a .jsonl file whose lines have `messages` or `text`, or plain
    /// text.
    #[arg(short, long, required = true, value_name = "[NAME=]FILE", value_parser = data_file)]
    data: Vec<DataFile>,
    /// Where the trained model goes: a TFLite file if the name says so, and otherwise ONNX
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// How many times to go through the data
    #[arg(long, value_name = "N", default_value = "1", value_parser = parse::positive)]
    epochs: usize,
    /// Examples to score after each epoch, in the form of --data
    #[arg(long, value_name = "[NAME=]FILE", value_parser = data_file)]
    validation: Vec<DataFile>,
    /// The share of the data to score and not train on [default: 0.05, or 0 if there are fewer than
    /// 1000 examples]
    #[arg(long, value_name = "SHARE", conflicts_with = "validation", value_parser = parse::share)]
    holdout: Option<f64>,
    /// Which epoch's weights are written, if there are examples to score
    #[arg(long, value_name = "EPOCH", value_enum, default_value = "best")]
    keep: Keep,
    /// Leave these weights alone. `*` stands for any text, and `encoder` covers `encoder.*`. May be
    /// repeated
    #[arg(long, value_name = "PATTERN")]
    freeze: Vec<String>,
    /// The most tokens in an example for a language model. Longer chats are cut, and counted
    /// [default: 1024]
    #[arg(long, value_name = "N", value_parser = parse::positive)]
    max_tokens: Option<usize>,
    /// The most seconds between checkpoints
    #[arg(long, value_name = "S", default_value = "60", value_parser = parse::seconds)]
    checkpoint_every: Duration,
    /// Write losses, metrics and rates into this folder as it goes, for TensorBoard
    #[arg(long, value_name = "FOLDER")]
    record: Option<PathBuf>,
    /// Draw those in this .svg file
    #[arg(long, value_name = "FILE", value_parser = parse::svg_file)]
    curves: Option<PathBuf>,
    /// Train on a random part of each picture, which has at least this share of its area
    #[arg(long, value_name = "SHARE", num_args = 0..=1, default_missing_value = "0.35", value_parser = parse::share, help_heading = "Pictures")]
    random_crop: Option<f64>,
    /// Mirror half of the pictures from left to right in training
    #[arg(long, help_heading = "Pictures")]
    random_flip: bool,
    /// Start from the beginning, and replace any checkpoint
    #[arg(long)]
    restart: bool,
    /// Check everything and list what would be trained, but write nothing
    #[arg(long)]
    dry_run: bool,
    /// Print JSON at the end
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tables: TableOptions,
    #[command(flatten)]
    recipe: Recipe,
    #[command(flatten)]
    device: DeviceOptions,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Keep {
    /// The one with the least validation loss
    Best,
    /// The last one
    Last,
}

impl Train {
    pub fn execute(self) -> Result<()> {
        job::run(|ranks, cpu| self.execute_on(ranks, cpu))
    }

    fn execute_on(&self, ranks: &Ranks, cpu: Cpu) -> Result<()> {
        let adapts = self.recipe.lora.is_some() || self.recipe.adapter.folder.is_some();
        if adapts && LanguageModel::is_at(&self.model) {
            return self.train_adapters(ranks, cpu);
        }
        let is_plain = self.recipe.adapter.folder.is_none() && self.max_tokens.is_none();
        ensure!(is_plain, "--adapter and --max-tokens are for the adapters of a language model");
        let (loss, optimizer) = (self.recipe.loss()?, self.recipe.optimizer()?);
        let source = Model::load(&self.model)?;
        ensure!(
            source.format() != Format::Language,
            "a language model trains adapters: give --lora RANK"
        );
        check_trainable(&source)?;
        let files = || self.data.iter().chain(&self.validation);
        let sources = files().map(|file| &*file.path).chain([&*self.model]);
        paths::protect(&self.output, &source, sources)?;
        if ranks.is_first() {
            check_writable(&self.output)?;
        }
        let writes = ranks.is_first() && !self.dry_run;
        let _lock = writes.then(|| WriteLock::take(&self.output)).transpose()?;
        let beginning = Beginning::read(self);
        let mut model = beginning.model(&source, &self.model);
        let mut options = self.tables.parsed();
        (options.pictures.random_crop, options.pictures.random_flip) =
            (self.random_crop, self.random_flip);
        let mut reader = inputs::reader(&source, options, Some(self.recipe.loss_kind()?), files())?;
        let mut examples = None;
        if self.recipe.new_head {
            reader = reader.for_new_head();
            let examples = examples.insert(inputs::open(&mut reader, &self.data)?);
            model = model.with_new_head(outputs_for(&reader, examples, loss)?, self.recipe.seed)?;
        }
        let format = Format::of(&self.output).unwrap_or(Format::Onnx);
        if [format, model.format()] != [Format::Onnx; 2] || self.recipe.new_head {
            // What the format can't express should be refused before the training.
            model.to_bytes(format)?;
        }

        let weights = Weights::across(ranks, self.recipe.seed);
        let mut trainer = model.trainer(&weights)?;
        let mut frozen = BTreeSet::new();
        for pattern in &self.freeze {
            frozen.extend(trainer.freeze(pattern).context("cannot freeze")?);
        }
        // A new head has nothing to adapt, and trains whole.
        let head = model.weights().iter().rev().take(if self.recipe.new_head { 2 } else { 0 });
        let head =
            Vec::from_iter(head.map(|own| own.state.name()).filter(|own| !frozen.contains(*own)));
        head.iter().try_for_each(|name| weights.at(name).set_trainable(false))?;
        let lora =
            self.recipe.lora().map(|(rank, alpha)| trainer.add_lora(rank, alpha)).transpose()?;
        head.iter().try_for_each(|name| weights.at(name).set_trainable(true))?;
        let settings = |batch| self.recipe.settled(batch, &frozen);
        let batch = self.recipe.batch.or_else(|| beginning.batch(&model, ranks.count(), settings));
        let examples = examples.map_or_else(|| inputs::open(&mut reader, &self.data), Ok)?;
        let mut training = task(examples, &trainer, &self.data, loss, batch)?;
        let validation = match &self.validation[..] {
            [] => {
                let count = self.held_out(training.data().len());
                count.map(|count| training.hold_out(count, self.recipe.seed)).transpose()?
            }
            files => Some(task(inputs::open(&mut reader, files)?, &trainer, files, loss, batch)?),
        };

        let device = self.device.open_with(cpu)?;
        let step = training.step(&*optimizer, &*device).context("cannot train the model")?;
        let mut json =
            report::plan(&model, (&frozen, lora.as_ref()), &step, &training, validation.as_ref());
        json["classes"] = reader.schema().classes.into();
        json["absent"] = report::absent(trainer.absent_parameters());
        if !self.dry_run {
            let settings = settings(training.batch_size());
            let data =
                (training.data(), validation.as_ref().map(Task::data), training.batch_size());
            let mut files = model.external_files().to_vec();
            files.sort();
            files.push(self.model.clone());
            let identity =
                checkpoint::identify(&files, [data.0].into_iter().chain(data.1), &settings)?;
            let [of_model, of_data, of_settings] = identity;
            ranks.agree(&format!(
                "has {} examples, and the checksums {of_model:08x} of the model, {of_data:08x} of \
                 the data and {of_settings:08x} of the settings",
                training.data().len()
            ))?;
            self.open_checkpoint(&weights, identity)?;
            let evaluation =
                validation.as_ref().map(|task| task.evaluation(&*device)).transpose()?;
            let outcome =
                self.fit(&mut Steps { training: step, evaluation }, data, &*optimizer, &weights)?;
            self.finish(outcome, &mut json, ranks, || {
                lora.iter().try_for_each(|own| own.merge(&*device))?;
                model.with_schema(&reader.schema()).save(&self.output)
            })?;
        }
        if self.json && ranks.is_first() { terminal::print_json(&json) } else { Ok(()) }
    }

    /// Has the first rank `save` the result of a run that is done.
    fn finish(
        &self,
        (epochs, history): (Vec<Value>, History),
        json: &mut Value,
        ranks: &Ranks,
        save: impl FnOnce() -> seafan::Result<()>,
    ) -> Result<()> {
        json["epochs"] = epochs.into();
        json["kept_epoch"] = history.result().map(|epoch| epoch.number).into();
        if ranks.is_first() {
            save()?;
            self.remove_checkpoint()?;
        }
        terminal::say(&format!("Wrote {}{}", self.output.display(), report::kept(&history)));
        Ok(())
    }

    /// How many of so many examples are scored, and not trained on.
    fn held_out(&self, len: usize) -> Option<usize> {
        let usual = if len >= ENOUGH_TO_HOLD_OUT { USUAL_HOLDOUT } else { 0.0 };
        let share = Some(self.holdout.unwrap_or(usual)).filter(|&share| share > 0.0);
        share.map(|share| ((len as f64 * share).round() as usize).max(1))
    }
}

fn task(
    inputs: Inputs,
    trainer: &Trainer,
    files: &[DataFile],
    loss: Loss,
    batch: Option<usize>,
) -> Result<Task> {
    let task = trainer.examples(&inputs).and_then(|data| trainer.task_on(&data, loss, batch));
    task.with_context(|| format!("cannot use {} with this model", files[0].path.display()))
}

/// The outputs of a new head: one for each class, or for each value of an example's target.
fn outputs_for(reader: &Reader, inputs: &Inputs, loss: Loss) -> Result<usize> {
    let target = match inputs.tensors.get(TARGET) {
        Some(own) => Dataset::new([own.clone()])?.streamed(),
        None => inputs.streams.get(TARGET).cloned().context("--new-head needs a `target`")?,
    };
    if loss == Loss::Mse {
        return Ok(target.types()[0].shape[1..].last().and_then(|own| own.size()).unwrap_or(1));
    }
    let mut count = reader.schema().classes.len();
    for batch in target.batches(1 << 12)? {
        count = batch?[0]
            .cast_to_vec::<i64>()
            .into_iter()
            .fold(count, |most, own| most.max(own.saturating_add(1).max(0) as usize));
    }
    Ok(count)
}

pub fn check_trainable(model: &Model) -> Result<()> {
    let has_some = model.weights().iter().any(|weight| weight.role == Role::Trainable);
    ensure!(has_some, "the model has no float weights to train");
    Ok(())
}

/// Goes as far as writing would, and then gives up, which leaves nothing behind.
fn check_writable(path: &Path) -> Result<()> {
    let mut opened = false;
    let outcome = write_atomically(path, |_| {
        opened = true;
        Err(io::ErrorKind::Interrupted.into())
    });
    if opened { Ok(()) } else { Ok(outcome?) }
}
