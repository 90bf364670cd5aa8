//! A model whose ranks follow from its inputs.

use seafan::Tensor;

use crate::encode::{Model, floats};
use crate::support::Folder;

/// `y = x w` without its axes of size 1. Each column of `w` holds its number, over 100.
fn squeezed() -> Folder {
    let weights = Vec::from_iter((0..32 * 64).map(|at| (at % 64) as f32 / 100.));
    let model = Model::default()
        .input("x", &["batch", "32"])
        .weight("w", &[32, 64], &weights)
        .node("project", "MatMul", &["x", "w"], "h")
        .node("squeeze", "Squeeze", &["h"], "y")
        .output("y");
    Folder::with(&model)
}

fn assert_computes(folder: &Folder, file: &str) {
    for (rows, shape) in [(1, &[64][..]), (3, &[3, 64])] {
        folder.save("in.npz", [("x", floats(&[rows, 32], &vec![1.; rows * 32]))]);
        folder.succeeds(&format!("run {file} --inputs in.npz --output out.npz"));
        let y: &Tensor = &folder.load("out.npz")["y"];
        assert_eq!(y.shape(), shape);
        for (at, own) in y.as_slice::<f32>().unwrap().iter().enumerate() {
            assert!((own - 0.32 * (at % 64) as f32).abs() < 1e-3, "{own} at {at}");
        }
    }
}

#[test]
fn it_converts_to_onnx_for_all_inputs() {
    let folder = squeezed();
    folder.succeeds("convert model.onnx --output new.onnx");
    assert_computes(&folder, "new.onnx");
    folder.fails("convert model.onnx --output new.tflite", 1, "TFLite can't express");
}

#[test]
fn its_weights_are_quantized() {
    let folder = squeezed();
    folder.save("sample.npz", [("x", floats(&[2, 32], &[0.5; 64]))]);
    let [report, warning] =
        folder.call("quantize model.onnx --data sample.npz --output small.onnx", 0);
    assert!(
        report.contains("output `y`: error 0.00%") && warning.contains("1 of its weights"),
        "{report}{warning}"
    );
    assert_computes(&folder, "small.onnx");
    let [float, small] =
        ["model.onnx", "small.onnx"].map(|own| folder.path(own).metadata().unwrap().len());
    assert!(3 * small < float);
    folder.fails(
        "quantize model.onnx --data sample.npz --output small.onnx --exclude v",
        1,
        "none called `v`",
    );
}
