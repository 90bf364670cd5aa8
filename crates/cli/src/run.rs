//! `seafan run` and `seafan grad`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use seafan::data::Inputs;
use seafan::prelude::{Device, Model};
use seafan::tensor::files;

use crate::device::DeviceOptions;
use crate::inputs::{self, ModelAndInputs};
use crate::{parse, paths};

// The options of a subcommand that makes a file of tensors from a model and its inputs.
#[derive(Args)]
pub struct Job {
    #[command(flatten)]
    source: ModelAndInputs,
    /// Where the results go, under the model's names: .npz, .safetensors, .csv, or .npy for one
    #[arg(short, long, value_name = "FILE", value_parser = parse::tensor_file)]
    output: PathBuf,
    #[command(flatten)]
    device: DeviceOptions,
}

/// Computes a model's outputs
///
/// For pictures, a .csv output has each one's file, class and scores.
#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    job: Job,
    /// Take the rows as the steps of one stream, between which a TFLite model keeps its state
    #[arg(long)]
    stream: bool,
}

impl Run {
    pub fn execute(self) -> Result<()> {
        let Job { source, output, .. } = &self.job;
        let model = if self.stream { source.open_with_variables()? } else { source.open()? };
        let (inputs, device) = self.job.inputs_and_device(&model, !self.stream)?;
        let outputs = match self.stream {
            true => model.on(device).stream().run_rows(&inputs.tensors)?,
            false => model.on(device).run_inputs(&inputs)?,
        };
        if !files::has_extension(output, &["csv"]) {
            return Ok(files::save(output, &outputs)?);
        }
        let named = model.outputs().iter().map(|port| (&*port.name, &outputs[&port.name]));
        let table = match (source.reader(&model, None)?, &inputs.pictures[..]) {
            (reader, []) => reader.results(named)?,
            (reader, files) => reader.picture_results(files, named)?,
        };
        Ok(table.save(output)?)
    }
}

impl Job {
    pub fn grad(self) -> Result<()> {
        let model = self.source.open()?;
        let (inputs, device) = self.inputs_and_device(&model, false)?;
        Ok(files::save(&self.output, &model.gradients(&inputs.tensors, device)?)?)
    }

    fn inputs_and_device(&self, model: &Model, lazily: bool) -> Result<(Inputs, Box<dyn Device>)> {
        paths::protect(&self.output, model, self.source.paths())?;
        // The results go with the rows of a table by position.
        let mut reader = self.source.reader(model, None)?.in_line();
        let read = if lazily { inputs::open } else { inputs::read };
        let inputs = read(&mut reader, &self.source.inputs)?;
        Ok((inputs, self.device.open()?))
    }
}
