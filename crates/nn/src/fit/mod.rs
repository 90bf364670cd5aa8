//! A training loop, for those who want none of their own.

#[cfg(feature = "curves")]
mod curves;
mod events;
mod history;
mod learner;
mod objective;
mod progress;
mod recorder;
mod run;
mod saver;
mod stopping;

use std::path::PathBuf;
use std::time::Duration;

pub use history::{Epoch, History, Scores};
pub use learner::Learner;
pub use objective::Objective;
pub use progress::Progress;
use seafan_graph::{Check, Device, Result, ensure};
pub use stopping::EarlyStopping;

use crate::checks::invalid;
use crate::{Dataset, Form, Optimizer, Plateau, Streamed, Weights};

/// A run of training: the data, how long to go on, and what to do along the way.
///
/// All that it needs in order to resume is state among the weights. With a
/// [checkpoint](Fit::checkpoint), a run that is killed and started again ends with the same weights
/// and history as an unbroken one.
#[must_use = "call `run` to train"]
pub struct Fit<'a> {
    data: Dataset<Streamed>,
    validation: Option<Dataset<Streamed>>,
    name: String,
    epochs: usize,
    batch_size: usize,
    /// The score that tells a better epoch from a worse, and the sign that makes lower better.
    watched: (String, f64),
    early_stopping: Option<EarlyStopping>,
    plateau: Option<Plateau>,
    checkpoint: Option<PathBuf>,
    checkpoint_every: Option<Duration>,
    record: Option<PathBuf>,
    curves: Option<PathBuf>,
    quiet: bool,
    /// Each says whether to stop.
    observers: Vec<Box<Observer<'a>>>,
}

type Observer<'a> = dyn FnMut(Progress<'_>) -> bool + 'a;

impl<'a> Fit<'a> {
    /// One shuffled pass over `data`, in batches of 32. It has a tensor for each input, in order.
    pub fn new(data: &Dataset<impl Form>) -> Self {
        Fit {
            data: data.streamed(),
            validation: None,
            name: String::new(),
            epochs: 1,
            batch_size: 32,
            watched: (history::LOSS.into(), 1.0),
            early_stopping: None,
            plateau: None,
            checkpoint: None,
            checkpoint_every: None,
            record: None,
            curves: None,
            quiet: false,
            observers: Vec::new(),
        }
    }

    setters! {
        /// Gives the run a position, a history and early stopping of its own, for a second phase of
        /// training on the same weights.
        fn named(self, name: &str) => self.name = name.into();
        /// Trains until there have been so many epochs, counting those of earlier runs of this
        /// name.
        fn epochs(self, epochs: usize) => self.epochs = epochs;
        /// The examples in each batch. The last of an epoch may have fewer. If it has just one,
        /// that trains the parameters, but moves no running statistics.
        fn batch_size(self, batch_size: usize) => self.batch_size = batch_size;
        /// Scores these examples after each epoch, in evaluation mode.
        fn validation(self, data: &Dataset<impl Form>) => self.validation = Some(data.streamed());
        /// Early stopping and plateaus go by this metric, which should fall, and not by the loss.
        /// They take it from the validation data, if there is any.
        fn watch_lowest(self, metric: &str) => self.watched = (metric.into(), 1.0);
        /// [`Fit::watch_lowest`] for a metric that should rise.
        fn watch_highest(self, metric: &str) => self.watched = (metric.into(), -1.0);
        /// Stops when the epochs no longer improve, and ends with the weights of the best.
        fn early_stopping(self, rule: EarlyStopping) => self.early_stopping = Some(rule);
        /// Lowers the learning rate when the epochs no longer improve.
        fn reduce_on_plateau(self, rule: Plateau) => self.plateau = Some(rule);
        /// Resumes from this file if it exists, and saves to it: after the first step, once a
        /// minute, after each epoch (at most once a second) and at the end. What is saved is always
        /// finite. It is an error if another run is using the file. If the optimizer was made with
        /// another rate than before, the run goes on at that rate.
        fn checkpoint(self, path: impl Into<PathBuf>) => self.checkpoint = Some(path.into());
        /// The longest time between checkpoints, in place of a minute.
        fn checkpoint_every(self, interval: Duration) => self.checkpoint_every = Some(interval);
        /// Writes the losses, the metrics and the rate into this folder as it goes, for TensorBoard.
        /// What a run that was killed wrote after its last checkpoint is marked as void.
        fn record(self, folder: impl Into<PathBuf>) => self.record = Some(folder.into());
        /// Draws those as an SVG file, after each epoch (at most once a second) and at the end.
        #[cfg(feature = "curves")]
        fn curves(self, path: impl Into<PathBuf>) => self.curves = Some(path.into());
        /// Prints nothing. Otherwise there is a line on standard error for each epoch, and one each
        /// ten seconds within it.
        fn quiet(self) => self.quiet = true;
        /// Like [`Fit::on_progress`], but once `test` holds, the run saves its checkpoint and
        /// returns. The weights stay those of the last step, and another run goes on from there.
        fn stop_when(self, test: impl FnMut(Progress<'_>) -> bool + 'a)
            => self.observers.push(Box::new(test));
    }

    /// Calls `observe` at the start, after each step and epoch, and at the end.
    pub fn on_progress(self, mut observe: impl FnMut(Progress<'_>) + 'a) -> Self {
        self.stop_when(move |progress| {
            observe(progress);
            false
        })
    }

    /// Compiles `objective` for the device, and trains the parameters under the path of `weights`.
    ///
    /// A loss or a weight that turns NaN or infinite is an error. The weights in memory are then
    /// those of the step that failed, and the checkpoint is the last good one.
    #[track_caller]
    pub fn run(
        self,
        objective: &Objective<'_>,
        optimizer: &dyn Optimizer,
        weights: &Weights,
        device: &dyn Device,
    ) -> Result<History> {
        self.run_with(&mut objective.learner(optimizer, weights, device)?, optimizer, weights)
    }

    /// [`Fit::run`] with steps of your own, which train `weights` with `optimizer`.
    pub fn run_with(
        self,
        learner: &mut dyn Learner,
        optimizer: &dyn Optimizer,
        weights: &Weights,
    ) -> Result<History> {
        let names = [vec![history::LOSS.into()], learner.metrics()].concat();
        self.check(&names).map_err(invalid)?;
        run::Run::open(self, names.into(), learner, optimizer, weights)?.train()
    }

    /// Finds now what would otherwise show only after an epoch, or never.
    fn check(&self, names: &[String]) -> Check<()> {
        ensure!(!self.data.is_empty(), "there are no examples to train on");
        if let Some(validation) = &self.validation {
            let kinds = |data: &Dataset<Streamed>| -> Vec<_> {
                data.types().iter().map(|own| (own.dtype, own.rank())).collect()
            };
            let (own, others) = (kinds(validation), kinds(&self.data));
            ensure!(!validation.is_empty(), "there are no examples to validate on");
            ensure!(
                own == others,
                "the validation data has the types and ranks {own:?}, and the training data {others:?}"
            );
        }
        let watched = &self.watched.0;
        ensure!(names.contains(watched), "there is no `{watched}` to watch among {names:?}");
        ensure!(
            self.checkpoint.is_some() || self.checkpoint_every.is_none(),
            "`checkpoint_every` needs a `checkpoint`"
        );
        self.early_stopping.iter().try_for_each(EarlyStopping::check)?;
        self.plateau.iter().try_for_each(Plateau::check)
    }
}
