//! `seafan train` under a launcher.

use crate::support::{Folder, linear};

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_refuses_a_launcher() {
    let folder = Folder::with(&linear());
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"] {
        let mut command = folder.command("train model.onnx -d in.npz -o out.onnx --loss mse");
        let done = command.env(variable, "2").output().unwrap();
        let said = String::from_utf8(done.stderr).unwrap();
        assert!(done.status.code() == Some(1) && said.contains("--features mpi"), "{said}");
    }
}

#[cfg(feature = "mpi")]
mod with_mpi {
    use std::process::Command;

    use seafan::Tensor;
    use serde_json::Value;

    use super::*;
    use crate::encode::Model;
    use crate::train::weights;

    const TRAIN: &str =
        "train model.onnx -o out.onnx --loss cross-entropy --lr 0.1 --epochs 3 --json";

    /// Starts a rank for each list of further options. Gives whether the job held, and its output.
    fn launch(folder: &Folder, each: &[&str]) -> (bool, [String; 2]) {
        let mut command = Command::new("mpirun");
        for (rank, options) in each.iter().enumerate() {
            command.args((rank > 0).then_some(":")).args(["-n", "1", env!("CARGO_BIN_EXE_seafan")]);
            command.args(TRAIN.split(' ')).args(options.split(' '));
        }
        let done = command
            .current_dir(folder.path(""))
            .envs([("OMPI_ALLOW_RUN_AS_ROOT", "1"), ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")])
            .envs([("OMPI_MCA_rmaps_base_oversubscribe", "1"), ("MPIEXEC_TIMEOUT", "200")])
            .output()
            .expect("mpirun is installed");
        (
            done.status.success(),
            [done.stdout, done.stderr].map(|text| String::from_utf8(text).unwrap()),
        )
    }

    /// Some of its labels are ignored.
    fn save_data(folder: &Folder, name: &str, len: usize) {
        let x = Tensor::from_fn([len, 2], |at| (at as f32).sin()).unwrap();
        let target = Tensor::from_fn([len], |row| [0i64, 1, 2, -100, 1][row % 5]).unwrap();
        folder.save(name, [("x", x), ("target", target)]);
    }

    #[test]
    fn ranks_train_as_one_process_does() {
        // The product across examples keeps this model to batches of 4, so each rank pads its share.
        let fixed = Model::default()
            .input("x", &["4", "2"])
            .weight("w", &[2, 3], &[1., 2., 3., 4., 5., 6.])
            .weight(
                "each",
                &[4, 4],
                &[1., 0., 0., 0., 0., 1., 0., 0., 0., 0., 1., 0., 0., 0., 0., 1.],
            )
            .node("mix", "MatMul", &["each", "x"], "h")
            .node("project", "MatMul", &["h", "w"], "y")
            .output("y");
        let usual = "-d data.npz --validation data.npz --batch 4";
        for (model, options) in
            [(linear(), usual.into()), (fixed, format!("{usual} --freeze each"))]
        {
            let folder = Folder::with(&model);
            save_data(&folder, "data.npz", 13);
            let [alone, said] = folder.call(&format!("{TRAIN} {options}"), 0);
            assert_eq!(said.contains("padded"), options.contains("each"), "{said}");
            let (alone, expected): (Value, _) =
                (serde_json::from_str(&alone).unwrap(), weights(&folder));
            for count in [2, 3] {
                std::fs::remove_file(folder.path("out.onnx")).unwrap();
                let (held, [json, said]) = launch(&folder, &vec![&*options; count]);
                assert!(held && said.matches("Wrote").count() == 1, "{said}");
                let json: Value = serde_json::from_str(&json).unwrap();
                for score in ["loss", "validation_loss", "validation_accuracy"] {
                    let [a, b] =
                        [&json, &alone].map(|own| own["epochs"][2][score].as_f64().unwrap());
                    assert!((a - b).abs() < 1e-5, "{score} is {a}, not {b}");
                }
                let mut pairs = weights(&folder).concat().into_iter().zip(expected.concat());
                assert!(pairs.all(|(a, b)| (a - b).abs() < 1e-5));
            }
        }
    }

    #[test]
    fn one_ranks_fault_is_told_once() {
        let folder = Folder::with(&linear());
        save_data(&folder, "data.npz", 13);
        save_data(&folder, "more.npz", 14);
        for (second, message) in [
            ("-d gone.npz", "rank 1 has failed: cannot read"),
            ("-d more.npz", "but rank 1 has 14 examples"),
        ] {
            let (held, [_, said]) = launch(&folder, &["-d data.npz", second]);
            assert!(!held && said.matches(message).count() == 1, "{said}");
            assert!(!folder.path("out.onnx").exists());
        }
    }
}
