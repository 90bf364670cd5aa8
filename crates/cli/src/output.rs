//! Where results are written.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::inputs::has_extension;
use crate::model::Model;

/// Parses the name of a file for tensors, so that a wrong one is refused before any work.
pub fn tensor_file(text: &str) -> Result<PathBuf> {
    let path = PathBuf::from(text);
    let known = ["npz", "safetensors", "npy"].iter().any(|kind| has_extension(&path, kind));
    ensure!(known, "its name should end in .npz, .safetensors or .npy");
    Ok(path)
}

/// Refuses an output that would replace one of `sources`, or a file of the model's weights.
pub fn protect<'a>(
    output: &Path,
    model: &Model,
    sources: impl IntoIterator<Item = &'a Path>,
) -> Result<()> {
    let Ok(target) = output.canonicalize() else { return Ok(()) };
    for source in sources.into_iter().map(PathBuf::from).chain(model.external_files()) {
        ensure!(
            source.canonicalize().ok().as_ref() != Some(&target),
            "the output would replace {}, which this command reads: choose another name",
            source.display()
        );
    }
    Ok(())
}
