//! Whether a launcher started this process.

/// How many ranks `mpirun` or `srun` started together with this one, or 1. A program that can't
/// join them should refuse to run, since each copy would do all the work and write the same files.
pub fn launched_ranks() -> usize {
    // Open MPI's, that of MPICH and its kin, and Slurm's. Slurm sets this one only under `srun`.
    let names = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];
    names.iter().find_map(|name| std::env::var(name).ok()?.parse().ok()).unwrap_or(1)
}
