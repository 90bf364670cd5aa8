//! Solves, the decompositions that every device has, and Fourier transforms.

use seafan_graph::Var;
use seafan_tensor::DType;

use crate::compare::Tolerance;
use crate::trial::Trial;
use crate::values::Values;

pub fn solves_and_factors(trial: &mut Trial<'_>) -> Tolerance {
    let functions: [for<'g> fn(Var<'g>, Var<'g>) -> Var<'g>; _] = [
        |a, b| a.solve(b),
        |a, b| a.solve_lower(b) + a.t().solve_upper(b),
        |a, _| a.inverse(),
        |a, _| a.cholesky(),
        |a, _| a.determinant() + a.flip(1).log_determinant()[0] + a.log_determinant()[1],
        |a, _| {
            a.flip(1).lu()[1] + a.flip(1).lu()[2] + a.flip(1).lu()[0].cast(a.dtype()).unsqueeze(1)
        },
        |a, b| a.graph().concat(2, &[a, b * 0.1]).t().lu()[1],
        |a, b| a.qr()[0].matmul(a.graph().concat(2, &[a, b]).qr()[1]),
        |a, b| a.graph().concat(2, &[a, b]).least_squares(b),
        |a, b| a.graph().concat(2, &[a, b]).t().least_squares(a.graph().concat(2, &[b, a]).t()),
    ];
    let (dtype, count) = (trial.pick(&[DType::F32, DType::F64]), trial.rng.usize(1..4));
    let (side, columns) = (trial.pick(&[1, 2, 3, 4, 5, 9, 18]), trial.rng.usize(1..4));
    let [a, b] = [side, columns].map(|own| trial.operand(dtype, [count, side, own], Values::UNIT));
    let dominant = a / (2 * side) as f64 + trial.g.eye(dtype, side);
    trial.output_with_gradients(trial.in_turn(&functions)(dominant, b));
    Tolerance::Chained
}

pub fn fourier_transforms(trial: &mut Trial<'_>) -> Tolerance {
    let (dtype, len) = (trial.pick(&[DType::F32, DType::F64]), trial.pick(&[1, 2, 5, 16, 19, 36]));
    let (rows, window) = (trial.rng.usize(1..20), trial.g.hann_window(dtype, len) + 0.5);
    let x = trial.operand(dtype, [2, rows, len, 2], Values::UNIT);
    trial.output_with_gradients(match trial.in_turn(&[0, 1, 2, 3, 4]) {
        0 => x.fft([1, 2]),
        1 => x.ifft([0, 2]),
        2 => x.rfft([1, 2]),
        3 => x.irfft([1, 2], 2 * len - 1) + x.irfft(2, (2 * len - 2).max(1)).sum(..),
        _ => x.flatten(1).stft(window, len.div_ceil(3)).sin().istft(window, len.div_ceil(3), len),
    });
    Tolerance::Chained
}
