//! Where results are written.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, ensure};

use crate::inputs::has_extension;
use crate::model::Model;
use crate::terminal;

static SILENT: AtomicBool = AtomicBool::new(false);

/// Prints lines on standard error. The work goes on if nobody reads them.
pub fn say(text: &str) {
    if !SILENT.load(Ordering::Relaxed) {
        let _ = writeln!(io::stderr(), "{}", terminal::printable_lines(text));
    }
}

/// Has [`say`] print nothing, in a rank that another speaks for.
pub fn silence() {
    SILENT.store(true, Ordering::Relaxed);
}

/// Parses the name of a file for tensors, so that a wrong one is refused before any work.
pub fn tensor_file(text: &str) -> Result<PathBuf> {
    let path = PathBuf::from(text);
    let known = ["npz", "safetensors", "npy", "csv"].iter().any(|kind| has_extension(&path, kind));
    ensure!(known, "its name should end in .npz, .safetensors, .npy or .csv");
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
