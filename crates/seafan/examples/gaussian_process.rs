//! Fits a Gaussian process: the marginal likelihood is computed through a Cholesky factor, and L-BFGS
//! follows its gradient to the kernel's parameters.
//!
//! `cargo run --release --features linalg --example gaussian_process` draws 400 points from a known
//! process. It must find the length scale and the noise within 15%, and predict 100 other points with
//! an error of at most 1.3 times the noise.

use seafan::prelude::*;

const SEEN: usize = 400;
const UNSEEN: usize = 100;
const NAMES: [&str; 3] = ["amplitude", "length", "noise"];
const TRUTH: [f64; 3] = [1.5, 0.8, 0.2];

/// The covariance of the noiseless values at two lists of places.
fn kernel<'g>(a: Var<'g>, b: Var<'g>, [amplitude, length, _]: [Var<'g>; 3]) -> Var<'g> {
    amplitude.square() * (((a.unsqueeze(1) - b) / length).square() * -0.5).exp()
}

/// The Cholesky factor of the covariance of what is observed at `x`.
fn factor<'g>(x: Var<'g>, parameters: [Var<'g>; 3]) -> Var<'g> {
    (kernel(x, x, parameters) + x.graph().eye(F64, x.dim(0)) * parameters[2].square()).cholesky()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (weights, g) = (Weights::seeded(3).with_dtype(F64), Graph::new());
    let places = weights.random().uniform(&g, F64, [SEEN + UNSEEN]) * 40;
    let white = weights.random().normal(&g, F64, [SEEN + UNSEEN]);
    let values = factor(places, TRUTH.map(|own| g.scalar(F64, own))).matmul(white);
    let drawn: [Tensor; 2] = g.compile([], [places, values]).on(Cpu::default())?.run([])?;
    let [(x, new_x), (y, new_y)] = drawn
        .map(|all| g.constant(all))
        .map(|all| (all.slice(0, ..SEEN as isize), all.slice(0, SEEN as isize..)));

    // The parameters must be positive, so it is their logarithms that train.
    let parameters =
        NAMES.map(|name| weights.parameter(name, [], Init::Constant(0.0)).var(&g).exp());
    let lower = factor(x, parameters);
    let whitened = lower.solve_lower(y);
    let surprise = whitened.square().mean(..) * 0.5 + lower.diagonal().log().mean(..);
    let found = Lbfgs::new().minimize(surprise, [], &weights, Cpu::default())?;

    let predicted = kernel(new_x, x, parameters).matmul(lower.t().solve_upper(whitened));
    let results =
        g.concat(0, &[g.stack(0, &parameters), mse(predicted, new_y).sqrt().unsqueeze(0)]);
    let [results] = g.compile([], [results]).on(Cpu::default())?.run([])?;
    let results = results.to_vec::<f64>()?;
    println!(
        "after {} steps, {NAMES:?} are {:.3?}. The truth is {TRUTH:?}",
        found.iterations,
        &results[..3]
    );
    println!("the error on new points is {:.3}", results[3]);
    let is_near = (1..3).all(|at| (results[at] / TRUTH[at] - 1.0).abs() < 0.15);
    if is_near && results[3] < 1.3 * TRUTH[2] { Ok(()) } else { Err("it missed its goal".into()) }
}
