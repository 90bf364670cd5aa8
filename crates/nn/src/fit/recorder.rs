//! The record of a run: TensorBoard's events, and the curves.

use std::io::{self, Write};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use seafan_graph::{Error, Result};

use super::events::Events;
use super::{Fit, History, Scores};

/// A point is the mean of as many steps as gives an epoch this many, but of no more steps than this.
const POINTS: usize = 50;

const BETWEEN_DRAWINGS: Duration = Duration::from_secs(1);

/// The scores of some steps.
#[cfg_attr(not(feature = "curves"), allow(dead_code))]
pub(super) struct Point {
    /// How many epochs had gone by after them.
    pub time: f64,
    pub scores: Scores,
    /// That of the last.
    pub rate: f64,
}

pub(super) struct Recorder {
    events: Option<Events>,
    curves: Option<PathBuf>,
    /// The steps of an epoch.
    steps: usize,
    points: Vec<Point>,
    /// The epoch's scores at the last point, if it has had one.
    marked: Option<Scores>,
    has_started: bool,
    drawn: Instant,
}

impl Recorder {
    /// It writes at once, so that a bad path costs no training.
    pub fn open(fit: &Fit<'_>) -> Result<Recorder> {
        let create = |folder: &PathBuf| Events::create(folder).map_err(Error::writing(folder));
        let recorder = Recorder {
            events: fit.record.as_ref().map(create).transpose()?,
            curves: fit.curves.clone(),
            steps: fit.data.len().div_ceil(fit.batch_size.max(1)),
            points: Vec::new(),
            marked: None,
            has_started: false,
            drawn: Instant::now(),
        };
        recorder.write_curves(&History::default()).map(|()| recorder)
    }

    /// Whether a point ends with this step of an epoch.
    pub fn is_due(&self, step: usize) -> bool {
        step == self.steps || step.is_multiple_of(self.steps.div_ceil(POINTS).min(POINTS))
    }

    /// Takes the epoch's scores before a step and after it, and its rate if a point [is due](Self::is_due).
    pub fn step(
        &mut self,
        [epoch, step]: [usize; 2],
        [before, after]: [&Scores; 2],
        rate: Option<f64>,
    ) {
        let number = (epoch - 1) * self.steps + step;
        if !std::mem::replace(&mut self.has_started, true) {
            self.write(|events| events.start_at(number));
        }
        let marked = self.marked.get_or_insert_with(|| before.clone());
        let Some(rate) = rate else { return };
        let scores = after.since(&std::mem::replace(marked, after.clone()));
        self.write(|events| {
            events.scalars(number, named("step", &scores).chain([("step/rate".into(), rate)]))
        });
        let time = number as f64 / self.steps as f64;
        self.points.extend(self.curves.is_some().then_some(Point { time, scores, rate }));
    }

    /// Takes the history, which an epoch has just joined.
    pub fn epoch(&mut self, history: &History) {
        let Some(epoch) = history.epochs.last() else { return };
        let validation = epoch.validation.iter().flat_map(|scores| named("validation", scores));
        let (number, all) =
            (epoch.number * self.steps, named("training", &epoch.training).chain(validation));
        self.write(|events| events.scalars(number, all));
        self.marked = None;
        if self.drawn.elapsed() >= BETWEEN_DRAWINGS {
            self.draw(history);
        }
    }

    pub fn draw(&mut self, history: &History) {
        if let Err(error) = self.write_curves(history) {
            self.curves = give_up(error);
        }
        self.drawn = Instant::now();
    }

    #[cfg_attr(not(feature = "curves"), allow(unused_variables))]
    fn write_curves(&self, history: &History) -> Result<()> {
        #[cfg(feature = "curves")]
        self.curves.iter().try_for_each(|path| super::curves::draw(path, history, &self.points))?;
        Ok(())
    }

    fn write(&mut self, write: impl FnOnce(&mut Events) -> io::Result<()>) {
        if let Some(Err(error)) = self.events.as_mut().map(write) {
            self.events = give_up(error.into());
        }
    }
}

fn named<'a>(prefix: &'a str, scores: &'a Scores) -> impl Iterator<Item = (String, f64)> + 'a {
    scores.iter().map(move |(name, mean)| (format!("{prefix}/{name}"), mean))
}

/// The training is worth more than its record, so it goes on.
fn give_up<T>(error: Error) -> Option<T> {
    _ = writeln!(io::stderr(), "warning: the record of this run ends here: {error}");
    None
}
