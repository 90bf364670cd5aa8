//! The whole check of the CUDA device: its test suite against the interpreter, and then six
//! training steps against the CPU's losses and PyTorch's times. It needs nothing beside it but
//! `python3` with PyTorch.
//!
//! Arguments pick some parts: `suite`, `race`, `alone` (the steps, without PyTorch), `profile`, or
//! `offline`, which needs no GPU and only compiles the steps' kernels.

use std::error::Error;
use std::process::Command;
use std::time::{Duration, Instant};

use seafan_cpu::Cpu;
use seafan_cuda::{Cuda, Offline};
use seafan_graph::Program;
use seafan_suite::CASES;
use seafan_tensor::Tensor;
use seafan_workloads::{WORKLOADS, Workload};

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn main() -> Outcome {
    let mut parts: Vec<String> = std::env::args().skip(1).collect();
    if parts.is_empty() {
        parts = vec!["suite".into(), "race".into()];
    }
    parts.iter().try_for_each(|part| match &**part {
        "suite" => suite(&Cuda::new(0)?),
        "race" => race(&Cuda::new(0)?),
        "alone" => WORKLOADS.iter().try_for_each(|own| {
            time(own, &Cuda::new(0)?).map(|ms| println!("{:8} {ms:.3} ms", own.name))
        }),
        "profile" => WORKLOADS.iter().try_for_each(|own| profile(own, &Cuda::new(0)?)),
        "offline" => WORKLOADS.iter().try_for_each(offline),
        other => Err(format!("there is no part `{other}`").into()),
    })
}

fn offline(workload: &Workload) -> Outcome {
    let (program, _) = workload.compile(&Offline { capability: 90 })?;
    println!(
        "{}: compiled {} steps",
        workload.name,
        program.report().unwrap_or_default().steps.len()
    );
    Ok(())
}

fn suite(gpu: &Cuda) -> Outcome {
    let failures: Vec<String> = std::thread::scope(|scope| {
        let running: Vec<_> = CASES
            .iter()
            .map(|case| {
                scope.spawn(|| case.run(gpu).map_err(|failure| format!("{}: {failure}", case.name)))
            })
            .collect();
        running
            .into_iter()
            .filter_map(|case| case.join().expect("a case catches its panics").err())
            .collect()
    });
    failures.iter().for_each(|failure| println!("FAILED {failure}\n"));
    println!("{}: {} passed, {} failed", gpu.name(), CASES.len() - failures.len(), failures.len());
    if failures.is_empty() { Ok(()) } else { Err("the suite failed".into()) }
}

fn step(program: &mut Program, [x, target]: &[Tensor; 2]) -> Outcome<f32> {
    let [loss] = program.run([x, target])?;
    Ok(loss.item()?)
}

/// The median milliseconds of a step, once its first five losses are seen to be the CPU's.
fn time(workload: &Workload, gpu: &Cuda) -> Outcome<f64> {
    let ((mut program, batch), (mut reference, _)) =
        (workload.compile(gpu)?, workload.compile(&Cpu::default())?);
    for _ in 0..5 {
        let (loss, expected) = (step(&mut program, &batch)?, step(&mut reference, &batch)?);
        if (loss - expected).abs() > 2e-3 * expected || loss.is_nan() {
            return Err(
                format!("{}: the loss is {loss}, and the CPU's {expected}", workload.name).into()
            );
        }
    }
    let (mut times, begun) = (Vec::new(), Instant::now());
    while begun.elapsed() < Duration::from_secs(1) {
        let start = Instant::now();
        step(&mut program, &batch)?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2].as_secs_f64() * 1e3)
}

fn profile(workload: &Workload, gpu: &Cuda) -> Outcome {
    let (mut program, batch) = workload.compile(gpu)?;
    println!("{}", workload.name);
    for step in program.profile(&batch.each_ref().map(Tensor::view), 10)?.steps {
        println!(
            "{:8.1} µs  {:32} {}",
            step.time.as_secs_f64() * 1e6,
            step.origin,
            step.description
        );
    }
    Ok(())
}

fn race(gpu: &Cuda) -> Outcome {
    let folder = tempfile::tempdir()?;
    for (name, script) in [
        ("gpu_peers.py", include_str!("../../../bench/gpu_peers.py")),
        ("timing.py", include_str!("../../../bench/timing.py")),
        ("workloads.py", include_str!("../../../bench/workloads.py")),
    ] {
        std::fs::write(folder.path().join(name), script)?;
    }
    let peers = Command::new("python3")
        .arg(folder.path().join("gpu_peers.py"))
        .args(WORKLOADS.map(|own| own.name))
        .output()?;
    if !peers.status.success() {
        return Err(format!("PyTorch failed:\n{}", String::from_utf8_lossy(&peers.stderr)).into());
    }

    println!(
        "| Workload | Seafan | PyTorch, eager | `torch.compile` | Speed-up |\n|---|---|---|---|---|"
    );
    let mut speedups = Vec::new();
    for (workload, line) in WORKLOADS.iter().zip(String::from_utf8(peers.stdout)?.lines()) {
        let times = line.split(' ').skip(1).map(str::parse).collect::<Result<Vec<f64>, _>>()?;
        let own = time(workload, gpu)?;
        speedups.push(times[0].min(times[1]) / own);
        println!(
            "| `{}` | {own:.3} ms | {:.3} ms | {:.3} ms | {:.2} |",
            workload.name,
            times[0],
            times[1],
            speedups[speedups.len() - 1]
        );
    }
    speedups.sort_by(f64::total_cmp);
    let (worst, median) = (speedups[0], (speedups[2] + speedups[3]) / 2.0);
    println!("{}: {median:.2} times as fast in the median, and {worst:.2} at worst", gpu.name());
    if worst >= 1.0 && median >= 1.5 { Ok(()) } else { Err("the targets are 1.5 and 1".into()) }
}
