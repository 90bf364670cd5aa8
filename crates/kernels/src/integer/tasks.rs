//! The split of work between threads.

use std::ops::Range;

use super::vector::SLACK;
use crate::Threads;
use crate::split::nth_share;
use crate::threads::HAS_THREADS;

/// The cycles that pay for handing a task to another thread.
const TASK_CYCLES: usize = 8192;

/// Even this many pay for two tasks, since their operand lies in two threads' caches.
const SHARED_CYCLES: usize = 3072;

/// Work is cut no finer just to give more tasks than this.
const ENOUGH_TASKS: usize = if HAS_THREADS { 16 } else { 1 };

/// The number of tasks that work of so many cycles should be cut into.
pub(super) fn worthwhile_tasks(cycles: usize) -> usize {
    let least = if cycles < SHARED_CYCLES { 1 } else { 2 };
    1 << (cycles / TASK_CYCLES).max(least).min(ENOUGH_TASKS).ilog2()
}

/// Calls `task` on parts of `0..len` that start on cache lines, given the cycles that a line takes.
pub(super) fn in_parts(
    threads: &Threads,
    len: usize,
    cycles: usize,
    task: impl Fn(Range<usize>) + Sync,
) {
    let lines = len.div_ceil(SLACK);
    let tasks = worthwhile_tasks(lines.saturating_mul(cycles));
    threads.run(tasks, &move |index, _| {
        let own = nth_share(index, tasks, lines);
        task(own.start * SLACK..len.min(own.end * SLACK))
    });
}
