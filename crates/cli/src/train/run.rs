//! The loop over epochs and batches.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail, ensure};
use seafan::onnx::{Score, Step, Task};
use seafan::prelude::Weights;
use serde_json::Value;

use super::checkpoint::Checkpoint;
use super::report::Progress;
use crate::output::say;

/// Epochs that are shorter than this don't each end with a checkpoint.
const SHORT_EPOCH: Duration = Duration::from_secs(1);

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Run {
    pub training: Task,
    pub step: Step,
    pub validation: Option<(Task, Step)>,
    pub checkpoint: Checkpoint,
    pub epochs: usize,
    /// The longest time between checkpoints.
    pub interval: Duration,
}

impl Run {
    /// Goes through what is left of the epochs, and gives the report of each.
    pub fn train(&mut self, weights: &Weights) -> Result<Vec<Value>> {
        let batches = self.training.data().shuffled(self.training.batch_size());
        let epochs = batches.epochs(self.epochs, weights)?;
        self.announce_resuming(weights)?;
        // The first signal stops it after a step, and the second at once.
        ctrlc::set_handler(|| {
            if INTERRUPTED.swap(true, Ordering::Relaxed) {
                std::process::exit(1);
            }
        })?;
        let (mut score, mut saved, mut reports) =
            (self.checkpoint.score()?, Instant::now(), vec![]);
        for mut epoch in epochs {
            let number = epoch.epoch() + 1;
            let all = self.training.data().len().div_ceil(self.training.batch_size());
            let progress = Progress::start(number, self.epochs, all - epoch.len(), all);
            while let Some(batch) = epoch.next() {
                let own = self.step.run(&batch)?;
                if !own.total.is_finite() {
                    let step = all - epoch.len();
                    let what =
                        format!("the loss is {} in step {step} of epoch {number}", own.loss());
                    return Err(self.diverged(&what));
                }
                score += own;
                progress.step(score);
                // After the last step comes the epoch's own checkpoint.
                if epoch.len() > 0 {
                    self.pause(score, &mut saved, self.interval)?;
                }
            }
            reports.push(progress.finish(std::mem::take(&mut score), self.validate()?));
            if number < self.epochs {
                let first = if self.checkpoint.exists { SHORT_EPOCH } else { Duration::ZERO };
                self.pause(score, &mut saved, self.interval.min(first))?;
            }
        }
        self.check_finite()?;
        Ok(reports)
    }

    fn announce_resuming(&self, weights: &Weights) -> Result<()> {
        if self.checkpoint.exists {
            let position = weights.get("training/position")?.get()?.to_vec::<u64>();
            let (done, taken, path) = (position[0], position[1], self.checkpoint.path.display());
            ensure!(
                (done, taken) <= (self.epochs as u64, 0),
                "{path} is in epoch {}, past --epochs: ask for more, or pass --restart to replace it",
                done + 1
            );
            say(&format!("Resuming from {path}, at example {taken} of epoch {}", done + 1));
        }
        Ok(())
    }

    fn validate(&mut self) -> Result<Option<Score>> {
        let Some((task, step)) = &mut self.validation else { return Ok(None) };
        let mut score = Score::default();
        for batch in task.data().batches(task.batch_size())? {
            score += step.run(&batch)?;
        }
        Ok(Some(score))
    }

    /// Saves a checkpoint if the last is `age` old, or saves one and stops if it was told to.
    fn pause(&mut self, score: Score, saved: &mut Instant, age: Duration) -> Result<()> {
        let interrupted = INTERRUPTED.load(Ordering::Relaxed);
        if interrupted || saved.elapsed() >= age {
            self.check_finite()?;
            self.checkpoint.save(score)?;
            *saved = Instant::now();
        }
        let path = self.checkpoint.path.display();
        ensure!(!interrupted, "interrupted. Run the same command again to resume from {path}");
        Ok(())
    }

    /// A step with a finite loss can still have an infinite gradient.
    fn check_finite(&self) -> Result<()> {
        for (state, _) in self.step.program().function().updates() {
            if !state.get()?.scalars().all(|value| value.to_f64().is_finite()) {
                bail!(self.diverged(&format!("`{}` has become NaN or infinite", state.name())));
            }
        }
        Ok(())
    }

    fn diverged(&self, what: &str) -> Error {
        let advice = "Check the data for NaN and for its scale, or try a lower --lr";
        match self.checkpoint.exists {
            true => anyhow!(
                "{what}, so no model was written. The last good checkpoint stays in {}.\n\
                 {advice} with --restart",
                self.checkpoint.path.display()
            ),
            false => anyhow!("{what}, so no model was written.\n{advice}"),
        }
    }
}
