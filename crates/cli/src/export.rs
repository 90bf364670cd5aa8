//! The options that say where a model is written, and in which form.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use seafan::graph::Shape;
use seafan::{Var, onnx, tflite};

use crate::model::{Imported, Model};
use crate::parse;
use crate::paths::is_tflite;
use crate::terminal::say;

#[derive(Args)]
pub struct Destination {
    /// The file to write: .onnx or .tflite
    #[arg(short, long, value_name = "FILE", value_parser = parse::model_file)]
    pub output: PathBuf,
    /// In a .tflite file, takes and gives images as NHWC, so that nothing is transposed
    #[arg(long, alias = "nhwc")]
    channels_last: bool,
    /// In a .tflite file, takes and gives 8-bit codes in place of floats
    #[arg(long)]
    integer_ports: bool,
}

impl Destination {
    /// Refuses options that the format lacks, or that don't suit the model in `source`.
    pub fn check(&self, source: &Path) -> Result<()> {
        ensure!(
            !(self.channels_last && is_tflite(source)),
            "--channels-last is for ONNX models: a TFLite model has its channels last already"
        );
        ensure!(
            is_tflite(&self.output) || !(self.channels_last || self.integer_ports),
            "--channels-last and --integer-ports are for .tflite files"
        );
        Ok(())
    }

    /// The nodes to keep, if `built` can't stand for the model. Only an ONNX file can have them.
    pub fn nodes_to_keep<'m>(
        &self,
        source: &'m Model,
        built: &Imported<'_>,
    ) -> Result<Option<&'m onnx::Model>> {
        let nodes = source.own_nodes(built);
        if nodes.is_some() && is_tflite(&self.output) {
            built
                .inputs()
                .into_iter()
                .chain(built.outputs())
                .try_for_each(|var| var.check().map(drop))
                .context("TFLite can't express this model")?;
            bail!("TFLite can't express this model: one of its branches is invalid at its sizes");
        }
        Ok(nodes)
    }

    /// Writes the graph in the format that the extension names, with the names that `source` has.
    pub fn save<'g>(
        &self,
        source: &Model,
        inputs: impl IntoIterator<Item = Var<'g>>,
        outputs: impl IntoIterator<Item = Var<'g>>,
    ) -> Result<()> {
        if source.has_variables() {
            say(
                "warning: the new file keeps no state: each run is like the old one's after a reset",
            );
        }
        let outputs = source.named(outputs);
        if !is_tflite(&self.output) {
            let metadata = source.metadata();
            return Ok(onnx::save_with_metadata(&self.output, inputs, outputs, &metadata)?);
        }
        let source = if self.channels_last { &without_image_columns(source)? } else { source };
        let options = source
            .tflite_options()
            .channels_last(self.channels_last)
            .integer_ports(self.integer_ports);
        Ok(tflite::save(&self.output, inputs, outputs, &options)?)
    }
}

/// Moving an image's channels changes the order of its elements, unless there is only one.
fn without_image_columns(model: &Model) -> Result<Model> {
    let mut layout = model.layout()?;
    for port in model.inputs() {
        let may_move = |shape: &Shape| shape.len() > 2 && shape[1].size() != Some(1);
        if port.shape.as_ref().is_none_or(may_move) && layout.inputs.remove(&port.name).is_some() {
            say(&format!(
                "warning: --channels-last may reorder `{}`, so the file doesn't record its columns",
                port.name
            ));
        }
    }
    Ok(model.with_layout(&layout))
}
