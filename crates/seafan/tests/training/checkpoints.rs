mod models;

use std::fs;
use std::path::PathBuf;

use seafan::prelude::*;
use seafan::tensor::files::{read_safetensors, write_safetensors};
use tempfile::TempDir;

use crate::{assert_fails, evaluate, on_each_device, snapshot, wave};

/// A path in a folder that lasts as long as the first value.
fn scratch_file() -> (TempDir, PathBuf) {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("run.safetensors");
    (folder, path)
}

/// A model with every kind of state.
struct Run {
    weights: Weights,
    layers: [Box<dyn Layer>; 4],
}

impl Run {
    fn new(seed: u64) -> Run {
        let weights = Weights::seeded(seed);
        let layers: [Box<dyn Layer>; 4] = [
            Box::new(Linear::new(&weights.at("hidden"), 4, 8)),
            Box::new(BatchNorm::new(&weights.at("norm"), 8)),
            Box::new(Dropout::new(&weights, 0.25)),
            Box::new(Linear::new(&weights.at("head"), 8, 3)),
        ];
        Run { weights, layers }
    }

    fn forward<'g>(&self, x: Var<'g>) -> Var<'g> {
        self.layers.iter().fold(x, |x, layer| layer.forward(x).tanh())
    }

    fn compile(&self, device: &dyn Device) -> Result<Program> {
        let g = Graph::new();
        let (x, labels) = (g.input("x", F32, shape!["n", 4]), g.input("labels", U8, ["n"]));
        let loss = cross_entropy(self.forward(x), labels);
        g.compile([x, labels], []).with(Adam::new(0.01).minimize(loss, &self.weights)).on(device)
    }

    /// Goes on with three epochs of three batches, for at most `limit` steps.
    fn train(&self, step: &mut Program, limit: usize) -> Result<()> {
        let data =
            Dataset::new([wave(F32, [11, 4], 0), Tensor::from_fn([11], |at| at as u8 % 3)?])?;
        let mut batches = data.shuffled(4).epochs(3, &self.weights)?.flatten().take(limit);
        batches.try_for_each(|[x, labels]| step.run([&x, &labels]).map(|[]| ()))
    }

    fn trained(device: &dyn Device, steps: usize) -> Result<Run> {
        let run = Run::new(1);
        run.train(&mut run.compile(device)?, steps)?;
        Ok(run)
    }

    fn predict(&self, device: &dyn Device) -> Result<[Tensor; 1]> {
        evaluate(device, [self.forward(Graph::new().constant(wave(F32, [5, 4], 2)))])
    }
}

#[test]
fn a_resumed_run_gives_the_same_bits() -> Result<()> {
    let (_folder, path) = scratch_file();
    on_each_device(|device| {
        let unbroken = snapshot(&Run::trained(device, 9)?.weights);
        for (stop, load_first) in [(4, true), (4, false), (3, true), (0, false), (9, true)] {
            Run::trained(device, stop)?.weights.save(&path)?;
            // Another seed, so that nothing can come from anywhere but the file.
            let resumed = Run::new(2);
            let early = if load_first { None } else { Some(resumed.compile(device)?) };
            resumed.weights.load(&path)?;
            let mut step = early.map_or_else(|| resumed.compile(device), Ok)?;
            resumed.train(&mut step, usize::MAX)?;
            assert_eq!(snapshot(&resumed.weights), unbroken, "stopped after {stop}");
        }
        Ok(())
    })
}

#[test]
fn loading_to_predict_keeps_the_statistics_and_loses_nothing() -> Result<()> {
    let (_folder, path) = scratch_file();
    on_each_device(|device| {
        let (trained, loaded) = (Run::trained(device, 5)?, Run::new(2));
        trained.weights.save(&path)?;
        let original = fs::read(&path).unwrap();
        loaded.weights.load(&path)?;
        assert_eq!(loaded.predict(device)?, trained.predict(device)?);
        loaded.weights.save(&path)?;
        assert!(fs::read(&path).unwrap() == original);
        Ok(())
    })
}

#[test]
fn training_state_that_the_file_lacks_starts_afresh() -> Result<()> {
    let (_folder, path) = scratch_file();
    Run::new(1).weights.save(&path)?;
    on_each_device(|device| {
        let run = Run::new(1);
        let mut step = run.compile(device)?;
        Adam::new(0.01).set_rate(&run.weights, 1.0)?;
        run.train(&mut step, 5)?;
        run.weights.load(&path)?;
        run.train(&mut step, 2)?;
        assert_eq!(snapshot(&run.weights), snapshot(&Run::trained(device, 2)?.weights));
        Ok(())
    })
}

#[test]
fn a_checkpoint_of_another_model_changes_nothing_and_lists_the_differences() -> Result<()> {
    let (_folder, path) = scratch_file();
    Run::trained(&Interpreter, 1)?.weights.save(&path)?;
    let weights = Weights::seeded(5);
    Linear::new(&weights.at("hidden"), 4, 8);
    LayerNorm::new(&weights.at("norm"), 8);
    Linear::new(&weights.at("head"), 9, 3);
    Embedding::new(&weights.at("words"), 2, 2);
    let before = snapshot(&weights);
    let lines = [
        "run.safetensors",
        "missing: `words.weight`\n",
        "extra: `norm.running_mean`, `norm.running_var`\n",
        "misshapen: `head.weight` (f32[3, 8] in the file, f32[3, 9] here)",
    ];
    assert_fails(weights.load(&path), &lines);
    assert_eq!(snapshot(&weights), before);
    Ok(())
}

#[test]
fn bad_files_get_clear_messages() -> Result<()> {
    let ((_folder, path), weights) = (scratch_file(), Run::new(1).weights);
    assert_fails(weights.load(&path), &["cannot read", "run.safetensors"]);
    weights.save(&path)?;
    let (whole, (tensors, mut metadata)) = (fs::read(&path).unwrap(), read_safetensors(&path)?);

    let mut flipped = whole.clone();
    *flipped.last_mut().unwrap() ^= 1;
    let files = [(&whole[..whole.len() - 9], "truncated"), (&flipped, "damaged"), (b"", "empty")];
    for (bytes, problem) in files {
        fs::write(&path, bytes).unwrap();
        assert_fails(weights.load(&path), &[problem]);
    }
    for (version, problem) in [("2", "format 2"), ("one", "no format version")] {
        metadata.insert("seafan.checkpoint".into(), version.into());
        write_safetensors(&path, &tensors, &metadata)?;
        assert_fails(weights.load(&path), &[problem]);
    }
    seafan::tensor::files::save(&path, &tensors)?;
    assert_fails(weights.load(&path), &["no checkpoint", "`load_model`"]);
    Ok(())
}
