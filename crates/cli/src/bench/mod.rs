//! `seafan bench`.

mod language;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use seafan::graph::{Bindings, Type};
use seafan::model::{TARGET, Tensors};
use seafan::prelude::*;
use seafan::tensor::files;
use serde_json::json;

use crate::device::DeviceOptions;
use crate::loss::LossKind;
use crate::profile::Profile;
use crate::sample::{self, Sample};
use crate::terminal::{self, milliseconds};
use crate::{inputs, parse, paths, train};

const LEARNING_RATE: f64 = 1e-3;
/// The training steps whose losses are reported.
const FIRST_STEPS: usize = 5;
/// The most times that are kept for the median.
const MOST_TIMES: usize = 1 << 16;

/// Times a model, or one step of training it
///
/// An iteration takes the inputs from host memory and computes the outputs afresh. Without
/// --inputs, they are random.
#[derive(Args)]
pub struct Bench {
    #[command(flatten)]
    sample: Sample,
    /// How long to time it for
    #[arg(long, value_name = "S", default_value = "2", value_parser = parse::seconds)]
    seconds: Duration,
    /// Time a training step: this loss against the array `target`, backward, and Adam at 0.001
    #[arg(long, value_name = "LOSS", value_enum)]
    train: Option<LossKind>,
    /// With --train, train adapters of this rank on a language model, whose loss is against `target`
    #[arg(long, value_name = "RANK", requires = "train", value_parser = parse::positive)]
    lora: Option<usize>,
    /// Time a language model as it reads `input_ids`, and then `continuation` a token at a time
    ///
    /// Both are `[rows, length]`. Without --inputs, they are one row of 512 tokens and 32. --output
    /// writes the `logits` after the prompt and after each step.
    #[arg(long, conflicts_with_all = ["train", "each", "size"])]
    generate: bool,
    /// Run once on each .npz file of this folder, in the order of their names, and give the mean
    /// time of all runs but the first. That includes planning for sizes that are new
    #[arg(long, value_name = "FOLDER")]
    #[arg(conflicts_with_all = ["inputs", "size", "seed", "seconds", "train", "profile"])]
    each: Option<PathBuf>,
    /// Time each step of the tape too, for as long again
    ///
    /// The times are means. A step has the name of one of the nodes that were fused into it. Steps
    /// that run only once, such as packing weights for inference, are left out.
    #[arg(long)]
    profile: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Write the last iteration's outputs. With --train, write the weights after five steps
    #[arg(short, long, value_name = "FILE", value_parser = parse::tensor_file)]
    output: Option<PathBuf>,
    #[command(flatten)]
    device: DeviceOptions,
}

impl Bench {
    pub fn execute(self) -> Result<()> {
        if self.generate || self.lora.is_some() {
            return self.time_language();
        }
        let start = Instant::now();
        let model = self.sample.source.open()?;
        let loading = start.elapsed();
        if let Some(folder) = &self.each {
            return self.time_each(&model, folder);
        }
        let mut inputs = self.sample.inputs(&model, self.train)?;
        if let Some(path) = &self.output {
            paths::protect(path, &model, self.sample.source.paths())?;
        }

        let start = Instant::now();
        let (device, mut step, mut stream) = (self.device.open()?, None, None);
        let program = match self.train {
            Some(loss) => step.insert(self.training_step(loss, &model, &mut inputs, &*device)?),
            None => stream.insert(model.on(device).stream()).program_for(&inputs)?,
        };
        let views: Vec<_> = program.inputs().map(|(name, _)| inputs[name].view()).collect();
        let names = Vec::from_iter(model.outputs().iter().map(|port| port.name.clone()));
        self.time_program(program, &views, loading + start.elapsed(), &|outputs| match self.train {
            Some(_) => weights(model.weights().iter().map(|weight| &weight.state)),
            None => Ok(names.iter().cloned().zip(outputs.to_vec()).collect()),
        })
    }

