//! A network that solves a differential equation with no data: `u'' + π² u = 0` on `[0, 1]`, from
//! `u(0) = 0` and `u'(0) = π`. The loss holds the network's second derivative, and training
//! differentiates that again. The result is within 0.001 of `sin πt` everywhere.

use std::f64::consts::PI;

use seafan::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let weights = Weights::seeded(1);
    let sizes = [(1, 32), (32, 32), (32, 1)];
    let [first, second, last] =
        [0, 1, 2].map(|at| Linear::new(&weights.at(at), sizes[at].0, sizes[at].1));

    let g = Graph::new();
    let t = g.input("t", F32, shape!["points", 1]);
    let network = last.forward(second.forward(first.forward(t).tanh()).tanh());
    // This form meets the initial conditions, whatever the network is.
    let u = PI * t + t * t * network;

    // Each point's value depends on that point alone, so one tangent gives all their slopes.
    let along = [(t, t.full_like(1))];
    let curvature = u.jvp(&along).jvp(&along);
    let loss = (curvature + PI * PI * u).square().mean(..);

    let grid = |count: usize| Tensor::from_fn([count, 1], |at| at as f32 / (count - 1) as f32);
    let found =
        Lbfgs::new().iterations(300).minimize(loss, [(t, &grid(64)?)], &weights, Cpu::default())?;
    println!("after {} steps of L-BFGS, the residual is {:.2e}", found.iterations, found.loss);

    let error = (u - (PI * t).sin()).abs().max(..);
    let [error] = g.compile([t], [error]).on(Cpu::default())?.run([&grid(1000)?])?;
    let error = error.item::<f32>()?;
    println!("the greatest error is {error:.5}");
    if error < 0.001 { Ok(()) } else { Err("it should be below 0.001".into()) }
}
