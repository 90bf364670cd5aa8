//! Commands that are told to stop while they write.
#![cfg(unix)]

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use seafan::Tensor;
use signal_hook::consts::{SIGINT, SIGTERM};

use crate::encode::Model;
use crate::support::{Folder, linear};

fn names(folder: &Folder) -> BTreeSet<OsString> {
    folder.path("").read_dir().unwrap().map(|entry| entry.unwrap().file_name()).collect()
}

/// Sends the signal once a temporary file is there, until that comes before the write is over.
fn interrupt(folder: &Folder, line: &str, output: &str, signal: i32) {
    for _ in 0..20 {
        folder.write(output, "old");
        let before = names(folder);
        let mut child = folder.command(line).stdout(Stdio::null()).spawn().unwrap();
        let mut running = true;
        while running && names(folder) == before {
            running = child.try_wait().unwrap().is_none();
        }
        if running {
            let kill = format!("kill -{signal} {}", child.id());
            std::process::Command::new("sh").args(["-c", &kill]).status().unwrap();
        }
        let status = child.wait().unwrap();
        assert_eq!(names(folder), before);
        if std::fs::read(folder.path(output)).unwrap() == b"old" {
            return assert_eq!(status.signal(), Some(signal));
        }
    }
    panic!("`{line}` was never stopped before it had written {output}");
}

#[test]
fn an_interrupted_conversion_leaves_only_the_old_file() {
    let folder = Folder::with(
        &Model::default()
            .input("x", &["1", "4096"])
            .external_weight("w", &[4096, 8192], "w.bin", 0)
            .node("project", "MatMul", &["x", "w"], "y")
            .output("y"),
    );
    folder.write("w.bin", vec![60; 4096 * 8192 * 4]);
    interrupt(&folder, "convert model.onnx --output out.onnx", "out.onnx", SIGINT);
}

#[test]
fn a_terminated_run_leaves_only_the_old_file() {
    let folder = Folder::with(&linear());
    folder.save("in.npz", [("x", Tensor::from_fn([1 << 20, 2], |at| at as f32).unwrap())]);
    interrupt(&folder, "run model.onnx --inputs in.npz --output out.csv", "out.csv", SIGTERM);
}
