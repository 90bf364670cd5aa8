//! Training as one of the ranks that a launcher started.

use anyhow::Result;
use seafan::prelude::{Cpu, Ranks};

use crate::terminal;

/// Runs `work` with the job's ranks and this rank's processor. Rank 0 alone prints, and ends with
/// the error of whichever rank had one.
pub fn run(work: impl FnOnce(&Ranks, Cpu) -> Result<()>) -> Result<()> {
    let (ranks, cpu) = match seafan::launched_ranks() {
        0 | 1 => (Ranks::default(), Cpu::default()),
        count => join(count)?,
    };
    if !ranks.is_first() {
        terminal::silence();
    }
    let outcome = work(&ranks, cpu).and_then(|()| Ok(ranks.agree("has finished")?));
    if let Err(error) = &outcome {
        ranks.fail(&format!("{error:#}"));
    }
    // A launcher would kill rank 0 before it could print, if another exited with an error first.
    if ranks.is_first() { outcome } else { Ok(()) }
}

#[cfg(feature = "mpi")]
fn join(_: usize) -> Result<(Ranks, Cpu)> {
    Ok(seafan::mpi::join()?)
}

#[cfg(not(feature = "mpi"))]
fn join(count: usize) -> Result<(Ranks, Cpu)> {
    anyhow::bail!(
        "a launcher started {count} ranks, but this build has no MPI, so each would train the whole \
         model alone. Install it with `--features mpi`, or run it without the launcher"
    )
}
