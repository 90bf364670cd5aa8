//! What a child process does.

use std::io::{Write, stdout};
use std::time::{Duration, Instant};

use seafan_cpu::Cpu;
use seafan_cuda::{Cuda, Offline};
use seafan_graph::{Convolution, Graph, Program, Var};
use seafan_suite::CASES;
use seafan_tensor::{DType, Tensor};
use seafan_workloads::{WORKLOADS, Workload};

use crate::Outcome;

pub fn run(name: &str) -> Outcome {
    let unknown = || format!("there is no check `{name}`");
    let ((part, _), (_, last)) =
        name.split_once('/').zip(name.rsplit_once('/')).ok_or_else(unknown)?;
    let case = || CASES.iter().find(|case| case.name == last).ok_or_else(unknown);
    let workload = || WORKLOADS.into_iter().find(|own| own.name == last).ok_or_else(unknown);
    if part == "offline" {
        return offline(&workload()?);
    }
    let gpu = &Cuda::new(0)?;
    match (part, last) {
        ("start", "driver") => Ok(writeln!(stdout(), "{}", gpu.name())?),
        ("start", "kernel") => on_ones(gpu, 1, |x| x + 1, 2.0),
        ("start", "recording") => on_ones(gpu, 3, |x| x.sum(3) + 1, 65.0),
        ("start", "product") => on_ones(gpu, 3, |x| x.matmul(x), 64.0),
        ("start", "convolution") => {
            on_ones(gpu, 3, |x| x.conv(x.slice(2, ..3).slice(3, ..3), &Convolution::new()), 36.0)
        }
        ("sample" | "suite", _) => Ok(case()?.run(gpu)?),
        ("alone", _) => time(&workload()?, gpu),
        ("profile", _) => profile(&workload()?, gpu),
        _ => Err(unknown().into()),
    }
}

/// Runs a function of ones, all of whose results are `expected`. The second run is recorded, and
/// the third replays that.
fn on_ones(
    gpu: &Cuda,
    runs: usize,
    function: impl Fn(Var<'_>) -> Var<'_>,
    expected: f32,
) -> Outcome {
    let (g, ones) = (Graph::new(), Tensor::from_fn([4, 4, 64, 64], |_| 1f32)?);
    let x = g.input("x", DType::F32, ones.shape());
    let mut program = g.compile([x], [function(x)]).on(gpu)?;
    print_declines(&program);
    for run in 1..=runs {
        let [y] = program.run([&ones])?;
        if let Some(wrong) = y.as_slice::<f32>()?.iter().find(|&&own| own != expected) {
            return Err(format!("run {run} gave {wrong}, and not {expected}").into());
        }
    }
    Ok(())
}

/// A step that a library declined is right, but slow.
fn print_declines(program: &Program) {
    let steps = program.report().unwrap_or_default().steps;
    let declined = steps.iter().filter(|step| step.description.contains("(declined"));
    declined.for_each(|step| println!("{}", step.description));
}

fn offline(workload: &Workload) -> Outcome {
    let (program, _) = workload.compile(&Offline { capability: 90 })?;
    println!("compiled {} steps", program.report().unwrap_or_default().steps.len());
    Ok(())
}

fn step(program: &mut Program, [x, target]: &[Tensor; 2]) -> Outcome<f32> {
    let [loss] = program.run([x, target])?;
    Ok(loss.item()?)
}

/// Prints the median time of a step, once its first five losses are seen to be the CPU's.
fn time(workload: &Workload, gpu: &Cuda) -> Outcome {
    let ((mut program, batch), (mut reference, _)) =
        (workload.compile(gpu)?, workload.compile(&Cpu::default())?);
    print_declines(&program);
    for _ in 0..5 {
        let (loss, expected) = (step(&mut program, &batch)?, step(&mut reference, &batch)?);
        if (loss - expected).abs() > 2e-3 * expected || loss.is_nan() {
            return Err(format!("the loss is {loss}, and the CPU's {expected}").into());
        }
    }
    let (mut times, begun) = (Vec::new(), Instant::now());
    while begun.elapsed() < Duration::from_secs(1) {
        let start = Instant::now();
        step(&mut program, &batch)?;
        times.push(start.elapsed());
    }
    times.sort();
    println!("{} {:.4} ms", workload.name, times[times.len() / 2].as_secs_f64() * 1e3);
    Ok(())
}

fn profile(workload: &Workload, gpu: &Cuda) -> Outcome {
    let (mut program, batch) = workload.compile(gpu)?;
    for step in program.profile(&batch.each_ref().map(Tensor::view), 10)?.steps {
        let micros = step.time.as_secs_f64() * 1e6;
        println!("{micros:8.1} µs  {:32} {}", step.origin, step.description);
    }
    Ok(())
}
