//! The loop over epochs and batches.

use std::sync::Arc;

use seafan_graph::{Result, State, refuse};
use seafan_tensor::{DType, Tensor};

use super::learner::score_all;
use super::progress::printer;
use super::recorder::Recorder;
use super::saver::Saver;
use super::stopping::Stopper;
use super::{Epoch, Fit, History, Learner, Progress, Scores};
use crate::{Batches, Optimizer, Role, Streamed, Weights};

pub(super) struct Run<'a, 'f> {
    fit: Fit<'f>,
    /// The loss and the metrics.
    names: Arc<[String]>,
    learner: &'a mut dyn Learner,
    optimizer: &'a dyn Optimizer,
    weights: &'a Weights,
    /// The path that the run's own state is filed under.
    place: Weights,
    saver: Option<Saver>,
    stopper: Option<Stopper>,
    recorder: Option<Recorder>,
    /// The sums of the scores so far in this epoch.
    sums: State,
    /// Whether an observer has asked to stop.
    must_stop: bool,
}

impl<'a, 'f> Run<'a, 'f> {
    /// Loads the checkpoint, if there is one.
    pub fn open(
        mut fit: Fit<'f>,
        names: Arc<[String]>,
        learner: &'a mut dyn Learner,
        optimizer: &'a dyn Optimizer,
        weights: &'a Weights,
    ) -> Result<Self> {
        let place = weights.at(&fit.name);
        let sums = place.training_state("fit/scores", DType::F64, &[1 + names.len()], 0)?;
        let open = |path| Saver::open(path, fit.checkpoint_every, optimizer, weights);
        let saver = fit.checkpoint.take().map(open).transpose()?;
        let (metric, sign) = &fit.watched;
        let watched = format!("{}{metric}", if *sign < 0.0 { "-" } else { "" });
        let open = |rule| Stopper::open(rule, &watched, learner.updated(), weights, &place);
        let stopper = fit.early_stopping.map(open).transpose()?;
        if !fit.quiet && weights.ranks().is_first() {
            let print = printer(fit.epochs);
            fit = fit.on_progress(print);
        }
        let is_recorded =
            weights.ranks().is_first() && (fit.record.is_some() || fit.curves.is_some());
        let recorder = is_recorded.then(|| Recorder::open(&fit)).transpose()?;
        let must_stop = false;
        Ok(Run {
            fit,
            names,
            learner,
            optimizer,
            weights,
            place,
            saver,
            stopper,
            recorder,
            sums,
            must_stop,
        })
    }

    /// Goes through what is left of the epochs.
    pub fn train(mut self) -> Result<History> {
        let mut epochs =
            self.fit.data.shuffled(self.fit.batch_size).epochs(self.fit.epochs, &self.place)?;
        let finished = epochs.finished();
        let earlier = Epoch::recall_all(finished, &self.names, &self.place)?;
        let mut history = History { epochs: earlier, ..History::default() };
        let resumed = self.saver.as_ref().is_some_and(Saver::exists);
        self.tell(Progress::Start { finished, resumed });

        loop {
            history.stopped_early =
                self.stopper.as_ref().map_or(Ok(false), Stopper::is_out_of_patience)?;
            let Some(batches) = epochs.next().filter(|_| !history.stopped_early) else { break };
            let number = batches.epoch() + 1;
            let Some(training) = self.take_steps(batches)? else {
                history.interrupted = true;
                break;
            };
            let epoch = self.finish_epoch(number, training)?;
            self.tell(Progress::Epoch(&epoch));
            history.epochs.push(epoch);
            self.recorder.iter_mut().for_each(|own| own.epoch(&history));
            if epochs.len() > 0 {
                self.save_if_due(true)?;
            }
        }

        // The checkpoint keeps the last weights, so that a longer run can go on from them.
        self.save()?;
        if let Some(stopper) = self.stopper.as_ref().filter(|_| !history.interrupted) {
            history.restored = stopper.restore()?;
        }
        self.recorder.iter_mut().for_each(|own| own.draw(&history));
        self.tell(Progress::End(&history));
        Ok(history)
    }

