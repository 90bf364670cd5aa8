//! What a run tells of itself.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::{Epoch, History, Scores};

/// Within an epoch, lines are this far apart.
const PAUSE: Duration = Duration::from_secs(10);

/// Where a run has got to. See [`Fit::on_progress`](super::Fit::on_progress).
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Progress<'a> {
    /// It is about to train, and has loaded its checkpoint.
    Start {
        /// The epochs that earlier runs finished.
        finished: usize,
        /// Whether it found a checkpoint.
        resumed: bool,
    },
    /// It has trained on a batch.
    Step {
        /// The epoch, from 1.
        epoch: usize,
        /// The number of the batch in that epoch, from 1.
        step: usize,
        /// The batches in an epoch.
        steps: usize,
        /// The means over the epoch so far.
        scores: &'a Scores,
    },
    /// It has finished an epoch.
    Epoch(&'a Epoch),
    /// It is about to return.
    End(&'a History),
}

/// Plain lines on standard error. Training goes on if nobody reads them.
pub(super) fn printer(epochs: usize) -> impl FnMut(Progress<'_>) {
    let (mut began, mut printed) = (Instant::now(), Instant::now());
    move |progress| {
        let line = match progress {
            Progress::Start { finished, resumed } if resumed || finished > 0 => {
                format!("resuming with {finished} of {epochs} epochs done")
            }
            Progress::Step { epoch, step, steps, scores } if printed.elapsed() >= PAUSE => {
                format!("epoch {epoch}/{epochs}  step {step}/{steps}  {scores}")
            }
            Progress::Epoch(epoch) => {
                let seconds = std::mem::replace(&mut began, Instant::now()).elapsed().as_secs_f64();
                format!("epoch {}/{epochs}  {epoch}  |  {seconds:.1} s", epoch.number)
            }
            Progress::End(history) if history.restored.is_some() => history.ending(),
            _ => return,
        };
        let _ = writeln!(io::stderr(), "{line}");
        printed = Instant::now();
    }
}
