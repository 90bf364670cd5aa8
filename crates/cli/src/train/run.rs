//! A run of the library's loop, with the command's progress and its answer to Ctrl-C.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};
use seafan::nn::{EarlyStopping, Fit, History, Learner};
use seafan::prelude::{Optimizer, Weights};
use seafan::tensor::files::abandon_writes;
use serde_json::Value;

use super::report::Report;
use super::{Data, Keep, Train};

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

impl Train {
    /// Goes through what is left of the epochs, and gives the report of each and the history.
    pub(super) fn fit(
        &self,
        steps: &mut dyn Learner,
        (training, validation, batch): (&Data, Option<&Data>, usize),
        optimizer: &dyn Optimizer,
        weights: &Weights,
    ) -> Result<(Vec<Value>, History)> {
        // The first signal stops it after a step, and the second at once.
        ctrlc::set_handler(|| {
            if INTERRUPTED.swap(true, Ordering::Relaxed) {
                abandon_writes(|| std::process::exit(1));
            }
        })?;
        let path = self.checkpoint();
        let mut report = Report::new(self.epochs, weights.ranks().is_first());
        let fit = Fit::new(training)
            .batch_size(batch)
            .epochs(self.epochs)
            .checkpoint(&path)
            .checkpoint_every(self.checkpoint_every)
            .quiet()
            .on_progress(|progress| report.show(progress))
            .stop_when(|_| INTERRUPTED.load(Ordering::Relaxed));
        let fit = validation.iter().fold(fit, |fit, data| fit.validation(data));
        let fit = self.curves.iter().fold(self.record.iter().fold(fit, Fit::record), Fit::curves);
        // With endless patience it never stops early, but ends with the best epoch's weights.
        let keeps_best = self.keep == Keep::Best && validation.is_some() && self.epochs > 1;
        let fit =
            if keeps_best { fit.early_stopping(EarlyStopping::after(usize::MAX)) } else { fit };
        let history = fit.run_with(steps, optimizer, weights).context("no model was written")?;
        let path = path.display();
        ensure!(
            !history.interrupted,
            "interrupted. Run the same command again to resume from {path}"
        );
        Ok((report.epochs, history))
    }
}
