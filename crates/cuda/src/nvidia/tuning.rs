//! Picks the fastest of a library's algorithms by timing them. The choice is kept on disk, so later
//! runs on the machine make the same one, and give the same bits.

use std::time::Duration;

use cudarc::driver::sys;
use seafan_graph::{Error, Result};

use super::cache::cached;
use super::driver::check;
use super::stream::Stream;
use super::{Gpu, Launch};
use crate::backend::{ALIGNMENT, Address};

/// Below this much work all algorithms take a launch's time, and the first will do.
const WORTH_TUNING_FLOPS: u64 = 1 << 22;

const REPEATS: usize = 4;

/// The place of the workspace among a library call's arguments.
const WORKSPACE: usize = 3;

/// One of `candidates`. `problem` describes what they solve, library version included, and `bytes`
/// are the sizes of their arguments, in which that of the workspace is ignored.
pub(super) fn fastest(
    gpu: &Gpu,
    problem: &str,
    flops: u64,
    bytes: &[usize],
    mut candidates: Vec<Box<dyn Launch>>,
) -> Result<Box<dyn Launch>> {
    let mut chosen = 0;
    if candidates.len() > 1 && flops >= WORTH_TUNING_FLOPS {
        let key = format!("{} {} {problem}", gpu.name, candidates.len());
        let choice = cached(&key, || Ok(vec![race(gpu, bytes, &candidates)? as u8]))?;
        chosen = choice[0].into();
    }
    if chosen >= candidates.len() {
        return Err(Error::Device(format!(
            "NVIDIA's library has no deterministic algorithm for {problem}"
        )));
    }
    Ok(candidates.swap_remove(chosen))
}

fn race(gpu: &Gpu, bytes: &[usize], candidates: &[Box<dyn Launch>]) -> Result<usize> {
    let mut sizes = bytes.to_vec();
    sizes[WORKSPACE] =
        candidates.iter().map(|candidate| candidate.workspace_bytes()).max().unwrap_or(0);
    sizes.iter_mut().for_each(|size| *size = (*size).max(1).next_multiple_of(ALIGNMENT));
    let (stream, total) = (Stream::new(gpu.context)?, sizes.iter().sum());
    let start = gpu.context.allocate(total)?;
    let addresses: Vec<Address> = sizes
        .iter()
        .scan(start, |next, &size| Some(std::mem::replace(next, *next + size as u64)))
        .collect();
    let time = |candidate: &dyn Launch| {
        // SAFETY: each argument has its own part of the allocation.
        let launch = || unsafe { candidate.launch(&stream, &addresses) };
        stream.perform(launch)?;
        let times = stream.time_parts(3, |_| (0..REPEATS).try_for_each(|_| launch()))?;
        Result::<Duration>::Ok(times.into_iter().min().unwrap_or_default())
    };
    // These bytes make a small normal number in either float type. Zeros would run too fast.
    // SAFETY: that much was just allocated.
    let filled = check(unsafe { sys::cuMemsetD8Async(start, 0x3C, total, stream.raw()) });
    let times = filled.map(|()| candidates.iter().map(|candidate| time(&**candidate)).collect());
    gpu.context.free(start);
    winner(times?)
}

/// The place of the least time. If all failed there is none, so that no choice is kept.
fn winner(mut times: Vec<Result<Duration>>) -> Result<usize> {
    let finished = times.iter().zip(0..).filter_map(|(time, at)| Some((*time.as_ref().ok()?, at)));
    let best = finished.min().map_or(0, |(_, at)| at);
    times.swap_remove(best).map(|_| best)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_algorithm_that_ran_can_win() {
        let (took, failed) =
            (|seconds| Ok(Duration::from_secs(seconds)), || Err(Error::Device("no".into())));
        assert_eq!(winner(vec![failed(), took(2), took(1), took(1)]).unwrap(), 2);
        assert!(winner(vec![failed(), failed()]).is_err());
    }
}
