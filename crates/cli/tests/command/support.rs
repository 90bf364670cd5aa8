//! A folder to run the command in, and a model whose results are easily worked out.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use seafan::Tensor;
use seafan::tensor::files;
use serde_json::Value;

use crate::encode::{Model, floats};

/// `y = x w + b`, for any number of rows of `x`.
pub fn linear() -> Model {
    Model::default()
        .input("x", &["batch", "2"])
        .weight("w", &[2, 3], &[1., 2., 3., 4., 5., 6.])
        .weight("b", &[3], &[0.5, -0.5, 1.])
        .node("project", "MatMul", &["x", "w"], "h")
        .node("shift", "Add", &["h", "b"], "y")
        .output("y")
}

pub fn x() -> Tensor {
    floats(&[2, 2], &[1., 0., 2., -1.])
}

/// What [`linear`] gives for [`x`].
pub fn y() -> Tensor {
    floats(&[2, 3], &[1.5, 1.5, 4., -1.5, -1.5, 1.])
}

pub struct Folder(tempfile::TempDir);

impl Folder {
    /// It holds the model as `model.onnx`, and [`x`] in `in.npz`.
    pub fn with(model: &Model) -> Folder {
        let folder = Folder(tempfile::tempdir().unwrap());
        folder.write("model.onnx", model.bytes());
        folder.save("in.npz", [("x", x())]);
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), bytes).unwrap();
    }

    pub fn save<const N: usize>(&self, name: &str, tensors: [(&str, Tensor); N]) {
        let tensors = tensors.map(|(name, tensor)| (name.to_owned(), tensor));
        files::save(self.path(name), &tensors.into()).unwrap();
    }

    pub fn load(&self, name: &str) -> BTreeMap<String, Tensor> {
        files::load(self.path(name)).unwrap()
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_seafan"));
        command.args(line.split_whitespace()).current_dir(&self.0);
        command
    }

    /// Standard output and standard error, of a command that must end with `status`.
    #[track_caller]
    pub fn call(&self, line: &str, status: i32) -> [String; 2] {
        let done = self.command(line).output().unwrap();
        let [out, error] = [done.stdout, done.stderr].map(|text| String::from_utf8(text).unwrap());
        assert_eq!(done.status.code(), Some(status), "seafan {line}\n{error}");
        [out, error]
    }

    #[track_caller]
    pub fn succeeds(&self, line: &str) -> String {
        let [out, error] = self.call(line, 0);
        assert_eq!(error, "");
        out
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.succeeds(&format!("{line} --json"))).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, line: &str, status: i32, message: &str) {
        let [out, error] = self.call(line, status);
        assert!(out.is_empty() && error.contains(message), "seafan {line}\n{out}{error}");
    }
}
