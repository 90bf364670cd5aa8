//! Whether a launcher started this process.

use std::env;

/// Where `mpirun` and its kin give the number of ranks: Open MPI's, MVAPICH's and IBM's.
const MPIRUN_SIZES: [&str; 3] =
    ["OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "JSM_NAMESPACE_SIZE"];

/// The same for a scheduler's own launcher. An allocation alone sets none of these.
const STEP_SIZES: [&str; 3] = ["PMI_SIZE", "SLURM_STEP_NUM_TASKS", "FLUX_JOB_SIZE"];

/// Some launchers give only this process's rank.
const RANKS: [&str; 4] = ["PMIX_RANK", "PMI_RANK", "PALS_RANKID", "ALPS_APP_PE"];

/// How many copies of this program a launcher such as `mpirun`, `srun` or `torchrun` started, or 1.
/// Where it tells only the rank, that is a lower bound. A program that can't join them should
/// refuse to run, since each copy would do all the work and write the same files.
///
/// A command that is typed into the shell of `srun -n 4 --pty bash` is on its own.
pub fn launched_ranks() -> usize {
    told_count().unwrap_or(1)
}

/// Whether it was started by hand in a scheduler's interactive shell, where MPI would wait for
/// ranks that never come.
#[cfg(feature = "mpi")]
pub(crate) fn is_alone_in_shell() -> bool {
    is_in_shell() && told_count().is_none()
}

fn number(name: &str) -> Option<usize> {
    env::var(name).ok()?.parse().ok()
}

fn told_count() -> Option<usize> {
    // The shell has the variables of its own step. MPICH's `mpiexec` sets one of them anew.
    let by_step = || {
        let by_rank = || RANKS.into_iter().find_map(number).map(|rank| rank.saturating_add(1));
        STEP_SIZES.into_iter().find_map(number).or_else(by_rank)
    };
    let is_launched = !is_in_shell() || number("MPI_LOCALNRANKS").is_some();
    (MPIRUN_SIZES.into_iter().find_map(number))
        .or_else(|| number("RANK").and(number("WORLD_SIZE")))
        .or_else(|| is_launched.then(by_step).flatten())
}

/// Only the first task of `srun --pty` has the terminal. A further `srun` in that shell passes the
/// variable on, but then this process is itself a task, or is not the first.
fn is_in_shell() -> bool {
    env::var_os("SLURM_PTY_PORT").is_some()
        && number("SLURM_PROCID").unwrap_or(0) == 0
        && number("SLURM_TASK_PID") != Some(std::process::id() as usize)
}
