//! The checkpoint of a run.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use seafan_graph::Result;
use seafan_tensor::files::WriteLock;
use seafan_tensor::{DType, Tensor};

use crate::{Optimizer, Weights};

const USUAL_INTERVAL: Duration = Duration::from_secs(60);

/// Epochs that are shorter than this don't each end with a checkpoint.
const SHORT_EPOCH: Duration = Duration::from_secs(1);

pub(super) struct Saver {
    pub path: PathBuf,
    interval: Duration,
    /// When the file was last loaded or saved.
    saved: Option<Instant>,
    /// Rank 0 keeps other runs from the file.
    _lock: Option<WriteLock>,
}

impl Saver {
    /// Loads the file, if it exists.
    pub fn open(
        path: PathBuf,
        interval: Option<Duration>,
        optimizer: &dyn Optimizer,
        weights: &Weights,
    ) -> Result<Saver> {
        let _lock = weights.ranks().is_first().then(|| WriteLock::take(&path)).transpose()?;
        let exists = weights.ranks().any("looks for a checkpoint", path.exists())?;
        if exists {
            weights.load(&path)?;
        }
        // The file's rate prevails, unless the user has since asked for another.
        let (name, rate) =
            (format!("fit/given_rate/{}", optimizer.name()), optimizer.initial_rate());
        let given = weights.training_state(&name, DType::F64, &[], rate)?;
        if given.get()?.item::<f64>()? != rate {
            optimizer.set_rate(weights, rate)?;
            given.set(Tensor::scalar(rate))?;
        }
        let interval = interval.unwrap_or(USUAL_INTERVAL);
        Ok(Saver { path, interval, saved: exists.then(Instant::now), _lock })
    }

    /// Whether the file holds some moment of this run.
    pub fn exists(&self) -> bool {
        self.saved.is_some()
    }

    /// The first is due at once, so that a path that can't be written costs only one step.
    pub fn is_due(&self, after_epoch: bool) -> bool {
        let interval = if after_epoch { self.interval.min(SHORT_EPOCH) } else { self.interval };
        self.saved.is_none_or(|saved| saved.elapsed() >= interval)
    }

    pub fn save(&mut self, weights: &Weights) -> Result<()> {
        weights.save(&self.path)?;
        self.saved = Some(Instant::now());
        Ok(())
    }
}
