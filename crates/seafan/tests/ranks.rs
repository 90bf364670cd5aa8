//! Training under a real `mpirun`. Each test starts itself again as the ranks of a job.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use seafan::nn::{Fit, Objective, Progress};
use seafan::prelude::*;
use seafan::tensor::files::{load, save};

const FOLDER: &str = "SEAFAN_TEST_FOLDER";

/// In a job, its ranks and its folder.
fn job() -> Option<(Ranks, Cpu, PathBuf)> {
    let folder = std::env::var_os(FOLDER)?;
    let (ranks, cpu) = seafan::mpi::join().unwrap();
    Some((ranks, cpu, folder.into()))
}

/// Runs the calling test as a job, and gives what that printed as its error if it fails.
fn launch(count: usize, folder: &Path) -> Result<(), String> {
    let test = std::thread::current().name().unwrap().to_owned();
    let done = Command::new("mpirun")
        .args(["-n", &count.to_string()])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", &test, "--nocapture"])
        .env(FOLDER, folder)
        .envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")])
        .envs([("OMPI_MCA_rmaps_base_oversubscribe", "1"), ("MPIEXEC_TIMEOUT", "200")])
        .output()
        .expect("mpirun is installed");
    let printed = String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned();
    if done.status.success() { Ok(()) } else { Err(printed) }
}

fn data(len: usize) -> Result<Dataset<[Tensor; 2]>> {
    let x = Tensor::from_fn([len, 3], |at| (at as f64 * 1.3).sin() + (at / 3) as f64 * 0.1)?;
    Dataset::new([x, Tensor::from_fn([len], |at| at as i64 % 4)?])
}

/// Noise to add to each example, which is read as it is needed and follows the seed.
struct Noise(usize);

impl Source for Noise {
    fn len(&self) -> usize {
        self.0
    }

    fn item(&self, _: usize, seed: Option<u64>) -> Result<Vec<Tensor>> {
        Ok(vec![Tensor::new([1], [seed.map_or(0.0, |own| (own % 1000) as f64 / 5000.0)])?])
    }
}

