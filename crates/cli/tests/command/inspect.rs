//! `inspect`.

use serde_json::json;

use crate::encode::Model;
use crate::support::{Folder, linear};

#[test]
fn inspect_describes_the_file_and_its_plan() {
    let folder = Folder::with(&linear());
    let text = folder.succeeds("inspect model.onnx --weights --tape");
    for part in ["`x`: f32[batch, 2]", "1  MatMul", "9 numbers in 36 B", "w  f32[2, 3]", "project"]
    {
        assert!(text.contains(part), "{part} is not in\n{text}");
    }
    let report = folder.json("inspect model.onnx --size batch=1000 --tape");
    assert_eq!(report["opset"], 17);
    assert_eq!(report["inputs"], json!([{ "name": "x", "dtype": "f32", "shape": ["batch", 2] }]));
    assert_eq!(report["operators"], json!({ "Add": 1, "MatMul": 1 }));
    assert_eq!(report["weights"][0]["shape"], json!([2, 3]));
    assert_eq!(report["plan"]["steps"], report["tape"].as_array().unwrap().len());
    // Each of 3000 results takes two multiplications and two additions, and perhaps the bias.
    assert!((12_000..=15_000).contains(&report["plan"]["flops"].as_u64().unwrap()));
}

#[test]
fn a_model_that_sizes_of_one_dont_suit_is_still_described() {
    let ports = Model::default().input("x", &["n"]).weight("w", &[2], &[1., 2.]);
    let folder = Folder::with(&ports.node("", "MatMul", &["x", "w"], "y").output("y"));
    assert!(folder.succeeds("inspect model.onnx").contains("Try --size"));
    assert!(folder.succeeds("inspect model.onnx --size n=2").contains("arithmetic"));
    folder.fails("inspect model.onnx --size n=3", 1, "MatMul");
}

#[test]
fn dot_has_an_edge_for_each_use() {
    let dot = Folder::with(&linear()).succeeds("inspect model.onnx --dot");
    let edges: Vec<_> = dot.lines().map(str::trim).filter(|line| line.contains("->")).collect();
    let wanted = [
        r#"node0 -> node1 [label="f32[batch, 2]"]"#,
        r#"node1 -> node2 [label="f32[batch, 3]"]"#,
        r#"node2 -> node3 [label="f32[batch, 3]"]"#,
    ];
    assert_eq!(edges, wanted);
}

#[test]
fn any_name_stays_text() {
    let name = "\"]; <b>&lt;\\N\n\u{1b}[2J\u{9b}\u{202e}\\";
    let ports = Model::default().input(name, &[name]);
    let folder = Folder::with(&ports.node(name, "Exp", &[name], "y").output("y").output(name));
    let lines = ["inspect --tape", "inspect --json", "inspect --dot", "check", "run -o out.npz"];
    for line in lines.into_iter().chain(["bench --seconds 0 --profile"]) {
        let done = folder.command(&format!("{line} model.onnx")).output().unwrap();
        let text = String::from_utf8([done.stdout, done.stderr].concat()).unwrap();
        assert!(text.contains("[2J") && !text.contains(['\u{1b}', '\u{9b}', '\u{202e}']), "{text}");
    }
    assert_eq!(folder.json("inspect model.onnx")["inputs"][0]["name"], name);
    let label = r#"label="\"]; <b>&amp;lt;\\N\\n\\u{1b}[2J\\u{9b}\\u{202e}\\"]"#;
    assert!(folder.succeeds("inspect model.onnx --dot").contains(label));
}

#[test]
fn kernels_are_checked_without_a_model() {
    let folder = Folder::with(&linear());
    let report = folder.json("check --kernels quantized_linear");
    assert_eq!(report["cases"], json!([{ "case": "quantized_linear_layers", "failure": null }]));
    folder.fails("check --kernels nothing", 1, "quantized_convolutions");
    folder.fails("check model.onnx --kernels", 2, "cannot be used with");
    folder.fails("check", 2, "MODEL");
}
