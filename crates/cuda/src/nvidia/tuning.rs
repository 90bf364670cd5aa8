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

/// One of `candidates`. `problem` describes what they solve, library version included, and `bytes`
/// are the sizes of their arguments, in which the fourth, the workspace, is ignored.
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
        chosen = cached(&key, || race(gpu, bytes, &candidates).map(|winner| vec![winner as u8]))?
            [0]
        .into();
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
    sizes[3] = candidates.iter().map(|candidate| candidate.workspace_bytes()).max().unwrap_or(0);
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
        launch().and(stream.wait())?;
        let times = stream.time_parts(3, |_| (0..REPEATS).try_for_each(|_| launch()))?;
        Result::<Duration>::Ok(times.into_iter().min().unwrap_or_default())
    };
    // These bytes make a small normal number in either float type. Zeros would run too fast.
    // SAFETY: that much was just allocated.
    let filled = check(unsafe { sys::cuMemsetD8Async(start, 0x3C, total, stream.raw()) });
    let times: Vec<Duration> =
        candidates.iter().map(|candidate| time(&**candidate).unwrap_or(Duration::MAX)).collect();
    gpu.context.free(start);
    filled.map(|()| (0..times.len()).min_by_key(|&index| times[index]).unwrap_or(0))
}
