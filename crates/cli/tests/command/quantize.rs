//! `quantize`.

use seafan::Tensor;

use crate::encode::{Model, floats};
use crate::support::{Folder, linear};

fn wave(len: usize) -> Vec<f32> {
    (0..len).map(|at| (at as f32 * at as f32 * 0.37).sin()).collect()
}

#[test]
fn both_formats_shrink_and_keep_their_names_and_free_sizes() {
    let model = Model::default()
        .input("x", &["batch", "512"])
        .weight("w", &[512, 64], &wave(512 * 64))
        .node("project", "MatMul", &["x", "w"], "y")
        .output("y");
    let folder = Folder::with(&model);
    let mut x = wave(40 * 512);
    x.reverse();
    folder.save("data.npz", [("x", floats(&[40, 512], &x)), ("target", floats(&[1], &[0.]))]);
    folder.save("in.npz", [("x", floats(&[3, 512], &x[..3 * 512]))]);
    let run = |name: &str| {
        folder.succeeds(&format!("run {name} -i in.npz -o out.npz"));
        folder.load("out.npz")["y"].as_slice::<f32>().unwrap().to_vec()
    };
    let size = |name: &str| folder.path(name).metadata().unwrap().len() as f64;
    let exact = run("model.onnx");
    let largest = exact.iter().fold(0f32, |largest, y| largest.max(y.abs()));

    // With no tolerance, only the weights become codes.
    for (option, arithmetic) in [("", "1 of 1 layers are int8"), ("--tolerance 0", "float: ")] {
        for name in ["small.onnx", "small.tflite"] {
            let report =
                folder.succeeds(&format!("quantize model.onnx -d data.npz -o {name} {option}"));
            assert!(
                ["project", arithmetic, "output `y`"].iter().all(|own| report.contains(own)),
                "{report}"
            );
            assert!(size(name) < 0.3 * size("model.onnx"), "{name} {option}");
            assert!(run(name).iter().zip(&exact).all(|(a, b)| (a - b).abs() < 0.03 * largest));
        }
    }
    folder.succeeds("quantize model.onnx -d data.npz -o ports.tflite --integer-ports");
    assert!(folder.succeeds("inspect ports.tflite").contains("i8"));
    folder.fails("quantize ports.tflite -d data.npz -o again.onnx", 1, "already quantized");
}

#[test]
fn bad_input_writes_nothing() {
    let folder = Folder::with(&linear());
    folder.save("nan.npz", [("x", floats(&[1, 2], &[0., f32::NAN]))]);
    folder.save("empty.npz", [("x", Tensor::zeros(seafan::DType::F32, [0, 2]).unwrap())]);
    for (options, status, message) in [
        ("-d nan.npz -o out.onnx", 1, "holds NaN"),
        ("-d empty.npz -o out.onnx", 1, "the sample is empty"),
        (
            "-d in.npz -o out.onnx --exclude hed",
            1,
            "no layer `hed` to exclude. There are `project`",
        ),
        ("-d in.npz -o out.onnx --tolerance nan", 1, "the tolerance must be at least 0"),
        ("-d in.npz -o out.onnx --channels-last", 1, "are for .tflite files"),
        ("-d in.npz -o model.onnx", 1, "would replace"),
        ("-d in.npz -o out.npz", 2, ".onnx or .tflite"),
    ] {
        folder.fails(&format!("quantize model.onnx {options}"), status, message);
    }
    assert!(!folder.path("out.onnx").exists());
    let [_, warning] =
        folder.call("quantize model.onnx -d in.npz -o out.onnx --exclude project", 0);
    assert!(warning.contains("warning: nothing was quantized"), "{warning}");
}
