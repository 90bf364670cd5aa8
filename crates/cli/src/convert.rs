//! `seafan convert`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use seafan::Graph;

use crate::export::Destination;
use crate::model::Model;
use crate::paths;

/// Writes a float or quantized model as an ONNX or a TFLite file
#[derive(Args)]
pub struct Convert {
    /// An .onnx or .tflite file
    model: PathBuf,
    #[command(flatten)]
    destination: Destination,
}

impl Convert {
    pub fn execute(self) -> Result<()> {
        self.destination.check(&self.model)?;
        let model = Model::load(&self.model)?.for_evaluation();
        paths::protect(&self.destination.output, &model, [&*self.model])?;
        let g = Graph::new();
        let built = model.build(&g);
        match self.destination.nodes_to_keep(&model, &built)? {
            Some(nodes) => Ok(nodes.save(&self.destination.output)?),
            None => self.destination.save(&model, built.inputs(), built.outputs()),
        }
    }
}
