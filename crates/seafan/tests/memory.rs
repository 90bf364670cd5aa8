//! What steps allocate. The allocator counts for the whole process, so one test runs all checks.

#[path = "../examples/workload/mod.rs"]
mod workload;

use std::alloc::System;

use seafan::prelude::*;
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

#[test]
fn steps_leave_memory_alone() -> Result<()> {
    a_warm_step_allocates_nothing()?;
    many_steps_keep_memory_flat(Cpu::default())?;
    many_steps_keep_memory_flat(Interpreter)?;
    defining_by_running_keeps_memory_flat()
}

fn held_bytes() -> usize {
    let stats = ALLOCATOR.stats();
    stats.bytes_allocated - stats.bytes_deallocated
}

fn defining_by_running_keeps_memory_flat() -> Result<()> {
    let (weights, eager) = (Weights::seeded(0), Eager::new(Cpu::default()));
    let w = weights.parameter("w", [2], Init::Constant(0.0));
    let mut held = Vec::with_capacity(3000);
    for step in 0..3000 {
        eager.train(|g| {
            let loss = (g.constant(Tensor::new([2], [3f32; 2])?) - &w).square().sum(..);
            // A number that changes with each step makes a new program each time.
            (loss + 1000 + step).eval()?;
            Ok(Sgd::new(0.01).minimize(loss, &weights))
        })?;
        held.push(held_bytes());
    }
    assert!(held[2999] <= held[500], "{} and {}", held[500], held[2999]);
    assert!((w.state()?.get()?.to_vec::<f64>()[0] - 3.0).abs() < 1e-4);
    Ok(())
}

fn a_warm_step_allocates_nothing() -> Result<()> {
    let mut step = workload::training_step(&Weights::seeded(0), Cpu::default().threads(2))?;
    let [images, labels] = workload::batch(64)?;
    let mut run = || step.run([&images, &labels]).map(|[_loss]| ());
    (0..2).try_for_each(|_| run())?;
    let region = Region::new(ALLOCATOR);
    (0..3).try_for_each(|_| run())?;
    let change = region.change();
    assert_eq!((change.allocations, change.reallocations), (0, 0));
    Ok(())
}

fn many_steps_keep_memory_flat(device: impl Device) -> Result<()> {
    let (weights, g) = (Weights::seeded(0), Graph::new());
    let w = weights.parameter("w", [2], Init::Constant(0.0));
    let x = g.input("x", F32, shape!["batch", 2]);
    let loss = (x - &w).square().sum(..);
    let mut step =
        g.compile([x], [loss]).with(Sgd::new(0.01).minimize(loss, &weights)).on(device)?;

    let data = Dataset::new([Tensor::from_fn([1000, 2], |_| 3f32)?])?;
    let mut held = Vec::with_capacity(100);
    for epoch in data.shuffled(1).epochs(100, &weights)? {
        for [x] in epoch {
            let [_loss] = step.run([&x])?;
        }
        held.push(held_bytes());
    }
    assert!(held[99] <= held[0], "{held:?}");
    assert!((w.state()?.get()?.to_vec::<f64>()[0] - 3.0).abs() < 1e-4);
    Ok(())
}
