//! Scores, and their record over a run.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Index;
use std::sync::Arc;

use seafan_graph::{Exchange, Ranks, Result, State, ensure};
use seafan_tensor::{DType, Tensor};

use crate::Weights;

pub(super) const LOSS: &str = "loss";

/// An epoch's row among the weights is called this and its number.
const ROW: &str = "fit/history/";

/// The means of the loss and of each metric over some examples. `scores["accuracy"]` gives one,
/// and panics if there is none of that name.
#[derive(Clone, Debug, PartialEq)]
pub struct Scores {
    /// The loss comes first.
    names: Arc<[String]>,
    /// The number of examples, and then the sum for each name.
    pub(super) sums: Vec<f64>,
    means: Vec<f64>,
}

impl Scores {
    pub(super) fn none(names: &Arc<[String]>) -> Scores {
        Scores::from_sums(names, &vec![0.0; 1 + names.len()])
    }

    pub(super) fn from_sums(names: &Arc<[String]>, sums: &[f64]) -> Scores {
        let means = sums[1..].iter().map(|sum| sum / sums[0]).collect();
        Scores { names: names.clone(), sums: sums.into(), means }
    }

    /// These and one more batch. Each rank has the numbers of its share, as a
    /// [`Learner`](super::Learner) gives them.
    pub(super) fn with(&self, batch: &[f64], ranks: &Ranks) -> Result<Scores> {
        let (names, fits) = (&self.names, batch.len() == self.sums.len());
        ensure!(fits, Argument, "{batch:?} is not a count and each of {names:?}");
        // The mean over no examples is NaN, and must add nothing.
        let count = batch[0];
        let terms = batch[1..].iter().map(|mean| if count == 0.0 { 0.0 } else { mean * count });
        let own = Tensor::new([batch.len()], Vec::from_iter([count].into_iter().chain(terms)))?;
        let all =
            ranks.exchange(Exchange::Sum, "sums the scores of a batch", own)?.cast_to_vec::<f64>();
        let sums: Vec<f64> = self.sums.iter().zip(all).map(|(old, new)| old + new).collect();
        Ok(Scores::from_sums(&self.names, &sums))
    }

    /// Those of the batches that these have and the `earlier` ones lack.
    pub(super) fn since(&self, earlier: &Scores) -> Scores {
        let sums = self.sums.iter().zip(&earlier.sums).map(|(now, then)| now - then);
        Scores::from_sums(&self.names, &Vec::from_iter(sums))
    }

    /// The number of examples, or of whatever the objective is [counting](super::Objective::counting).
    pub fn count(&self) -> f64 {
        self.sums[0]
    }

    /// The mean loss.
    pub fn loss(&self) -> f64 {
        self.means[0]
    }

    /// The mean of one metric, or of `"loss"`.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.find(name).copied()
    }

    /// Each name with its mean, starting with the loss.
    pub fn iter(&self) -> impl Iterator<Item = (&str, f64)> {
        self.names.iter().map(String::as_str).zip(self.means.iter().copied())
    }

    fn find(&self, name: &str) -> Option<&f64> {
        self.names.iter().position(|own| own == name).map(|index| &self.means[index])
    }
}

impl Index<&str> for Scores {
    type Output = f64;

    fn index(&self, name: &str) -> &f64 {
        self.find(name).unwrap_or_else(|| panic!("there is no `{name}` among {:?}", self.names))
    }
}

impl fmt::Display for Scores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each = self.iter().map(|(name, mean)| match mean.abs() {
            0.0 | 1e-2..1e5 => format!("{name} {mean:.4}"),
            _ => format!("{name} {mean:.3e}"),
        });
        f.write_str(&each.collect::<Vec<_>>().join("  "))
    }
}

/// How one epoch went.
#[derive(Clone, Debug, PartialEq)]
pub struct Epoch {
    /// Its number, from 1.
    pub number: usize,
    /// The means over its steps, each from before that step's update.
    pub training: Scores,
    /// The means over the validation data at its end.
    pub validation: Option<Scores>,
    /// The learning rate at its end, with the schedules and before any plateau lowered it.
    pub rate: f64,
}

impl Epoch {
    /// The scores on the validation data, or else those of training.
    pub fn scores(&self) -> &Scores {
        self.validation.as_ref().unwrap_or(&self.training)
    }

    /// Its row among the weights: the rate, the sums of training, and those of validation.
    fn state(number: usize, names: &[String], weights: &Weights) -> Result<State> {
        let width = 1 + 2 * (1 + names.len());
        weights.training_state(&format!("{ROW}{number}"), DType::F64, &[width], 0)
    }

    pub(super) fn record(&self, weights: &Weights) -> Result<()> {
        let none = Scores::none(&self.training.names);
        let validation = self.validation.as_ref().unwrap_or(&none);
        let row = [&[self.rate][..], &self.training.sums, &validation.sums].concat();
        Epoch::state(self.number, &none.names, weights)?.set(Tensor::new([row.len()], row)?)
    }

    /// Those of the first `count` that were recorded. Some other loop may have run the rest.
    pub(super) fn recall_all(
        count: usize,
        names: &Arc<[String]>,
        weights: &Weights,
    ) -> Result<Vec<Epoch>> {
        let prefix = weights.training_name(ROW);
        let number = |name: &String| name.strip_prefix(&prefix)?.parse().ok();
        let numbers: BTreeSet<usize> = weights.lock().entries.keys().filter_map(number).collect();
        let recall = |&number| Epoch::recall(number, names, weights).transpose();
        numbers.range(..=count).filter_map(recall).collect()
    }

    fn recall(number: usize, names: &Arc<[String]>, weights: &Weights) -> Result<Option<Epoch>> {
        let row = Epoch::state(number, names, weights)?.get()?.cast_to_vec::<f64>();
        let halves = row[1..].chunks(1 + names.len()).map(|sums| Scores::from_sums(names, sums));
        let mut halves = halves.map(|scores| (scores.count() != 0.0).then_some(scores));
        let (training, validation) = (halves.next().flatten(), halves.next().flatten());
        Ok(training.map(|training| Epoch { number, training, validation, rate: row[0] }))
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.training)?;
        self.validation.iter().try_for_each(|scores| write!(f, "  |  validation {scores}"))
    }
}

/// How a run went. It prints a line for each epoch, and one for how the run ended.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct History {
    /// Each finished epoch, with those of the runs that it resumed.
    pub epochs: Vec<Epoch>,
    /// The number of the epoch whose weights early stopping brought back.
    pub restored: Option<usize>,
    /// Whether early stopping ran out of patience.
    pub stopped_early: bool,
    /// Whether [`Fit::stop_when`](super::Fit::stop_when) left some of the run undone.
    pub interrupted: bool,
}

impl History {
    /// The epoch that the run ended on: the one that was restored, or else the last.
    pub fn result(&self) -> Option<&Epoch> {
        self.epochs.iter().rfind(|epoch| self.restored.is_none_or(|number| number == epoch.number))
    }

    pub(super) fn ending(&self) -> String {
        let ending = match (self.interrupted, self.stopped_early) {
            (true, _) => "interrupted",
            (_, true) => "stopped early",
            _ => "finished",
        };
        self.restored
            .map_or(ending.into(), |best| format!("{ending}, with the weights of epoch {best}"))
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for epoch in &self.epochs {
            writeln!(f, "epoch {}  {epoch}", epoch.number)?;
        }
        f.write_str(&self.ending())
    }
}