/// Trains in batches of 8, of which the last has one example, and gives each epoch's scores.
fn train(weights: &Weights, cpu: &Cpu, fit: impl FnOnce(Fit<'_>) -> Fit<'_>) -> Result<Vec<f64>> {
    let weights = weights.with_dtype(F64);
    // The wide layer fills a bucket of its own.
    let sizes = [(3, 520), (520, 520), (520, 4)];
    let layers = [0, 1, 2].map(|at| Linear::new(&weights.at(at), sizes[at].0, sizes[at].1));
    let g = Graph::new();
    let (x, label) =
        (g.input("x", F64, shape!["batch", 3]), g.input("label", I64, shape!["batch"]));
    let noise = g.input("noise", F64, shape!["batch", 1]);
    let logits = layers.iter().fold(x + noise, |x, layer| layer.forward(x.tanh()));
    let penalty = layers[0].weight().var(&g).square().sum(..) * 0.01;
    let objective = Objective::new([x, label, noise], cross_entropy(logits, label) + penalty)
        .metric("accuracy", is_correct(logits, label));
    let noisy = |len| data(len)?.streamed().zip(&Dataset::stream(Noise(len))?);
    let usual = Fit::new(&noisy(17)?).validation(&noisy(9)?).batch_size(8).epochs(3).quiet();
    let optimizer = Sgd::new(0.05).momentum(0.9).clip_norm(1.0).accumulate(2);
    let history = fit(usual).run(&objective, &optimizer, &weights, cpu)?;
    let scores = history.epochs.iter().flat_map(|epoch| [&epoch.training, epoch.scores()]);
    Ok(scores.flat_map(|scores| scores.iter().map(|(_, mean)| mean)).collect())
}

fn write(weights: &Weights, scores: &[f64], path: &Path) -> Result<()> {
    let model = weights.entries().into_iter().filter(|entry| !entry.name.contains("fit/"));
    let mut all: Vec<_> = model.map(|entry| (entry.name, entry.state.get().unwrap())).collect();
    all.push(("scores".into(), Tensor::new([scores.len()], scores)?));
    save(path, &all.into_iter().collect())
}

fn result(folder: &Path, rank: usize) -> PathBuf {
    folder.join(format!("{rank}.safetensors"))
}

/// All ranks hold the same bits, which are one process's to rounding.
fn assert_like_one_process(folder: &Path, count: usize) -> Result<()> {
    let weights = Weights::seeded(5);
    write(&weights, &train(&weights, &Cpu::default(), |fit| fit)?, &result(folder, 99))?;
    let (alone, first) = (load(result(folder, 99))?, load(result(folder, 0))?);
    for rank in 1..count {
        assert!(load(result(folder, rank))? == first, "rank {rank} differs");
    }
    for (name, expected) in alone.iter().filter(|(name, _)| *name != "training/random") {
        let pairs = first[name].cast_to_vec::<f64>().into_iter().zip(expected.cast_to_vec::<f64>());
        assert!(pairs.map(|(a, b)| (a - b).abs()).all(|gap| gap < 1e-12), "`{name}` differs");
    }
    Ok(())
}

#[test]
fn ranks_give_one_processs_weights() -> Result<()> {
    if let Some((ranks, cpu, folder)) = job() {
        // Only the seed of rank 0 counts.
        let weights = Weights::across(&ranks, 5 + ranks.rank() as u64);
        let scores = train(&weights, &cpu, |fit| fit)?;
        weights.get("training/random")?.set(Tensor::zeros(U64, [2])?)?;
        return write(&weights, &scores, &result(&folder, ranks.rank()));
    }
    let folder = tempfile::tempdir().unwrap();
    for count in [2, 3] {
        launch(count, folder.path()).unwrap();
        assert_like_one_process(folder.path(), count)?;
    }
    Ok(())
}

#[test]
fn a_killed_job_resumes_on_more_ranks() -> Result<()> {
    if let Some((ranks, cpu, folder)) = job() {
        let (weights, dies) = (Weights::across(&ranks, 5), (ranks.count(), ranks.rank()) == (2, 1));
        let scores = train(&weights, &cpu, |fit| {
            let fit = fit.checkpoint(folder.join("checkpoint")).checkpoint_every(Duration::ZERO);
            fit.on_progress(move |progress| {
                if dies && matches!(progress, Progress::Step { epoch: 2, step: 2, .. }) {
                    std::process::abort();
                }
            })
        })?;
        return write(&weights, &scores, &result(&folder, ranks.rank()));
    }
    let folder = tempfile::tempdir().unwrap();
    assert!(launch(2, folder.path()).is_err() && folder.path().join("checkpoint").exists());
    launch(3, folder.path()).unwrap();
    assert_like_one_process(folder.path(), 3)
}

#[test]
fn masks_differ_and_statistics_cover_all() -> Result<()> {
    let Some((ranks, cpu, _)) = job() else {
        launch(3, tempfile::tempdir().unwrap().path()).unwrap();
        return Ok(());
    };
    let (weights, g) = (Weights::across(&ranks, 0).with_dtype(F64), Graph::new());
    let x = g.input("x", F64, shape!["batch", 1]);
    let y = BatchNorm::new(&weights, 1).momentum(1.0).forward(x);
    let mask = Dropout::new(&weights, 0.5).forward(g.full(F64, [200], 0.5));
    // The gradient of a sum over ranks reaches every rank.
    let total = ranks.sum((x * &weights.parameter("gain", [], Init::Constant(0.0))).sum(..));
    let updates = Sgd::new(1.0).minimize(total + y.sum(..) * 0.0, &weights);
    let outputs = [ranks.mean(x.mean(..)), ranks.sum(mask)];
    let mut step = g.compile([x], outputs).with(updates).on(cpu)?;

    let own: &[f64] = [&[1.0, 2.0, 3.0][..], &[10.0], &[]][ranks.rank()];
    let [mean, votes] = step.run([&Tensor::new([own.len(), 1], own)?])?;
    assert_eq!(mean.item::<f64>()?, 4.0);
    assert!([0.0, 1.0, 2.0, 3.0].iter().all(|count| votes.cast_to_vec::<f64>().contains(count)));
    for (name, expected) in [("running_mean", 4.0), ("running_var", 50.0 / 3.0), ("gain", -16.0)] {
        let value = weights.get(name)?.get()?.item::<f64>()?;
        assert!((value - expected).abs() < 1e-12, "`{name}` is {value}");
    }
    Ok(())
}

#[test]
fn a_bucket_starts_before_the_backward_pass_ends() -> Result<()> {
    let Some((ranks, cpu, _)) = job() else {
        launch(2, tempfile::tempdir().unwrap().path()).unwrap();
        return Ok(());
    };
    let (weights, g) = (Weights::across(&ranks, 0), Graph::new());
    let x = g.input("x", F32, [4, 800]);
    let y = (0..3).fold(x, |x, at| Linear::new(&weights.at(at), 800, 800).forward(x).tanh());
    let step = g.compile([x], []).with(Adam::new(0.1).minimize(y.mean(..), &weights)).on(cpu)?;
    let report = step.report().unwrap();
    let places = |part: &str| -> Vec<usize> {
        let lines = report.steps.iter().map(|step| format!("{} {}", step.origin, step.description));
        lines.enumerate().filter(|(_, line)| line.contains(part)).map(|(place, _)| place).collect()
    };
    let (starts, finishes) = (places("start_all_reduce"), places("finish_all_reduce"));
    let products = |layer| places(&format!("{layer} (backward) product"));
    assert!(starts[0] < products(1)[0] && starts[1] < products(0)[0], "{report}");
    assert!(finishes[0] > products(0)[0] && starts.len() == finishes.len(), "{report}");
    assert_eq!(report.interpreted_steps(), 0);
    Ok(())
}

/// Takes some steps, with a fault on rank 1 that the folder's name picks.
fn faulty(ranks: &Ranks, cpu: Cpu, fault: &str) -> Result<()> {
    let has = |name: &str| ranks.rank() == 1 && fault == name;
    let (weights, g) = (Weights::across(ranks, 0).with_dtype(F64), Graph::new());
    let (x, label) =
        (g.input("x", F64, shape!["batch", 3]), g.input("label", I64, shape!["batch"]));
    let logits = Linear::new(&weights, 3, 4).forward(if has("model") { x.sin() } else { x.cos() });
    let updates = Sgd::new(0.1).minimize(cross_entropy(logits, label), &weights);
    let mut step = g.compile([x, label], []).with(updates).on(cpu)?;
    for epoch in data(if has("data") { 9 } else { 8 })?.shuffled(4).epochs(2, &weights)? {
        let is_late = epoch.epoch() == 1;
        for [x, label] in epoch {
            let label = if has("label") && is_late { Tensor::new([2], [7i64; 2])? } else { label };
            assert!(!(has("panic") && is_late), "the disk is on fire");
            if has("error") && is_late {
                return Err(seafan::Error::new(seafan::ErrorKind::Io, "the data is gone"));
            }
            let [] = step.run([&x, &label])?;
        }
    }
    Ok(())
}

#[test]
fn a_fault_on_one_rank_ends_the_job() -> Result<()> {
    if let Some((ranks, cpu, fault)) = job() {
        return faulty(&ranks, cpu, fault.to_str().unwrap());
    }
    launch(2, Path::new("none")).unwrap();
    for (fault, message) in [
        ("model", "the ranks disagree: rank 0 starts a model of"),
        ("data", "f64[8, 3], i64[8], but rank 1 takes batches of 4 from the data f64[9, 3]"),
        ("label", "class label 7 is out of range"),
        ("error", "the data is gone"),
        ("panic", "the disk is on fire"),
    ] {
        let printed = launch(2, Path::new(fault)).unwrap_err();
        assert!(printed.contains(message) && !printed.contains("time limit"), "{printed}");
    }
    Ok(())
}
