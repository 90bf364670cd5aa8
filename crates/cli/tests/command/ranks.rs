//! `seafan train` under a launcher.

use crate::support::{Folder, linear, x, y};

/// What `srun -n 4 --pty bash` gives its shell.
const SHELL: &str = "SLURM_NTASKS=4 SLURM_STEP_NUM_TASKS=4 PMI_SIZE=4 SLURM_PROCID=0 SLURM_TASK_PID=1 SLURM_PTY_PORT=4000";

/// What the command says, if it fails with these variables.
fn failure(variables: &str) -> Option<String> {
    let folder = Folder::with(&linear());
    folder.save("in.npz", [("x", x()), ("target", y())]);
    let mut command = folder.command("train model.onnx -d in.npz -o out.onnx --loss mse");
    let done =
        command.envs(variables.split(' ').flat_map(|own| own.split_once('='))).output().unwrap();
    assert_eq!(done.status.success(), folder.path("out.onnx").exists());
    (!done.status.success()).then(|| String::from_utf8(done.stderr).unwrap())
}

#[test]
fn an_allocation_is_no_launch() {
    for variables in [SHELL, "SLURM_NTASKS=4 SLURM_PROCID=0", "WORLD_SIZE=4"] {
        assert_eq!(failure(variables), None);
    }
}

#[cfg(not(feature = "mpi"))]
#[test]
fn a_build_without_mpi_refuses_a_launcher() {
    let anywhere = [
        "OMPI_COMM_WORLD_SIZE=2",
        "PMI_SIZE=2 MPI_LOCALNRANKS=2",
        "RANK=0 WORLD_SIZE=2",
        "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1",
    ];
    let in_shell = anywhere.map(|own| format!("{SHELL} {own}"));
    let others = ["PMI_SIZE=2", "SLURM_STEP_NUM_TASKS=2", "PMIX_RANK=1"];
    for variables in anywhere.into_iter().chain(others).chain(in_shell.iter().map(|own| &**own)) {
        assert!(
            failure(variables).is_some_and(|said| said.contains("--features mpi")),
            "{variables}"
        );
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
