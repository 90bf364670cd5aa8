//! Cutting a range of work into blocks, and into tasks for threads.

use std::ops::Range;

use crate::Threads;

/// The size of the fewest equal blocks, of at most `limit`, that cover `total`.
pub(crate) fn even(total: usize, limit: usize) -> usize {
    total.div_ceil(total.div_ceil(limit).max(1)).max(1)
}

/// Block `index` of `0..total`, in blocks of `size`.
pub(crate) fn nth_block(index: usize, size: usize, total: usize) -> Range<usize> {
    (index * size).min(total)..((index + 1) * size).min(total)
}

/// Share `index` of `0..total`, in `shares` whose sizes differ by at most one.
pub(crate) fn nth_share(index: usize, shares: usize, total: usize) -> Range<usize> {
    index * total / shares..(index + 1) * total / shares
}

/// All of `range`, in blocks of `size`.
pub(crate) fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(size).map(move |start| start..end.min(start + size))
}

/// The most tasks that are worth making of this much work, counted in elements loaded, stored or
/// added. A task should last a few microseconds, to repay waking a thread and moving its data.
pub(crate) fn worthwhile_tasks(work: usize) -> usize {
    (work / (96 << 10)).max(1)
}

/// Calls `task(range, thread)` on at most `most` ranges that make up `0..units`.
#[inline]
pub(crate) fn share(
    threads: &Threads,
    units: usize,
    most: usize,
    task: impl Fn(Range<usize>, usize) + Sync,
) {
    let (count, most) = (threads.count(), most.min(units));
    if count == 1 || most == 1 {
        return task(0..units, 0);
    }
    // Each thread gets as many tasks as the others, and up to four in case one is held up.
    let tasks = if most < count { most } else { (most / count).min(4) * count };
    let start = |index: usize| index * (units / tasks) + index.min(units % tasks);
    threads.run(tasks, &|index, thread| task(start(index)..start(index + 1), thread));
}
