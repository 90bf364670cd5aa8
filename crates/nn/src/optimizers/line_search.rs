//! A search along a line for a point that meets the strong Wolfe conditions.

use seafan_graph::Result;

/// The loss must fall by this share of what the first slope promises, and the slope must flatten to
/// the second share of it.
const DECREASE: f64 = 1e-4;
const FLATTENING: f64 = 0.9;

const MOST_TRIALS: usize = 30;

/// All parameters as one vector, with the loss and the gradient there.
pub(super) struct Point {
    pub place: Vec<f64>,
    pub loss: f64,
    pub gradient: Vec<f64>,
}

impl Point {
    pub fn is_finite(&self) -> bool {
        self.loss.is_finite() && self.gradient.iter().all(|own| own.is_finite())
    }
}

pub(super) fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// A multiple of the direction, with the loss and its slope there.
#[derive(Clone, Copy)]
struct Trial {
    length: f64,
    loss: f64,
    slope: f64,
}

/// Such a point, or else the lowest that it met, if that is below the start. It goes further out
/// until two trials enclose a minimum, and then narrows those. A loss that isn't finite is too far.
pub(super) fn search(
    start: &Point,
    direction: &[f64],
    evaluate: &mut dyn FnMut(Vec<f64>) -> Result<Point>,
) -> Result<Option<Point>> {
    let first = Trial { length: 0.0, loss: start.loss, slope: dot(&start.gradient, direction) };
    let (mut low, mut high, mut best, mut length) = (first, None::<Trial>, None, 1.0);
    for _ in (0..MOST_TRIALS).take_while(|_| first.slope < 0.0) {
        let point = evaluate(
            start.place.iter().zip(direction).map(|(own, by)| own + length * by).collect(),
        )?;
        let trial = Trial { length, loss: point.loss, slope: dot(&point.gradient, direction) };
        let is_lower =
            trial.loss < low.loss && trial.loss <= first.loss + DECREASE * length * first.slope;
        if !(is_lower && point.is_finite()) {
            high = Some(trial);
        } else if trial.slope.abs() <= -FLATTENING * first.slope {
            return Ok(Some(point));
        } else {
            if trial.slope * high.map_or(1.0, |high| high.length - length) >= 0.0 {
                high = Some(low);
            }
            (low, best) = (trial, Some(point));
        }
        length = high.map_or(4.0 * length, |high| between(low, high));
    }
    Ok(best)
}

/// The minimum of the cubic that fits both trials, kept a tenth of the way from each.
fn between(a: Trial, b: Trial) -> f64 {
    let width = b.length - a.length;
    let bend = a.slope + b.slope - 3.0 * (b.loss - a.loss) / width;
    let root = (bend * bend - a.slope * b.slope).sqrt().copysign(width);
    let share = 1.0 - (b.slope + root - bend) / (b.slope - a.slope + 2.0 * root);
    a.length + width * if share.is_nan() { 0.25 } else { share.clamp(0.1, 0.9) }
}
