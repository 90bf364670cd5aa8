//! The thread pool.

/// A pool of threads, of which the caller is one.
pub struct Threads {
    count: usize,
}

impl Threads {
    /// A pool of `count` threads, at least one.
    pub fn new(count: usize) -> Threads {
        Threads { count: count.max(1) }
    }

    /// The number of threads, the caller included.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Calls `task(index, thread)` for each index below `tasks`, and returns when all are done.
    /// Calls that overlap in time have different `thread` numbers, each below [`Threads::count`].
    pub fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        (0..tasks).for_each(|index| task(index, 0));
    }
}