    /// It took `preparing` to get this far. `saved` gives what --output writes, from some outputs.
    fn time_program(
        &self,
        program: &mut Program,
        views: &[TensorView<'_>],
        preparing: Duration,
        saved: &dyn Fn(&[Tensor]) -> Result<Tensors>,
    ) -> Result<()> {
        let start = Instant::now();
        let first_loss = self.loss(program.run_all(views)?)?;
        let first_ms = milliseconds(preparing + start.elapsed());

        let mut losses = Vec::from_iter(first_loss);
        if self.train.is_some() {
            while losses.len() < FIRST_STEPS {
                losses.extend(self.loss(program.run_all(views)?)?);
            }
            self.save(|| saved(&[]))?;
        }
        let (median, iterations) = time(self.seconds, || program.run_all(views).map(drop))?;
        if self.train.is_none() {
            self.save(|| saved(program.run_all(views)?))?;
        }
        let runs = iterations.try_into().unwrap_or(u32::MAX);
        let profile = self.profile.then(|| program.profile(views, runs)).transpose()?;
        let profile = profile.map(Profile::of);

        let median_ms = milliseconds(median);
        let mut json =
            json!({ "median_ms": median_ms, "iterations": iterations, "first_ms": first_ms });
        let mut text = format!(
            "median  {median_ms:.4} ms, of {iterations} iterations\n\
             first   {first_ms:.1} ms, to load, compile and run once"
        );
        if self.train.is_some() {
            json["losses"] = json!(losses);
            text += &format!("\nlosses  {losses:.5?}");
        }
        if let Some(profile) = profile {
            json["profile"] = profile.json();
            text = format!("{profile}\n\n{text}");
        }
        if self.json { terminal::print_json(&json) } else { terminal::print(&text) }
    }

    fn time_each(&self, model: &Model, folder: &Path) -> Result<()> {
        let listed = folder.read_dir().and_then(|all| all.map(|own| Ok(own?.path())).collect());
        let mut files: Vec<PathBuf> =
            listed.with_context(|| format!("cannot read {}", folder.display()))?;
        let is_hidden =
            |path: &Path| path.file_name().is_some_and(|own| own.as_encoded_bytes()[0] == b'.');
        files.retain(|path| files::has_extension(path, &["npz"]) && !is_hidden(path));
        files.sort();
        ensure!(files.len() > 1, "--each needs at least two .npz files in {}", folder.display());
        if let Some(path) = &self.output {
            let sources = self.sample.source.paths().chain(files.iter().map(PathBuf::as_path));
            paths::protect(path, model, sources)?;
        }
        let read = |path: &PathBuf| {
            let file = [path.into()];
            let mut reader =
                inputs::reader(model, self.sample.source.tables.parsed(), None, &file)?;
            Ok(inputs::read(&mut reader, &file)?.tensors)
        };
        let all = files.iter().map(read).collect::<Result<Vec<_>>>()?;

        let runner = model.on(self.device.open()?);
        let (mut outputs, mut total) = (Tensors::new(), Duration::ZERO);
        for (index, (inputs, path)) in all.iter().zip(&files).enumerate() {
            let start = Instant::now();
            outputs.clear();
            outputs =
                runner.run(inputs).with_context(|| format!("cannot run on {}", path.display()))?;
            total += start.elapsed() * u32::from(index > 0);
        }
        self.save(|| Ok(outputs))?;
        let iterations = all.len() - 1;
        let mean_ms = milliseconds(total) / iterations as f64;
        match self.json {
            true => terminal::print_json(&json!({ "mean_ms": mean_ms, "iterations": iterations })),
            false => terminal::print(&format!("mean  {mean_ms:.4} ms, of {iterations} iterations")),
        }
    }

    /// The loss, if these are the outputs of a training step.
    fn loss(&self, outputs: &[Tensor]) -> Result<Option<f64>> {
        Ok(self.train.map(|_| outputs[0].cast(F64)?.item()).transpose()?)
    }

    fn save(&self, tensors: impl FnOnce() -> Result<Tensors>) -> Result<()> {
        self.output.as_ref().map_or(Ok(()), |path| Ok(files::save(path, &tensors()?)?))
    }

    /// Random `inputs` gain a target.
    fn training_step(
        &self,
        loss: LossKind,
        model: &Model,
        inputs: &mut Tensors,
        device: &dyn Device,
    ) -> Result<Program> {
        let (g, given) = (Graph::new(), inputs.remove(TARGET));
        let weights = Weights::seeded(0);
        train::check_trainable(model)?;
        let imported = model.trainer(&weights)?.build_for(&g, inputs)?;
        let output = imported.outputs().first().context("the model has no output")?.check()?;
        let target = match given {
            None if self.sample.is_random() => random_target(loss, output, model, inputs)?,
            given => given.context("--train needs the array `target` among the inputs")?,
        };
        let wanted = g.input_of(TARGET, Type::of(&target));
        inputs.insert(TARGET.into(), target);
        let loss = loss.with_classes_on(Some(-1)).mean(output, wanted);
        let updates = Adam::new(LEARNING_RATE).minimize(loss, &weights);
        let arguments = imported.inputs().into_iter().chain([wanted]);
        Ok(g.compile(arguments, [loss]).with(updates).on(device)?)
    }
}

fn random_target(
    loss: LossKind,
    output: Var<'_>,
    model: &Model,
    inputs: &Tensors,
) -> Result<Tensor> {
    let mut sizes = Bindings::default();
    for port in model.inputs() {
        let dims = port.shape.iter().flat_map(|shape| shape.iter());
        for (dim, &size) in dims.zip(inputs[&port.name].shape()) {
            dim.name().inspect(|name| sizes.set(name, size));
        }
    }
    let (dtype, rank) = match loss {
        LossKind::CrossEntropy => (I64, output.rank().saturating_sub(1)),
        LossKind::Mse => (output.dtype(), output.rank()),
    };
    let shape = output.shape().iter().take(rank).map(|dim| sizes.apply(dim)).collect();
    sample::random(TARGET, dtype, &shape, &mut fastrand::Rng::with_seed(u64::MAX))
}

fn weights<'a>(states: impl Iterator<Item = &'a State>) -> Result<Tensors> {
    states.map(|state| Ok((state.name().into(), state.get()?))).collect()
}

/// Repeats `iterate` for `limit`, and at least once. Gives its median time, and the count.
fn time(
    limit: Duration,
    mut iterate: impl FnMut() -> seafan::Result<()>,
) -> Result<(Duration, u64)> {
    let (mut times, mut count, mut rng) = (Vec::new(), 0, fastrand::Rng::with_seed(0));
    let start = Instant::now();
    while count == 0 || start.elapsed() < limit {
        let before = Instant::now();
        iterate()?;
        let time = before.elapsed();
        count += 1;
        // Reservoir sampling: each iteration so far is as likely as any other to be kept.
        if times.len() < MOST_TIMES {
            times.push(time);
        } else if let Some(kept) = times.get_mut(rng.u64(..count) as usize) {
            *kept = time;
        }
    }
    Ok((median(times), count))
}

fn median(mut times: Vec<Duration>) -> Duration {
    times.sort_unstable();
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2
}
