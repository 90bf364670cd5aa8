//! The thread pool.
//!
//! Each thread has a queue: a contiguous range of task numbers in one atomic word. It takes tasks
//! from the front of its own, so that a core meets the same part of a tensor in one kernel after
//! another, and then from the back of the others. A run ends when its tasks are done, whoever did
//! them, so a worker that is asleep or has no core delays nobody.

use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{mem, process};

use parking_lot::Mutex;

use crate::buffers::Parts;

/// WebAssembly has only the caller, so work that is cut for threads would just be repeated there.
pub(crate) const HAS_THREADS: bool = !cfg!(target_family = "wasm");

/// How long a worker looks for work before it parks: longer than the gaps within a step, since
/// waking a thread takes tens of microseconds.
const PATIENCE: Duration = Duration::from_micros(500);

/// How often a waiting thread polls before it offers its core to another.
const POLLS: usize = 128;

/// A pool of threads, of which the caller is one.
pub struct Threads {
    pool: Arc<Pool>,
    workers: Vec<JoinHandle<()>>,
    /// Held by the run that has the workers.
    turn: Mutex<()>,
    /// The process that has the workers. In a fork of it, the caller takes all the tasks.
    process: Option<u32>,
}

struct Pool {
    queues: Box<[Queue]>,
    closed: AtomicBool,
}

/// Aligned so that no two queues share a pair of cache lines.
#[derive(Default)]
#[repr(align(128))]
struct Queue {
    /// The first unclaimed task in the low half, and the end in the high half.
    tasks: AtomicU64,
    /// The [`Run`] that the tasks belong to.
    run: AtomicPtr<()>,
}

/// One call of [`Threads::run`]. It lives on the caller's stack until no task is unfinished.
struct Run<'a> {
    task: &'a (dyn Fn(usize, usize) + Sync),
    unfinished: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Threads {
    /// A pool of `count` threads, at least one. It has fewer if the system refuses to start more.
    pub fn new(count: usize) -> Threads {
        let count = if HAS_THREADS { count.max(1) } else { 1 };
        let queues = (0..count).map(|_| Queue::default()).collect();
        let pool = Arc::new(Pool { queues, closed: AtomicBool::new(false) });
        let start = |thread| {
            let pool = Arc::clone(&pool);
            let builder = thread::Builder::new().name(format!("seafan-{thread}"));
            builder.spawn(move || pool.serve(thread)).ok()
        };
        let workers = (1..count).map_while(start).collect();
        Threads { pool, workers, turn: Mutex::new(()), process: HAS_THREADS.then(process::id) }
    }

    /// The number of threads, the caller included.
    pub fn count(&self) -> usize {
        self.workers.len() + 1
    }

    /// Calls `task(index, thread)` for each index below `tasks`, and returns when all are done.
    /// Calls that overlap in time have different `thread` numbers, each below [`Threads::count`].
    ///
    /// While the workers serve one run, any other, nested or concurrent, stays on its caller.
    ///
    /// # Panics
    ///
    /// If a task panics, once no task is running any more.
    pub fn run(&self, tasks: usize, task: &(dyn Fn(usize, usize) + Sync)) {
        let threads = self.count().min(tasks);
        let shareable = threads > 1 && u32::try_from(tasks).is_ok();
        let Some(_turn) = shareable.then(|| self.turn.try_lock()).flatten() else {
            return (0..tasks).for_each(|index| task(index, 0));
        };
        let run = Run { task, unfinished: AtomicUsize::new(tasks), panic: Mutex::new(None) };
        let bound = |thread: usize| (tasks as u64 * thread as u64).div_ceil(threads as u64);
        for (thread, queue) in self.pool.queues[..threads].iter().enumerate() {
            queue.run.store((&raw const run).cast_mut().cast(), Relaxed);
            queue.tasks.store(bound(thread) | bound(thread + 1) << 32, Release);
        }
        self.workers[..threads - 1].iter().for_each(|worker| worker.thread().unpark());
        self.pool.work(0);
        while !poll(|| run.unfinished.load(Acquire) == 0) {}
        if let Some(payload) = run.panic.into_inner() {
            panic::resume_unwind(payload);
        }
    }

    /// Like [`Threads::run`], but gives each task its thread's own `bytes` of `scratch`.
    pub(crate) fn run_with_scratch(
        &self,
        tasks: usize,
        scratch: &mut [u8],
        bytes: usize,
        task: impl Fn(usize, &mut [u8]) + Sync,
    ) {
        let scratch = Parts::new(scratch);
        // All that a worker needs lies in the closure, so that it waits for few cache lines.
        self.run(tasks, &move |index, thread| {
            // SAFETY: tasks that overlap in time have different thread numbers.
            task(index, unsafe { scratch.get(thread * bytes..(thread + 1) * bytes) })
        });
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        if self.process != HAS_THREADS.then(process::id) {
            return self.workers.drain(..).for_each(mem::forget);
        }
        self.pool.closed.store(true, Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        // A worker catches its tasks' panics, so joining has nothing to report.
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl Pool {
    /// A worker's life.
    fn serve(&self, thread: usize) {
        let queue = &self.queues[thread];
        let called = || !unpack(queue.tasks.load(Relaxed)).is_empty() || self.closed.load(Relaxed);
        while !self.closed.load(Acquire) {
            self.work(thread);
            let idle = Instant::now();
            while !poll(called) {
                if idle.elapsed() > PATIENCE {
                    // Even if the caller has taken these tasks by now, more are likely to follow.
                    thread::park();
                    break;
                }
            }
        }
    }

    /// Does tasks until none is unclaimed.
    fn work(&self, thread: usize) {
        let (mut current, mut done) = (None, 0);
        for owner in (thread..self.queues.len()).chain(0..thread) {
            let queue = &self.queues[owner];
            while let Some(index) = queue.claim(owner == thread) {
                // SAFETY: the run was stored before its tasks. It can't end, nor another begin,
                // until this thread reports the task that it has claimed, below.
                let run = unsafe { &*queue.run.load(Relaxed).cast::<Run>() };
                let task = AssertUnwindSafe(|| (run.task)(index, thread));
                if let Err(payload) = panic::catch_unwind(task) {
                    run.panic.lock().get_or_insert(payload);
                }
                (current, done) = (Some(run), done + 1);
            }
        }
        if let Some(run) = current {
            run.unfinished.fetch_sub(done, Release);
        }
    }
}

impl Queue {
    /// Takes the first or the last task.
    fn claim(&self, first: bool) -> Option<usize> {
        let shrink = |word| {
            (!unpack(word).is_empty()).then(|| if first { word + 1 } else { word - (1 << 32) })
        };
        let tasks = unpack(self.tasks.fetch_update(Acquire, Relaxed, shrink).ok()?);
        Some(if first { tasks.start } else { tasks.end - 1 })
    }
}

fn unpack(word: u64) -> Range<usize> {
    word as u32 as usize..(word >> 32) as usize
}

/// Spins for a few microseconds until `ready`. Failing that, it lets another thread have the core.
fn poll(ready: impl Fn() -> bool) -> bool {
    for _ in 0..POLLS {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    thread::yield_now();
    false
}
