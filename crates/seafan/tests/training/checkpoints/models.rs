//! A model's tensors alone.

use std::collections::BTreeMap;

use seafan::prelude::*;
use seafan::tensor::files::read_safetensors;

use super::{Run, scratch_file};
use crate::{assert_close, assert_fails, evaluate, on_each_device, snapshot, wave};

/// PyTorch wrote this state dict of the [`model`] after three batches in training mode. Its
/// convolution is `f16`, its batch norm `f32` and its linear layer `bf16`.
const FILE: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/training/checkpoints/pytorch.safetensors");

fn model(weights: &Weights, classes: usize) -> Sequential {
    Sequential::new(weights)
        .layer(|w| Conv::new(w, 2, 3, [2]))
        .layer(|w| BatchNorm::new(w, 3))
        .function(|x| x.relu())
        .function(|x| x.flatten(1))
        .layer(|w| Linear::new(w, 9, classes))
}

#[test]
fn a_state_dict_loads_under_a_path_and_predicts_as_in_pytorch() -> Result<()> {
    let expected =
        [-0.20225843072181468, -0.2993675259008374, -0.14437088143484716, -0.23866482489625582];
    on_each_device(|device| {
        for (dtype, tolerance) in [(F64, 1e-12), (F32, 1e-5), (F16, 2e-2)] {
            let (weights, g) = (Weights::seeded(0).with_dtype(dtype), Graph::new());
            Linear::new(&weights.at("network"), 1, 1);
            let y = model(&weights.at("net"), 2).forward(g.constant(wave(dtype, [2, 2, 4], 0)));
            weights.at("net").load_model(FILE)?;
            assert_close(&evaluate(device, [y])?[0], &expected, tolerance);
        }
        Ok(())
    })
}

#[test]
fn a_file_of_another_model_changes_nothing_and_lists_the_differences() -> Result<()> {
    let weights = Weights::seeded(0);
    Conv::new(&weights.at(0), 2, 3, [2]);
    LayerNorm::new(&weights.at(1), 3);
    Linear::new(&weights.at(4), 9, 5);
    Embedding::new(&weights.at("words"), 2, 2);
    let before = snapshot(&weights);
    let lines = [
        "pytorch.safetensors",
        "missing: `words.weight`\n",
        "extra: `1.running_mean`, `1.running_var`\n",
        "misshapen: `4.bias` (bf16[2] in the file, f32[5] here), `4.weight` (bf16[2, 9] in",
    ];
    assert_fails(weights.load_model(FILE), &lines);
    let lenient = Loading::new().allow_missing().allow_extra();
    assert_fails(weights.load_model_with(FILE, &lenient), &lines);
    assert_fails(weights.at("words").load_model_with(FILE, &lenient), &["no tensor is left"]);
    assert_fails(weights.at("word").load_model(FILE), &["no layer under `word`"]);
    let headless = || Loading::new().skip(|name| name.starts_with("4."));
    for half in [headless().allow_missing(), headless().allow_extra()] {
        assert_fails(
            weights.load_model_with(FILE, &half),
            &["missing: `words.weight`", "extra: `1.running_mean`"],
        );
    }
    assert_eq!(snapshot(&weights), before);

    let report = weights.load_model_with(FILE, &headless().allow_missing().allow_extra())?;
    assert_eq!(
        report.to_string(),
        "tensors loaded: 4\n  skipped: `4.bias`, `4.weight`\n  missing: `words.weight`\n  \
         extra: `1.running_mean`, `1.running_var`"
    );
    let changed = snapshot(&weights).into_iter().filter(|entry| !before.contains(entry));
    assert_eq!(Vec::from_iter(changed.map(|(name, _)| name)), ["0.bias", "0.weight"]);
    Ok(())
}

#[test]
fn names_change_and_matrices_turn() -> Result<()> {
    let weights = Weights::seeded(0);
    let _ = Linear::new(&weights.at("fc"), 3, 2).without_bias();
    let kernel = Tensor::new([3, 2], [1., 2., 3., 4., 5., 6.])?;
    let load = |tensors: &[(&str, &Tensor)]| {
        let options = Loading::new()
            .strip_prefix("module.")
            .rename(|name| name.replace("kernel", "weight"))
            .transpose(|name| name == "fc.weight");
        weights.load_tensors(tensors.iter().map(|&(name, x)| (name.into(), x.clone())), &options)
    };
    assert_eq!(load(&[("module.fc.kernel", &kernel)])?.loaded, ["fc.weight"]);
    assert_eq!(weights.get("fc.weight")?.get()?, Tensor::new([2, 3], [1f32, 3., 5., 2., 4., 6.])?);
    assert_fails(load(&[("fc.kernel", &kernel), ("fc.weight", &kernel)]), &["both `fc.kernel`"]);
    assert_fails(load(&[("fc.kernel", &kernel.reshape([6])?)]), &["can't be transposed"]);
    assert_fails(load(&[("fc.kernel", &kernel.cast(I8)?)]), &["i8[2, 3] in the file"]);
    Ok(())
}

#[test]
fn a_saved_model_has_what_pytorch_saved() -> Result<()> {
    let ((_folder, path), weights) = (scratch_file(), Weights::seeded(0).at("net"));
    model(&weights, 2);
    weights.load_model(FILE)?;
    weights.save_model(&path)?;
    let mut expected = read_safetensors(FILE)?.0;
    expected.remove("1.num_batches_tracked").unwrap();
    expected.values_mut().for_each(|tensor| *tensor = tensor.cast(F32).unwrap());
    let metadata = BTreeMap::from([("format".into(), "pt".into())]);
    assert_eq!(read_safetensors(&path)?, (expected, metadata));
    Ok(())
}

#[test]
fn the_model_alone_loads_from_a_checkpoint_that_is_whole() -> Result<()> {
    let (_folder, path) = scratch_file();
    let (trained, loaded) = (Run::trained(&Interpreter, 2)?.weights, Run::new(2).weights);
    trained.save(&path)?;
    loaded.load_model(&path)?;
    assert_eq!(loaded.model_tensors()?, trained.model_tensors()?);
    assert!(loaded.get("training/adam/step").is_err());

    let mut bytes = std::fs::read(&path).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&path, bytes).unwrap();
    assert_fails(loaded.load_model(&path), &["damaged"]);
    Ok(())
}