    /// Trains on the rest of an epoch, and gives its scores unless it was asked to stop first.
    fn take_steps(&mut self, mut batches: Batches<Streamed>) -> Result<Option<Scores>> {
        let (epoch, steps) =
            (batches.epoch() + 1, self.fit.data.len().div_ceil(self.fit.batch_size));
        let mut scores = Scores::from_sums(&self.names, &self.sums.get()?.cast_to_vec());
        let ranks = self.weights.ranks();
        while !ranks.any("asks whether to stop", self.must_stop)?
            && let is_lone = batches.has_lone_example_left()
            && let Some(batch) = batches.next()
        {
            let kept = if is_lone { self.statistics() } else { Vec::new() };
            let before = State::get_all(&kept)?;
            let step = steps - batches.len();
            let is_recorded = self.recorder.as_ref().is_some_and(|own| own.is_due(step));
            let rate =
                is_recorded.then(|| self.optimizer.scheduled_rate(self.weights)).transpose()?;
            let own = self.learner.train(&batch?)?;
            State::set_all(kept.into_iter().zip(before))?;
            let next = scores.with(&own, ranks)?;
            self.recorder
                .iter_mut()
                .for_each(|own| own.step([epoch, step], [&scores, &next], rate));
            scores = next;
            if scores.count() != 0.0 && !scores.loss().is_finite() {
                let loss = scores.loss();
                return self
                    .diverged(format!("the loss is {loss} in step {step} of epoch {epoch}"));
            }
            self.keep(&scores)?;
            self.tell(Progress::Step { epoch, step, steps, scores: &scores });
            // After the last step, the position is in the next epoch: this one must be recorded
            // before anything is saved.
            if batches.len() > 0 {
                self.save_if_due(false)?;
            }
        }
        Ok((batches.len() == 0).then_some(scores))
    }

    /// The float buffers that a step moves. One example would weigh in them as a whole batch does.
    fn statistics(&self) -> Vec<State> {
        let (updated, store) = (self.learner.updated(), self.weights.lock());
        let buffers = store.entries.values().filter(|entry| entry.role == Role::Buffer);
        let buffers = buffers.map(|entry| entry.state.clone());
        buffers.filter(|state| state.dtype().is_float() && updated.contains(state)).collect()
    }

    /// Validates, records the epoch, and lets early stopping and the plateau see it.
    fn finish_epoch(&mut self, number: usize, training: Scores) -> Result<Epoch> {
        self.keep(&Scores::none(&self.names))?;
        let validation = self.fit.validation.as_ref().map(|data| {
            score_all(&self.names, data, self.fit.batch_size, self.weights.ranks(), |batch| {
                self.learner.evaluate(batch)
            })
        });
        let (validation, rate) =
            (validation.transpose()?, self.optimizer.scheduled_rate(self.weights)?);
        if let Some(loss) = validation.as_ref().map(Scores::loss).filter(|loss| !loss.is_finite()) {
            return self.diverged(format!("the validation loss is {loss} after epoch {number}"));
        }
        let epoch = Epoch { number, training, validation, rate };
        epoch.record(&self.place)?;

        let (metric, sign) = &self.fit.watched;
        let score = sign * epoch.scores()[metric];
        if let Some(stopper) = &self.stopper {
            stopper.observe(number, score)?;
        }
        if let Some(plateau) = &self.fit.plateau {
            plateau.observe(score, self.optimizer, self.weights)?;
        }
        Ok(epoch)
    }

    fn keep(&self, scores: &Scores) -> Result<()> {
        self.sums.set(Tensor::new(self.sums.shape(), &scores.sums)?)
    }

    fn tell(&mut self, progress: Progress<'_>) {
        for observer in &mut self.fit.observers {
            self.must_stop |= observer(progress);
        }
    }

    fn save_if_due(&mut self, after_epoch: bool) -> Result<()> {
        let due = self.saver.as_ref().is_some_and(|saver| saver.is_due(after_epoch));
        if due { self.save() } else { Ok(()) }
    }

    /// Checks the state, for a finite loss can have an infinite gradient, and saves any checkpoint.
    fn save(&mut self) -> Result<()> {
        for state in self.learner.updated() {
            if !is_finite(&state.get()?) {
                return self.diverged(format!("`{}` has become NaN or infinite", state.name()));
            }
        }
        self.saver.as_mut().map_or(Ok(()), |saver| saver.save(self.weights))
    }

    fn diverged<T>(&self, what: String) -> Result<T> {
        let mut message = format!(
            "{what}: check the data for NaN and for its scale, try a lower rate, or find the cause with the watch for NaN"
        );
        if let Some(saver) = self.saver.as_ref().filter(|saver| saver.exists()) {
            message += &format!("\n  the last good checkpoint stays in {}", saver.path.display());
        }
        refuse!(Numerical, "{message}")
    }
}

fn is_finite(tensor: &Tensor) -> bool {
    match tensor.as_slice::<f32>() {
        Ok(floats) => floats.iter().fold(true, |all, own| all & own.is_finite()),
        Err(_) => tensor.scalars().all(|value| value.to_f64().is_finite()),
    }
}
