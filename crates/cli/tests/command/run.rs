//! `run`, `grad` and `check`, and the files that they read and write.

use seafan::{DType, Graph, Tensor, shape};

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
    let integers = x().cast(DType::I32).unwrap();
    for given in [("x", integers), ("z", x()), ("x", y()), ("x", Tensor::scalar(1f32))] {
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
fn inputs_of_another_width_are_converted_if_they_fit() {
    let (folder, g) = (Folder::with(&linear()), Graph::new());
    let (x, k) = (g.input("x", DType::F32, ["n"]), g.input("k", DType::I32, ["n"]));
    let y = x * k.cast(DType::F32);
    folder.write("model.onnx", seafan::onnx::to_bytes([x, k], [("y", y)]).unwrap());
    let save = |x: f64, k: i64| {
        folder.save(
            "in.npz",
            [("x", Tensor::new([1], [x]).unwrap()), ("k", Tensor::new([1], [k]).unwrap())],
        )
    };
    save(0.1, -2);
    for (command, name, value) in
        [("run", "y", -0.2), ("grad", "x", -2.0), ("bench --seconds 0", "y", -0.2)]
    {
        folder.succeeds(&format!("{command} model.onnx -i in.npz -o out.npz"));
        assert_eq!(folder.load("out.npz")[name], floats(&[1], &[value]));
    }
    for command in ["check", "inspect"] {
        folder.succeeds(&format!("{command} model.onnx -i in.npz"));
    }
    for (x, k, lost) in [(0.1, 1 << 31, "2147483648"), (1e39, 0, "1e39")] {
        save(x, k);
        folder.fails(
            "run model.onnx -i in.npz -o out.npz",
            1,
            &format!("can't hold its value {lost}"),
        );
    }
}

/// The model has a value of 4 MiB for each row, so that few make a batch.
#[test]
fn many_rows_run_in_batches_if_they_are_apart() {
    let (folder, g) = (Folder::with(&linear()), Graph::new());
    let (x, k) = (g.input("x", DType::F32, shape!["n", 2]), g.input("k", DType::F32, [1 << 10]));
    let wide = (x.slice(1, ..1).unsqueeze(1) + k.unsqueeze(1) * k).max([1, 2]);
    let numbers = |len: usize, value: fn(usize) -> usize| {
        Tensor::from_fn([len], |at| value(at) as f32).unwrap()
    };
    let given = numbers(22, |at| at).reshape([11, 2]).unwrap();
    folder.save("in.npz", [("x", given.clone()), ("k", numbers(1 << 10, |at| at % 2))]);
    // It gives the outputs, and how many times the program ran.
    let run = |y| {
        let outputs = [("y", y), ("turned", x.t()), ("total", k.sum(..))];
        folder.write("model.onnx", seafan::onnx::to_bytes([x, k], outputs).unwrap());
        let [_, said] = folder.call("run model.onnx -i in.npz -o out.npz --trace", 0);
        (folder.load("out.npz"), said)
    };
    let (outputs, said) = run(wide);
    assert_eq!(outputs["y"], numbers(11, |row| 2 * row + 1));
    assert_eq!(
        outputs["turned"],
        numbers(22, |at| at % 11 * 2 + at / 11).reshape([2, 11]).unwrap()
    );
    assert_eq!(outputs["total"], Tensor::scalar(512f32));
    assert!(
        said.contains("f32[4]") && said.contains("f32[3]") && !said.contains("f32[11]"),
        "{said}"
    );
    assert_eq!(run(wide.max(0) - wide).0["y"], numbers(11, |row| 20 - 2 * row));
}

#[test]
fn a_fixed_batch_size_takes_more_rows_unless_it_mixes_them() {
    let (folder, rows) = (Folder::with(&linear()), floats(&[4, 1], &[1., 2., 3., 4.]));
    folder.save("in.npz", [("x", rows)]);
    for size in ["1", "2", "3"] {
        let model = Model::default().input("x", &[size, "1"]).node("", "Neg", &["x"], "y");
        folder.write("model.onnx", model.output("y").bytes());
        folder.succeeds("run model.onnx -i in.npz -o out.npz");
        assert_eq!(folder.load("out.npz")["y"], floats(&[4, 1], &[-1., -2., -3., -4.]));
    }
    let mean = Model::default().input("x", &["2", "1"]).node("", "ReduceMean", &["x"], "m");
    folder.write("model.onnx", mean.node("", "Sub", &["x", "m"], "y").output("y").bytes());
    folder.write("in.csv", "a\n5\n2\n3\n");
    for file in ["in.npz", "in.csv"] {
        folder.fails(&format!("run model.onnx -i {file} -o out.npz"), 1, "depend on the others");
    }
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
