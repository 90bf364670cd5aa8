//! A convolution's results depend on their own terms alone, at sizes where a device may prefer a
//! method that mixes neighbouring pixels.

use std::ops::Range;

use seafan_graph::{Convolution, Var};
use seafan_tensor::DType::F32;
use seafan_tensor::Tensor;

use crate::compare::Tolerance;
use crate::trial::Trial;
use crate::values::Values;

const CHANNELS: usize = 32;
const SIDE: usize = 12;

/// An image whose columns are each multiplied by a `factor`.
fn image<'g>(trial: &mut Trial<'g>, values: Values, factor: impl Fn(usize) -> f32) -> Var<'g> {
    let factors = trial.g.constant(Tensor::from_fn([SIDE], factor).expect("it is small"));
    trial.input(F32, [3, CHANNELS, SIDE, SIDE], values) * factors
}

/// `inside` in these columns, and 1 in the others.
fn within(columns: Range<usize>, inside: f32) -> impl Fn(usize) -> f32 {
    move |column| if columns.contains(&column) { inside } else { 1.0 }
}

/// A convolution with a bias, and its gradients for the image and the filter.
fn roles<'g>(trial: &mut Trial<'g>, [x, dy]: [Var<'g>; 2], weights: Values) -> [Var<'g>; 3] {
    let filter = trial.leaf(F32, [CHANNELS, CHANNELS, 3, 3], weights);
    let y =
        x.conv(filter, &Convolution::new().padding(1)) + trial.leaf(F32, [CHANNELS, 1, 1], weights);
    let gradients = y.vjp(dy, &[x, filter]);
    trial.steps = 1;
    [y, gradients[0], gradients[1]]
}

pub fn whole_numbers_convolve_exactly(trial: &mut Trial<'_>) -> Tolerance {
    let (values, unit) = trial.in_turn(&[
        (Values::Whole(0, 1), 1.0),
        (Values::Whole(-9, 9), 1.0),
        (Values::Whole(-9, 9), 0.125),
    ]);
    let images = [(); 2].map(|()| image(trial, values, |_| unit));
    let results = roles(trial, images, values);
    trial.outputs.extend(results);
    Tolerance::Exact
}

pub fn windows_of_zeros_give_the_bias(trial: &mut Trial<'_>) -> Tolerance {
    // No tap joins the columns that are left of one image to those of the other.
    let images = [6..SIDE, 0..7].map(|zeros| image(trial, Values::UNIT, within(zeros, 0.0)));
    let [y, dx, dw] = roles(trial, images, Values::UNIT);
    trial.outputs.extend([y.slice(3, 7..), dx.slice(3, ..6), dw]);
    Tolerance::Exact
}

pub fn huge_neighbours_do_not_leak(trial: &mut Trial<'_>) -> Tolerance {
    // One image has a huge column, and the other has zeros wherever it would meet that.
    let [huge, hole] = [within(6..7, trial.pick(&[1e4, 3e6, 1e30])), within(5..8, 0.0)];
    let factors = if trial.in_turn(&[true, false]) { [huge, hole] } else { [hole, huge] };
    let images = factors.map(|factor| image(trial, Values::UNIT, factor));
    let [y, dx, dw] = roles(trial, images, Values::UNIT);
    trial.outputs.extend([y.slice(3, ..5), dx.slice(3, ..5), dw]);
    Tolerance::Terms(3 * SIDE * SIDE)
}

/// Some input channels are zeros but for one column, as after a ReLU, and meet only zeros there.
pub fn a_few_silent_channels_stay_exact(trial: &mut Trial<'_>) -> Tolerance {
    let (x, dy) =
        (image(trial, Values::UNIT, |_| 1.0), image(trial, Values::UNIT, within(5..7, 0.0)));
    let is_silent = (x.positions(1) % 5).equal(0) & x.positions(3).not_equal(6);
    let [.., dw] = roles(trial, [is_silent.select(0, x), dy], Values::UNIT);
    // A sum that isn't exactly zero counts for far more than the tolerance.
    trial.outputs.extend([dw, dw.equal(0).select(0, dw.full_like(1))]);
    Tolerance::Terms(3 * SIDE * SIDE)
}
