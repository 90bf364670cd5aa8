//! Linear and logistic regression, on data that is drawn from known coefficients.
//!
//! `cargo run --release --example regression` must find the linear ones within 0.02, and the
//! logistic ones within 0.15.

use std::error::Error;

use seafan::prelude::*;

const ROWS: usize = 10_000;
/// Three slopes, and the intercept.
const TRUTH: [f32; 4] = [2.0, -1.0, 0.5, 0.75];

type Loss = for<'g> fn(Var<'g>, Var<'g>) -> Var<'g>;

fn main() -> Result<(), Box<dyn Error>> {
    // A score decides both targets: a noisy number, and a coin with the score as its log-odds.
    let (g, source) = (Graph::new(), Weights::seeded(1));
    let x = source.random().normal(&g, F32, [ROWS, 3]);
    let score = x.matmul(g.constant(Tensor::new([3, 1], &TRUTH[..3])?)) + TRUTH[3];
    let numbers = score + 0.3 * source.random().normal(&g, F32, [ROWS, 1]);
    let coins = source.random().uniform(&g, F32, [ROWS, 1]).less(score.sigmoid()).cast(F32);
    let [x, numbers, coins] = g.compile([], [x, numbers, coins]).on(Cpu::default())?.run([])?;

    let tasks: [(_, Loss, _, _); 2] = [
        ("linear", mse, numbers, 0.02),
        ("logistic", binary_cross_entropy_with_logits, coins, 0.15),
    ];
    println!("   truth: {TRUTH:.3?}");
    for (name, loss, targets, tolerance) in tasks {
        let found = regress(&x, &targets, loss)?;
        println!("{name:>8}: {found:.3?}");
        if !found.iter().zip(TRUTH).all(|(found, truth)| (found - truth).abs() <= tolerance) {
            return Err(format!("the {name} coefficients should be within {tolerance}").into());
        }
    }
    Ok(())
}

/// The slopes and the intercept that make `loss` least. Only the loss tells the two kinds apart.
fn regress(features: &Tensor, targets: &Tensor, loss: Loss) -> Result<Vec<f32>> {
    let weights = Weights::seeded(0);
    let line = Linear::new(&weights, 3, 1);

    let g = Graph::new();
    let x = g.input("x", F32, shape!["rows", 3]);
    let y = g.input("y", F32, shape!["rows", 1]);
    // Each step sees all the data, so the optimizer can take its rate from the curvature.
    let updates = BarzilaiBorwein::new(0.1).minimize(loss(line.forward(x), y), &weights);
    let mut step = g.compile([x, y], []).with(updates).on(Cpu::default())?;
    for _ in 0..30 {
        let [] = step.run([features, targets])?;
    }
    Ok([weights.get("weight")?.get()?.cast_to_vec(), weights.get("bias")?.get()?.cast_to_vec()]
        .concat())
}
