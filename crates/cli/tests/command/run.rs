//! `run`, `grad` and `check`, and the files that they read and write.

use seafan::{DType, Tensor};

use crate::encode::{Model, floats};
use crate::support::{Folder, linear, x, y};

#[test]
fn run_reads_and_writes_each_format() {
    let folder = Folder::with(&linear());
    for kind in ["npz", "safetensors", "npy"] {
        let name = if kind == "npy" { "ignored" } else { "x" };
        folder.save(&format!("given.{kind}"), [(name, x())]);
        folder.succeeds(&format!("run model.onnx --inputs given.{kind} --output y.{kind}"));
        assert_eq!(folder.load(&format!("y.{kind}")), [("y".into(), y())].into());
    }
    folder.succeeds("run model.onnx -i in.npz -o slow.npz --device interpreter");
    assert_eq!(folder.load("slow.npz")["y"], y());
}

#[test]
fn inputs_may_come_from_several_files() {
    let ports = Model::default().input("a", &["1"]).input("b", &["1"]);
    let folder = Folder::with(&ports.node("", "Sub", &["a", "b"], "c").output("c").output("a"));
    folder.save("a.npy", [("", floats(&[1], &[5.]))]);
    folder.save("lr=1.npz", [("b", floats(&[1], &[2.]))]);
    let difference = |inputs: &str| {
        folder.succeeds(&format!("run model.onnx {inputs} -o out.npz"));
        folder.load("out.npz")["c"].cast_to_vec::<f32>()
    };
    assert_eq!(difference("-i a.npy -i lr=1.npz"), [3.]);
    assert_eq!(difference("-i b=a.npy -i a=lr=1.npz"), [-3.]);
    folder.fails("run model.onnx -i a.npy -i a.npy -o out.npz", 1, "`a` is given twice");
    folder.fails("run model.onnx -i a.npy -i b=a.npy -o out.npy", 1, "there are 2");
    assert!(!folder.path("out.npy").exists());
}

#[test]
fn a_wrong_input_is_told_what_the_model_wants() {
    let folder = Folder::with(&linear());
    let doubles = x().cast(DType::F64).unwrap();
    for given in [("x", doubles), ("z", x()), ("x", y()), ("x", Tensor::scalar(1f32))] {
        folder.save("bad.npz", [given]);
        for command in ["run", "grad", "bench"] {
            folder.fails(
                &format!("{command} model.onnx -i bad.npz -o out.npz"),
                1,
                "f32[batch, 2]",
            );
        }
    }
    folder.fails("run model.onnx -o out.npz", 1, "input `x` is missing");
    folder.fails("run model.onnx -i absent.npz -o out.npz", 1, "cannot read absent.npz");
    assert!(!folder.path("out.npz").exists());
}

#[test]
fn wrong_usage_has_a_status_of_its_own() {
    let folder = Folder::with(&linear());
    folder.fails("", 2, "Usage");
    folder.fails("run model.onnx -i in.npz", 2, "--output");
    folder.fails("run model.onnx -i in.npz -o model.onnx", 2, "should end in .npz");
    folder.fails("bench model.onnx --threads 0", 2, "--threads");
    folder.fails("bench model.onnx --seconds nan", 2, "--seconds");
    folder.fails("bench model.onnx --size batch", 2, "NAME=N");
    folder.fails("check model.onnx -i in.npz --size batch=2", 2, "cannot be used with");
    folder.fails("check model.onnx --tolerance=-1", 2, "finite and at least 0");
}

#[test]
fn an_output_never_replaces_what_the_command_reads() {
    let folder = Folder::with(&linear().external_weight("e", &[1], "e.safetensors", 0));
    folder.write("e.safetensors", [0; 4]);
    std::fs::copy(folder.path("model.onnx"), folder.path("model.npz")).unwrap();
    for command in ["run", "grad", "bench"] {
        for output in ["./in.npz", "model.npz", "e.safetensors"] {
            folder.fails(&format!("{command} model.npz -i in.npz -o {output}"), 1, "would replace");
        }
    }
    assert_eq!(folder.load("in.npz")["x"], x());
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let folder = Folder::with(&linear());
    let done = folder.command("inspect model.onnx").stdout(writer).output().unwrap();
    assert_eq!((done.status.code(), done.stderr), (Some(0), Vec::new()));
}

#[test]
fn grad_covers_the_inputs_and_the_weights() {
    let folder = Folder::with(&linear());
    folder.succeeds("grad model.onnx -i in.npz -o out.npz");
    // The sums of the rows of `w`, the sums of the columns of `x`, and the number of rows.
    let wanted = [
        ("x".into(), floats(&[2, 2], &[6., 15., 6., 15.])),
        ("w".into(), floats(&[2, 3], &[3., 3., 3., -1., -1., -1.])),
        ("b".into(), floats(&[3], &[2., 2., 2.])),
    ];
    assert_eq!(folder.load("out.npz"), wanted.into());

    let sizes = Model::default().input("x", &["2", "2"]).node("", "Shape", &["x"], "y").output("y");
    Folder::with(&sizes).fails("grad model.onnx -i in.npz -o out.npz", 1, "has no gradient");
}

#[test]
fn check_allows_rounding_unless_told_not_to() {
    let curved = linear().node("bend", "Exp", &["y"], "z").output("z");
    let folder = Folder::with(&curved);
    assert!(folder.succeeds("check model.onnx -i in.npz").contains("`z`  agrees"));
    assert_eq!(folder.json("check model.onnx --size batch=500")["agrees"], true);

    let done = folder.command("check model.onnx --size batch=500 --tolerance 0").output().unwrap();
    assert_eq!(done.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&done.stderr).contains("the first node that differs is `"));
}
