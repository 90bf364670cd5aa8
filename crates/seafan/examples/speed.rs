//! Times a training step and a matrix product on two threads: `cargo run --release --example speed`.

mod workload;

use std::time::Instant;

use seafan::prelude::*;

/// The median time of `runs` runs in milliseconds, after a few to warm up.
fn median(program: &mut Program, [first, second]: &[Tensor; 2], runs: usize) -> Result<f64> {
    let mut time = |_| {
        let start = Instant::now();
        let [_output] = program.run([first, second])?;
        Ok(start.elapsed().as_secs_f64() * 1e3)
    };
    let mut times = (0..runs + 10).map(&mut time).collect::<Result<Vec<_>>>()?.split_off(10);
    times.sort_by(f64::total_cmp);
    Ok(times[runs / 2])
}

fn main() -> Result<()> {
    let cpu = Cpu::default().threads(2);

    let mut step = workload::training_step(&Weights::seeded(0), &cpu)?;
    let time = median(&mut step, &workload::batch(64)?, 200)?;
    println!("training step of the fashion network, batch 64: {time:.2} ms");

    let (g, size) = (Graph::new(), 1024);
    let [a, b] = ["a", "b"].map(|name| g.input(name, F32, [size, size]));
    let mut product = g.compile([a, b], [a.matmul(b)]).on(&cpu)?;
    let matrix = |phase: f32| Tensor::from_fn([size, size], |at| (at as f32 + phase).sin());
    let time = median(&mut product, &[matrix(0.0)?, matrix(0.5)?], 100)?;
    let rate = 2e-6 * (size as f64).powi(3) / time;
    println!("f32 product, {size} x {size} x {size}: {time:.2} ms, {rate:.0} GFLOP/s");
    Ok(())
}
