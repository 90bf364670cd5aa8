//! How many cores a rank has to itself.

use std::num::NonZero;
use std::thread::available_parallelism;

use mpi::collective::SystemOperation;
use mpi::topology::SimpleCommunicator;
use mpi::traits::{Communicator, CommunicatorCollectives};

/// Each core that this rank may use is split among the ranks on its machine that may. A launcher
/// binds ranks to cores, to sockets or not at all, and this suits each.
pub fn own(world: &SimpleCommunicator) -> usize {
    let (machine, allowed) = (world.split_shared(0), allowed());
    let mut users = vec![0u32; allowed.len()];
    machine.all_reduce_into(&allowed[..], &mut users[..], SystemOperation::sum());
    let shares =
        allowed.iter().zip(users).map(|(&own, all)| f64::from(own) / f64::from(all.max(1)));
    // A container's quota may be less than the cores that it can run on.
    let usable = available_parallelism().map_or(1, NonZero::get) as f64;
    let part = shares.sum::<f64>() / f64::from(allowed.iter().sum::<u32>());
    ((usable * part + 1e-9) as usize).max(1)
}

/// For each core, 1 if this process may run on it.
#[cfg(target_os = "linux")]
fn allowed() -> Vec<u32> {
    use rustix::thread::{CpuSet, sched_getaffinity};
    let cores = sched_getaffinity(None);
    (0..CpuSet::MAX_CPU)
        .map(|core| cores.as_ref().map_or(1, |set| set.is_set(core).into()))
        .collect()
}

/// Elsewhere, all ranks share all cores.
#[cfg(not(target_os = "linux"))]
fn allowed() -> Vec<u32> {
    vec![1]
}
