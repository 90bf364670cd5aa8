//! Define-by-run: a layer is applied again and again until its state settles, which ordinary Rust
//! decides by reading it. So each step has a graph of its own depth, and gradients flow through
//! all of it. The network learns which points lie in a circle, and gets over 95% of new ones right.

use seafan::prelude::*;

struct Settling {
    input: Linear,
    cell: Linear,
    head: Linear,
}

impl Settling {
    /// The logits, and the number of rounds that they took.
    fn forward<'g>(&self, points: Var<'g>) -> Result<(Var<'g>, usize)> {
        let drive = self.input.forward(points);
        let (mut state, mut rounds) = (drive.tanh(), 0);
        loop {
            let next = (drive + 0.5 * self.cell.forward(state)).tanh();
            let change = (next - state).abs().mean(..).item::<f32>()?;
            (state, rounds) = (next, rounds + 1);
            if change < 0.002 || rounds == 30 {
                return Ok((self.head.forward(state), rounds));
            }
        }
    }
}

/// New points in a square, and whether each lies in the circle.
fn draw<'g>(g: &'g Graph, weights: &Weights, count: usize) -> (Var<'g>, Var<'g>) {
    let points = weights.random().uniform(g, F32, [count, 2]) * 4.0 - 2.0;
    (points, points.square().sum(1).less(2.5).cast(I64))
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let weights = Weights::seeded(3);
    let model = Settling {
        input: Linear::new(&weights.at("input"), 2, 24),
        cell: Linear::new(&weights.at("cell"), 24, 24),
        head: Linear::new(&weights.at("head"), 24, 2),
    };
    let (eager, adam) = (Eager::new(Cpu::default()), Adam::new(0.01));

    for step in 0..=400 {
        adam.set_rate(&weights, 0.01 * f64::from(400 - step) / 400.0)?;
        eager.train(|g| {
            let (points, labels) = draw(g, &weights, 128);
            let (logits, rounds) = model.forward(points)?;
            let loss = cross_entropy(logits, labels);
            if step % 100 == 0 {
                println!("step {step:3}  {rounds:2} rounds  loss {:.4}", loss.item::<f32>()?);
            }
            Ok(adam.minimize(loss, &weights))
        })?;
    }

    let g = eager.graph();
    let (points, labels) = draw(&g, &weights, 2000);
    let right = accuracy(model.forward(points)?.0, labels).item::<f32>()?;
    println!("{:.1}% right, from {} compiled programs", 100.0 * right, eager.compilations());
    if right > 0.95 { Ok(()) } else { Err("it should be over 95%".into()) }
}
